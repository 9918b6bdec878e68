"""Ray's real autoscaler, whose provider starts its nodes as processes on this machine."""

import signal
import sys
from collections import defaultdict
from contextlib import suppress

import psutil
import pytest
import yaml

from tests.deploy.real_head import real_head, steps_in, summary_of, until
from tests.fleet.harness import PATIENCE, PLAYFLEET, SMALL
from tests.shared import standin

COMMANDS = ("setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
THREE_AT_ONCE = """
import asyncio, ray
from playfleet_cluster.runtime.capacity import wait_for_resources
from playfleet.settings.schema import RunSettings

async def main():
    run = RunSettings(
        fleet_settings={"address": "auto"},
        torch_settings={"device": "cuda"},
        env_settings={"timeout_wait": 1},
    )
    rooms = await asyncio.gather(*(wait_for_resources(run) for _ in range(3)))
    print([needs.learner["GPU"] for needs in rooms])

ray.init("127.0.0.1:6379", log_to_driver=False)
asyncio.run(main())
"""
GAME = """
import ctypes, os, pathlib, time
import gymnasium, rules

class Game(gymnasium.Wrapper):
    def __init__(self, notes):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.notes = pathlib.Path(notes)
        (self.notes / str(os.getpid())).write_text(rules.VERSION)

    def step(self, action):
        time.sleep(0.002)
        try:
            order = (self.notes / "order").rename(self.notes / "taken").read_text()
        except FileNotFoundError:
            return super().step(action)
        ctypes.PyDLL(None).sleep(int(order))  # with the GIL; or it raises ValueError
        (self.notes / "taken").unlink()
        return super().step(action)
"""


def node_type(most, **resources):
    resources["object_store_memory"] = 100_000_000
    return {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}


@pytest.fixture
def head(tmp_path, request):
    """It has no CPU to offer, and no other node to begin with. The parameter counts GPU nodes."""
    from ray.autoscaler._private.fake_multi_node import node_provider as provider

    cluster = {
        "cluster_name": "growing",
        "max_workers": 3,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",  # Ray's wheel lacks a file that `fake_multinode` reads
            "module": f"{provider.__name__}.FakeMultiNodeProvider",
            "launch_multiple": True,
            **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters"), True),
            "disable_launch_config_check": True,
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{kind}_commands": [] for kind in COMMANDS},
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node_type(0, CPU=0),
            "learner": node_type(getattr(request, "param", 1), CPU=1, GPU=1),
            "engines": node_type(2, CPU=2),
        },
    }
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    with real_head(
        tmp_path,
        f"--num-cpus=0 --autoscaling-config={tmp_path / 'cluster.yaml'}",
        AUTOSCALER_UPDATE_INTERVAL_S="1",
        RAY_FAKE_CLUSTER="1",
        RAY_health_check_period_ms="1000",  # these three as in the manifests
        RAY_health_check_timeout_ms="2000",
        RAY_health_check_failure_threshold="3",
        RAY_enable_autoscaler_v2="1",
        RAY_CLOUD_INSTANCE_ID=provider.FAKE_HEAD_NODE_ID,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=provider.FAKE_HEAD_NODE_ID,
    ) as head:
        yield head


def training(head, max_steps, *flags):
    config = {"behaviors": {"3DBall": {**SMALL, "max_steps": max_steps}}}
    (head.folder / "config.yaml").write_text(yaml.safe_dump(config))
    command = (*PLAYFLEET, "train", "config.yaml", "--run-id=run", "--address=127.0.0.1:6379")
    return (*command, *flags, "--env", standin("player.x86_64"), "--env-args", "--step-ms=30")


def nodes(head, kind):
    """The processes of each node of that kind, the oldest node first."""
    found = defaultdict(list)
    for process in head.processes():
        with suppress(psutil.Error):
            if (variables := process.environ()).get("RAY_NODE_TYPE_NAME") == kind:
                found[variables["RAY_CLOUD_INSTANCE_ID"]].append(process)
    return [found[name] for name in sorted(found)]


def raylets(head):
    every = [*nodes(head, "learner"), *nodes(head, "engines")]
    with suppress(psutil.NoSuchProcess):
        return [process for node in every for process in node if process.name() == "raylet"]
    return raylets(head)


@pytest.mark.slow
def test_a_run_brings_up_a_gpu_node_and_engine_nodes_from_none(head):
    output, run = head.folder / "train.txt", head.folder / "results" / "run"
    command = head.start(output, *training(head, 3001, "--timeout-wait=10"))
    until(lambda: command.poll() is not None or steps_in(run), output.read_text)

    assert command.poll() is None, output.read_text()
    assert any("Learner" in process.name() for process in nodes(head, "learner")[0])
    assert any("Worker" in process.name() for process in nodes(head, "engines")[0])
    assert command.wait(PATIENCE) == 0, output.read_text()
    assert steps_in(run) == 3001


