import pytest

from playfleet.core.errors import UsageError
from playfleet.runs import contents
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.names import check_run_id, file_name
from playfleet.runs.writer import Models, RunWriter
from playfleet.settings.schema import RunSettings


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("Relay Runner é", "Relay Runner é"),
        ("../up", "%2E.%2Fup"),
        ("a:b%", "a%3Ab%25"),
        ("Episodes", "%45pisodes"),
        ("con", "%63on"),
        ("end.", "end%2E"),
    ],
)
def test_a_behavior_name_is_a_file_name_on_every_system(name, stored):
    assert file_name(name) == stored


def test_long_names_fit_and_stay_apart():
    names = {file_name("é" * 300 + suffix) for suffix in "ab"}
    assert len(names) == 2
    assert max(len(name.encode()) for name in names) <= 120


@pytest.mark.parametrize("run_id", ["..", "a/../..", "/root", ".", "a\nb", "x" * 256])
def test_a_run_id_stays_inside_the_results_folder(run_id):
    with pytest.raises(UsageError, match="--run-id"):
        check_run_id(run_id, windows=False)


@pytest.mark.parametrize("run_id", ["test:offsets", "NUL", "a\\..\\b", "dot."])
def test_some_run_ids_are_refused_on_windows_only(run_id):
    check_run_id(run_id, windows=False)
    with pytest.raises(UsageError):
        check_run_id(run_id, windows=True)


def test_force_spares_nested_runs_and_the_users_own_files(tmp_path):
    mine = ["a/a-5.pt", "a/a-5.onnx", "a/events.out.tfevents.1", "a.onnx", "checkpoints/1.json"]
    mine += ["episodes/part-0.parquet", "incidents/000001-bad_update/x", "run_logs/Player-0.log"]
    mine += ["run_logs/Godot-3-prev.log", "run_logs/Gym-0.log", "run_logs/Schola-1-output.log"]
    others = ["a/best.pt", "nested/a/events.out.tfevents.1", "nested/summary.json", "notes.txt"]
    others = sorted([*others, "checkpoints/best.pt", "episodes/mine.txt", "metrics/summary.json"])
    for name in [*mine, *others]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    contents.delete_run(RunFolder(tmp_path))
    left = [path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()]
    assert sorted(left) == others


def test_a_failed_export_or_statistics_write_costs_no_checkpoint(tmp_path, caplog):
    folder, checkpoint = RunFolder(tmp_path), Checkpoint({"a": BehaviorCheckpoint(5, b"state")})
    folder.episodes.touch()  # in the way of the dataset
    writer = RunWriter(folder, CheckpointStore(folder), RunSettings())
    writer.truncate({})
    writer.checkpoint(checkpoint, Models({"a": lambda: 1 / 0})).result()
    writer.close()

    assert CheckpointStore(folder).load() == checkpoint
    assert "Could not write the episodes" in caplog.text
    assert "playfleet export" in caplog.text
