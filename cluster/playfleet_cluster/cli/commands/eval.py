"""`playfleet eval`: prints the results as a table, and checks them against the gates."""

import logging
from argparse import Namespace
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from playfleet.core.errors import UsageError
from playfleet.core.measure import INFO, INFO_MEAN, Measure
from playfleet.core.tags import SUCCESS
from playfleet.settings.overrides import Override
from playfleet_cluster.cli.options import overrides_in
from playfleet_cluster.evaluate import EvaluationStopped, evaluate
from playfleet_cluster.evaluation.gates import Gate
from playfleet_cluster.evaluation.results import GAME_COLUMNS, STATISTIC_PREFIX, Row
from playfleet_cluster.reporting import console

log = logging.getLogger(__name__)

GATE_NOT_PASSED = 3
INFO_COLUMNS = 4  # in the table, beside those that a gate names


def eval(options: Namespace) -> int:
    """Evaluate every policy on every game. If it is stopped, the results so far are printed."""
    try:
        rows = evaluate(
            options.policies,
            options.env or (),
            episodes=options.episodes,
            steps=options.steps,
            settings=evaluation_overrides(options),
            results_dir=options.results_dir,
            out=options.out,
            episodes_out=options.episodes_out,
        )
    except EvaluationStopped as stopped:
        console.show(results_table(stopped.rows))
        raise
    gates = gates_in(options)
    console.show(results_table(rows, gates))
    with console.on_screen():
        return exit_code_for(rows, gates)


def evaluation_overrides(options: Namespace) -> list[Override]:
    """Return the config keys that the flags of a command which measures policies set."""
    if {"--deterministic", "--sampled"} <= {flag for flag, _ in options.given}:
        raise UsageError("--deterministic and --sampled exclude each other. Give one of them.")
    return overrides_in(options)


def exit_code_for(rows: Sequence[Row], gates: Sequence[Gate]) -> int:
    """Return 1 if an evaluation failed, 3 if a gate is not passed, and otherwise 0."""
    if failed := [row for row in rows if row["error"]]:
        log.error(
            "%d of %d results are missing, as their evaluations failed.", len(failed), len(rows)
        )
        return 1
    failures = dict.fromkeys(sentence for gate in gates for sentence in gate.failures(rows))
    for sentence in failures:
        log.error("%s", sentence)
    return GATE_NOT_PASSED if failures else 0


def gates_in(options: Namespace) -> list[Gate]:
    """Return the gates that the flags ask for."""
    score = [] if options.min_return is None else [("score", options.min_return)]
    return [
        *(Gate(Measure(name), bound) for name, bound in (*score, *options.at_least)),
        *(Gate(Measure(name), bound, at_most=True) for name, bound in options.at_most),
    ]


def results_table(rows: Sequence[Row], gates: Sequence[Gate] = ()) -> Table:
    """Lay out the rows. A game setting gets a column only if the rows differ in it."""
    named = [row for row in rows if row["behavior"]]
    differing = [key for key in GAME_COLUMNS if len({row[key] for row in named}) > 1]
    extras = {STATISTIC_PREFIX + tag: _heading(tag) for tag in _tags_to_show(rows, gates)}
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


def _tags_to_show(rows: Sequence[Row], gates: Sequence[Gate]) -> list[str]:
    """Choose the game's statistics for the table. An `info` can hold more than fit in a line."""
    columns = dict.fromkeys(key for row in rows for key in row if key.startswith(STATISTIC_PREFIX))
    tags = [column.removeprefix(STATISTIC_PREFIX) for column in columns]
    wanted = [tag for tag in tags if tag.startswith(INFO)][:INFO_COLUMNS]
    wanted += filter(None, (gate.measure.tag_in(tags) for gate in gates))
    return [tag for tag in tags if tag in wanted or not tag.startswith((INFO, INFO_MEAN))]


def _heading(tag: str) -> str:
    return "success" if tag == SUCCESS else tag.removeprefix(INFO)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if abs(value) < 1e6 else f"{value:.3g}"
