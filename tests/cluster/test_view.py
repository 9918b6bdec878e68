import io

import pytest
from rich.console import Console

from playfleet.core.lease import Times
from playfleet.runs.summary import BehaviorSummary, EngineSummary, Summary
from playfleet_cluster.reporting import view
from playfleet_cluster.reporting.meters import RateMeter, TimeMeter
from playfleet_cluster.reporting.trend import Trend


def test_the_panel_shows_progress_engines_and_time_and_names_stay_text():
    behavior = BehaviorSummary(steps=1000, max_steps=7000, mean_return=1.5, steps_per_second=100)
    summary = Summary(
        behaviors={"[red]x": behavior},
        engines=[EngineSummary(state="playing"), EngineSummary(state="retired")],
        time_shares={"game": 0.2, "acting": 0.1, "waiting": 0.7, "learning": 0.95},
    )
    console = Console(width=100)
    with console.capture() as shown:
        console.print(view.panel(summary))
    for words in ("[red]x", "1,000 / 7,000", "0:01:00", "1.500", "#1 retired", "waiting 70%"):
        assert words in shown.get()
    assert "The learner is the bottleneck" in shown.get()


@pytest.mark.parametrize(("encoding", "line"), [("utf-8", "▁▃▅█▇"), ("cp1252", "_-=@#")])
def test_the_trend_line_is_drawn_in_what_the_terminal_can_show(encoding, line):
    trend = list(enumerate([0, 0.25, 0.5, 1, 0.75]))
    behavior = BehaviorSummary(steps=4, max_steps=9, statistic="is_success", trend=trend)
    console = Console(width=80, file=io.TextIOWrapper(io.BytesIO(), encoding), legacy_windows=False)
    with console.capture() as shown:
        console.print(view.panel(Summary(behaviors={"a": behavior})))
    assert f"a: is_success {line} 0.000 to 1.000" in shown.get()


def test_a_trend_spans_the_whole_run_in_few_points():
    trend = Trend()
    for step in range(1, 10_001):
        trend.add(step, -step)
    assert trend.points == [(step, -step) for step in [*range(511, 10_000, 512), 10_000]]


def test_a_run_that_has_no_engines_yet_says_nothing_of_them():
    assert view.progress_lines(Summary()) == []


def test_speed_is_that_of_the_last_half_minute():
    meter = RateMeter()
    rates = [meter.note(second, min(second, 50) * 10) for second in range(101)]
    assert (rates[40], rates[100]) == (10, 0)


def test_an_update_counts_as_learning_while_it_runs():
    meter = TimeMeter()
    meter.worked(Times(game=6, acting=1, waiting=3))
    meter.shares(100)
    meter.learning(101, busy=True)
    meter.received(1)
    assert meter.shares(104) == pytest.approx(
        {"game": 0.6, "acting": 0.1, "waiting": 0.3, "learning": 0.75, "receiving": 0.25}
    )


def test_the_first_reading_leaves_out_the_learners_start():
    meter = TimeMeter()
    for now, busy in ((100, True), (120, False)):
        meter.learning(now, busy)
    meter.worked(Times(game=6, acting=1, waiting=3))
    meter.learning(123, busy=True)
    assert meter.shares(124)["learning"] == 0.25
