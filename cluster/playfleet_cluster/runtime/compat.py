"""Every use of a private API of Ray's. No other module may have one, which ruff checks.

Each is imported only when it is needed, and each docstring says what happens if Ray has changed.
"""

import json
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from playfleet.core.errors import PlayfleetError

_CHANGED = (ImportError, AttributeError, TypeError)  # what a private API raises once it has moved
_TESTED_VERSION = "2.61"
_SLEEP_WHILE_THE_PARENT_LIVES = (
    "import os, time; parent = os.getppid(); "
    "any(time.sleep(1) for _ in iter(lambda: os.getppid() == parent, False))"
)


def start_head(
    folder: Path,
    store: Mapping[str, Any],
    agent_port: int,
    after_raylet: Callable[[], None],
    runtime_envs: bool = True,
) -> str:
    """Start a Ray without the processes that a local run does not need. Returns its address.

    This changes Ray's classes for good, so it is for a process that does nothing else. If Ray has
    changed, it merely starts more slowly. The exception is its API server, which asks cloud
    metadata services where it is even with the dashboard off: then Ray is not started at all.

    Without `runtime_envs`, an actor that has a runtime environment may never start.
    """
    import ray

    if not _skip_node_process("start_api_server"):
        raise PlayfleetError(
            f"Ray {ray.__version__} cannot be kept from contacting cloud metadata services, so it "
            f"was not started. Upgrade playfleet, or run: pip install ray=={_TESTED_VERSION}"
        )
    _skip_node_process("start_monitor")  # the autoscaler
    _skip_node_process("start_log_monitor")
    with suppress(*_CHANGED):
        _wrap_raylet_start(agent_port, after_raylet)
        if ray.__version__.startswith(f"{_TESTED_VERSION}."):  # another may need its agents
            _skip_agents("dashboard", *([] if runtime_envs else ["runtime_env"]))
    with suppress(*_CHANGED):
        from ray._private import utils

        # The node's agent then starts as it does without ray[default], in half the time.
        vars(utils)["get_dashboard_dependency_error"] = lambda: ImportError("not wanted")

    options = {"address": "local", "include_dashboard": False, "log_to_driver": False}
    try:
        context = ray.init(**options, _temp_dir=str(folder), **store)  # type: ignore[arg-type]
    except (TypeError, RuntimeError) as error:
        if "keyword" not in str(error):
            raise
        os.environ["RAY_TMPDIR"] = str(folder)
        public = {key: value for key, value in store.items() if not key.startswith("_")}
        context = ray.init(**options, **public)  # type: ignore[arg-type]
    return str(context.address_info["gcs_address"])  # type: ignore[attr-defined]


def small_store_options(folder: Path) -> dict[str, Any]:
    """Options for `start_head` that keep the object store in `folder`, with no spilling."""
    return {
        "_plasma_directory": str(folder),
        "_system_config": {"automatic_object_spilling_enabled": False, "oom_grace_period_s": 0},
    }


def _skip_node_process(method: str) -> bool:
    """Replace one of a node's `start_...` methods by nothing. Returns whether there was one."""
    with suppress(*_CHANGED):
        from ray._private.node import Node

        if callable(getattr(Node, method)):
            setattr(Node, method, lambda *_, **__: None)
            return True
    return False


def _wrap_raylet_start(agent_port: int, afterwards: Callable[[], None]) -> None:
    """Tell the raylet its agents' ports beforehand.

    It aborts unless they name their ports within 15 s, and a cold start takes longer.
    """
    from ray._private.node import Node

    start_raylet = Node.start_raylet

    def start(node: Any, *arguments: Any, **keywords: Any) -> None:
        with suppress(*_CHANGED):
            from ray._raylet import persist_port  # type: ignore[attr-defined]

            node._ray_params.runtime_env_agent_port = agent_port
            for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen"):
                # -1 is what the node's agent names for a service that it lacks.
                persist_port(node.get_session_dir_path(), node.node_id, f"{name}_port", -1)
        start_raylet(node, *arguments, **keywords)
        afterwards()

    Node.start_raylet = start  # type: ignore[method-assign, assignment]


def _skip_agents(*names: str) -> None:
    """Have the raylet run an idle process in place of these agents, since it insists on one.

    Each agent takes up to a second of CPU time to start, and has nothing to do in a local run.
    """
    from ray._private import services

    start = services.start_ray_process
    flags = [f"--{name}_agent_command=" for name in names]
    idle = subprocess.list2cmdline(
        [sys.executable, "-I", "-S", "-c", _SLEEP_WHILE_THE_PARENT_LIVES]
    )

    def start_without(command: list[str], *arguments: Any, **keywords: Any) -> Any:
        words = [next((f + idle for f in flags if word.startswith(f)), word) for word in command]
        return start(words, *arguments, **keywords)

    vars(services)["start_ray_process"] = start_without


