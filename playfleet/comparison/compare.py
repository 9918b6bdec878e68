"""Ranks the runs that a user names, and writes the report and the table."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from playfleet.comparison import history
from playfleet.comparison.history import History
from playfleet.comparison.ranking import Ranking, Row, group_by_settings, rank
from playfleet.comparison.report import render_report
from playfleet.core.errors import UsageError
from playfleet.core.measure import Measure
from playfleet.runs.opening import Location
from playfleet.runs.outputs import OutputFile, TableFile
from playfleet.runs.references import expand
from playfleet.settings.arguments import Names, names_in


class RankingFiles:
    """The HTML report and the table to write. Creating this checks their paths."""

    def __init__(self, report: str | Path | None, out: str | Path | None) -> None:
        self.report = OutputFile(report, [".html"]) if report else None
        self._table = TableFile(out) if out else None

    def write(self, rankings: Sequence[Ranking], metric: str | None) -> None:
        """Write whichever of the two files was asked for."""
        if self.report:
            self.report.write(render_report(rankings, metric).encode(errors="backslashreplace"))
        if self._table:
            self._table.write(rows_of(rankings))


def compare(
    runs: Names = (),
    *,
    groups: Mapping[str, Names] | None = None,
    steps: int | None = None,
    metric: str | None = None,
    results_dir: str | Path = "results",
    report: str | Path | None = None,
    out: str | Path | None = None,
) -> list[Row]:
    """Rank runs at equal steps. Returns a row for each behavior and group of seeds, best first.

    `runs` are grouped by their settings, and `groups` as given. `metric` is a statistic to
    rank by in place of the score. `report` names an HTML file, and `out` a file for the rows.
    """
    outputs = RankingFiles(report, out)
    rankings = rankings_of(runs, groups or {}, steps and int(steps), metric, str(results_dir))
    outputs.write(rankings, metric)
    return rows_of(rankings)


def rows_of(rankings: Sequence[Ranking]) -> list[Row]:
    """Join the rows of all behaviors into one table."""
    return [row for ranking in rankings for row in ranking.rows]


def rankings_of(
    runs: Names,
    groups: Mapping[str, Names],
    steps: int | None,
    metric: str | None,
    results_dir: str,
) -> list[Ranking]:
    """Find, read and group the runs, and rank the groups for each behavior."""
    if not (runs or groups) or not all(groups.values()):
        raise UsageError("There is nothing to compare. Name runs, also after each --group NAME.")
    if steps is not None and not 0 < steps < 2**63:
        raise UsageError(f"--steps is {steps}. Give a count from 1 up.")
    seen: set[Location] = set()

    def read(references: Names) -> list[History]:
        """Read each run only once, or it would count as two seeds that agree."""
        found = []
        patterns = names_in(references)
        for reference in (n for p in patterns for n in expand(p, results_dir, history.holds_runs)):
            for location, name in history.find(reference, results_dir).items():
                if location not in seen:
                    seen.add(location)
                    found.append(history.read(location, name, metric))
        return found

    grouped = {name: read(members) for name, members in groups.items()}
    grouped |= group_by_settings(read(runs), taken=list(grouped))
    if not metric:
        _check_same_score([run for each in grouped.values() for run in each])
    if rankings := rank(grouped, steps):
        return rankings
    raise UsageError(
        explain_missing_curves([run for each in grouped.values() for run in each], metric)
    )


def _check_same_score(runs: Sequence[History]) -> None:
    """Refuse to rank a success rate against a return."""
    first: dict[str, tuple[str, str]] = {}  # by behavior: a run, and what it is scored by
    for run in runs:
        for behavior in run.curves:
            scored = (run.settings and run.settings.scored_statistic(behavior)) or "its return"
            other, other_scored = first.setdefault(behavior, (run.name, scored))
            if scored.casefold() != other_scored.casefold():
                raise UsageError(
                    f"{behavior} is scored by {other_scored} in {other}, and by {scored} in "
                    f"{run.name}. Choose one statistic for all, such as --metric reward."
                )


def explain_missing_curves(runs: Sequence[History], metric: str | None) -> str:
    """Return a message that says why none of the runs has a curve to rank by."""
    tags = {tag for run in runs for tag in run.tags}
    if metric and tags:
        return f"No run has recorded '{metric}'. {Measure(metric).hint(tags)}"
    return "No run has recorded a finished episode yet. Train for longer."
