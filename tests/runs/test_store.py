"""Stores that are slow, or that show an object while it is being written."""

import signal
import threading
import time
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyarrow import fs

from playfleet.core.errors import UsageError
from playfleet.runs.opening import open_run
from playfleet.runs.outputs import OutputFile
from playfleet.runs.remote import folder as remote
from playfleet.runs.remote import lock, store
from playfleet.runs.remote.lock import Superseded, WriterLock, live_writer
from playfleet.runs.remote.store import ObjectStore
from playfleet.runs.summary import Summary
from tests.runs.minio import serving
from tests.runs.slow_link import slow_link


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "STALE_SECONDS", 3)
    monkeypatch.setattr(remote, "PUSH_SECONDS", 0.1)


@pytest.fixture
def two_io_threads():
    """Arrow has eight, and it would take four times the bytes to fill them."""
    before = pa.io_thread_count()
    pa.set_io_thread_count(2)
    yield
    pa.set_io_thread_count(before)


@pytest.mark.usefixtures("two_io_threads")
def test_a_run_stays_claimed_during_a_long_upload_also_if_its_command_is_failing(minio):
    uri, content, refusals = minio.uri("slow"), bytes(range(256)) * 200_000, []

    def rival():
        try:
            WriterLock(ObjectStore(uri))
        except UsageError as error:
            refusals.append((str(error), link.carried < len(content)))

    with slow_link(minio.port, 6e6) as link:
        slow = uri.replace(f":{minio.port}", f":{link.port}")
        with pytest.raises(KeyError), open_run(slow) as folder, folder.locked():
            folder.begin()
            folder.write(folder.path / "large", content)
            while link.carried < 2e6:
                time.sleep(0.01)
            (thread := threading.Thread(target=rival)).start()
            raise KeyError
    thread.join()
    ((message, during_the_upload),) = refusals
    assert "Another command is training" in message
    assert during_the_upload
    assert ObjectStore(uri).read("large") == content


def test_ctrl_c_during_an_upload_publishes_no_part_of_it(minio):
    content = bytes(3 * store.PART_BYTES)

    def interrupt():
        while link.carried < 1e6:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with slow_link(minio.port, 30e6) as link, pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        ObjectStore(minio.uri("cut").replace(f":{minio.port}", f":{link.port}")).write(
            "large", content
        )
    signal.signal(signal.SIGINT, before)
    assert ObjectStore(minio.uri("cut")).list()["large"].size == len(content)


@pytest.mark.parametrize("newer", [b"new", b"new, and longer"])
def test_an_object_that_is_replaced_as_it_is_read_is_read_again(minio, newer):
    writer, reader = ObjectStore(minio.uri("race")), ObjectStore(minio.uri("race"))
    writer.write("model", b"the old one")
    system, replacements = reader._system, [newer]

    def open_and_be_overtaken(path, compression):
        stream = system.open_input_stream(path, compression)
        if replacements:
            writer.write("model", replacements.pop())
        return stream

    reader._system = SimpleNamespace(
        open_input_stream=open_and_be_overtaken, get_file_info=system.get_file_info
    )
    assert reader.read("model") == newer


@pytest.mark.parametrize("size", [0, 3, 4, 8, 9])
def test_an_object_is_read_in_pieces(minio, monkeypatch, size):
    monkeypatch.setattr(store, "READ_BYTES", 4)
    ObjectStore(minio.uri("pieces")).write("x", content := bytes(range(size)))
    assert ObjectStore(minio.uri("pieces")).read("x") == content


class Killed(BaseException):
    pass


class LikeAzure:
    """An object is emptied when it is opened for writing, a copy is atomic, and nothing moves."""

    type_name = "abfs"

    def __init__(self):
        self._local = fs.LocalFileSystem()
        self.while_empty = lambda: None
        self.dead = False

    def __getattr__(self, name):
        if self.dead:
            raise Killed
        return getattr(self._local, name)

    def open_output_stream(self, path, compression):
        stream = self._local.open_output_stream(path, compression)
        self.while_empty()
        return stream

    def move(self, source, destination):
        raise pa.ArrowNotImplementedError("no hierarchical namespace")

    def copy_file(self, source, destination):
        self._local.copy_file(source, f"{source}.copy")
        self._local.move(f"{source}.copy", destination)