def adds_runtime_env() -> bool:
    """Whether Ray will give this process's actors a runtime environment that it did not ask for."""
    return inside_a_job() or "RAY_RUNTIME_ENV_HOOK" in os.environ


class _NoPaths(list[str]):
    def extend(self, _paths: object) -> None:
        """Stay empty."""


def job_config() -> Any:
    """A job config under which Ray does not put the current folder first on its workers' path.

    A user's `random.py` there would replace the real one. If Ray has changed, it does so again.
    """
    from ray.job_config import JobConfig

    config = JobConfig()
    config._py_driver_sys_path = _NoPaths()
    return config


def silence_actor_deaths() -> None:
    """Keep Ray from printing a paragraph about each actor that ends, or else let it print."""
    with suppress(*_CHANGED):
        from ray._private import worker

        vars(worker)["_worker_logs_enabled"] = False


def prefer_node(node: str) -> object:
    """A scheduling strategy for this node if it has room now, and otherwise for any.

    The fallback is Ray's default, which also leans toward the driver's node.
    """
    with suppress(*_CHANGED):
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        return NodeAffinitySchedulingStrategy(node, True, _spill_on_unavailable=True)
    return "DEFAULT"


def autoscaler_status() -> Any:
    """The cluster's state as an autoscaler of version 2 sees it, or None if that cannot be had.

    Without it, a run waits out `--timeout-wait` for nodes that cannot come.
    """
    with suppress(*_CHANGED):
        from ray.autoscaler.v2.utils import is_autoscaler_v2
        from ray.core.generated import autoscaler_pb2
        from ray.experimental.internal_kv import internal_kv_get_gcs_client

        if is_autoscaler_v2():
            reply = internal_kv_get_gcs_client().get_cluster_status()
            return autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]
    return None


def system_memory() -> int:
    """The bytes of memory that Ray sizes its store by: a container's limit, or the machine's."""
    with suppress(*_CHANGED):
        from ray._common.utils import get_system_memory

        return int(get_system_memory())
    return int(psutil.virtual_memory().total)


def inside_a_job() -> bool:
    """Whether this process runs as a Ray job. Ray has no public way to tell before `ray.init`."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def take_upload(name: str) -> bytes | None:
    """Remove an upload from the head's memory, and return it. Ray has no public way to.

    Left alone, it would stay there for ten minutes, and then be dropped.
    """
    try:
        from ray._raylet import GcsClient  # type: ignore[attr-defined]

        cluster, key = GcsClient(address=os.environ["RAY_ADDRESS"]), f"gcs://{name}".encode()
        content: bytes | None = cluster.internal_kv_get(key)
        cluster.internal_kv_del(key, del_by_prefix=False)
    except _CHANGED as error:
        raise PlayfleetError(
            f"This cluster's Ray does not hand over uploaded files ({error}). Run playfleet on one "
            f"of its nodes with --address auto, or install Ray {_TESTED_VERSION} there."
        ) from error
    return content


# The Jobs API, beyond its documented HTTP interface.


def package_upload_path(name: str) -> str:
    """Return the route, below `/api/`, by which Ray's own client uploads a package.

    Ray documents no other way to upload. If the route changes, the head's 404 is reported.
    """
    return f"packages/gcs/{name}"


def auth_token_file() -> Path:
    """Return the file in which Ray's tools keep the token. RAY_AUTH_TOKEN works without it."""
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()


# Ray Tune.


def tune_environment() -> dict[str, str]:
    """Return the variables that adapt Tune to a sweep. Tune ignores any that it does not know."""
    return {
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # its handler would end trials before they have saved
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the run folders hold all the results
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial's last result has no score
        # A sweep resumes from its own state, and saving Tune's would end it on a full disk.
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbose=0
    }


def keep_credentials_from_tune() -> None:
    """Stop Tune from copying the AWS keys into its actors' runtime environment.

    That is stored in the cluster, and shows on the actors' command lines. If Tune has changed, it
    may do so again; a test of a real sweep looks for them.
    """
    with suppress(*_CHANGED):
        from ray.tune.execution import class_cache

        copied = class_cache.ENV_VARS_TO_PROPAGATE
        copied -= {name for name in copied if name.startswith("AWS_")}


def cpu_limit_environment(cpus: int) -> dict[str, str]:
    """Return the variables that limit a new Ray to `cpus`. If Ray ignores them, it sees all."""
    return {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": cpus})}


def trial_error(trial: Any) -> BaseException:
    """Return the exception that ended a Tune trial, or a general one if Tune does not give it."""
    for method in ("get_pickled_error", "get_error"):
        if hasattr(trial, method) and (error := getattr(trial, method)()):
            return error if isinstance(error, BaseException) else RuntimeError(error)
    return RuntimeError("Tune reports an error in the trial's actor")


@contextmanager
def quiet_tune() -> Iterator[None]:
    """Silence Tune's logger, which prints tracebacks and names folders that will be deleted.

    If Tune renames its logger, those messages merely appear.
    """
    logger = logging.getLogger("ray.tune")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
