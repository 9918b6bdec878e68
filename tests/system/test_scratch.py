"""Temporary folders: where they are made, and that none stays behind."""

import subprocess
import sys
import tempfile

import pytest

from playfleet.core import scratch
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from tests.engines.support import wait_until

HOLDER = """
import sys, pathlib
from playfleet.core.scratch import Scratch
held = Scratch(pathlib.Path(sys.argv[1]))
(held.path / "file").write_text("data")
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def _own_temp(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(scratch.native, "other_temp_folders", list)


def test_a_folder_goes_once_its_process_is_killed_and_not_before(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], **pipes) as holder:
        holder.stdout.readline()
        with Scratch():
            pass
        (folder,) = tmp_path.iterdir()
        assert (folder / "file").read_text() == "data"
        holder.kill()
    wait_until(lambda: scratch.remove_abandoned() or not folder.exists())


def test_other_folders_and_kept_ones_stay(tmp_path):
    (tmp_path / "pf-mine").mkdir()
    with pytest.raises(PlayfleetError), Scratch() as named:
        (named / "ray.log").touch()
        raise PlayfleetError(f"See {named / 'ray.log'}.")
    with pytest.raises(PlayfleetError), Scratch():
        raise PlayfleetError("Something else.")
    scratch.remove_abandoned()
    assert set(tmp_path.iterdir()) == {tmp_path / "pf-mine", named}
    assert [path.name for path in named.iterdir()] == ["ray.log"]


@pytest.mark.parametrize(
    ("megabytes", "chosen"), [((300, 900), 0), ((30, 900), 1), ((30, 20), 0), ((1, 2), None)]
)
def test_a_folder_without_room_is_passed_over(tmp_path, monkeypatch, megabytes, chosen):
    folders = [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
    room = dict(zip(folders, megabytes, strict=True))
    monkeypatch.setattr(scratch, "free_bytes", lambda folder: room[folder] * 2**20)
    if chosen is None:
        with pytest.raises(UsageError, match=r"a has 1 MB, .*b has 2 MB\. Free 256 MB"):
            scratch.first_with_space(folders)
    else:
        assert scratch.first_with_space([tmp_path / "absent", *folders]) == folders[chosen]
