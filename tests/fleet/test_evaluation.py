"""`playfleet eval` and `train --inference`, as whole commands on the stand-in."""

import csv
import json
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.settings.schema import RunSettings
from tests.fleet.harness import scalars
from tests.learning.harness import start
from tests.shared import WINDOWS, shared, standin
from tests.unreal.support import GAME


def build(fleet, name, *arguments):
    """A stand-in with its arguments built in."""
    path = fleet.folder / name / ("game.cmd" if WINDOWS else "game.x86_64")
    path.parent.mkdir()
    command = [*map(str, [standin("player.x86_64"), *arguments])]
    if WINDOWS:
        path.write_text(f"@{subprocess.list2cmdline(command)} %*\n", encoding="oem")
    else:
        path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
    path.chmod(0o755)
    return f"{name}/{path.name}"


def save_a_run(folder):
    """An untrained one for the stand-in's ball, which spares a whole command."""
    learner, _ = start(BehaviorSpec("3DBall", (SensorSpec("", (8,)),), ActionSpec(2)))
    checkpoint = Checkpoint({"3DBall": BehaviorCheckpoint(5000, learner.snapshot("3DBall").state)})
    CheckpointStore(RunFolder(folder)).save(checkpoint, ["3DBall"], RunSettings())


def contents(*folders):
    paths = (path for folder in folders for path in (folder, *folder.rglob("*")))
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def evaluate(fleet, *arguments, expect=0):
    fleet.launch("eval", "--out=rows.json", *arguments)
    fleet.wait(expect)
    return json.loads((fleet.folder / "rows.json").read_bytes())


