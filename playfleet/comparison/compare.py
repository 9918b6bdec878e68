"""From the runs that a user names to a ranking, its report and its table."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path

from playfleet.comparison import history
from playfleet.comparison.history import History
from playfleet.comparison.ranking import Ranking, Row, by_settings, rank
from playfleet.comparison.report import page
from playfleet.core.errors import UsageError
from playfleet.runs.opening import Location
from playfleet.runs.outputs import OutputFile, TableFile
from playfleet.runs.references import expand
from playfleet.settings.arguments import Names, names_in


class Outputs:
    def __init__(self, report: str | Path | None, out: str | Path | None) -> None:
        self.report = OutputFile(report, [".html"]) if report else None
        self._sheet = TableFile(out) if out else None

    def write(self, rankings: Sequence[Ranking], metric: str | None) -> None:
        if self.report:
            self.report.write(page(rankings, metric).encode(errors="backslashreplace"))
        if self._sheet:
            self._sheet.write(rows_of(rankings))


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

    `runs` are grouped by their settings, and `groups` as given. `metric` is a TensorBoard tag to
    rank by in place of the score. `report` is an HTML file to write, and `out` one of the rows.
    """
    outputs = Outputs(report, out)
    rankings = rankings_of(runs, groups or {}, steps and int(steps), metric, str(results_dir))
    outputs.write(rankings, metric)
    return rows_of(rankings)


def rows_of(rankings: Sequence[Ranking]) -> list[Row]:
    return [row for ranking in rankings for row in ranking.rows]


def rankings_of(
    runs: Names,
    groups: Mapping[str, Names],
    steps: int | None,
    metric: str | None,
    results_dir: str,
) -> list[Ranking]:
    if not (runs or groups) or not all(groups.values()):
        raise UsageError("There is nothing to compare. Name runs, also after each --group NAME.")
    if steps is not None and not 0 < steps < 2**63:
        raise UsageError(f"--steps is {steps}. Give a count from 1 up.")
    seen: set[Location] = set()

    def read(references: Names) -> list[History]:
        """A run that is named twice would pass for two seeds that agree."""
        found = []
        patterns = names_in(references)
        for reference in (n for p in patterns for n in expand(p, results_dir, history.holds_runs)):
            for place, name in history.find(reference, results_dir).items():
                if place not in seen:
                    seen.add(place)
                    found.append(history.read(place, name, metric))
        return found

    grouped = {name: read(members) for name, members in groups.items()}
    grouped |= by_settings(read(runs), taken=list(grouped))
    if rankings := rank(grouped, steps):
        return rankings
    raise UsageError(why_no_curve([run for each in grouped.values() for run in each], metric))


def why_no_curve(runs: Sequence[History], metric: str | None) -> str:
    tags = {tag for run in runs for tag in run.tags}
    if metric and tags:
        near = get_close_matches(metric, tags, n=1, cutoff=0)[0]
        return f"No run has recorded '{metric}'. Did you mean --metric '{near}'?"
    return "No run has recorded a finished episode yet. Train for longer."
