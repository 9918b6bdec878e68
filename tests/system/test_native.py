"""What `playfleet.system` does in its own way on each system."""

import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from playfleet.core.errors import UsageError
from playfleet.system import native
from playfleet_cluster.cli import main
from playfleet_cluster.cli.commands import doctor
from playfleet_cluster.runtime import local, local_head
from tests.engines.support import is_gone, wait_until
from tests.shared import WINDOWS

windows_only = pytest.mark.skipif(not WINDOWS, reason="is about Windows")

MARKED = """
import os, subprocess, sys
from playfleet.system import native
native.mark_descendants("PLAYFLEET_FLEET")
orphan = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
starter = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {orphan!r}])"
subprocess.run([sys.executable, "-c", starter], stdin=subprocess.DEVNULL)
sys.stdin.read()
"""


def test_a_fleet_is_killed_with_its_orphans_and_no_other_process(monkeypatch):
    if WINDOWS:
        monkeypatch.setattr(psutil.Process, "environ", lambda _: pytest.fail("memory was read"))
    marks, pipes = [secrets.token_hex(8) for _ in "ab"], dict.fromkeys(("stdin", "stdout"), -1)
    command = [sys.executable, "-c", MARKED]
    with (
        subprocess.Popen(
            command, env=os.environ | {local_head.RUN_TAG_VARIABLE: marks[0]}, **pipes
        ) as first,
        subprocess.Popen(
            command, env=os.environ | {local_head.RUN_TAG_VARIABLE: marks[1]}, **pipes
        ) as second,
    ):
        orphans = [int(each.stdout.readline()) for each in (first, second)]
        try:
            local_head.kill_tagged_processes(marks[0])
            wait_until(lambda: is_gone(orphans[0]) and first.poll() is not None)
            assert not is_gone(orphans[1]) and second.poll() is None
        finally:
            local_head.kill_tagged_processes(marks[1])


def test_a_missing_runtime_is_named_before_anything_starts(tmp_path, monkeypatch, capsys):
    assert native.missing_library() is None
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(native, "missing_library", lambda: "msvcp140.dll")
    assert main(["train", "--env", "CartPole-v1"]) == 2
    assert "msvcp140.dll is missing" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(doctor, "_gpu", lambda _: "none")
    assert main(["doctor"]) == 1
    assert "vc_redist.x64.exe" in capsys.readouterr().out


def test_a_python_that_ray_cannot_start_is_refused_with_the_cure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(native, "python_for_ray", lambda: None)
    for command in (["train"], ["sweep", "--grid=beta=0.1"]):
        assert main([*command, "--env", "CartPole-v1"]) == 2
        assert "PLAYFLEET_VENV" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(doctor, "_gpu", lambda _: "none")
    assert main(["doctor"]) == 1
    assert "FAIL  Ray: Ray cannot start this Python" in capsys.readouterr().out


@windows_only
@pytest.mark.parametrize("name", ["José M", "田中", "R&D"])
def test_rays_folder_has_a_plain_path_whatever_the_users_name(tmp_path, monkeypatch, name):
    (temp := tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temp))
    chosen = local._temp_folder()
    assert str(chosen).isascii() and "&" not in str(chosen) and chosen.is_dir()
    monkeypatch.setattr(native._kernel, "GetShortPathNameW", lambda *_: 0)  # as on many drives
    assert local._temp_folder() == Path(os.environ["PROGRAMDATA"])
    monkeypatch.setattr(native, "other_temp_folders", list)
    with pytest.raises(UsageError, match=r"only ASCII.*Set TMPDIR"):
        local.check_machine()


@windows_only
def test_a_python_outside_the_code_page_is_refused_though_it_has_a_short_name(
    tmp_path, monkeypatch
):
    (python := tmp_path / "田中ก.exe").touch()  # no code page but UTF-8 has all three
    monkeypatch.setattr(sys, "executable", str(python.with_name("R&D.exe")))
    assert native.python_for_ray() is None
    monkeypatch.setattr(sys, "executable", str(python))
    has_all_characters = native._kernel.GetACP() == 65001  # UTF-8
    assert native.python_for_ray() == (str(python) if has_all_characters else None)
