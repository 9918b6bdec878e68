import os
import subprocess
import sys

import pytest

from playfleet.core.errors import UsageError
from playfleet.engines import engine_kind
from playfleet.engines.builds import programs
from playfleet.engines.builds.fingerprint import build_fingerprint
from playfleet.system import describe_exit

ELF, EXE, MACH = b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe"
find_build = engine_kind("unity").find_build


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(programs, "SYSTEM", "Linux")

    def make(name, content=ELF, mode=0o755):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(mode)
        return path

    return make


@pytest.mark.parametrize("system", ["Linux", "Windows", "macOS"])
@pytest.mark.parametrize("typed", ["", "/Game v1.2", "/Game v1.2.exe", "/Game v1.2.x86_64"])
def test_each_system_finds_its_own_player(put, monkeypatch, system, typed):
    monkeypatch.setattr(programs, "SYSTEM", system)
    players = {
        "Linux": put("My Build/Game v1.2.x86_64"),
        "Windows": put("My Build/Game v1.2.exe", EXE),
        "macOS": put("My Build/Game v1.2.app/Contents/MacOS/Game", MACH),
    }
    put("My Build/UnityCrashHandler64.exe", EXE)
    assert find_build("My Build" + typed) == players[system]


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("Build/gmae", r"Did you mean .*game\.x86_64\?"),
        ("Biuld/game", r"Did you mean .*Build.game\?"),
        ("Build/zzz", r"holds nothing like 'zzz'. Check --env\.$"),
        ("Acrobot", "A Gymnasium id ends in its version"),
        ("Build", "several players: game.x86_64, other.x86_64"),
        ("Build/game_Data", "holds no game"),
        ("Project", "is a Unity project, not a build"),
        ("Abroad", "is a build for Windows, and it is to run on Linux"),
        ("Abroad/game", "is a build for Windows"),
        ("Empty.app", "no program in Contents/MacOS"),
    ],
)
def test_a_wrong_path_is_explained(put, typed, words):
    for name in ("game.x86_64", "other.x86_64", "game_Data/level0"):
        put(f"Build/{name}")
    put("Project/Assets/Agent.cs")
    put("Abroad/game.exe", EXE)
    put("Empty.app/Contents/Info.plist")
    with pytest.raises(UsageError, match=words):
        find_build(typed)


@pytest.mark.parametrize("engine", ["unreal", "schola"])
def test_an_unreal_package_is_found_or_explained(put, engine):
    kind, launcher = engine_kind(engine), put("Linux/Game.sh", b"#!/bin/sh")
    assert {kind.find_build(t) for t in ("Linux", "Linux/Game", "Linux/Game.sh")} == {launcher}
    put("Windows/Game.exe", EXE)
    put("Project/Game.uproject")
    for typed, words in [
        ("Linux/Gmae.sh", r"Did you mean .*Game\.sh\?"),
        ("~nobody-here/Game", "There is no build"),
        ("Windows", r"no \.sh file"),
        ("Windows/Game.exe", "is a build for Windows"),
        ("Project", "is an Unreal project"),
    ]:
        with pytest.raises(UsageError, match=words):
            kind.find_linux_build(typed)


def test_a_missing_run_bit_is_explained(put):
    put("my game.x86_64", mode=0o644)
    with pytest.raises(UsageError, match=r"chmod \+x '.*my game\.x86_64'"):
        find_build("my game")


def test_finding_a_build_follows_no_link_and_imports_nothing_heavy():
    program = (
        "import sys; from playfleet.engines import engine_kind;"
        "assert str(engine_kind('unity').find_build(sys.executable)) == sys.executable;"
        "assert not {'grpc', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_fingerprint_follows_the_build_and_not_what_the_game_writes(put):
    game, level = put("game.x86_64"), put("game_Data/level0")
    before = build_fingerprint(game)
    put("game_Data/ML-Agents/Timers/Scene_timers.json")
    put("game_Data/output.log")
    put("results/summary.json")
    assert build_fingerprint(game) == before
    os.utime(level, (1, 1))
    assert build_fingerprint(game) != before


def test_a_windows_crash_is_told_in_hexadecimal():
    assert describe_exit(3221225477) == "exited with code 0xC0000005"
