"""Whole runs that must end with the same bits, and the limits that end a run early."""

import json
import subprocess
import sys
from contextlib import contextmanager

import onnx
import pytest
import yaml

from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from tests.fleet.harness import SMALL
from tests.shared import standin
from tests.unreal.support import GAME, ROLES

SAC = {"trainer_type": "sac", "hyperparameters": {"batch_size": 32, "steps_per_update": 20}}


@contextmanager
def cpu_load():
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def outcome(fleet):
    """Weights, optimizer and normalizer, of the last policy and of the best; and every episode."""
    behaviors = CheckpointStore(RunFolder(fleet.run)).load().behaviors
    episodes = [row | {"time": None} for row in fleet.table("episodes")]
    return {name: (saved.state, saved.best) for name, saved in behaviors.items()}, episodes


def assert_repeats(fleet, config, *flags, game=()):
    """The second run's games are slower, so that deadlines fall, and it saves all the time."""
    fleet.train(config, "--reproducible", *flags, game=game, engines=3)
    first = outcome(fleet)
    flags = "--reproducible", "--force", "--set=fleet_settings.recovery_interval=0.1", *flags
    fleet.train(config, *flags, game=(*game, "--step-ms", 25), engines=3)
    assert fleet.incidents == []
    assert outcome(fleet) == first


def standin_config(fleet, name, **top):
    config = yaml.safe_load(standin(f"configs/{name}.yaml").read_bytes()) | top
    (fleet.folder / "config.yaml").write_text(yaml.safe_dump(config))
    return fleet.folder / "config.yaml"


@pytest.mark.slow
def test_two_behaviors_and_a_curriculum_repeat(fleet):
    criteria = {"behavior": "Judge", "measure": "progress", "threshold": 0.3, "require_reset": True}
    lessons = [
        {"name": "a", "value": 1, "completion_criteria": criteria},
        {"name": "b", "value": 2},
    ]
    config = standin_config(
        fleet,
        "relay",
        behaviors={"Relay Runner": {"max_steps": 2001}, "Judge": {"max_steps": 500} | SAC},
        environment_parameters={"prize": {"curriculum": lessons}},
    )
    assert_repeats(fleet, config, game=("--game", "relay"))
    assert (fleet.steps("Relay Runner"), fleet.steps("Judge")) == (2001, 500)
    assert "lesson 'b'" in fleet.output


@pytest.mark.slow
def test_a_run_under_cpu_load_repeats_and_another_seed_does_not(fleet):
    config = fleet.config(10_000)
    fleet.train(config, "--reproducible", engines=3)
    assert sum(tally["actions"] for tally in fleet.tallies()) <= 10_000 + 3 * 36
    first = outcome(fleet)
    with cpu_load():
        fleet.train(config, "--reproducible", "--force", engines=3)
    assert outcome(fleet) == first
    fleet.train(config, "--reproducible", "--force", "--seed=2", engines=3)
    assert outcome(fleet)[0] != first[0]


@pytest.mark.slow
def test_self_play_repeats(fleet):
    config = standin_config(fleet, "duel")
    flags = "--max-steps=4000", "--set=behaviors.Duel.self_play.team_change=1000"
    assert_repeats(fleet, config, *flags, game=("--game", "duel"))
    assert "team 1 learns now" in fleet.output


@pytest.mark.slow
def test_a_stop_at_the_target_repeats(fleet):
    assert_repeats(fleet, fleet.config(10**6), "--target-return=0")
    assert fleet.summary["ended_by"] == "target_return"


@pytest.mark.slow
def test_a_reproducible_run_outlives_a_crash(fleet):
    game = "--crash-at", 60, "--once", fleet.folder / "crashed"
    fleet.train(fleet.config(5000), "--reproducible", game=game, engines=2)
    assert (fleet.steps(), fleet.incidents) == (5000, ["engine_crash"])