@pytest.fixture
def azure(tmp_path, monkeypatch):
    system, root = LikeAzure(), tmp_path.as_posix()
    monkeypatch.setattr(store, "file_system", lambda uri: (system, uri.replace("abfs:/", root)))
    return system


def test_readers_see_a_live_run_and_whole_files_in_the_middle_of_every_write(azure, tmp_path):
    run, seen = ObjectStore("abfs://run"), []
    held, sweep = WriterLock(run), OutputFile("abfs://run/sweep.json", [".json"])
    names = "summary.json", "A.onnx", "A/best.onnx"
    for name in (*names, "sweep.json"):
        run.write(name, b"old")

    def look():
        contents = {run.read(name) for name in (*names, "sweep.json")}
        seen.append((bool(live_writer(run)), contents <= {b"old", b"new"}))

    azure.while_empty = look
    held.beat()
    sweep.write(b"new")
    for name in names:
        run.write(name, b"new")
    assert seen == [(True, True)] * 5
    assert {run.read(name) for name in (*names, "sweep.json")} == {b"new"}
    assert not list(tmp_path.rglob("*.draft"))


def test_a_kill_in_mid_write_leaves_the_old_file_and_the_next_command_tidies_up(azure, tmp_path):
    run = ObjectStore("abfs://run")
    run.write("summary.json", Summary(seed=7).model_dump_json().encode())
    run.write(".notes.draft", b"the user's")

    def die():
        azure.dead = True
        raise Killed

    azure.while_empty = die
    with pytest.raises(Killed):
        run.write("summary.json", b"{}")
    azure.dead, azure.while_empty = False, lambda: None
    assert len(list(tmp_path.rglob("*.draft"))) == 2
    with open_run("abfs://run") as folder, folder.locked():
        assert folder.read_summary().seed == 7
    assert [path.name for path in tmp_path.rglob("*.draft")] == [".notes.draft"]


def test_an_error_does_not_quote_the_signature(azure):
    def refuse():
        raise OSError("StageBlock failed for 'https://a.blob/c/x?sv=1&sig=hush&sp=w'")

    azure.while_empty = refuse
    with pytest.raises(OSError, match=r"StageBlock failed for 'https://a.blob/c/x\?sv=1&sp=w'"):
        ObjectStore("abfs://run").write("x", b"x")


def test_a_claim_that_is_empty_holds_until_it_is_released(tmp_path):
    run = ObjectStore(tmp_path.as_uri())
    held = WriterLock(run)
    (path,) = (tmp_path / lock.FOLDER).iterdir()
    path.write_bytes(b"")
    assert live_writer(run) == path.name
    held.release()
    assert live_writer(run) is None


@pytest.mark.parametrize(("content", "live"), [(b"host\n", True), (b"", False)])
def test_the_claims_of_0_1_0_are_understood(tmp_path, caplog, monkeypatch, content, live):
    run, name = ObjectStore(tmp_path.as_uri()), "00000007-0123456789abcdef"
    run.write(f"{lock.FOLDER}/{name}", content)
    assert live_writer(run) == (name if live else None)

    monkeypatch.setattr(lock, "STALE_SECONDS", 0.2)
    with caplog.at_level("INFO", "playfleet"):
        held = WriterLock(run)
    assert ("Waiting up to" in caplog.text) == live
    held.release()
    assert [name[:8] for name in run.list(lock.FOLDER)] == ["00000008"]

    WriterLock(run).release()
    with pytest.raises(Superseded):
        held.beat()


def test_a_rival_that_died_as_it_withdrew_does_not_hide_the_writer(tmp_path):
    run = ObjectStore(tmp_path.as_uri())
    held = WriterLock(run)
    (name,) = run.list(lock.FOLDER)
    run.write(f"{lock.FOLDER}/00000001-{'f' * 16}-held", b"host\n")
    time.sleep(0.05)
    held.beat()
    assert live_writer(run) == name
