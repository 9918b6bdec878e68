"""`playfleet sweep`."""

from argparse import Namespace

from cluster import console
from cluster.cli.config import overrides_in
from cluster.commands.compare import show
from cluster.sweeps.space import assignments, grid_values
from cluster.sweeps.sweep import Search, Sweep


def sweep(options: Namespace) -> int:
    search = Search(
        {key: grid_values(key, text) for key, text in assignments("--grid", options.grid).items()},
        assignments("--range", options.range),
        *(options.samples, options.seeds, options.parallel, options.early_stopping, options.metric),
    )
    with console.on_screen():
        job = Sweep(options.config, overrides_in(options), search, options.out)
        rankings = job.run()
        show(rankings, options.metric)
        job.announce(rankings)
    return 0
