"""Runs on a real S3 server, without training."""

import json
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.runs import contents, replacement
from playfleet.runs.checkpoints.initial import InitialStates
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Best, Checkpoint, Opponent, Pool
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.opening import open_run
from playfleet.runs.remote import folder as remote
from playfleet.runs.remote import lock
from playfleet.runs.remote.store import ObjectStore
from playfleet.runs.summary import Summary
from playfleet.runs.writer import Models, RunWriter
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli import main
from playfleet_cluster.runtime.ray_job import keep_results_out_of_the_job
from tests.runs import states
from tests.runs.minio import SECRET, serving


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(autouse=True)
def hurried(monkeypatch, tmp_path):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.1)
    monkeypatch.setattr(remote, "PUSH_SECONDS", 0.1)
    monkeypatch.setenv("PLAYFLEET_CACHE", str(tmp_path))


@contextmanager
def writing(uri, *steps, force=False):
    with open_run(uri) as folder, folder.locked():
        checkpoints = CheckpointStore(folder)
        contents.delete_run(folder) if force else checkpoints.load()
        folder.write(folder.summary, Summary().model_dump_json().encode())
        folder.write(folder.configuration, b"{}")
        folder.begin()
        for step in steps:
            save(folder, checkpoints, step)
        yield folder
        folder.sync()


def save(folder, checkpoints, step):
    with folder.write_lock:
        checkpoints.save(
            Checkpoint({"a": BehaviorCheckpoint(step, states.state(step))}), ["a"], RunSettings()
        )


def stored_steps(uri):
    with open_run(uri) as folder:
        folder.list_remote()
        return CheckpointStore(folder).load().steps["a"]


def until(condition):
    while not condition():
        time.sleep(0.02)


def away(*_):
    raise OSError("the store is away")


def test_a_resume_rotates_what_it_never_fetched_and_force_spares_other_files(minio, tmp_path):
    uri = minio.uri("my ré/a")
    store = ObjectStore(uri)
    with writing(uri, 1, 2, 3, 4, 5):
        store.write("notes.txt", b"mine")
    with writing(uri, 6, 7) as folder:
        assert folder.numbered("a", 4).stat().st_size == 0
    assert sorted(store.list("a")) == [f"a-{step}.pt" for step in (3, 4, 5, 6, 7)]
    assert store.read("a/a-4.pt") == states.state(4)

    store.write("a/events.out.tfevents.1", b"")
    with writing(uri, 1, force=True):
        pass
    assert (stored_steps(uri), list(store.list("a"))) == (1, ["a-1.pt"])
    assert store.read("notes.txt") == b"mine"
    assert len(store.list(lock.FOLDER)) == 1
    assert not list(tmp_path.glob("runs/*"))


def with_shared_files(step, replay=None):
    """Every such checkpoint has the same best policy, opponent and second behavior."""
    pool, best = Pool(1200, (Opponent(b"rival", 1100),)), Best(1, b"best", 0.5, {})
    learning = BehaviorCheckpoint(step, b"at %d" % step, replay=replay, pool=pool, best=best)
    return Checkpoint({"a": learning, "done": BehaviorCheckpoint(7, b"done")})


@pytest.mark.parametrize("harm", ["deleted", "cut short"])
@pytest.mark.parametrize("resumed", [False, True])
def test_a_new_checkpoint_is_whole_whatever_the_store_has_lost(minio, caplog, harm, resumed):
    uri = minio.uri(f"lost/{harm}-{resumed}")
    store = ObjectStore(uri)

    def save_first(folder):
        checkpoints = CheckpointStore(folder)
        with folder.write_lock:
            checkpoints.save(with_shared_files(1, [b"replay"]), ["a", "done"], RunSettings())
        folder.sync()
        return checkpoints

    if resumed:
        with writing(uri) as folder:
            save_first(folder)
    with writing(uri) as folder:
        checkpoints = CheckpointStore(folder) if resumed else save_first(folder)
        checkpoints.load()
        assert list(checkpoints.read_replay("a")) == [b"replay"]
        shared = [name for name in store.list() if name.endswith((".pt", ".replay", ".opponent"))]
        for name in shared:
            store.delete(name) if harm == "deleted" else store.write(name, b"x")
        with folder.write_lock:
            checkpoints.save(with_shared_files(2), ["a"], RunSettings())
    assert (len(shared), caplog.text.count("is sent again")) == (5, 4)  # a-1.pt is not needed

    caplog.clear()
    with open_run(uri) as folder:
        folder.list_remote()
        checkpoints = CheckpointStore(folder)
        a, done = checkpoints.load().behaviors.values()
        assert (a.state, a.best.state, done.state) == (b"at 2", b"best", b"done")
        assert (a.pool.opponents[0].graph, *checkpoints.read_replay("a")) == (b"rival", b"replay")
    assert not caplog.text


