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
from cluster.capacity import await_room
from playfleet.settings.schema import RunSettings

async def main():
    run = RunSettings(
        fleet_settings={"address": "auto"},
        torch_settings={"device": "cuda"},
        env_settings={"timeout_wait": 1},
    )
    rooms = await asyncio.gather(*(await_room(run) for _ in range(3)))
    print([needs.learner["GPU"] for needs in rooms])

ray.init("127.0.0.1:6379", log_to_driver=False)
asyncio.run(main())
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
    for process in nodes(head, "learner")[0]:
        process.suspend()
    until_it_trains(2, 1)

    assert raylets(head)
    command.send_signal(signal.SIGINT)
    assert command.wait(PATIENCE) == 130, output.read_text()
    until(lambda: not raylets(head), output.read_text)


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
