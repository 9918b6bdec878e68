"""Estimates, files, the table and the gate."""

import csv
import json
import math

import pyarrow.parquet as pq
import pytest
from rich.console import Console

from playfleet.comparison.statistics import student_quantile
from playfleet.core.engine import Aggregation
from playfleet.runs.outputs import TableFile
from playfleet_cluster.cli.commands.eval import exit_code_for, results_table
from playfleet_cluster.evaluation.quota import GameStatistics
from playfleet_cluster.evaluation.results import GAME_COLUMNS, Estimate, estimate

ROW = {
    **{"policy": "=1+1", "env": "[bold]game", "behavior": "<script>", "error": None},
    **{"episodes": 2, "steps": 2**40, "mean_return": -1.5, "mean_group_return": None},
    **{"score": -1.5, "score_ci_low": None, "score_ci_high": None, "actions": "sampled"},
    **dict.fromkeys(GAME_COLUMNS),
}


@pytest.mark.parametrize(("degrees", "bound"), [(1, 12.706), (2, 4.303), (30, 2.042), (1e9, 1.960)])
def test_students_bounds_are_those_of_the_tables(degrees, bound):
    assert student_quantile(degrees) == pytest.approx(bound, abs=1e-3)


def test_an_interval_worked_out_by_hand():
    margin = 4.3027 * 2 / math.sqrt(3)
    assert estimate([1, 3, 5], [1, 1, 1]) == pytest.approx((3, 2, 3 - margin, 3 + margin), abs=1e-3)
    assert estimate([1, 1, 9], [0.5, 0.5, 1]).mean == 5
    assert estimate([7], [1]) == Estimate(7, 0, None, None)
    assert estimate([], []) == Estimate(None, None, None, None)


def test_the_games_statistics_are_joined_as_it_asks():
    statistics = GameStatistics()
    for values in ([1.0, 2.0], [6.0]):
        statistics.add({(how.name, how): values for how in Aggregation})
    assert statistics.close() == {"HISTOGRAM": 3, "LATEST": 6, "MEAN": 3, "SUM": 9}


def test_names_stay_text_and_numbers_stay_numbers_in_every_format(tmp_path):
    rows = [ROW, {**ROW, "behavior": '@a,"é"\n', "stat/Goals": 2.0}]
    for name in ("a.json", "a.CSV", "a.parquet"):
        TableFile(tmp_path / "new folder" / name).write(rows)
    folder, whole = tmp_path / "new folder", [{**ROW, "stat/Goals": None}, rows[1]]
    assert json.loads((folder / "a.json").read_bytes()) == whole
    assert pq.read_table(folder / "a.parquet").to_pylist() == whole
    with (folder / "a.CSV").open(encoding="utf-8", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["policy"], first["behavior"]) == ("'=1+1", "<script>")
    assert (first["mean_return"], first["steps"]) == ("-1.5", str(2**40))
    assert (second["behavior"], second["stat/Goals"]) == ('\'@a,"é"\n', "2.0")


def test_the_table_reads_no_markup():
    console = Console(width=200)
    with console.capture() as shown:
        console.print(results_table([{**ROW, "stat/[red]Goals": 2.0}]))
    assert all(text in shown.get() for text in ("[bold]game", "[red]Goals", "-1.500", "2.000"))


def test_the_table_shows_the_conditions_in_which_rows_differ():
    def shown(*rows):
        with (console := Console(width=200)).capture() as captured:
            console.print(results_table([{**ROW, **row} for row in rows]))
        return captured.get()

    easy, hard = {"lessons": "size: easy", "env_args": "-fog"}, {"lessons": "size: hard"}
    assert all(text in shown(easy, hard) for text in ("size: easy", "size: hard", "-fog"))
    assert "size" not in shown(easy, easy)


def test_the_gate():
    assert exit_code_for([{**ROW, "mean_return": 0, "mean_group_return": 2, "score": 2}], 1) == 0
    assert [exit_code_for([ROW], bound) for bound in (None, -1.5, -1.4)] == [0, 0, 3]
    assert exit_code_for([ROW, {**ROW, "score": None}], -9) == 3
    assert exit_code_for([ROW, {**ROW, "error": "It died."}], 0) == 1
