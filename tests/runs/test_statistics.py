import pyarrow.parquet as pq
import pytest

from playfleet.core.engine import Aggregation
from playfleet.runs import files
from playfleet.runs.metrics import sinks, tensorboard
from playfleet.runs.metrics.aggregate import MetricAggregator, Period
from playfleet.runs.metrics.parquet import METRICS, Dataset
from playfleet.settings.schema import RunSettings
from tests.fleet.harness import scalars


def test_values_are_gathered_at_exact_multiples_and_at_the_end():
    periods = MetricAggregator(every=10, start=15)
    for step, value in [(16, 1), (20, 3), (41, 8), (47, 2)]:
        periods.advance(step)
        for how in Aggregation:
            periods.add(how.name, [value], how)

    assert periods.take() == [
        Period(20, {"MEAN": 2, "LATEST": 3, "SUM": 4, "HISTOGRAM": 2}, {"HISTOGRAM_hist": [1, 3]})
    ]
    assert [(p.step, p.scalars["SUM"]) for p in periods.take(final=True)] == [(47, 10)]


def test_a_step_that_an_earlier_run_has_reported_is_not_reported_again():
    periods = MetricAggregator(every=10, start=20)
    periods.add("early", [1])
    assert periods.take(final=True) == []
    periods.advance(25)
    periods.advance(31)
    assert [(period.step, period.scalars) for period in periods.take()] == [(30, {"early": 1})]


def test_a_dataset_is_always_readable_grows_few_files_and_is_cut_back(tmp_path):
    def rows():
        return [(row["behavior"], row["step"]) for row in pq.read_table(tmp_path).to_pylist()]

    dataset, base = Dataset(tmp_path, METRICS, rows_in_a_file=40), 2**53
    dataset.truncate({})
    dataset.flush()
    assert rows() == []
    for step in range(1, 51):
        dataset.append([("a", base + step, 0.0, "x", 1.0), ("b", step, 0.0, "x", 1.0)])
        dataset.flush()
        assert len(rows()) == 2 * step
    assert len(list(tmp_path.iterdir())) == 3

    resumed = Dataset(tmp_path, METRICS, rows_in_a_file=40)
    resumed.truncate({"a": base + 3})
    resumed.append([("a", base + 4, 0.0, "x", 1.0)])
    resumed.flush()
    assert rows() == [("a", base + step) for step in (1, 2, 3, 4)]


@pytest.mark.parametrize("torn", [0, 3, 20])
def test_events_are_cut_back_also_after_a_torn_write(tmp_path, torn):
    written = tensorboard.Events(tmp_path, 2**32, "max_steps: 1\n")
    for step in (1, 2, 3):
        written.add(Period(2**32 + step, {"A Tag": step}, {"A Tag_hist": [1.0, 1.0]}))
    written.flush()
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[: -torn or None])
    theirs = tmp_path / "events.out.tfevents.1.host"
    theirs.write_bytes(b"")

    tensorboard.truncate(tmp_path, 2**32 + (9 if torn else 2))
    assert scalars(tmp_path) == [("A Tag", 2**32 + 1, 1), ("A Tag", 2**32 + 2, 2)]
    assert theirs.exists()


def test_a_damaged_part_is_set_aside_and_harms_no_other(tmp_path):
    dataset = Dataset(tmp_path, METRICS, rows_in_a_file=2)
    dataset.truncate({})
    for step in range(1, 7):
        dataset.append([("a", step, 0.0, "x", 1.0)])
        dataset.flush()
    (tmp_path / "part-000000.parquet").write_bytes(b"PAR1")

    dataset.truncate({"a": 5})
    dataset.append([("a", 6, 0.0, "x", 1.0)])
    dataset.flush()
    assert pq.read_table(tmp_path)["step"].to_pylist() == [3, 4, 5, 6]


def test_new_rows_do_not_wait_for_an_old_part_that_is_held_open(tmp_path, monkeypatch):
    def write_unless_held(path, *arguments):
        if path == held:
            raise PermissionError("It is used by another process")
        write(path, *arguments)

    dataset, write = Dataset(tmp_path, METRICS), files.write
    dataset.append([("a", 9, 0.0, "old", 1.0)])
    dataset.flush()
    (held,) = tmp_path.iterdir()
    monkeypatch.setattr(files, "write", write_unless_held)

    dataset.truncate({})
    dataset.append([("a", 1, 0.0, "new", 1.0)])
    with pytest.raises(PermissionError):
        dataset.flush()
    assert pq.read_table(tmp_path)["tag"].to_pylist() == ["old", "new"]
    held = None
    dataset.flush()
    assert pq.read_table(tmp_path)["tag"].to_pylist() == ["new"]


def test_a_sink_that_stalls_holds_up_nothing(tmp_path, monkeypatch, caplog):
    (tmp_path / "stalled.py").write_text(
        "import threading\n"
        "class Sink:\n"
        "    def __init__(self, settings): pass\n"
        "    def write(self, behavior, step, values): threading.Event().wait()\n"
        "    def close(self): pass\n"
    )
    monkeypatch.setattr(sinks, "CLOSE_SECONDS", 0.01)
    feeder = sinks.own_sink(f"{tmp_path / 'stalled.py'}:Sink", RunSettings())
    for step in range(sinks.BACKLOG + 5):
        feeder.feed("a", [Period(step, {}, {})])
    feeder.close()
    assert caplog.text.count("cannot keep up") == caplog.text.count("is left before") == 1
