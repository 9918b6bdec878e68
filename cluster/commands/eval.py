"""`playfleet eval`."""

import logging
from argparse import Namespace
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from cluster import console
from cluster.cli.config import overrides_in
from cluster.evaluation.batch import Stopped, evaluate
from cluster.evaluation.results import STATISTIC, Row

log = logging.getLogger(__name__)

BELOW_MIN_RETURN = 3


def eval(options: Namespace) -> int:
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
    below = [r for r in rows if r["mean_return"] is None or r["mean_return"] < min_return]
    for row in below:
        log.error(
            "%s on %s: the mean return of %s is %s, and --min-return is %g.",
            *(row["policy"], row["env"], row["behavior"], _number(row["mean_return"]), min_return),
        )
    return BELOW_MIN_RETURN if below else 0


def table(rows: Sequence[Row]) -> Table:
    extras = [
        "mean_group_return",
        *(key for row in rows for key in row if key.startswith(STATISTIC)),
    ]
    extras = [key for key in dict.fromkeys(extras) if any(row.get(key) is not None for row in rows)]
    result = Table("policy", "env", "behavior", box=None, pad_edge=False, header_style="dim")
    headings = [key.removeprefix(STATISTIC).replace("mean_group_", "group ") for key in extras]
    for heading in ("episodes", "steps", "mean return", "95% interval", "std", *headings):
        result.add_column(Text(heading), justify="right")
    for row in rows:
        bounds = _number(row["ci_low"]), _number(row["ci_high"])
        cells = [
            *(row["policy"], row["env"] or "Editor", row["behavior"] or "-"),
            *(f"{row['episodes']:,}", f"{row['steps']:,}"),
            "failed" if row["error"] else _number(row["mean_return"]),
            "-" if row["ci_low"] is None else " to ".join(bounds),
            *(_number(row.get(key)) for key in ("std_return", *extras)),
        ]
        result.add_row(*map(Text, cells))
    return result


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if abs(value) < 1e6 else f"{value:.3g}"
