"""Turns an evaluation's episodes into result rows, with mean returns and confidence intervals."""

from __future__ import annotations

import shlex
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from playfleet.comparison.statistics import student_quantile
from playfleet.core.engine import Sampler
from playfleet.core.measure import LENGTH, Measure
from playfleet.core.tags import GROUP_RETURN, RETURN, SUCCESS
from playfleet.settings.uris import without_credentials

if TYPE_CHECKING:
    from collections.abc import Hashable, Mapping, Sequence

    from playfleet_cluster.evaluation.quota import EvalQuota
    from playfleet_cluster.evaluation.runner import Evaluation
    from playfleet_cluster.evaluation.tasks import EvalTask
    from playfleet_cluster.termination import RunResult

Row = dict[str, Any]

FORMAT_VERSION = 2
GAME_COLUMNS = ("env_args", "parameters", "lessons", "build_hash")  # how the game was set up
STATISTIC_PREFIX = "stat/"  # before the name of each of the game's own statistics


@dataclass(frozen=True, slots=True)
class EvalResult:
    """The result of one task, in plain values that can be sent as JSON."""

    rows: list[Row]  # one for each behavior
    episodes: list[Row]
    exit_code: int = 0  # above 128 if a signal has stopped it


class Estimate(NamedTuple):
    """A mean with its 95% confidence interval. A field is None if there are too few episodes."""

    mean: float | None = None
    std: float | None = None  # of single episodes
    low: float | None = None  # the confidence interval of the mean
    high: float | None = None


def estimate(values: Sequence[float], weights: Sequence[float]) -> Estimate:
    """Compute a weighted mean and its Student's t interval, with Kish's effective sample size."""
    if len(values) < 2:
        return Estimate(values[0], 0.0) if values else Estimate()
    mean = float(np.average(values, weights=weights))
    std = float(np.sqrt(np.cov(values, aweights=weights)))
    size = float(np.sum(weights) ** 2 / np.square(weights).sum())
    margin = student_quantile(size - 1) * std / size**0.5
    return Estimate(mean, std, mean - margin, mean + margin)


def slot_weights(slots: Sequence[Hashable]) -> list[float]:
    """Weight episodes so that each slot counts equally, however many it has finished.

    Within a fixed number of steps, a slot that gets short episodes finishes more of them. One
    slot's episodes are exchangeable, so their mean is unbiased if there is at least one.
    """
    counts = Counter(slots)
    return [1 / counts[slot] for slot in slots]


def result_of(evaluation: Evaluation, ended: RunResult) -> EvalResult:
    """Make the rows of an evaluation that has ended."""
    task, incidents = evaluation.task, evaluation.logger.incident_count
    statistics = {
        STATISTIC_PREFIX + tag: value for tag, value in evaluation.statistics.close().items()
    }
    result = _result(task, ended, evaluation.quotas, statistics, incidents)
    if ended.status == "finished":
        for row in result.rows:
            row["build_hash"] = task.build.hash().result()
    return result


def empty_result(task: EvalTask, ended: RunResult) -> EvalResult:
    """Make the single row of a task that ended without playing, with the reason as its error."""
    return _result(task, ended, {}, {}, 0)