def test_a_lost_replay_buffer_that_was_never_fetched_is_not_sent_empty_or_named_again(minio):
    uri = minio.uri("unfetched")
    store = ObjectStore(uri)
    with writing(uri) as folder, folder.write_lock:
        CheckpointStore(folder).save(with_shared_files(1, [b"replay"]), ["a"], RunSettings())
    with writing(uri) as folder:
        (replay,) = [name for name in store.list() if name.endswith(".replay")]
        store.delete(replay)
        checkpoints = CheckpointStore(folder)
        checkpoints.load()
        for step in (2, 3):
            with folder.write_lock:
                checkpoints.save(with_shared_files(step), ["a"], RunSettings())
            folder.sync()
            assert (stored_steps(uri), store.has(replay)) == (step, False)
    assert json.loads(store.read("checkpoints/00000003.json"))["behaviors"]["a"]["replay"] is None


def test_force_deletes_nothing_in_the_store_until_the_new_checkpoint_is_there(minio, monkeypatch):
    """The new run saves at one of the old run's steps, so their files' names collide."""
    uri, seen = minio.uri("forced"), []
    store = ObjectStore(uri)
    with writing(uri, 1, 2) as folder:
        for path in (folder.model("a"), folder.numbered_model("a", 2), folder.best_model("a")):
            folder.write(path, b"old model")
    old = {name: store.read(name) for name in store.list() if name.startswith(("a", "check"))}

    def look():
        """What a kill at this moment would leave: the newest state, and whether all is kept."""
        with open_run(uri) as reader:
            reader.list_remote()
            state = CheckpointStore(reader).load().behaviors["a"].state
        return state, all(store.has(name) and store.read(name) == old[name] for name in old)

    def watched(change):
        def request(name, *content):
            change(name, *content)
            if not name.startswith(lock.FOLDER):
                seen.append(look())

        return request

    for saves in (False, True):
        with open_run(uri) as folder, folder.locked():
            for change in ("write", "delete"):
                monkeypatch.setattr(folder._store, change, watched(getattr(folder._store, change)))
            replacement.begin(folder)
            folder.write(folder.summary, Summary(seed=9).model_dump_json().encode())
            folder.begin()
            writer = RunWriter(folder, CheckpointStore(folder), RunSettings())
            if saves:
                models = Models({"a": lambda: {".onnx": b"new model"}})
                writer.checkpoint(Checkpoint({"a": BehaviorCheckpoint(2, b"new")}), models).result()
            writer.close()
            with folder.write_lock:
                replacement.conclude(folder)
            folder.sync()
        if not saves:
            assert set(seen) == {(states.state(2), True)}
            assert json.loads(store.read("summary.json"))["seed"] != 9

    assert list(dict.fromkeys(seen)) == [(states.state(2), True), (b"new", True), (b"new", False)]
    assert seen[-1] == (b"new", False)
    assert sorted(store.list("a")) == ["a-2.onnx", "a-2.pt"]
    assert (store.read("a.onnx"), store.has("replacing.json")) == (b"new model", False)


def test_weights_come_from_a_stored_run_folder_or_file(minio):
    def state(initialize_from=None, init_path=None):
        names = {"results_dir": minio.uri("origins"), "initialize_from": initialize_from}
        data = {"checkpoint_settings": names, "behaviors": {"a": {"init_path": init_path}}}
        settings = RunSettings.model_validate(data)
        origin = InitialStates.read(settings).find("a", settings)
        assert SECRET not in repr(origin) + settings.model_dump_json()
        return origin.state

    with writing(minio.uri("origins/old"), 1, 2):
        pass
    assert state("old") == state(minio.uri("origins/old")) == states.state(2)
    assert (
        state("old", "a-1.pt") == state(None, minio.uri("origins/old/a/a-1.pt")) == states.state(1)
    )
    for path in ("old", "old/a", "old/a/checkpoint.pt"):
        assert state(None, minio.uri(f"origins/{path}")) == states.state(2)
    with pytest.raises(UsageError, match="does not exist"):
        state("nope")
    with pytest.raises(UsageError, match="is not there"):
        state(None, minio.uri("origins/old/a/a-9.pt"))


