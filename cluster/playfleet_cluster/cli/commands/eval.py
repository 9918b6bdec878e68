"""`playfleet eval`: prints the results as a table, and checks them against `--min-return`."""

import logging
from argparse import Namespace
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from playfleet.core.errors import UsageError
from playfleet_cluster.cli.options import overrides_in
from playfleet_cluster.evaluate import EvaluationStopped, evaluate
from playfleet_cluster.evaluation.results import GAME_COLUMNS, STATISTIC_PREFIX, Row
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)

BELOW_MIN_RETURN = 3


def eval(options: Namespace) -> int:
    """Evaluate every policy on every game. If it is stopped, the results so far are printed."""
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
    except EvaluationStopped as stopped:
        console.show(results_table(stopped.rows))
        raise
    console.show(results_table(rows))
    with console.on_screen():
        return exit_code_for(rows, options.min_return)


def exit_code_for(rows: Sequence[Row], min_return: float | None) -> int:
    """Return 1 if an evaluation failed, 3 if a score is too low or missing, and otherwise 0."""
    if failed := [row for row in rows if row["error"]]:
        log.error(
            "%d of %d results are missing, as their evaluations failed.", len(failed), len(rows)
        )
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


def results_table(rows: Sequence[Row]) -> Table:
    """Lay out the rows. A game setting gets a column only if the rows differ in it."""
    named = [row for row in rows if row["behavior"]]
    differing = [key for key in GAME_COLUMNS if len({row[key] for row in named}) > 1]
    statistics = (key for row in rows for key in row if key.startswith(STATISTIC_PREFIX))
    extras = {key: key.removeprefix(STATISTIC_PREFIX) for key in statistics}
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
