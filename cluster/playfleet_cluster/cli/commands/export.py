"""`playfleet export`: writes a run's models again, or its difficulty tiers."""

import logging
from argparse import Namespace
from pathlib import Path

from rich.table import Table
from rich.text import Text

from playfleet.core.errors import UsageError
from playfleet.inference.random_play import RANDOM
from playfleet.runs.references import Reference
from playfleet.settings.uris import parse_location
from playfleet_cluster.cli.commands.runs import named_run
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)


def export(options: Namespace) -> int:
    """Write the models of a run or of one checkpoint file, or measure a run and write tiers."""
    file = parse_location(options.run)
    is_file = isinstance(file, Path) and file.is_file()
    if options.run == RANDOM and not any(
        Path(at, RANDOM).exists() for at in ("", options.results_dir)
    ):
        raise UsageError(f"{RANDOM} has no model to export. Name a run or a checkpoint.")
    source = Reference.at(file) if is_file else named_run(options)
    if options.tiers is not None:
        return _export_tiers(source, options)
    measuring = {"--by": options.by, "--episodes": options.episodes, "--env": options.env}
    for flag, value in [*measuring.items(), *options.given]:
        if value is not None:
            raise UsageError(f"{flag} is for measuring tiers. Give --tiers, or leave it out.")
    from playfleet_cluster.export import export as export_models

    return export_models(source, options.behavior, options.out, options.plugin, options.force)


@console.on_screen()
def _export_tiers(run: Reference, options: Namespace) -> int:
    from playfleet_cluster.cli.commands.eval import GATE_NOT_PASSED, evaluation_overrides
    from playfleet_cluster.tiers import EPISODES, Measurement, export_tiers  # which imports Ray

    if not options.out or run.names_a_file:
        raise UsageError("--tiers needs a run and a folder: export RUN --tiers N --out FOLDER.")
    episodes = EPISODES if options.episodes is None else options.episodes
    how = Measurement(options.by, episodes, options.env, evaluation_overrides(options))
    choices = {"behavior": options.behavior, "plugin": options.plugin, "force": options.force}
    if tiers := export_tiers(run, options.tiers, options.out, how, **choices):
        measure = "rating" if tiers[0].details["measured_by"] == "matches" else "score"
        headings = "tier", "policy", measure, "95% interval"
        table = Table(*headings, box=None, pad_edge=False, header_style="dim")
        for number, (policy, (value, low, high), _) in enumerate(tiers, 1):
            cells = str(number), policy.name, f"{value:.4g}", f"{low:.4g} to {high:.4g}"
            table.add_row(*map(Text, cells))
        console.show(table)
        log.info("The models and their cards are in %s.", options.out)
    if len(tiers) == options.tiers:
        return 0
    found = f"only {len(tiers)}" if tiers else "no two"
    log.error(
        "%s cannot give %d tiers: %s of its policies were found to differ beyond noise, %s. "
        "Raise --episodes from %d, or train for longer, or with smaller updates if it learns all "
        "at once.",
        *(
            run.name,
            options.tiers,
            found,
            "and those are written" if tiers else "so nothing is written",
            episodes,
        ),
    )
    return GATE_NOT_PASSED
