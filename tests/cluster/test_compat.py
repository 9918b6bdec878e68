"""What happens when a private API of Ray's is gone, as it may be in any release."""

import asyncio
import importlib
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import ray
from ray._private import services
from ray._private.node import Node

from playfleet.core.errors import PlayfleetError
from playfleet.core.imports import not_importing
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime import capacity, compat


def test_ray_is_not_started_if_its_cloud_look_ups_cannot_be_turned_off(monkeypatch, tmp_path):
    started = []
    monkeypatch.setattr(ray, "init", lambda **options: started.append(options))
    monkeypatch.delattr(Node, "start_api_server")
    with pytest.raises(PlayfleetError, match=r"cloud metadata.*pip install ray=="):
        compat.start_head(tmp_path, {}, 0, lambda: None)
    assert not started


def test_the_others_fall_back_to_public_behavior(monkeypatch):
    for module in ("ray._common.utils", "ray.autoscaler.v2.utils"):
        monkeypatch.setitem(sys.modules, module, None)
    strategy = "ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy"
    monkeypatch.setattr(strategy, lambda node, soft: None)

    assert compat.system_memory() == psutil.virtual_memory().total
    assert compat.prefer_node("node") == "DEFAULT"
    monkeypatch.setattr(capacity, "_machines", lambda: [{"CPU": 4}])
    settings = RunSettings.model_validate({"fleet_settings": {"address": "auto"}})
    assert "GPU" not in asyncio.run(capacity.wait_for_resources(settings)).learner


def test_only_the_named_agent_is_replaced_and_its_stand_in_ends_with_its_parent(monkeypatch):
    monkeypatch.setattr(services, "start_ray_process", lambda command, _kind: command)
    compat._skip_agents("dashboard")
    given = ["raylet", "--dashboard_agent_command=agent.py", "--runtime_env_agent_command=main.py"]
    first, replaced, last = services.start_ray_process(given, "raylet")
    assert [first, last] == given[::2]
    if sys.platform != "win32":  # where a job object ends it
        program = (
            "import subprocess as s, sys; print(s.Popen(sys.argv[1:]).pid, flush=True); input()"
        )
        command = [sys.executable, "-c", program, *shlex.split(replaced.partition("=")[2])]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
            idle = psutil.Process(int(parent.stdout.readline()))
            with pytest.raises(psutil.TimeoutExpired):
                idle.wait(1.5)
            parent.communicate(b"\n", timeout=30)  # until the stand-in has closed its output too


def test_tune_puts_no_keys_into_its_actors_runtime_environment(monkeypatch):
    from ray.tune.execution.class_cache import _ActorClassCache

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    monkeypatch.setattr(ray, "remote", lambda **options: lambda _: options)
    compat.keep_credentials_from_tune()
    assert "secret" not in _ActorClassCache().get(object)["runtime_env"]["env_vars"].values()


def test_a_module_that_is_kept_from_a_library_can_be_imported_by_another_thread(
    tmp_path, monkeypatch
):
    (tmp_path / "large_library.py").write_text("SIZE = 200")
    monkeypatch.syspath_prepend(tmp_path)
    with not_importing("large_library"), ThreadPoolExecutor() as other:
        with pytest.raises(ImportError):
            importlib.import_module("large_library")
        assert other.submit(importlib.import_module, "large_library").result().SIZE == 200