def test_a_run_stops_at_its_target_and_then_at_its_time_and_keeps_its_best(fleet):
    config, flags = fleet.config(10**9, keep_checkpoints=1), ("--auto-resume", "--target-return=0")
    output = fleet.train(config, *flags)
    summary, best = fleet.summary, fleet.summary["behaviors"]["3DBall"]["best"]
    assert (summary["status"], summary["ended_by"]) == ("finished", "target_return")
    assert best["score"] == best["mean_return"]
    assert pytest.approx(best["score"], rel=0.1) in [r["score"] for r in fleet.table("episodes")]
    assert best["step"] < fleet.steps() < 10 * SMALL["hyperparameters"]["buffer_size"]
    assert (fleet.run / "3DBall" / "best.onnx").exists()
    assert summary["advice"] in output
    assert "is the bottleneck. " in summary["advice"]
    assert (summary["seed"], len(summary["build_hash"])) == (1, 64)
    assert summary["versions"].keys() >= {"playfleet", "python", "torch", "ray"}
    fleet.assert_books_agree()

    # A scheduler's repeats start no game.
    for limit, flag in (("target_return", flags[1]), ("time_limit", "--time-limit=1s")):
        fleet.train(config, "--auto-resume", flag)
        assert (fleet.summary["ended_by"], len(fleet.ledgers())) == (limit, 1)
        assert fleet.summary["behaviors"]["3DBall"]["best"] == best


@pytest.mark.slow
def test_a_time_limit_saves_and_the_best_is_exported_evaluated_and_trained_from(fleet):
    config = fleet.config(10**9, checkpoint_interval=2000, keep_checkpoints=1)
    fleet.train(config, "--time-limit=0.5m")
    summary = fleet.summary
    assert (summary["ended_by"], summary["seconds"] >= 30) == ("time_limit", True)
    assert (fleet.run / "3DBall" / f"3DBall-{fleet.steps()}.onnx").exists()

    fleet.command("export", "run@best", "--out=best.onnx")
    best = fleet.run / "3DBall" / "best.onnx"
    assert onnx.load(fleet.folder / "best.onnx").graph == onnx.load(best).graph
    assert "run@best" in fleet.command("eval", "run@best", "--episodes=3")
    flags = "--run-id=next", "--initialize-from=run@best", "--max-steps=100"
    assert f"at step {summary['behaviors']['3DBall']['best']['step']}" in fleet.train(
        config, *flags
    )


@pytest.mark.slow
def test_the_best_of_an_unreal_run_is_four_snapshots(fleet):
    config = fleet.folder / "config.yaml"
    config.write_text("behaviors: {Runner: {max_steps: 1e9}}")
    flags = "--run-id=run", "--transport=socket", "--target-return=-1000"
    fleet.command("train", config, *flags, "--env", GAME, "--env-args", "--ledger=ledgers")
    assert fleet.summary["ended_by"] == "target_return"
    fleet.command("export", "run@best", "--out=again")
    for role in ROLES:
        best = (fleet.run / "Runner" / f"best_{role}.bin").read_bytes()
        assert best == (fleet.folder / f"again_{role}.bin").read_bytes()
        assert role != "policy" or best != (fleet.run / "Runner_policy.bin").read_bytes()


@pytest.mark.slow
def test_a_gymnasium_run_repeats_and_its_model_file_scores_as_its_checkpoint(fleet):
    line = "train", fleet.config(4000, "CartPole"), "--env=CartPole-v1", "--run-id=run", "--seed=1"
    outcomes = []
    for _ in range(2):
        fleet.command(*line, "--num-envs=3", "--reproducible", "--force")
        outcomes.append(outcome(fleet))
    assert outcomes[0] == outcomes[1]
    fleet.command("eval", "run", fleet.run / "CartPole.onnx", "--episodes=20", "--out=rows.json")
    rows = json.loads((fleet.folder / "rows.json").read_bytes())
    assert rows[0]["mean_return"] == rows[1]["mean_return"] > 8
