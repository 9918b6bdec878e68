"""Games that crash, freeze, leak and send bad numbers."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fleet.harness import NO_BUDGET
from tests.shared import CRASHED, standin


def once(fleet, *fault):
    return (*fault, "--once", fleet.folder / "once", "--step-ms", 3)


def test_a_crashed_engine_is_replaced_alone_and_its_crash_can_be_replayed(fleet):
    fleet.train(fleet.config(20011), game=once(fleet, "--crash-at", 100), engines=2)

    assert (fleet.steps(), fleet.incidents) == (20011, ["engine_crash"])
    assert fleet.summary["restarts"] == {"engine": 1, "worker": 0, "learner": 0}
    assert sorted(each["exit_reason"] for each in fleet.ledgers()) == ["crash", "quit", "quit"]
    (incident,) = fleet.summary["incidents"]
    assert CRASHED in incident["message"]
    assert incident["message"] in fleet.output
    fleet.assert_books_agree()

    (fleet.folder / "once").unlink()
    replayed = fleet.command("replay", fleet.run / incident["folder"])
    assert "It came again, at the same exchange" in replayed
    assert "diverged" not in replayed


@pytest.mark.slow
def test_a_frozen_engine_is_replaced_and_a_long_update_is_no_hang(fleet):
    slow = {"batch_size": 2, "buffer_size": 3000, "num_epoch": 20}
    config = fleet.config(3100, hyperparameters=slow, top={"fleet_settings": {"max_lag": 0}})
    fleet.train(config, "--hang-timeout=2", game=once(fleet, "--hang-at", 50))

    assert (fleet.steps(), fleet.incidents) == (3100, ["engine_hang"])
    assert fleet.ledgers()[-1]["longest_wait_s"] > 2
    assert "spinning" in fleet.summary["incidents"][0]["message"]


def test_bad_numbers_cost_one_agent_its_episode(fleet):
    game = ("--nan-at", 20, "--inf-reward-at", 60, "--fault-exchanges", 15)
    output = fleet.train(fleet.config(4000), game=game)

    assert (fleet.steps(), fleet.incidents) == (4000, ["bad_observation", "bad_reward"])
    assert "agent 0 of 3DBall sent NaN at index 0 of sensor 0 (VectorSensor_size8)" in output
    assert "of 3DBall sent infinity as its reward" in output
    assert fleet.summary["discarded"] == {"bad_observation": 15, "bad_reward": 15}
    assert len(fleet.ledgers()) == 1
    fleet.assert_clean_actions("3DBall?team=0")
    fleet.assert_books_agree()


@pytest.mark.slow
def test_a_game_that_sends_mostly_bad_data_ends_the_run_with_a_checkpoint(fleet):
    game = ("--agents", 1, "--nan-at", 50, "--fault-exchanges", 10**9)
    output = fleet.train(fleet.config(5000), game=game, expect=1)

    assert "sends mostly bad data" in output.splitlines()[-1]
    assert fleet.summary["status"] == "failed"
    assert (fleet.run / "3DBall" / f"3DBall-{fleet.steps()}.pt").exists()


def test_an_update_on_rewards_of_1e38_is_undone(fleet):
    fleet.train(fleet.config(5000), game=("--huge-reward-at", 120))

    assert (fleet.steps(), fleet.incidents) == (5000, ["bad_update"])
    losses = [row for row in fleet.table("metrics") if row["tag"] == "Losses/Value Loss"]
    assert max(row["value"] for row in losses) < 100
    fleet.assert_clean_actions("3DBall?team=0")


@pytest.mark.slow
def test_engines_that_spend_their_budget_are_retired_until_none_is_left(fleet):
    flags = ("--max-lifetime-restarts=1", "--restarts-rate-limit-n=-1")
    output = fleet.train(fleet.config(10**6), *flags, game=("--crash-at", 40), engines=2, expect=1)

    assert fleet.incidents == ["engine_crash"] * 4
    assert fleet.summary["restarts"]["engine"] == 2
    assert "The other engines go on" in output
    assert "No engine is left" in fleet.summary["message"]
    assert "--max-lifetime-restarts" in output
    assert (fleet.run / "3DBall" / f"3DBall-{fleet.steps()}.pt").exists()


@pytest.mark.slow
def test_a_game_that_never_starts_is_not_retried_for_ever_nor_blocks_its_run_id(fleet):
    output = fleet.train(fleet.config(100), *NO_BUDGET, game=("--agents", 0), expect=1)
    assert fleet.incidents == ["engine_start"] * 4
    assert "code 2" in output

    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert str(port) in fleet.train(fleet.config(100), f"--base-port={port}", expect=1)


@pytest.mark.parametrize(
    "limit",
    [{"recycle_after_steps": 1500}, pytest.param({"recycle_above_mb": 1}, marks=pytest.mark.slow)],
)
def test_recycling_uses_no_budget_and_a_changed_build_is_reported(fleet, limit):
    build = fleet.folder / "build"
    shutil.copytree(standin(), build)
    launcher = build / standin("player.x86_64").name
    config = fleet.config(4000, top={"fleet_settings": limit})
    flags = ("--run-id=run", "--max-lifetime-restarts=0", "--env", launcher)
    fleet.launch("train", config, *flags, "--env-args", "--step-ms", 5)
    fleet.until(lambda: any(engine["pid"] for engine in fleet.summary["engines"]))
    with launcher.open("a") as player:
        player.write("# rebuilt\n")  # after its last command
    output = fleet.wait()

    assert (fleet.steps(), fleet.incidents) == (4000, [])
    assert fleet.summary["recycled"] >= 1
    assert output.count("has changed on disk") == 1


@pytest.mark.slow
def test_the_editor_may_pause_and_stop_and_play_again(fleet):
    player = standin("player.x86_64")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def press_play():
        fleet.until(lambda: [e["state"] for e in fleet.summary["engines"]] == ["waiting for Play"])
        command = [player, "--mlagents-port", str(port), "--step-ms", "15"]
        env = {**os.environ, "STANDIN_PYTHON": sys.executable, "TEST_FLEET": fleet._mark}
        return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)

    def models():
        return len(list(fleet.run.glob("3DBall/*.onnx")))

    flags = ("--run-id=run", f"--base-port={port}", "--hang-timeout=2", "--timeout-wait=2")
    fleet.launch("train", fleet.config(6007), *flags)
    editor = press_play()
    fleet.until_steps(1)
    editor.send_signal(signal.SIGSTOP)  # a breakpoint
    fleet.until(lambda: "playfleet is waiting for it" in fleet.output and models() == 1)
    editor.send_signal(signal.SIGCONT)
    fleet.until_steps(fleet.steps() + 1)
    editor.terminate()  # Stop
    editor.wait()
    fleet.until(lambda: models() == 2)
    editor = press_play()
    fleet.wait()

    assert editor.wait() == 0
    assert (fleet.steps(), fleet.incidents) == (6007, [])
    assert fleet.summary["restarts"]["engine"] == 0


@pytest.mark.slow
def test_a_segfault_inside_the_worker_is_the_engines_incident(fleet):
    factory = f"{Path(__file__).parents[1] / 'gym' / 'games.py'}:Faulty"
    config = fleet.config(10**9, top={"fleet_settings": {"in_process": True}})
    game = ["--env", factory, "--env-args", "fault=segfault", "after=200"]
    fleet.launch("train", config, "--run-id=run", *game)
    assert "--restarts-rate-limit-n" in fleet.wait(expect=1)
    assert fleet.incidents == ["engine_crash"] * 2
    assert fleet.steps() > 0
