"""A run's summary as people see it: a live panel, or plain lines."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet_cluster.reporting.advice import bottleneck
from playfleet_cluster.reporting.trend import sparkline

ENGINES_LISTED = 16  # more are counted by state
_COLORS = {"playing": "green", "down": "red", "retired": "red"}


def panel(summary: Summary) -> RenderableType:
    """The live view for a terminal: progress, trends, engines, time and incidents."""
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("behavior", style="bold")
    table.add_column("")
    for heading in ("steps", "steps/s", "left", "score"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, behavior in list(summary.behaviors.items()):
        table.add_row(
            Text(name),
            ProgressBar(1, behavior.steps / max(behavior.max_steps, 1), width=14),
            f"{behavior.steps:,} / {behavior.max_steps:,}",
            f"{behavior.steps_per_second:,.0f}",
            _time_left(behavior),
            _score(behavior),
        )
    lines: list[RenderableType] = [
        *(_TrendLine(*each) for each in list(summary.behaviors.items()) if len(each[1].trend) > 1),
        _engines(summary),
        *map(Text, time_lines(summary)),
        Text(faults_line(summary), "yellow"),
        *(Text(line, "yellow") for line in finding_lines(summary)),
    ]
    return Group(Text(), *([table] if summary.behaviors else []), *filter(None, lines))


@dataclass(frozen=True, slots=True)
class _TrendLine:
    """A behavior's score over the run. It is drawn once the terminal is known."""

    name: str
    behavior: BehaviorSummary

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        scores = [score for _, score in self.behavior.trend]
        yield Text.assemble(
            f"{self.name}: {_score_name(self.behavior)} ",
            (sparkline(scores, options.ascii_only or options.legacy_windows), "cyan"),
            (f" {_number(min(scores))} to {_number(max(scores))}", "dim"),
        )


def progress_lines(summary: Summary) -> list[str]:
    """The same as plain lines, for a log or a pipe."""
    lines = [
        f"{name}: {b.steps:,} of {b.max_steps:,} steps, {b.steps_per_second:,.0f} steps/s, "
        f"{_time_left(b)} left, {_named_score(b)}."
        for name, b in list(summary.behaviors.items())
    ]
    return [*lines, *filter(None, [_engines(summary).plain]), *time_lines(summary)]


def result_lines(summary: Summary) -> list[str]:
    """What is printed when a run has ended."""
    lines = [
        f"{name}: {b.steps:,} of {b.max_steps:,} steps, {b.episodes:,} episodes, "
        f"{_named_score(b)}.{_best(b)}"
        for name, b in summary.behaviors.items()
    ]
    return [
        *lines,
        *time_lines(summary),
        *filter(None, [faults_line(summary)]),
        *finding_lines(summary),
    ]


def finding_lines(summary: Summary) -> list[str]:
    """Why the run may not be learning. They come last, where they are seen."""
    return [f"Finding: {finding.message}" for finding in summary.findings]


def time_lines(summary: Summary) -> list[str]:
    """Where the time goes, and what the bottleneck is."""
    shares = summary.time_shares
    if not shares:
        return []
    workers = ", ".join(f"{part} {shares[part]:.0%}" for part in ("game", "acting", "waiting"))
    verdict = summary.advice or bottleneck(shares).verdict
    spent = (
        f"The workers' time: {workers}. The learner is busy {shares['learning']:.0%} of the time."
    )
    return [spent] if summary.findings else [spent, verdict]  # speed is not what it lacks


def faults_line(summary: Summary) -> str:
    """The counts of incidents and restarts, or nothing if there were none."""
    if not summary.incident_count:
        return ""
    restarts = ", ".join(f"{count} {what}" for what, count in summary.restarts if count)
    return f"Incidents: {summary.incident_count}. Restarts: {restarts or 'none'}."


def _best(behavior: BehaviorSummary) -> str:
    best = behavior.best
    return f" Best: {_number(best.score)} at step {best.step:,}." if best else ""


def _engines(summary: Summary) -> Text:
    states = [engine.state for engine in summary.engines]
    if len(states) > ENGINES_LISTED:
        parts = [(f"{count} {state}", state) for state, count in Counter(states).most_common()]
    else:
        parts = [(f"#{index} {state}", state) for index, state in enumerate(states)]
    colored = (Text(label, _COLORS.get(state, "yellow")) for label, state in parts)
    return Text("Engines: ") + Text(", ").join(colored) if states else Text()


def _time_left(behavior: BehaviorSummary) -> str:
    steps = max(0, behavior.max_steps - behavior.steps)
    if steps and behavior.steps_per_second <= 0:
        return "?"
    seconds = round(steps / behavior.steps_per_second) if steps else 0
    return str(timedelta(seconds=seconds)) if seconds < 10**9 else "decades"


def _score(behavior: BehaviorSummary) -> str:
    return "-" if behavior.score is None else _number(behavior.score)


def _named_score(behavior: BehaviorSummary) -> str:
    return f"{_score_name(behavior)} {_score(behavior)}"


def _score_name(behavior: BehaviorSummary) -> str:
    return behavior.statistic or ("mean return" if behavior.elo is None else "ELO")


def _number(mean: float) -> str:
    return f"{mean:.3f}" if abs(mean) < 1e6 else f"{mean:.3g}"
