import os
import sys
from fnmatch import fnmatch

import pytest

import playfleet  # noqa: F401  (first, so that onnxruntime's telemetry is off in every test)

# Tests that send signals, or need run bits, links or a shell. So does every test that asks for the
# stand-in Unity player, and `tests.shared.standin` skips those.
NEED_POSIX = (
    "deploy/test_kubernetes.py::*",
    "engines/test_builds.py::test_a_missing_run_bit_*",
    "engines/test_godot.py::test_a_killed_engine_*",
    "fleet/test_combinations.py::*",
    "fleet/test_godot.py::*",
    "fleet/test_process_faults.py::*",
    "fleet/test_sweeps.py::test_a_trial_whose_game_always_crashes_*",
    "fleet/test_sweeps.py::test_ctrl_c_*",
    "gym/test_gym.py::*segfault*",
)
# Tests that need /proc, /dev/shm or a network namespace.
NEED_LINUX = (
    "deploy/test_autoscaling.py::*",
    "deploy/test_real_head.py::*",
    "fleet/test_hosts.py::*",
    "fleet/test_python.py::test_a_worker_leaves_pyarrow_*",
    "unreal/test_runs.py::*",
    "unreal/test_sessions.py::*",
)


def pytest_collection_modifyitems(items):
    lacking = {"linux": (), "win32": NEED_POSIX + NEED_LINUX}.get(sys.platform, NEED_LINUX)
    for item in items:
        if any(fnmatch(item.nodeid, f"tests/{pattern}") for pattern in lacking):
            item.add_marker(pytest.mark.skip(reason=f"does not run on {sys.platform}"))


@pytest.fixture(autouse=True)
def _own_environment(tmp_path_factory):
    """`mock.patch.dict` would empty and refill it under threads that a test has left."""
    os.environ["PLAYFLEET_CACHE"] = str(tmp_path_factory.getbasetemp() / "cache")
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)
