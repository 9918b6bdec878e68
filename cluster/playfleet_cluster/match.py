"""Plays policies against each other, in this process or as jobs on a cluster."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from playfleet.comparison.standings import SIGNATURE
from playfleet.core.errors import PlayfleetError
from playfleet.inference.policies import resolve_all
from playfleet.runs.outputs import OutputFile
from playfleet.settings.arguments import Names, names_in
from playfleet.settings.overrides import Override
from playfleet_cluster.evaluate import ResultFiles, as_overrides, collect_rows, run_tasks
from playfleet_cluster.evaluation.matches import Match
from playfleet_cluster.evaluation.results import EvalResult, Row
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)


@console.on_screen()
def match(
    policies: Names,
    env: str | Path | None = None,
    *,
    episodes: int,
    settings: Mapping[str, Any] | Sequence[Override] = (),
    results_dir: str | Path = "results",
    out: str | Path | None = None,
    episodes_out: str | Path | None = None,
    report: str | Path | None = None,
    force: bool = False,
) -> list[Row]:
    """Play `episodes` games for each pair of policies. Returns a row for each side of a pair.

    `settings` are keys of the config by their dotted paths, such as `env_settings.num_envs`.
    A pair that failed has an `error` in its rows. The files are rewritten as the match goes on.
    """
    files, page = ResultFiles(out, episodes_out), page_file(report, force)
    found = resolve_all(names_in(policies), str(results_dir))
    planned = Match.plan(found, str(env) if env else None, episodes, as_overrides(settings))
    rows = play_match(planned, files, page)
    warn_of_repeats(planned)
    return rows


def page_file(report: str | Path | None, force: bool) -> OutputFile | None:
    """Check where the page is to go. Raises UsageError."""
    page = OutputFile(report, [".html"]) if report else None
    if page and not force:
        page.refuse_foreign(SIGNATURE)
    return page


def play_match(planned: Match, files: ResultFiles, page: OutputFile | None = None) -> list[Row]:
    """Play every leg, and return the rows. Raises EvaluationStopped.

    The page is written also if the match is stopped, with the pairs that have finished.
    """

    def so_far(leg: EvalResult) -> EvalResult:
        planned.add(leg)
        return EvalResult(planned.rows(), planned.games() if files.wants_episodes else [])

    try:
        with closing(run_tasks(planned.legs)) as played:
            rows = collect_rows(played, so_far, files)
    except PlayfleetError:
        _write_page(planned, page)
        raise
    _write_page(planned, page)
    return rows


def warn_of_repeats(played: Match) -> None:
    """Warn of each pair whose games may all be the same two."""
    for pair in played.repeats_itself():
        log.warning(
            "On each side, all games of %s and %s had the same length and result. If the game has "
            "no chance in it, they are two games repeated, and the interval is too narrow. Give "
            "--sampled.",
            *(played.policies[each].name for each in pair),
        )


def _write_page(played: Match, page: OutputFile | None) -> None:
    if page and (standings := played.standings()).pairings:
        page.write(standings.page().encode())
