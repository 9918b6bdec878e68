"""Whole runs of the real command, against the stand-in game."""

import json
import os
import re
import signal
import subprocess
import zlib
from pathlib import Path

import pytest
import yaml

from tests.fleet.harness import NO_BUDGET
from tests.unreal.support import GAME, ROLES, segments_left

MEMORYLESS_BEST = 3.25


def start(fleet, steps, transport, *flags, game=(), engines=1, **keys):
    """With `max_steps` as the whole config."""
    config = fleet.folder / "config.yaml"
    config.write_text(yaml.safe_dump({"behaviors": {"Runner": {"max_steps": steps, **keys}}}))
    flags = ["--run-id=run", "--seed=1", f"--transport={transport}", *flags]
    if engines:
        flags += [f"--num-envs={engines}", "--env", GAME]
        flags += ["--env-args", "--ledger", fleet.folder / "ledgers", *game]
    fleet.launch("train", config, *flags)


def saved(fleet):
    return [zlib.crc32((fleet.run / f"Runner_{role}.bin").read_bytes()) for role in ROLES]


def assert_ended_well(fleet, steps):
    assert (fleet.summary["status"], fleet.steps("Runner")) == ("finished", steps)
    fleet.assert_books_agree("Runner")
    assert not segments_left(fleet.ledgers())
    completed = [ledger["weights"] for ledger in fleet.ledgers() if ledger["complete"]]
    assert completed
    for weights in completed:  # the critic may be the one before
        assert weights[:1] + weights[2:] == saved(fleet)[:1] + saved(fleet)[2:]


@pytest.mark.parametrize(
    ("transport", "engines", "killed"),
    [
        ("socket", 1, False),
        ("shm", 3, True),
        pytest.param("shm", 1, False, marks=pytest.mark.slow),
        pytest.param("socket", 3, True, marks=pytest.mark.slow),
    ],
)
def test_the_game_is_learned_to_exactly_the_limit(fleet, transport, engines, killed):
    steps, fault = 80_003, ("--fault=kill", "--fault-step=9000") * killed
    start(fleet, steps, transport, game=fault, engines=engines)
    output = fleet.wait()
    assert_ended_well(fleet, steps)
    assert fleet.summary["behaviors"]["Runner"]["mean_return"] > MEMORYLESS_BEST
    assert fleet.incidents == ["engine_crash"] * killed
    assert fleet.summary["restarts"]["engine"] == killed
    sent = sum(sum(ledger["sent"]) for ledger in fleet.ledgers())
    assert steps <= sent < steps + engines * 2002
    assert "is 30. It counts gradient steps" in output
    assert "would have stopped after 8,008 steps" in output
    shown = yaml.safe_load((fleet.run / "configuration.yaml").read_bytes())["behaviors"]["Runner"]
    assert shown["hyperparameters"]["learning_rate"] == 3e-3


def test_the_editor_plays_on_after_the_limit_and_stop_ends_the_run(fleet):
    start(fleet, 5000, "shm", engines=0)
    pattern = r"Controls Guid (\S+) and Config Path (.+), and press Play"
    name, folder = fleet.until(lambda: re.search(pattern, fleet.output)).groups()
    stop = fleet.folder / "stop"
    command = [GAME, "--ledger", fleet.folder / "ledgers", "--stop-file", stop]
    command += [f"-LearningAgentsControlsGuid={name}", f"-LearningAgentsConfigPath={folder}"]
    with subprocess.Popen(command) as editor:
        try:
            fleet.until(lambda: "press Stop in the editor" in fleet.output)
            final = saved(fleet)
            fleet.until(lambda: len(fleet.ledgers()[0]["sent"]) > 6)
        finally:
            stop.touch()
    assert editor.returncode == 0
    fleet.wait()
    (ledger,) = fleet.ledgers()
    assert (ledger["complete"], ledger["weights"], saved(fleet)) == (False, final, final)
    assert (fleet.steps("Runner"), fleet.incidents) == (5000, [])
    assert not segments_left([ledger])


@pytest.mark.slow
def test_lost_actors_a_resume_an_export_and_a_start_from_snapshots(fleet):
    start(fleet, 40_001, "shm", *NO_BUDGET, checkpoint_interval=4000, keep_checkpoints=2)
    for steps, pid in [(6000, lambda s: s["engines"][0]["worker_pid"]), (16_000, learner_of)]:
        fleet.until_steps(steps, "Runner")
        os.kill(pid(fleet.summary), signal.SIGKILL)
    fleet.wait()
    assert_ended_well(fleet, 40_001)
    assert fleet.incidents == ["worker_lost", "learner_lost"]
    are_best = [path.name.startswith("best_") for path in fleet.run.glob("Runner/*.bin")]
    assert (are_best.count(False), are_best.count(True)) == (2 * 4, 4)

    start(fleet, 50_000, "socket", "--resume")
    assert "Changed since the checkpoint: behaviors.Runner.hyper" not in fleet.wait()
    assert fleet.steps("Runner") == 50_000
    first, second, *_, last = fleet.ledgers()[-1]["returns"]
    assert first + 0.5 < min(second, last)  # the untrained game's own batch has done no harm

    trained_with = (fleet.run / "configuration.yaml").read_bytes()
    start(fleet, 50_000, "socket", "--resume")
    assert "has reached its limit" in fleet.wait()
    assert (fleet.run / "configuration.yaml").read_bytes() == trained_with

    game = "--env", GAME, "--env-args", "--ledger", fleet.folder / "evaluated"
    fleet.command("eval", fleet.run, "--steps=3001", "--out=scores.json", *game)
    (score,) = json.loads((fleet.folder / "scores.json").read_bytes())
    assert (score["steps"], score["mean_return"] > first + 0.5) == (3001, True)

    fleet.command("export", fleet.run, "--out=kept/Best.bin")
    kept = [Path(fleet.folder, "kept", f"Best_{role}.bin").read_bytes() for role in ROLES]
    assert list(map(zlib.crc32, kept)) == saved(fleet)
    start(fleet, 6000, "socket", "--force", init_path="kept")
    assert "starts from the weights in kept" in fleet.wait()
    assert fleet.ledgers()[-1]["returns"][1] > first + 0.5


def learner_of(summary):
    return summary["learner_pid"]
