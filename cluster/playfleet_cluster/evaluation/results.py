"""What a trial found, as rows."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from playfleet.core.engine import Sampler
from playfleet.settings.uris import without_credentials
from playfleet_cluster.evaluation.estimate import equal_slots, estimate

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet_cluster.evaluation.quota import EvalQuota
    from playfleet_cluster.evaluation.runner import Evaluation
    from playfleet_cluster.evaluation.tasks import EvalTask
    from playfleet_cluster.termination import RunResult

Row = dict[str, Any]

FORMAT_VERSION = 2
CONDITIONS = ("env_args", "parameters", "lessons", "build_hash")  # beside `env`, what a game is
STATISTIC = "stat/"  # before the name of each of the game's own statistics


@dataclass(frozen=True, slots=True)
class EvalResult:
    rows: list[Row]  # one for each behavior
    episodes: list[Row]
    exit_code: int = 0  # of its trial; above 128 if a signal has stopped it


def result_of(evaluation: Evaluation, ended: RunResult) -> EvalResult:
    """Make the rows of an evaluation that has ended."""
    task, incidents = evaluation.task, evaluation.logger.incident_count
    statistics = {STATISTIC + tag: value for tag, value in evaluation.statistics.close().items()}
    result = _result(task, ended, evaluation.quotas, statistics, incidents)
    for row in result.rows if ended.status == "finished" else ():
        row["build_hash"] = task.build.hash().result()
    return result


def no_result(pair: EvalTask, ending: RunResult) -> EvalResult:
    return _result(pair, ending, {}, {}, 0)


def _result(
    pair: EvalTask,
    ending: RunResult,
    tallies: Mapping[str, EvalQuota],
    statistics: Row,
    incidents: int,
) -> EvalResult:
    """A trial that was cut short gives no estimate, since it would favor short episodes."""
    result, error = EvalResult([], [], ending.exit_code), ending.message or None
    behaviors: list[tuple[str | None, EvalQuota | None]] = [*sorted(tallies.items())]
    for behavior, tally in behaviors or [(None, None)]:
        names = {"policy": pair.policy.name, "env": pair.env, "behavior": behavior}
        episodes = _episodes(tally) if tally else []
        usable = episodes if tally and tally.finished and not tally.silent_slots else []
        weights = [episode["weight"] for episode in usable]
        returns, lengths, groups = (
            estimate([episode[column] for episode in usable], weights)
            for column in ("return", "length", "group_return")
        )
        score = estimate([e["return"] + e["group_return"] for e in usable], weights)
        row = {
            "actions": behavior
            and ("deterministic" if pair.deterministic(behavior) else "sampled"),
            **_conditions(pair),
            "episodes": len(episodes),
            "steps": tally.steps if tally else 0,
            "score": score.mean,
            "score_std": score.std,
            "score_ci_low": score.low,
            "score_ci_high": score.high,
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


def _conditions(pair: EvalTask) -> Row:
    """How the game was set up, as text."""
    courses = pair.settings.environment_parameters or {}
    lessons = [
        f"{name}: {course[min(pair.policy.lessons.get(name, 0), len(course) - 1)].name}"
        for name, course in ((name, each.curriculum) for name, each in courses.items())
        if len(course) > 1
    ]
    values = [
        f"{name}={value.kind}{value.values}" if isinstance(value, Sampler) else f"{name}={value}"
        for name, value in sorted(pair.parameters.items())
    ]
    return {
        "env_args": without_credentials(shlex.join(pair.settings.env_settings.env_args or ()))
        or None,
        "parameters": ", ".join(values) or None,
        "lessons": ", ".join(lessons) or None,
        "build_hash": None,
    }


def _episodes(tally: EvalQuota) -> list[Row]:
    """By engine, so that their order does not depend on which engine was faster."""
    episodes = sorted(tally.episodes, key=lambda entry: entry[0])
    slots = [(engine, episode.start.slot) for engine, episode in episodes]
    weights = [1.0] * len(slots) if tally.in_episodes else equal_slots(slots)
    return [
        {
            "engine": engine,
            "slot": episode.start.slot,
            "return": episode.total,
            "group_return": episode.group_total,
            "length": episode.length,
            "truncated": episode.truncated,
            "weight": weight,
        }
        for (engine, episode), weight in zip(episodes, weights, strict=True)
    ]
