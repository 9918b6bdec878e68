"""What a store holds, whenever its writer is cut off."""

import itertools
import shutil
import threading
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics import tensorboard
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.metrics.parquet import METRICS, WriteOnceDataset
from playfleet.runs.remote import mirror
from playfleet.runs.remote.mirror import Mirror
from playfleet.runs.remote.store import ObjectStore
from playfleet.settings import uris
from playfleet.settings.schema import RunSettings
from tests.fleet.harness import scalars

KEEP_ONE = RunSettings.model_validate({"default_settings": {"keep_checkpoints": 1}})


@pytest.fixture
def pair(tmp_path):
    """A folder, its mirror, and the mirror's store seen as a folder."""
    here, there = RunFolder(tmp_path / "here"), RunFolder(tmp_path / "there")
    here.logs.mkdir(parents=True)
    return here, Mirror(here.path, ObjectStore(there.path.as_uri()), threading.Lock()), there


def test_the_store_is_whole_between_any_two_requests_while_checkpoints_outrun_it(pair, caplog):
    here, copy, there = pair
    checkpoints, steps, seen = CheckpointStore(here), itertools.count(1), []

    def save():
        step = next(steps)
        here.write(here.metrics / "latest", b"%d" % step)
        checkpoints.save(
            Checkpoint({"z": BehaviorCheckpoint(step, b"at %d" % step)}), ["z"], KEEP_ONE
        )

    def look_and_save():
        stored = CheckpointStore(there).load().behaviors["z"]
        assert stored.state == b"at %d" % stored.steps
        assert int((there.metrics / "latest").read_bytes()) >= stored.steps
        seen.append(stored.steps)
        save()

    save()
    copy.push(lambda: None)
    save()
    for _ in range(3):
        copy.push(look_and_save)
    copy.push(lambda: None)

    assert seen == sorted(seen)
    assert len(set(seen)) == 4
    assert "damaged" not in caplog.text
    assert [path.name for path in there.path.glob("z/*")] == [f"z-{next(steps) - 1}.pt"]


@pytest.mark.parametrize("requests", range(5))
def test_a_resume_finishes_the_deletes_that_a_kill_cut_short(pair, requests):
    here, copy, there = pair
    checkpoints, allowed = CheckpointStore(here), iter(range(requests))
    checkpoints.save(Checkpoint({"z": BehaviorCheckpoint(1, b"one")}), ["z"], KEEP_ONE)
    copy.push(lambda: None)
    checkpoints.save(Checkpoint({"z": BehaviorCheckpoint(2, b"two")}), ["z"], KEEP_ONE)
    with suppress(StopIteration):
        copy.push(lambda: next(allowed))

    resumed = CheckpointStore(there)
    assert resumed.load().steps == {"z": 1 if requests < 2 else 2}
    resumed.save(Checkpoint({"z": BehaviorCheckpoint(3, b"three")}), ["z"], KEEP_ONE)
    assert not there.numbered("z", 1).exists()


def test_a_growing_log_rests_between_uploads_and_only_its_end_is_stored(pair, monkeypatch):
    here, copy, there = pair
    monkeypatch.setattr(mirror, "LOG_BYTES", 6)
    monkeypatch.setattr(mirror, "REST_SECONDS", 1000)
    for text in ("one", "one two", "one two three"):
        (here.logs / "game.log").write_text(text)
        copy.push(lambda: None)
        assert (there.logs / "game.log").read_text() == "one"
    copy.push(lambda: None, everything=True)
    assert (there.logs / "game.log").read_text() == " three"


def test_files_that_readers_can_see_never_change_stay_few_and_lose_no_row(tmp_path):
    def steps():
        return pq.read_table(tmp_path)["step"].to_pylist()

    dataset, first_seen = WriteOnceDataset(tmp_path, METRICS), {}
    dataset.truncate({})
    for step in range(1, 301):
        dataset.append([("a", step, 0.0, "x", 1.0)])
        dataset.flush()
        for path in tmp_path.glob("part-*"):
            assert first_seen.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
    assert 300 * 8 / 9 <= len(steps()) < 299
    assert len(first_seen) < 40

    resumed = WriteOnceDataset(tmp_path, METRICS)
    resumed.truncate({"a": 299})
    resumed.append([("a", 300, 0.0, "x", 1.0)])
    resumed.finish()
    assert steps() == list(range(1, 301))
    assert not list(tmp_path.glob("_*"))


def test_events_go_on_in_a_new_file_and_are_cut_across_files(tmp_path):
    written = tensorboard.Events(tmp_path, 0, "", file_bytes=200)
    for step in range(1, 31):
        written.add(Period(step, {"x": step}, {}))
        written.flush()
    tensorboard.truncate(tmp_path, 12)
    assert len(list(tmp_path.iterdir())) > 2
    assert [step for _, step, _ in scalars(tmp_path)] == list(range(1, 13))


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://id:se/cr+et@b/r?region=x", "s3://b/r?region=x"),
        ("abfs://box@account/r?sv=1&sig=abc&sp=r", "abfs://box@account/r?sv=1&sp=r"),
        ("hdfs://host:8020/me@work", "hdfs://host:8020/me@work"),
        ("what?key=1", "what?key=1"),
    ],
)
def test_credentials_are_left_out_and_nothing_else_is(given, shown):
    assert uris.without_credentials(given) == shown


def test_names_go_before_a_query_and_a_file_uri_is_a_folder(tmp_path):
    assert uris.join_location("s3://b/?region=x", "a/50% b") == "s3://b/a/50%25%20b?region=x"
    assert uris.split("s3://b/a/50%25%20b?region=x") == ("s3://b/a?region=x", "50% b")
    assert uris.parse_location((tmp_path / "my é").as_uri()) == tmp_path / "my é"


def test_losing_the_working_folder_deletes_nothing_in_the_store(pair):
    here, copy, there = pair
    CheckpointStore(here).save(Checkpoint({"z": BehaviorCheckpoint(1, b"state")}), ["z"], KEEP_ONE)
    copy.push(lambda: None)
    shutil.rmtree(here.path)
    here.write(here.summary, b"{}")

    with pytest.raises(OSError, match="has been deleted"):
        copy.push(lambda: None)
    assert CheckpointStore(there).load().steps == {"z": 1}
