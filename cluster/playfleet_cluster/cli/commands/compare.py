"""`playfleet compare` and `sweep`, which both end by printing a ranking."""

import logging
from argparse import Namespace
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from playfleet.comparison import wording
from playfleet.comparison.compare import RankingFiles, rankings_of
from playfleet.comparison.ranking import Ranking
from playfleet_cluster.cli.options import overrides_in
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)


def compare(options: Namespace) -> int:
    """Rank runs at equal steps, print the tables, and write the report."""
    groups: dict[str, list[str]] = {}
    for name, *runs in options.group:
        groups.setdefault(name, []).extend(runs)
    with console.on_screen():
        outputs, metric = RankingFiles(options.report, options.out), options.metric
        rankings = rankings_of(options.runs, groups, options.steps, metric, options.results_dir)
        outputs.write(rankings, metric)
        _show_rankings(rankings, metric)
        log.info("The report is %s.", outputs.report)
    return 0


def sweep(options: Namespace) -> int:
    """Train every combination of values with every seed, and print their ranking."""
    from playfleet_cluster.sweeps.space import assignments, grid_values
    from playfleet_cluster.sweeps.sweep import Search, Sweep

    grid = assignments("--grid", options.grid)
    search = Search(
        grid={key: grid_values(key, text) for key, text in grid.items()},
        ranges=assignments("--range", options.range),
        samples=options.samples,
        seeds=options.seeds,
        parallel=options.parallel,
        early_stopping=options.early_stopping,
        metric=options.metric,
    )
    with console.on_screen():
        runner = Sweep(options.config, overrides_in(options), search, options.out)
        rankings = runner.run()
        _show_rankings(rankings, options.metric)
        runner.announce(rankings)
    return 0


def _show_rankings(rankings: Sequence[Ranking], metric: str | None) -> None:
    for ranking in rankings:
        title = f"{ranking.behavior}: {metric or 'score'} at step {ranking.steps:,}"
        console.show(Text(f"\n{title}", "bold"))
        for cells in filter(None, (wording.results(ranking), wording.settings(ranking))):
            table = Table(box=None, pad_edge=False, header_style="dim")
            for heading in cells[0]:
                table.add_column(Text(heading))
            for row in cells[1:]:
                table.add_row(*map(Text, row))
            console.show(table)
            console.show("")
        console.show(Text(wording.conclusion(ranking)))
