"""A build's way to a node, and what the game finds there."""

import asyncio
import os
import shutil
import socket
import sys
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from playfleet.core.errors import UsageError
from playfleet.engines.builds import chunks, store
from playfleet.engines.builds.build import Build, locate
from playfleet.engines.builds.files import shipped_files
from playfleet.engines.builds.store import add_to_cache, build_cache
from playfleet.engines.launch import Launch
from playfleet.engines.support.remote_node import RemoteNodeSetup
from playfleet.settings.schema import RunSettings
from playfleet_actors.worker import RolloutWorker
from playfleet_cluster.workers.build_sync import BuildSync

SHIPPED = {
    "game.x86_64": b"\x7fELF" + bytes(range(100)),
    "game_Data/empty": b"",
    "game_Data/level é": b"0123456789" * 2,
}
LEFT = [".git/HEAD", "game_BurstDebugInformation_DoNotShip/x", "results/a/configuration.yaml"]


def settings(path, **fleet):
    return RunSettings.model_validate(
        {"env_settings": {"env_path": str(path)}, "fleet_settings": {"address": "auto", **fleet}}
    )


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAYFLEET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 10)
    monkeypatch.setattr("playfleet_cluster.workers.build_sync.BATCH_BYTES", 10)
    folder = tmp_path / "from" / "my build"
    for name, content in SHIPPED.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def send(program):
    files = {file.relative_to(program.parent).as_posix(): file for file in shipped_files(program)}
    draft = build_cache().new_draft()
    for batch in chunks.in_batches(chunks.read_chunks(files), 10):
        assert sum(len(chunk.content) for chunk in batch) < 20
        draft.write(batch)
    return chunks.manifest_digest(chunks.index_files(files)[0]), draft


def test_a_build_travels_in_chunks_and_is_found_by_content_once_whole(build):
    for name in LEFT:
        (build / name).parent.mkdir(parents=True)
        (build / name).touch()
    (build / "results/a/run_logs").mkdir()
    program = Path(locate(settings(build / "game")))
    digest, draft = send(program)

    assert build_cache().find(digest) is None
    assert add_to_cache(draft, digest) == build_cache().find(digest)
    assert contents(build_cache().find(digest)) == SHIPPED
    assert os.access(Path(build_cache().find(digest), "game.x86_64"), os.X_OK)
    program.touch()
    assert send(program)[0] == digest
    (build / "game_Data/empty").write_bytes(b"1")
    assert send(program)[0] != digest


def test_a_manifest_keeps_the_digest_that_stored_runs_have_in_their_paths():
    assert chunks.manifest_digest({'build/é "x"': ["ab", "cd"], "empty": []}) == "aafce88a318e2881"


class Node:
    """A worker's side of shipping, with a cache of its own."""

    def __init__(self, folder):
        self.location, self.received = SimpleNamespace(node=folder.name, host=folder.name), 0
        self._folder, self.actor = folder, self
        self._worker = object.__new__(RolloutWorker)

    def __getattr__(self, method):
        return SimpleNamespace(remote=lambda *arguments: (method, arguments))

    async def wait(self, call, _timeout):
        self.received += call[0] == "commit_build"
        with mock.patch.object(store, "cache_folder", lambda _: self._folder):
            return getattr(self._worker, call[0])(*call[1])


def test_all_nodes_get_one_version_of_the_build_from_one_walk_off_the_event_loop(build, tmp_path):
    early, late, walks = Node(tmp_path / "early"), Node(tmp_path / "late"), []
    program = Build(settings(build / "game.x86_64"))
    program.hash().result()
    build_sync = BuildSync(settings(build / "game.x86_64"), program, tmp_path)

    def walk(program):
        walks.append(threading.current_thread())
        return shipped_files(program)

    async def builds_on(*nodes):
        given = await asyncio.gather(*map(build_sync.settings_for, nodes))
        return [contents(Path(each.env_settings.env_path).parent) for each in given]

    async def run():
        assert await builds_on(*[early] * 10) == [SHIPPED] * 10
        (build / "notes.txt").write_text("no part of the fingerprint")
        assert not await build_sync.build_has_changed()
        (build / "game_Data/empty").write_text("edited")
        assert await builds_on(late, early, late) == [SHIPPED] * 3
        assert (early.received, late.received, len(walks)) == (1, 1, 1)

        told = await asyncio.gather(*(build_sync.build_has_changed() for _ in range(10)))
        assert sum(told) == 1
        assert await builds_on(late, early, late) == [contents(build)] * 3
        assert (early.received, late.received, len(walks)) == (2, 2, 2)

    with mock.patch("playfleet_cluster.workers.build_sync.shipped_files", walk):
        asyncio.run(run())
    assert threading.current_thread() not in walks
    assert not build_sync.is_outdated(0)
    build_sync.mark_played(1)
    assert (build_sync.is_outdated(0), build_sync.is_outdated(1)) == (True, False)