@pytest.mark.slow
def test_lost_nodes_are_replaced_and_all_are_given_back_at_the_end(head):
    output, run = head.folder / "train.txt", head.folder / "results" / "run"
    command = head.start(output, *training(head, 10**9, "--num-envs=5"))

    def until_it_trains(workers_lost, learners_lost):
        def whole():
            assert command.poll() is None, output.read_text()
            summary = summary_of(run)
            playing = sum(engine["state"] == "playing" for engine in summary["engines"])
            lost = {"engine": 0, "worker": workers_lost, "learner": learners_lost}
            return playing >= 4 and summary["restarts"] == lost

        until(whole, output.read_text)
        enough = steps_in(run) + 5000  # more than can be played without a learner
        until(lambda: whole() and steps_in(run) > enough, output.read_text)

    until_it_trains(0, 0)
    for process in nodes(head, "engines")[0]:
        process.suspend()  # a machine that is taken away says no goodbye
    until_it_trains(2, 0)
    for incident in summary_of(run)["incidents"]:  # and so before Ray's health checks noticed
        assert "did not answer for 5 s from" in incident["message"]
    for process in nodes(head, "learner")[0]:
        process.suspend()
    until_it_trains(2, 1)

    assert raylets(head)
    command.send_signal(signal.SIGINT)
    assert command.wait(PATIENCE) == 130, output.read_text()
    until(lambda: not raylets(head), output.read_text)


class InProcessRun:
    """Two engines inside workers on another node. Whichever sees an order first carries it out."""

    def __init__(self, head, *flags):
        self.notes, self.game = head.folder / "notes", head.folder / "game"
        self.output, self.run = head.folder / "train.txt", head.folder / "results" / "run"
        self.notes.mkdir()
        self.game.mkdir()
        (self.game / "game.py").write_text(GAME)
        (self.game / "rules.py").write_text("VERSION = 'old'")
        config = {"default_settings": {**SMALL, "max_steps": 10**9}}
        (head.folder / "config.yaml").write_text(yaml.safe_dump(config))
        self.command = head.start(
            self.output,
            *(*PLAYFLEET, "train", "config.yaml", "--run-id=run", "--address=127.0.0.1:6379"),
            *("--num-envs=2", "--set=fleet_settings.in_process=true", *flags),
            *("--env=game/game.py:Game", "--env-args", f"notes={self.notes}"),
        )
        self.until(lambda: self.versions() == ["old", "old"])

    def until(self, condition):
        until(lambda: self.command.poll() is not None or condition(), self.output.read_text)
        assert self.command.poll() is None, self.output.read_text()

    def order(self, text):
        (self.notes / "draft").write_text(text)
        (self.notes / "draft").rename(self.notes / "order")

    def versions(self):
        playing = [e for e in summary_of(self.run)["engines"] if e["state"] == "playing"]
        return [(self.notes / str(engine["worker_pid"])).read_text() for engine in playing]

    def incidents(self):
        return [(each["kind"], each["message"]) for each in summary_of(self.run)["incidents"]]


@pytest.mark.slow
def test_a_busy_game_on_another_node_is_given_the_hang_timeout(head):
    run = InProcessRun(head, "--hang-timeout=6")
    run.order("9")
    run.until(lambda: not {"order", "taken"} & {path.name for path in run.notes.iterdir()})
    run.order("600")
    run.until(run.incidents)
    ((kind, message),) = run.incidents()
    assert (kind, "did not answer for 16 s" in message) == ("engine_hang", True)
    run.until(lambda: run.versions() == ["old", "old"])


@pytest.mark.slow
def test_after_an_edit_and_one_restart_every_engine_runs_the_new_code(head):
    run = InProcessRun(head)
    (run.game / "rules.py").write_text("VERSION = 'edited'")
    run.order("crash")
    run.until(lambda: run.versions() == ["edited", "edited"])
    assert [kind for kind, _ in run.incidents()] == ["engine_crash"]
    assert summary_of(run.run)["recycled"] == 1
    assert run.output.read_text().count("has changed on disk") == 1


@pytest.mark.slow
@pytest.mark.parametrize("head", [0], indirect=True)
def test_where_no_gpu_can_be_added_the_learner_says_so_and_takes_a_cpu(head):
    output = head.run(*training(head, 501, "--timeout-wait=10"), expect=0)
    assert "so the learner uses the CPU" in output
    assert steps_in(head.folder / "results" / "run") == 501


@pytest.mark.slow
def test_what_the_autoscaler_cannot_add_is_an_error(head):
    flags = ("--set=fleet_settings.engine_cpus=3", "--timeout-wait=1")
    output = head.run(*training(head, 500, *flags), expect=1)
    assert "An engine needs 3 CPU, beside the learner's 1 CPU" in output
    assert "the autoscaler offers none" in output


@pytest.mark.slow
def test_runs_that_want_the_only_gpu_node_while_it_boots_all_wait_for_it(head):
    output = head.run(sys.executable, "-c", THREE_AT_ONCE, expect=0)
    assert "for a node to join" in output  # so one was refused at first
    assert output.endswith("[1.0, 1.0, 1.0]\n")
