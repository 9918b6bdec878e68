"""A run's files through --force, deletions, a full disk, and readers that come at any moment."""

import json
import shutil
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import playfleet
from playfleet.core.errors import UsageError
from playfleet.runs import contents, replacement
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.metrics.statistics import Statistics
from playfleet.runs.summary import Summary
from playfleet.runs.writer import Models, RunWriter
from playfleet.settings.schema import RunSettings
from playfleet_cluster.cli import main
from tests.fleet.harness import scalars
from tests.runs.small_disk import fill, make_read_only, small_disk

SETTINGS = RunSettings.model_validate({"default_settings": {"keep_checkpoints": 1}})
RELEASED = Path(__file__).parents[1] / "released" / "0.1.0" / "ppo"


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "results" / "run")


def at(steps, label="state"):
    return Checkpoint({"a": BehaviorCheckpoint(steps, f"{label} at {steps}".encode())})


def train(folder, label, steps, save=True):
    """Write what a run does, with `label` in every file."""
    writer = RunWriter(folder, CheckpointStore(folder), SETTINGS)
    writer.truncate({})
    writer.begin("a", 0)
    writer.periods("a", [Period(steps, {label: 1.0}, {})])
    writer.summary(Summary(message=label))
    if save:
        models = Models({"a": lambda: {".onnx": label.encode()}})
        writer.checkpoint(at(steps, label), models).result()
    writer.close()


def files_in(folder):
    return {path: path.read_bytes() for path in folder.path.rglob("[!.]*") if path.is_file()}


def test_a_replacement_that_never_saves_leaves_the_old_run_as_it_was(folder):
    train(folder, "old", 500)
    before = files_in(folder)

    replacement.begin(folder)
    train(folder, "new", 100, save=False)
    assert CheckpointStore(folder).load() == at(500, "old")
    replacement.conclude(folder)
    assert files_in(folder) == before


@pytest.mark.parametrize("steps", [100, 500])
def test_the_old_run_goes_with_the_first_checkpoint_of_the_new(folder, steps):
    train(folder, "old", 500)
    (folder.path / "notes.txt").write_text("mine")

    replacement.begin(folder)
    train(folder, "new", steps)
    assert CheckpointStore(folder).load() == at(steps, "new")
    assert {path.read_bytes() for path in contents.models(folder)} == {b"new"}
    assert pq.read_table(folder.metrics)["tag"].to_pylist() == ["new"]
    assert scalars(folder.behavior("a")) == [("new", steps, 1.0)]
    assert not any(b"old at" in content for content in files_in(folder).values())
    assert (folder.path / "notes.txt").exists()


def test_a_replacement_that_is_killed_after_its_checkpoint_is_finished_by_the_next(folder):
    train(folder, "old", 500)
    replacement.begin(folder)
    CheckpointStore(folder).save(at(100, "new"), (), SETTINGS)

    replacement.conclude(folder)
    assert CheckpointStore(folder).load() == at(100, "new")
    assert not contents.models(folder)


def test_a_new_checkpoint_is_whole_although_the_last_ones_file_was_deleted(folder):
    checkpoints = CheckpointStore(folder)
    checkpoints.save(at(5), ["a"], SETTINGS)
    folder.numbered("a", 5).unlink()
    checkpoints.save(at(5), (), SETTINGS)
    assert CheckpointStore(folder).load() == at(5)


def test_damage_names_the_files_that_are_left_and_never_advises_force(folder):
    CheckpointStore(folder).save(at(5), ["a"], SETTINGS)
    (manifest,) = folder.checkpoints.glob("*.json")
    manifest.write_bytes(b"")
    with pytest.raises(UsageError, match=r"init_path.*a-5\.pt") as refusal:
        CheckpointStore(folder).load()
    assert "--force" not in str(refusal.value)


def test_a_run_that_saves_without_pause_can_always_be_read(folder, caplog):
    checkpoints, last = CheckpointStore(folder), 400
    checkpoints.save(at(0), ["a"], SETTINGS)

    def save():
        for step in range(1, last + 1):
            checkpoints.save(at(step), ["a"] * (step % 2), SETTINGS)

    saving, seen = threading.Thread(target=save), []
    saving.start()
    while saving.is_alive():
        checkpoint = CheckpointStore(folder).load()
        seen.append(checkpoint.steps["a"])
        assert checkpoint == at(seen[-1])
    assert len(set(seen)) > 5
    assert "damaged" not in caplog.text


def test_statistics_wait_out_a_full_disk_and_no_file_is_torn(folder):
    def report(step):
        many = {f"tag {number}": float(step) for number in range(300)}  # more than a disk block
        statistics.add_periods("a", [Period(step, many, {})], 0.0)
        return statistics.flush()

    def steps_on_disk():
        events = {step for _, step, _ in scalars(folder.behavior("a"))}
        return events, set(pq.read_table(folder.metrics)["step"].to_pylist())

    with small_disk(folder.path.parent):
        statistics = Statistics(folder)
        statistics.truncate({})
        statistics.begin("a", 0, "")
        assert not report(1)
        filler = fill(folder.path.parent)
        assert report(2).keys() == {"the metrics", "TensorBoard events"}
        assert steps_on_disk() == ({1}, {1})
        filler.unlink()
        assert not report(3)
        assert steps_on_disk() == ({1, 2, 3}, {1, 2, 3})


def test_a_run_on_a_read_only_disk_is_read_compared_and_exported(folder, tmp_path, capsys):
    with small_disk(folder.path.parent):
        shutil.copytree(RELEASED, folder.path)
        with folder.locked():  # which leaves its lock's file behind
            pass
        make_read_only(folder.path.parent)

        assert main(["status", str(folder), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["status"] == "finished"
        assert len(playfleet.load_run(folder.path).episodes) > 0
        assert main(["compare", str(folder), f"--report={tmp_path / 'report.html'}"]) == 0
        assert main(["export", str(folder), f"--out={tmp_path / 'model.onnx'}"]) == 0
