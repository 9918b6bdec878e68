import ctypes
import os
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest

import playfleet  # noqa: F401  (first, so that onnxruntime's telemetry is off in every test)

# Tests that send POSIX signals, or need run bits, a shell or the C library's environment.
NEED_POSIX = (
    "deploy/test_kubernetes.py::*",
    "engines/test_builds.py::test_a_missing_run_bit_*",
    "engines/test_faults.py::test_a_launched_game_that_says_goodbye_*",
    "engines/test_godot.py::test_a_killed_engine_*",
    "fleet/test_combinations.py::*godot*",
    "fleet/test_engine_faults.py::test_the_editor_may_pause_*",
    "fleet/test_evaluation.py::test_a_hang_is_survived_and_a_signal_*",
    "fleet/test_evaluation.py::test_a_loop_of_inference_lines_*",  # its run id has a colon
    "fleet/test_godot.py::*",
    "fleet/test_limits.py::test_each_signal_*",
    "fleet/test_process_faults.py::test_the_environment_does_not_grow_*",
    "*segfault*",  # on Windows, ctypes turns it into an exception
)
# Tests that need /proc, /dev/shm or a network namespace.
NEED_LINUX = (
    "deploy/test_autoscaling.py::*",
    "deploy/test_real_head.py::*",
    "fleet/test_full_temp.py::*",
    "fleet/test_hosts.py::*",
    "fleet/test_surroundings.py::*console*",
    "fleet/test_python.py::test_a_worker_leaves_pyarrow_*",
    "unreal/test_runs.py::*",
    "unreal/test_sessions.py::*",
)
# Wine 8 tells neither another process's CPU time nor whether it is suspended.
NEED_MORE_THAN_WINE = (
    "engines/test_faults.py::test_a_spinning_game_*",
    "engines/test_faults.py::test_a_suspended_game_*",
    # grpcio's client aborts, since a send of 5 MB is reported as complete with fewer bytes.
    "engines/test_editor.py::test_a_bad_message_is_an_incident?oversized?",
)


def pytest_addoption(parser):
    parser.addoption(
        "--allowed-skips",
        type=Path,
        metavar="FILE",
        help="fail a test that skips for a reason that matches no line of this file",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_unlisted_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_unlisted_skip((yield), collector.config)


def _fail_unlisted_skip(report, config):
    listing = config.getoption("--allowed-skips")
    if listing and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not any(fnmatch(reason, line) for line in listing.read_text().splitlines()):
            report.outcome = "failed"
            report.longrepr = f"It skips for a reason that {listing} does not list: {reason}"
    return report


def pytest_collection_modifyitems(items):
    lacking = {"linux": (), "win32": NEED_POSIX + NEED_LINUX}.get(sys.platform, NEED_LINUX)
    system = sys.platform
    if system == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version"):
        lacking, system = lacking + NEED_MORE_THAN_WINE, "Wine"
    for item in items:
        if any(fnmatch(item.nodeid, f"tests/{pattern}") for pattern in lacking):
            item.add_marker(pytest.mark.skip(reason=f"does not run on {system}"))


@pytest.fixture(autouse=True)
def _own_environment(tmp_path_factory):
    """`mock.patch.dict` would empty and refill it under threads that a test has left."""
    os.environ["PLAYFLEET_CACHE"] = str(tmp_path_factory.getbasetemp() / "cache")
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)
