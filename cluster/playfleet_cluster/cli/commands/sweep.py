"""`playfleet sweep`."""

from argparse import Namespace

from playfleet_cluster.cli.commands.compare import show
from playfleet_cluster.cli.options import overrides_in
from playfleet_cluster.reporting import console
from playfleet_cluster.sweeps.space import assignments, grid_values
from playfleet_cluster.sweeps.sweep import Search, Sweep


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
