"""What a trial found, as rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cluster.evaluation.estimate import equal_slots, estimate

if TYPE_CHECKING:
    from collections.abc import Mapping

    from cluster.ending import Ending
    from cluster.evaluation.pairs import Pair
    from cluster.evaluation.tally import Tally
    from cluster.evaluation.trial import Trial

Row = dict[str, Any]

FORMAT_VERSION = 1
STATISTIC = "stat/"  # before the name of each of the game's own statistics


@dataclass(frozen=True, slots=True)
class Result:
    rows: list[Row]  # one for each behavior
    episodes: list[Row]
    exit_code: int = 0  # of its trial; above 128 if a signal has stopped it


def result_of(trial: Trial) -> Result:
    assert trial.ending
    statistics = {STATISTIC + tag: value for tag, value in trial.statistics.close().items()}
    incidents = trial.books.summary.incident_count
    return _result(trial.pair, trial.ending, trial.tallies, statistics, incidents)


def no_result(pair: Pair, ending: Ending) -> Result:
    return _result(pair, ending, {}, {}, 0)


def _result(
    pair: Pair, ending: Ending, tallies: Mapping[str, Tally], statistics: Row, incidents: int
) -> Result:
    """A trial that was cut short gives no estimate, since it would favor short episodes."""
    result, error = Result([], [], ending.exit_code), ending.message or None
    behaviors: list[tuple[str | None, Tally | None]] = [*sorted(tallies.items())]
    for behavior, tally in behaviors or [(None, None)]:
        names = {"policy": pair.policy.name, "env": pair.env, "behavior": behavior}
        episodes = _episodes(tally) if tally else []
        usable = episodes if tally and tally.finished else []
        weights = [episode["weight"] for episode in usable]
        returns, lengths, groups = (
            estimate([episode[column] for episode in usable], weights)
            for column in ("return", "length", "group_return")
        )
        row = {
            "episodes": len(episodes),
            "steps": tally.steps if tally else 0,
            "mean_return": returns.mean,
            "std_return": returns.std,
            "ci_low": returns.low,
            "ci_high": returns.high,
            "mean_length": lengths.mean,
            "mean_group_return": groups.mean if tally and tally.grouped else None,
            "seed": pair.settings.env_settings.seed,
            "incidents": incidents,
            "error": error,
        }
        result.rows.append(names | row | statistics | {"format_version": FORMAT_VERSION})
        result.episodes.extend(names | e | {"format_version": FORMAT_VERSION} for e in episodes)
    return result


def _episodes(tally: Tally) -> list[Row]:
    """By engine, so that their order does not depend on which engine was faster."""
    episodes = sorted(tally.episodes, key=lambda entry: entry[0])
    slots = [(engine, episode.slot) for engine, episode in episodes]
    weights = [1.0] * len(slots) if tally.in_episodes else equal_slots(slots)
    return [
        {
            "engine": engine,
            "slot": episode.slot,
            "return": episode.total,
            "group_return": episode.group_total,
            "length": episode.length,
            "truncated": episode.truncated,
            "weight": weight,
        }
        for (engine, episode), weight in zip(episodes, weights, strict=True)
    ]