def _result(
    task: EvalTask,
    ended: RunResult,
    quotas: Mapping[str, EvalQuota],
    statistics: Row,
    incidents: int,
) -> EvalResult:
    """Make the rows. An unfinished behavior gets no estimate, as it would favor short episodes."""
    result, error = EvalResult([], [], ended.exit_code), ended.message or None
    behaviors: list[tuple[str | None, EvalQuota | None]] = [*sorted(quotas.items())]
    for behavior, quota in behaviors or [(None, None)]:
        names = {"policy": task.policy.name, "env": task.env, "behavior": behavior}
        episodes = _episodes(quota, with_points=bool(task.opponent)) if quota else []
        usable = episodes if quota and quota.finished and not quota.silent_slots else []
        weights = [episode["weight"] for episode in usable]
        returns, lengths, groups = (
            estimate([episode[column] for episode in usable], weights)
            for column in ("return", "length", "group_return")
        )
        score, scored_by = _score(usable, task.settings.scored_statistic(behavior or ""))
        actions = None
        if behavior:
            actions = "deterministic" if task.deterministic(behavior) else "sampled"
        row = {
            "actions": actions,
            **_game_columns(task),
            "episodes": len(episodes),
            "steps": quota.steps if quota else 0,
            "score": score.mean,
            "score_std": score.std,
            "score_ci_low": score.low,
            "score_ci_high": score.high,
            "mean_return": returns.mean,
            "std_return": returns.std,
            "ci_low": returns.low,
            "ci_high": returns.high,
            "mean_length": lengths.mean,
            "mean_group_return": groups.mean if quota and quota.grouped else None,
            "seed": task.settings.env_settings.seed,
            "incidents": incidents,
            "error": error,
        }
        row |= {"scored_by": scored_by} if scored_by else {}
        row |= statistics | _mean_statistics(usable)
        result.rows.append(names | row | {"format_version": FORMAT_VERSION})
        result.episodes.extend(names | e | {"format_version": FORMAT_VERSION} for e in episodes)
    return result


def _score(episodes: Sequence[Row], statistic: str | None) -> tuple[Estimate, str | None]:
    """Estimate `statistic` and name it, if episodes have it, or else the agent's whole return."""
    measured = [
        (value, episode["weight"])
        for episode in episodes
        if statistic and (value := Measure(statistic).value_in(_by_tag(episode))) is not None
    ]
    if measured:
        return estimate(*zip(*measured, strict=True)), statistic
    totals = [episode["return"] + episode["group_return"] for episode in episodes]
    return estimate(totals, [episode["weight"] for episode in episodes]), None


def _by_tag(episode: Row) -> dict[str, float]:
    ours = {RETURN: "return", GROUP_RETURN: "group_return", LENGTH: "length"}
    games = {c.removeprefix(STATISTIC_PREFIX): c for c in episode if c.startswith(STATISTIC_PREFIX)}
    return {tag: episode[column] for tag, column in (ours | games).items()}


def _mean_statistics(episodes: Sequence[Row]) -> Row:
    """Average each of the game's statistics over the episodes that have it, as the return is."""
    means = {}
    for column in sorted({key for e in episodes for key in e if key.startswith(STATISTIC_PREFIX)}):
        values, weights = zip(
            *((e[column], e["weight"]) for e in episodes if column in e), strict=True
        )
        means[column] = float(np.average(values, weights=weights))
    return means


def _game_columns(task: EvalTask) -> Row:
    """Describe how the game was set up, as text."""
    parameters = task.settings.environment_parameters or {}
    lessons = [
        f"{name}: {curriculum[min(task.policy.lessons.get(name, 0), len(curriculum) - 1)].name}"
        for name, curriculum in ((name, each.curriculum) for name, each in parameters.items())
        if len(curriculum) > 1
    ]
    values = [
        f"{name}={value.kind}{value.values}" if isinstance(value, Sampler) else f"{name}={value}"
        for name, value in sorted(task.parameters.items())
    ]
    return {
        "env_args": without_credentials(shlex.join(task.settings.env_settings.env_args or ()))
        or None,
        "parameters": ", ".join(values) or None,
        "lessons": ", ".join(lessons) or None,
        "build_hash": None,
    }


def _episodes(quota: EvalQuota, with_points: bool = False) -> list[Row]:
    """Make a row for each episode, sorted by engine so that timing does not change the order."""
    episodes = sorted(quota.episodes, key=lambda entry: entry[0])
    slots = [(engine, episode.start.slot) for engine, episode in episodes]
    weights = [1.0] * len(slots) if quota.in_episodes else slot_weights(slots)
    tells_success = any(SUCCESS in (episode.statistics or ()) for _, episode in episodes)
    failure = {SUCCESS: 0.0} if tells_success else {}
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
        | ({"points": episode.result} if with_points else {})
        | {STATISTIC_PREFIX + tag: v for tag, v in (failure | (episode.statistics or {})).items()}
        for (engine, episode), weight in zip(episodes, weights, strict=True)
    ]
