"""On Windows, a file that another program holds open can be neither replaced nor deleted."""

import errno
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from playfleet.runs import replacement
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import EVENT_FILES, RunFolder
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.summary import Summary
from playfleet.runs.writer import Models, RunWriter
from playfleet.settings.schema import RunSettings
from tests.fleet.harness import scalars
from tests.shared import WINDOWS

SETTINGS = RunSettings.model_validate({"default_settings": {"keep_checkpoints": 1}})
PROMPT_SECONDS = 6  # well below the 10 s for which a file that must be written is awaited

CLAIM = """
import pathlib, sys
from playfleet.runs.folder import RunFolder
with RunFolder(pathlib.Path(sys.argv[1])).locked():
    print(flush=True)
    sys.stdin.read()
"""
ASK_OFTEN = """
import pathlib, sys
from playfleet.runs import files
print(flush=True)
sys.stdin.read()
sys.exit(any(files.is_locked(pathlib.Path(sys.argv[1])) for _ in range(2000)))
"""


@contextmanager
def held_open(path):
    """As by a viewer. Other systems would let the file go, so Windows' refusal is imitated."""

    def refusing(method):
        def call(*paths, **options):
            if path in paths:
                raise PermissionError(errno.EACCES, "Another program has it open", str(path))
            return method(*paths, **options)

        return call

    with path.open("rb"), pytest.MonkeyPatch.context() as patch:
        for name in () if WINDOWS else ("unlink", "replace"):
            patch.setattr(Path, name, refusing(getattr(Path, name)))
        began = time.monotonic()
        yield
        assert time.monotonic() - began < PROMPT_SECONDS


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path)


def begin(folder):
    writer = RunWriter(folder, CheckpointStore(folder), SETTINGS)
    writer.truncate({})
    writer.begin("a", 0)
    return writer


def save(writer, steps, run="new"):
    """Returns the checkpoint. Its state and its model name the run and the step."""
    content = f"{run} {steps}".encode()
    checkpoint = Checkpoint({"a": BehaviorCheckpoint(steps, content)})
    writer.periods("a", [Period(steps, {run: 1.0}, {})])
    writer.checkpoint(checkpoint, Models({"a": lambda: {".onnx": content}})).result()
    return checkpoint


def force_over_an_old_run(folder):
    old = begin(folder)
    save(old, 5, "old")
    old.summary(Summary())
    old.close()
    replacement.begin(folder)


def numbered(folder):
    return sorted(path.name for path in folder.path.glob("a/a-*"))


@pytest.mark.parametrize("name", ["a/a-1.pt", "a/a-1.onnx", "checkpoints/00000001.json"])
def test_an_expired_file_is_deleted_once_it_is_let_go(folder, caplog, name):
    writer = begin(folder)
    save(writer, 1)
    with held_open(folder.path / name):
        for steps in (2, 3, 4):
            assert save(writer, steps) == CheckpointStore(folder).load()
        assert folder.model("a").read_bytes() == b"new 4"
        assert (folder.path / name).exists()
    writer.close()
    assert not (folder.path / name).exists()
    assert numbered(folder) == ["a-4.onnx", "a-4.pt"]
    assert not caplog.text


def test_the_latest_model_is_replaced_once_it_is_let_go(folder, caplog):
    writer = begin(folder)
    save(writer, 1)
    with held_open(folder.model("a")):
        for steps in (2, 3):
            assert save(writer, steps) == CheckpointStore(folder).load()
        assert folder.numbered_model("a", 3).read_bytes() == b"new 3"
    writer.close()
    assert folder.model("a").read_bytes() == b"new 3"
    assert caplog.text.count("Could not write the model of a") == 1


@pytest.mark.parametrize(("name", "advice"), [("a.onnx", True), ("a/a-1.onnx", False)])
def test_a_file_that_is_held_to_the_end_is_named_without_a_long_wait(folder, caplog, name, advice):
    writer = begin(folder)
    save(writer, 1)
    with held_open(folder.path / name):
        last = save(writer, 2)
        writer.close()
    assert CheckpointStore(folder).load() == last
    assert f"{folder.path / name} is left as it was" in caplog.text
    assert ("playfleet export" in caplog.text) == advice


def test_force_replaces_a_run_whose_events_a_viewer_holds(folder):
    force_over_an_old_run(folder)
    (events,) = folder.behavior("a").glob(EVENT_FILES)
    with held_open(events):
        writer = begin(folder)
        last = save(writer, 2)
        writer.close()
    assert CheckpointStore(folder).load() == last
    assert numbered(folder) == ["a-2.onnx", "a-2.pt"]
    assert scalars(folder.behavior("a")) == [("new", 2, 1.0)]
    assert not replacement.is_under_way(folder)


@pytest.mark.parametrize("name", ["a/a-5.pt", "a/a-5.onnx"])
def test_force_saves_at_the_step_of_an_old_file_that_is_held(folder, name):
    force_over_an_old_run(folder)
    with held_open(folder.path / name):
        writer = begin(folder)
        assert save(writer, 5) == CheckpointStore(folder).load()
    writer.flush()
    next(writer.read_replay("a")).result()  # which follows the flush
    assert (folder.path / name).read_bytes() == b"new 5"

    for steps in (6, 7):
        save(writer, steps)
    writer.close()
    assert numbered(folder) == ["a-7.onnx", "a-7.pt"]
    assert len(list(folder.checkpoints.iterdir())) <= 3  # no manifest or state is left for good


def python(program, path):
    """Returns once it has printed a line. It then waits for its input to end."""
    child = subprocess.Popen([sys.executable, "-c", program, path], stdin=-1, stdout=-1)
    assert child.stdout.readline()
    return child


def test_a_run_is_live_while_its_lock_is_held_and_not_while_it_is_only_open(folder):
    folder.summary.touch()
    assert not folder.is_live()
    with python(CLAIM, folder.path):
        assert folder.is_live()
    assert not folder.is_live()
    with (folder.path / ".lock").open("ab"):
        assert not folder.is_live()


def test_readers_do_not_take_each_other_for_a_live_run(tmp_path):
    (lock := tmp_path / ".lock").touch()
    with python(ASK_OFTEN, lock) as first, python(ASK_OFTEN, lock) as second:
        first.stdin.close()
        second.stdin.close()
    assert (first.returncode, second.returncode) == (0, 0)
