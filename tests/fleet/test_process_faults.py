"""Our own processes, really killed and really frozen."""

import json
import re
import sys

import psutil
import pytest

from tests.fleet.harness import KILLED, kill

SLOW = ("--step-ms", 10)
OFTEN = {"fleet_settings": {"recovery_interval": 1}}


@pytest.mark.parametrize("blow", ["kill", pytest.param("suspend", marks=pytest.mark.slow)])
def test_a_lost_worker_and_a_lost_learner_are_replaced(fleet, blow):
    fleet.start(fleet.config(14009, top=OFTEN), "--hang-timeout=3", engines=2, game=SLOW)
    fleet.until(lambda: fleet.steps() > 2500 and all(e["pid"] for e in fleet.summary["engines"]))
    summary = fleet.summary
    for pid in (summary["engines"][0]["worker_pid"], summary["learner_pid"]):
        getattr(psutil.Process(pid), blow)()
    fleet.wait()

    assert fleet.steps() == 14009
    assert sorted(fleet.incidents) == ["learner_lost", "worker_lost"]
    assert fleet.summary["restarts"] == {"engine": 0, "worker": 1, "learner": 1}
    assert "3DBall to step" in fleet.output
    fleet.assert_books_agree()


@pytest.mark.slow
def test_a_lost_learner_costs_a_slow_game_none_of_its_buffer(fleet):
    fleet.start(fleet.config(6000, hyperparameters={"buffer_size": 12000}), game=SLOW)
    fleet.until_steps(3000)
    kill(fleet.summary["learner_pid"])
    fleet.wait()

    assert (fleet.steps(), fleet.incidents) == (6000, ["learner_lost"])
    assert fleet.tallies()[0]["actions"] < 6000 + 2500
    fleet.assert_books_agree()


@pytest.mark.slow
def test_a_new_learner_takes_up_the_saved_replay_buffer(fleet):
    def buffer_bytes():
        return max(path.stat().st_size for path in fleet.run.glob("checkpoints/*.replay"))

    sac = {"batch_size": 32, "steps_per_update": 20, "save_replay_buffer": True}
    config = fleet.config(7900, trainer_type="sac", hyperparameters=sac, checkpoint_interval=4000)
    fleet.start(config, game=(*SLOW, "--obs-size=400"))  # so that it is saved in several parts
    fleet.until(lambda: any(fleet.run.glob("3DBall/3DBall-*.onnx")))
    before = buffer_bytes()
    kill(fleet.summary["learner_pid"])

    assert "empty" not in fleet.wait()
    assert fleet.incidents == ["learner_lost"]
    assert buffer_bytes() > before  # which the steps after the loss could not reach alone


def victim_named(fleet, name):
    if name == "command":
        return fleet.process
    family = psutil.Process(fleet.process.pid).children(recursive=True)
    if name == "head":
        return next(process for process in family if "local_head" in " ".join(process.cmdline()))
    return next(process for process in family if process.name().startswith(name))


@pytest.mark.parametrize(
    "victim",
    [
        "command",
        "raylet",
        *(pytest.param(v, marks=pytest.mark.slow) for v in ("head", "gcs_server")),
    ],
)
def test_after_a_hard_stop_nothing_is_left_and_the_run_resumes(fleet, victim):
    fleet.start(fleet.config(10**6, top=OFTEN), engines=2, game=SLOW)
    fleet.until(lambda: fleet.steps() > 3000 and any(fleet.run.glob("checkpoints/*.json")))
    victim_named(fleet, victim).kill()
    fleet.wait(KILLED if victim == "command" else 1)  # and then for every other process

    assert json.loads(fleet.command("status", "run", "--json"))["status"] == "failed"
    assert fleet.table("episodes")
    if victim != "command":  # which then lived to say so, and to leave a model
        assert "--resume" in fleet.output.splitlines()[-1]
        assert (fleet.run / "3DBall.onnx").exists()
        fleet.assert_books_agree(complete=False)
        return
    limit = fleet.steps() + 3001
    assert "resumes at step" in fleet.train(fleet.config(limit), "--resume")
    assert fleet.steps() == limit
    fleet.assert_books_agree()


@pytest.mark.slow
def test_a_hard_stop_while_ray_starts_leaves_nothing_either(fleet):
    fleet.start(fleet.config(500))
    fleet.until(
        lambda: any(process.name().startswith("gcs_server") for process in fleet.processes())
    )
    fleet.process.kill()
    fleet.wait(KILLED)

    fleet.train(fleet.config(500), "--resume")
    assert fleet.steps() == 500


@pytest.mark.slow
def test_one_command_writes_a_run_and_another_can_watch_and_stop_it(fleet):
    config = fleet.config(10**9)
    fleet.start(config, game=SLOW)
    fleet.until_steps(1)

    assert "running" in fleet.command("status", "run")
    assert "Another command" in fleet.command("train", config, "--run-id=run", "--force", expect=2)
    assert "interrupted" in fleet.command("stop", "run")
    fleet.wait(143)
    assert (fleet.run / "3DBall" / f"3DBall-{fleet.steps()}.pt").exists()
    assert "not running" in fleet.command("stop", "run")


@pytest.mark.parametrize("command", [["train"], ["sweep", "--grid=beta=0.1", "--seeds=1"]])
@pytest.mark.slow
def test_the_environment_does_not_grow_under_other_threads(fleet, command):
    """The C library then frees a list that their `getenv` may be reading, and the command dies."""
    script = (
        "import os, sys, threading\n"
        "def watch(event, given):\n"
        "    if event == 'os.putenv' and given[0] not in os.environb:\n"
        "        os.write(1, b'added with threads: %d\\n' % threading.active_count())\n"
        "sys.addaudithook(watch)\n"
        "from playfleet_cluster.cli import main\n"
        "sys.exit(main())"
    )
    config = fleet.config(200, "CartPole")
    fleet.follow([sys.executable, "-c", script, *command, config, "--env=CartPole-v1"])
    counts = re.findall(r"added with threads: (\d+)", fleet.wait())
    assert set(counts) == {"1"}, fleet.output