def test_builds_that_nobody_has_used_for_a_month_are_dropped(build):
    old = build_cache().root / "old"
    old.mkdir(parents=True)
    os.utime(old, (0, 0))
    digest, draft = send(build / "game.x86_64")
    kept = add_to_cache(draft, digest)
    assert list(build_cache().root.iterdir()) == [Path(kept)]


@pytest.mark.parametrize("form", ["program", "folder", "zip"])
def test_a_build_at_a_uri_is_fetched_once(build, form):
    archive = shutil.make_archive(build.parent.parent / "game", "zip", build.parent)
    source = {"program": build / "game.x86_64", "folder": build, "zip": Path(archive)}[form]
    program = Path(Build(settings(source.as_uri())).program)

    assert program.is_relative_to(build_cache().root)
    assert contents(program.parent) == SHIPPED
    program.write_bytes(b"\x7fELF, not fetched again")
    assert b"again" in Path(Build(settings(source.as_uri())).program).read_bytes()


def test_a_builds_uri_may_have_a_space(build):
    archive = shutil.make_archive(build.parent.parent / "my game", "zip", build.parent)
    typed = Path(archive).as_uri().replace("%20", " ")
    assert contents(Path(Build(settings(typed)).program).parent) == SHIPPED


@pytest.mark.parametrize("slash", ["/", "\\"], ids=["Finder", "PowerShell"])
@pytest.mark.parametrize("address", [None, "auto"])
def test_a_local_zip_is_unpacked(build, slash, address):
    archive = build.parent / "jeu été.ZIP"
    with zipfile.ZipFile(archive, "w") as packed:
        for name, content in SHIPPED.items():
            packed.writestr(f"Linux/{name}".replace("/", slash), content)
        packed.writestr("__MACOSX/Linux/._game.x86_64", b"notes")
    assert locate(settings(archive, address=address)) == str(archive)
    if address or sys.platform == "linux":
        unpacked = Build(settings(archive, address=address))
        assert contents(Path(unpacked.program).parent) == SHIPPED
        assert unpacked.is_shipped == bool(address)


def test_a_zip_that_is_damaged_or_of_another_engine_is_refused(build):
    (build / "game.pck").touch()
    archive = Path(shutil.make_archive(build.parent / "game", "zip", build))
    with pytest.raises(UsageError, match="Add --engine godot"):
        Build(settings(archive))
    assert Path(Build(settings(archive, engine="godot")).program).name == "game.x86_64"
    archive.write_bytes(archive.read_bytes()[:50])
    with pytest.raises(UsageError, match=r"game\.zip cannot be unpacked.*Unpack it yourself"):
        Build(settings(archive))
    assert not list(build_cache().root.glob("draft-*"))


def test_what_cannot_run_on_the_nodes_is_refused(build):
    (build / "game.exe").write_bytes(b"MZ")
    assert locate(settings(build / "game.exe")) == str(build / "game.x86_64")
    (build / "game.x86_64").unlink()
    with pytest.raises(UsageError, match="a build for Windows, and it is to run on Linux"):
        locate(settings(build / "game.exe"))
    with pytest.raises(UsageError, match="nothing there"):
        Build(settings((build / "absent.zip").as_uri()))
    assert locate(settings("/in/the/image", ship_build=False)) == "/in/the/image"


def test_logs_come_back_once_and_side_channels_go_along(build):
    asked = settings(build, side_channels=["C:/mine.py:Channel", "module:Other"])
    asked.engine_settings.no_graphics = True
    node_setup = RemoteNodeSetup()
    launch = node_setup.prepare(
        Launch(asked, 0, 0, Path("far"), {}), {"C:/mine.py:Channel": b"code"}
    )
    sent, other = launch.settings.fleet_settings.side_channels
    assert (Path(sent.removesuffix(":Channel")).read_bytes(), other) == (b"code", "module:Other")

    log = launch.log_dir / "Player-0.log"
    log.write_bytes(b"one")
    assert node_setup.logs() == [("Player-0.log", True, b"one")]
    log.write_bytes(b"one two")
    assert node_setup.logs(last=True) == [("Player-0.log", False, b" two")]
    assert not launch.log_dir.exists()


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="Xvfb is not installed")
def test_a_node_without_a_display_gets_a_virtual_one(build, monkeypatch):
    monkeypatch.setenv("DISPLAY", "")
    node_setup = RemoteNodeSetup()
    node_setup.prepare(Launch(settings(build), 0, 0, Path(), {}), {})
    try:
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"/tmp/.X11-unix/X{os.environ['DISPLAY'][1:]}")
            client.sendall(b"l\0\x0b" + bytes(9))  # an X11 greeting
            assert client.recv(1) == b"\x01"
    finally:
        node_setup._display.close()
        node_setup.logs(last=True)