@pytest.fixture(autouse=True)
def evidence_stays_with_the_test(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.mark.slow
def test_two_policies_on_two_builds_and_then_inference_leave_the_runs_alone(fleet):
    save_a_run(fleet.run)
    twin = shutil.copytree(fleet.run, fleet.run.with_name("=1+1"))
    before = contents(fleet.run, twin)
    builds = [build(fleet, "few", "--agents=2"), build(fleet, "many", "--agents=20")]

    games = [f"--env={each}" for each in builds]
    flags = ("--episodes=50", "--num-envs=3", "--episodes-out=episodes.csv", "--min-return=90")
    rows = evaluate(fleet, "run", "=1+1", *games, *flags, expect=3)
    assert [(row["policy"], row["env"], row["behavior"], row["episodes"]) for row in rows] == [
        (policy, env, "3DBall", 50) for policy in ("run", "=1+1") for env in builds
    ]
    means = [row["mean_return"] for row in rows]
    assert means[:2] == means[2:]  # the same weights, and so the same seeds
    assert means[0] != means[1]
    with (fleet.folder / "episodes.csv").open(encoding="utf-8", newline="") as file:
        episodes = list(csv.DictReader(file))
    assert [episode["policy"] for episode in episodes] == ["run"] * 100 + ["'=1+1"] * 100
    assert [episode["engine"] for episode in episodes[:50]] == [*"0" * 17, *"1" * 17, *"2" * 16]
    assert sum(float(e["return"]) for e in episodes[:50]) / 50 == pytest.approx(means[0])
    assert sum(int(episode["length"]) for episode in episodes[:50]) == rows[0]["steps"]
    assert rows[0]["ci_low"] < means[0] < rows[0]["ci_high"]

    output = fleet.train(fleet.config(1234), "--inference", "--resume")
    assert "Not Training" in output
    assert contents(fleet.run, twin) == before
    fleet.run = fleet.run.with_name("run-inference")
    assert (fleet.summary["status"], fleet.steps()) == ("finished", 1234)
    assert {step for _, step, _ in scalars(fleet.run / "3DBall")} >= {500, 1000}
    assert not [p for p in fleet.run.rglob("*") if p.suffix in (".pt", ".onnx")]


def test_a_model_of_mlagents_learn_outlives_a_lost_engine_and_a_misfit(fleet):
    ball = shared("corpus/unity-models/3DBall.onnx")
    wide = build(fleet, "wide", "--obs-size=9")
    crashing = build(fleet, "crashing", "--crash-at=30", "--once", fleet.folder / "once")
    flags = ("--episodes=30", "--num-envs=2", "--max-lifetime-restarts=0", "--deterministic")
    misfit, row = evaluate(fleet, ball, "--env", wide, "--env", crashing, *flags, expect=1)
    assert "the game has observations [9], 2 continuous actions" in misfit["error"]
    assert "3DBall.onnx has observations [8], 2 continuous actions" in misfit["error"]
    assert (row["episodes"], row["incidents"], row["error"]) == (30, 1, None)


@pytest.mark.slow
def test_a_runs_history_gives_tiers_that_rank_in_order_in_a_match_that_outlives_a_crash(fleet):
    config = Path(__file__).parents[1] / "standin/configs/duel.yaml"
    flags = ("--max-steps=5000", "--set=fleet_settings.history_size=3", "--seed=1")
    fleet.train(config, *flags, game=("--game=duel",))
    fleet.launch("export", "run", "--tiers=2", "--out=tiers", "--episodes=40")
    fleet.wait()
    weak, strong = (json.loads(p.read_bytes()) for p in sorted(fleet.folder.glob("tiers/*.json")))
    assert weak["step"] < strong["step"]
    assert weak["score_ci_high"] < strong["score_ci_low"]
    assert (weak["inputs"][0]["shape"], weak["tier"]) == (["batch", 5], 1)

    game = build(fleet, "crashing", "--game=duel", "--crash-at=12", "--once", fleet.folder / "once")
    models = ("tiers/Duel-tier1.onnx", "tiers/Duel-tier2.onnx")
    files = ("--out=rows.json", "--report=match.html", "--min-win-rate=0.5")
    fleet.launch("match", *models, "--env", game, "--episodes=61", "--seed=7", *files)
    assert "tier2.onnx is the strongest" in fleet.wait(3)
    row, _ = json.loads((fleet.folder / "rows.json").read_bytes())
    assert (row["wins"] + row["draws"] + row["losses"], row["incidents"]) == (61, 1)
    assert "Duel-tier1.onnx" in (fleet.folder / "match.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_two_behaviors_with_parameters_and_statistics_to_an_exact_step_count(fleet):
    config = fleet.config(200, "Judge", {"default_settings": {"max_steps": 200}})
    fleet.train(config, game=("--game=relay",))
    flags = ("--num-envs=2", "--set", "environment_parameters.prize=100")
    judge, runner = evaluate(fleet, "run", "--steps=1001", *flags)
    assert (judge["behavior"], judge["steps"], runner["steps"]) == ("Judge", 1001, 1001)
    assert runner["mean_return"] > 10 > judge["mean_return"]
    assert 0 < runner["stat/Relay/Aim Error"] < 2 < runner["stat/Relay/Finishers"]
    assert [row["episodes"] for row in evaluate(fleet, "run", "--episodes=41", *flags)] == [41, 41]


@pytest.mark.slow
def test_a_hang_is_survived_and_a_signal_keeps_the_finished_rows(fleet):
    ball = shared("corpus/unity-models/3DBall.onnx")
    hanging = build(fleet, "hanging", "--hang-at=30", "--once", fleet.folder / "once")
    games = ("--env", hanging, "--env", build(fleet, "slow", "--step-ms=2000"))
    fleet.launch("eval", ball, *games, "--episodes=30", "--hang-timeout=5", "--out=rows.parquet")
    fleet.until(lambda: "(2 of 2)" in fleet.output)
    fleet.process.send_signal(signal.SIGTERM)
    fleet.wait(143)
    done, stopped = pq.read_table(fleet.folder / "rows.parquet").to_pylist()
    assert (done["episodes"], done["incidents"], done["error"]) == (30, 1, None)
    assert (stopped["mean_return"], stopped["error"]) == (None, "Stopped by SIGTERM.")


@pytest.mark.slow
def test_a_loop_of_inference_lines_runs_to_its_end_and_deletes_no_events(fleet):
    fleet.train(fleet.config(300))
    fleet.run = fleet.run.with_name("test:offsets")
    flags = ("--inference", "--initialize-from=run", "--run-id=test:offsets")
    fleet.train(fleet.config(1700), *flags, engines=2)
    fleet.assert_books_agree()
    events = contents(*fleet.run.glob("3DBall/events*"))
    fleet.train(fleet.config(900), *flags, "--force")
    assert fleet.steps() == 900
    assert len(fleet.table("episodes")) == fleet.summary["behaviors"]["3DBall"]["episodes"]
    assert events.items() < contents(*fleet.run.glob("3DBall/events*")).items()
    assert not (fleet.run / "checkpoints").exists()


@pytest.mark.slow
def test_an_unreal_games_first_batch_is_not_counted(fleet):
    game = ("--env", GAME, "--env-args", "--ledger", fleet.folder / "ledgers")
    fleet.launch("train", "--engine=unreal", "--run-id=run", "--max-steps=500", *game)
    fleet.wait()
    (row,) = evaluate(fleet, "run", "--steps=500")
    assert row["steps"] == 500
    assert row["episodes"] > 0
    trained, evaluated = (ledger["sent"] for ledger in fleet.ledgers())
    assert trained[0] > 500
    assert len(evaluated) == 2
    assert evaluate(fleet, "run", "--episodes=7")[0]["episodes"] == 7
