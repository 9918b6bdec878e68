"""`playfleet eval`."""

import logging
from argparse import Namespace
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from playfleet.core.errors import UsageError
from playfleet_cluster.cli.options import overrides_in
from playfleet_cluster.evaluate import Stopped, evaluate
from playfleet_cluster.evaluation.results import CONDITIONS, STATISTIC, Row
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)

BELOW_MIN_RETURN = 3


def eval(options: Namespace) -> int:
    if {"--deterministic", "--sampled"} <= {flag for flag, _ in options.given}:
        raise UsageError("--deterministic and --sampled exclude each other. Give one of them.")
    try:
        rows = evaluate(
            options.policies,
            options.env or (),
            episodes=options.episodes,
            steps=options.steps,
            settings=overrides_in(options),
            results_dir=options.results_dir,
            out=options.out,
            episodes_out=options.episodes_out,
        )
    except Stopped as stopped:
        console.show(table(stopped.rows))
        raise
    console.show(table(rows))
    with console.on_screen():
        return verdict(rows, options.min_return)


def verdict(rows: Sequence[Row], min_return: float | None) -> int:
    """A row without a finished episode has not shown that it passes."""
    if failed := [row for row in rows if row["error"]]:
        log.error("%d of %d results are missing, as their pairs failed.", len(failed), len(rows))
        return 1
    if min_return is None:
        return 0
    below = [r for r in rows if r["score"] is None or r["score"] < min_return]
    for row in below:
        log.error(
            "%s on %s: the score of %s is %s, and --min-return is %g.",
            *(row["policy"], row["env"], row["behavior"], _number(row["score"]), min_return),
        )
    return BELOW_MIN_RETURN if below else 0


def table(rows: Sequence[Row]) -> Table:
    """The conditions of play get columns where the rows differ in them."""
    named = [row for row in rows if row["behavior"]]
    differing = [key for key in CONDITIONS if len({row[key] for row in named}) > 1]
    statistics = (key for row in rows for key in row if key.startswith(STATISTIC))
    extras = {key: key.removeprefix(STATISTIC) for key in statistics}
    if any(row["mean_group_return"] is not None for row in rows):
        extras = {"mean_return": "own return", "mean_group_return": "group return"} | extras
    result = Table("policy", "env", *differing, box=None, pad_edge=False, header_style="dim")
    result.add_column("behavior")
    result.add_column("actions")
    for heading in ("episodes", "steps", "score", "95% interval", "std", *extras.values()):
        result.add_column(Text(heading), justify="right")
    for row in rows:
        bounds = _number(row["score_ci_low"]), _number(row["score_ci_high"])
        cells = [
            *(row["policy"], row["env"] or "Editor"),
            *((row[key] or "-")[: 8 if key == "build_hash" else None] for key in differing),
            *(row["behavior"] or "-", row["actions"] or "-"),
            *(f"{row['episodes']:,}", f"{row['steps']:,}"),
            "failed" if row["error"] else _number(row["score"]),
            "-" if row["score_ci_low"] is None else " to ".join(bounds),
            *(_number(row.get(key)) for key in ("score_std", *extras)),
        ]
        result.add_row(*map(Text, cells))
    return result


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if abs(value) < 1e6 else f"{value:.3g}"
