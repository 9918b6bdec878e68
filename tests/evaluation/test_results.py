"""Estimates, files, the table and the gate."""

import csv
import json
import math
from argparse import ArgumentParser

import pyarrow.parquet as pq
import pytest
from rich.console import Console

from playfleet.comparison.statistics import student_quantile
from playfleet.core.engine import Aggregation
from playfleet.core.lease import Episode, EpisodeStart, FragmentInfo
from playfleet.core.tags import SUCCESS
from playfleet.runs.outputs import TableFile
from playfleet_cluster.cli.arguments.evaluating import eval as eval_arguments
from playfleet_cluster.cli.commands.eval import exit_code_for, gates_in, results_table
from playfleet_cluster.evaluation.quota import EvalQuota, GameStatistics
from playfleet_cluster.evaluation.results import (
    GAME_COLUMNS,
    Estimate,
    _episodes,
    _mean_statistics,
    _score,
    estimate,
)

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


def exit_code(rows, *flags):
    eval_arguments(parser := ArgumentParser())
    return exit_code_for(rows, gates_in(parser.parse_args(["a", "--episodes=1", *flags])))


def test_the_gate_on_the_score():
    grouped = {**ROW, "mean_return": 0, "mean_group_return": 2, "score": 2}
    assert exit_code([grouped], "--min-return=1") == 0
    flags = [], ["--min-return=-1.5"], ["--min-return=-1.4"]
    assert [exit_code([ROW], *each) for each in flags] == [0, 0, 3]
    assert exit_code([ROW, {**ROW, "score": None}], "--min-return=-9") == 3
    assert exit_code([ROW, {**ROW, "error": "It died."}], "--min-return=0") == 1


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--at-least=is_success=0.75", "--at-most=falls=2", "--at-least=goals/Scored=1"], ""),
        (["--at-least=is_success=0.8"], "is_success of <script> is 0.75, and must be at least 0.8"),
        (["--at-least=is_success=0", "--at-most=falls=1"], "is 2, and must be at most 1"),
        (["--at-least=group_reward=3.5"], "group_reward of <script> is 3"),
        (["--at-most=fall=9"], "there is no statistic 'fall'. Did you mean 'falls'?"),
    ],
)
def test_any_statistic_is_a_gate_for_the_behaviors_that_have_it(flags, complaint, caplog):
    measured = {"stat/" + SUCCESS: 0.75, "stat/Info/falls": 2.0, "stat/Goals/Scored": 1.0}
    rows = [{**ROW, **measured, "mean_group_return": 3.0}, {**ROW, "behavior": "Other"}]
    assert exit_code(rows, *flags) == (3 if complaint else 0)
    assert complaint in caplog.text


def test_a_policy_that_lacks_the_statistic_does_not_pass_on_anothers_result():
    rows = [{**ROW, "stat/Info/coins": 5.0}, {**ROW, "policy": "b"}]
    assert [exit_code(each, "--at-least=coins=1") for each in (rows[:1], rows)] == [0, 3]


def test_statistics_weigh_as_their_episodes_do_and_no_word_of_success_is_a_failure():
    won = Episode(1, 0, 0, 1, False, statistics={SUCCESS: 1.0, "Info/coins": 4.0})
    lost = Episode(2, 0, 0, 1, False, start=EpisodeStart(slot=1))
    quota = EvalQuota(4, False, 1)
    quota.count(0, FragmentInfo(4, [won, won, won, lost], agents=2))
    means = _mean_statistics(_episodes(quota))
    assert means == {"stat/" + SUCCESS: pytest.approx(0.5), "stat/Info/coins": pytest.approx(4)}
    scores = [_score(_episodes(quota), name) for name in ("is_success", "-coins", "Goals", None)]
    assert [score.mean for score, _ in scores] == pytest.approx([0.5, -4, *[scores[3][0].mean] * 2])
    assert [name for _, name in scores] == ["is_success", "-coins", None, None]