def test_a_wrong_uri_exits_2_and_shows_no_credentials(minio, capsys):
    for uri, cause in [
        (minio.uri("r", secret=f"{SECRET}x"), "signature"),
        (minio.uri("r", bucket="absent"), "bucket"),
        (minio.uri("r").replace("s3:", "s4:"), "Unrecognized"),
    ]:
        assert main(["train", "--results-dir", uri, "--debug"]) == 2
        assert main(["status", "a", "--results-dir", uri]) == 2
        output = "".join(capsys.readouterr())
        assert cause.lower() in output.partition("Check the scheme")[0].lower()
        assert SECRET not in output


def test_a_live_run_keeps_others_out_and_is_seen_and_stopped_from_afar(minio, capsys):
    uri, begun = minio.uri("live"), threading.Event()

    def run():
        with writing(uri, 1) as folder:
            begun.set()
            until(folder.stop_request.exists)
            folder.write(folder.summary, Summary(status="interrupted").model_dump_json().encode())

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    begun.wait()
    with pytest.raises(UsageError, match="Another command"), writing(uri):
        pass
    assert main(["status", uri, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["status"] == "running"
    assert main(["stop", "live", "--results-dir", minio.uri("")]) == 0
    assert "interrupted" in capsys.readouterr().out
    thread.join()


def test_a_writer_that_was_cut_off_and_replaced_stores_nothing_more(minio, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 2)
    uri = minio.uri("replaced")
    with pytest.raises(PlayfleetError, match="taken over"), writing(uri, 1) as first:
        first.sync()
        with first._pushing, monkeypatch.context() as cut:
            cut.setattr(first._store, "write", away)
            until(lambda: not first.is_live())
            with writing(uri, 2):
                pass
            checkpoints = CheckpointStore(first)
            checkpoints.load()
            save(first, checkpoints, 99)
    assert stored_steps(uri) == 2


def test_a_lasting_outage_is_an_error_and_what_was_not_stored_is_kept(minio, monkeypatch):
    uri = minio.uri("lasting")
    monkeypatch.setattr(remote, "OUTAGE_SECONDS", 0.5)
    with pytest.raises(PlayfleetError, match="store is away") as error, writing(uri, 1) as folder:
        folder.sync()
        monkeypatch.setattr(folder._store, "write", away)
        checkpoints = CheckpointStore(folder)
        checkpoints.load()
        save(folder, checkpoints, 2)
        until(folder.storage_error)
    assert (error.value.exit_code, str(folder.path) in str(error.value)) == (1, True)
    assert (stored_steps(uri), stored_steps(folder.path)) == (1, 2)


def test_an_outage_is_not_taken_for_damage_and_a_torn_summary_is_read_again(minio, monkeypatch):
    with writing(minio.uri("torn"), 1, 2):
        pass
    monkeypatch.setattr(remote, "READ_SECONDS", 0)
    with open_run(minio.uri("torn")) as folder:
        folder.list_remote()
        whole = folder._store.read("summary.json")
        reads = iter([whole[:-5], whole + b"\0", whole])
        monkeypatch.setattr(folder._store, "read", lambda _: next(reads))
        assert folder.read_summary() == Summary()
        monkeypatch.setattr(folder._store, "read", away)
        with pytest.raises(PlayfleetError, match="cannot be read: the store is away"):
            CheckpointStore(folder).load()


def test_auto_resume_outwaits_a_lock_only_if_its_run_is_silent(tmp_path, monkeypatch):
    folder, held = RunFolder(tmp_path), RunFolder(tmp_path).locked()
    held.__enter__()
    pids = iter([1, 2, 2, 2, None])

    def read_summary():
        if (pid := next(pids)) is None:
            held.__exit__(None, None, None)
        return Summary(pid=pid or 2)

    monkeypatch.setattr(folder, "read_summary", read_summary)
    with pytest.raises(UsageError, match="Another command"), folder.locked(patient=True):
        pass
    with folder.locked(patient=True):
        assert next(pids, "all read") == "all read"


def test_a_ray_job_keeps_relative_results_in_the_home_folder(monkeypatch, tmp_path):
    def kept(results):
        settings = RunSettings.model_validate({"checkpoint_settings": {"results_dir": results}})
        return keep_results_out_of_the_job(settings).checkpoint_settings.results_dir

    assert kept("results") == "results"
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert kept("results") == str(Path.home() / "results")
    assert [kept(str(tmp_path)), kept("s3://b/r")] == [str(tmp_path), "s3://b/r"]
