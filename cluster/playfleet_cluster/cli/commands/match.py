"""`playfleet match`: prints the standings, and checks them against `--min-win-rate`."""

import logging
from argparse import Namespace
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from playfleet.inference.policies import resolve_all
from playfleet_cluster.cli.commands.eval import GATE_NOT_PASSED, evaluation_overrides
from playfleet_cluster.evaluate import ResultFiles
from playfleet_cluster.evaluation.matches import Match
from playfleet_cluster.evaluation.results import Row
from playfleet_cluster.match import page_file, play_match, warn_of_repeats
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)


@console.on_screen()
def match(options: Namespace) -> int:
    """Play every pair of policies. If it is stopped, the pairs that have finished are printed."""
    files = ResultFiles(options.out, options.episodes_out)
    page = page_file(options.report, options.force)
    policies = resolve_all(options.policies, options.results_dir)
    planned = Match.plan(policies, options.env, options.episodes, evaluation_overrides(options))
    try:
        rows = play_match(planned, files, page)
    finally:
        _show(planned)
    if page and planned.standings().pairings:
        log.info("The page is %s.", page)
    return exit_code_for(rows, len(policies) - 1, options.min_win_rate)


def exit_code_for(rows: Sequence[Row], opponents: int, min_win_rate: float | None) -> int:
    """Return 1 if a pair failed, 3 if the first policy wins too seldom, and otherwise 0.

    Each pair has two rows, and the first policy's pairs come first.
    """
    if failed := sum(bool(row["error"]) for row in rows):
        log.error("%d of %d pairs have no result, as they failed.", failed // 2, len(rows) // 2)
        return 1
    below = [row for row in rows[::2][:opponents] if row["win_rate"] < (min_win_rate or 0)]
    for row in below:
        log.error(
            "%s has won %d of %d games against %s, and --min-win-rate is %g.",
            *(row["policy"], row["wins"], row["games"], row["opponent"], min_win_rate),
        )
    return GATE_NOT_PASSED if below else 0


def _show(played: Match) -> None:
    standings = played.standings()
    if not standings.pairings:
        return
    for headings, *rows in standings.pairs_table(), standings.ratings_table():
        table = Table(*headings, box=None, pad_edge=False, header_style="dim")
        for row in rows:
            table.add_row(*map(Text, row))
        console.show(table)
        console.show("")
    console.show(Text("\n".join(standings.conclusions())))
    warn_of_repeats(played)
