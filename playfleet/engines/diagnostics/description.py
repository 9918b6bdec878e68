"""Puts what a survey has seen of a behavior into words, for `playfleet doctor`."""

from statistics import fmean

from playfleet.core.evidence import SensorRange
from playfleet.core.specs import SensorSpec
from playfleet.diagnosis.sensor_rules import LARGE, name_columns
from playfleet.engines.diagnostics.survey import SurveyedBehavior


def describe(behavior: SurveyedBehavior) -> list[str]:
    """Describe its spaces, each sensor's range, and its rewards and episodes, a line each."""
    spec, teams = behavior.spec, ", ".join(map(str, sorted(behavior.teams)))
    lines = [spec.describe()]
    for index, monitor in behavior.sensors.items():
        sensor = spec.sensors[index]
        values = _values(sensor, monitor.range()) if behavior.steps else "not yet seen"
        lines.append(f"sensor {index}: {sensor.name or '(no name)'} {list(sensor.shape)}, {values}")
    lines += [_rewards(behavior), _episodes(behavior)]
    return [f"{spec.name}: {behavior.agents} agents, team {teams}", *(f"  {x}" for x in lines)]


def _values(sensor: SensorSpec, seen: SensorRange) -> str:
    parts = [f"from {seen.lowest.min():.4g} to {seen.highest.max():.4g}"]
    if not seen.varies.any():
        parts.append("NEVER CHANGED")
    elif not seen.varies.all():
        parts.append(f"never changed at {name_columns(sensor, ~seen.varies)}")
    if (large := (seen.highest > LARGE) | (seen.lowest < -LARGE)).any():
        cure = "needs normalize: true" if len(sensor.shape) == 1 else "scale it in the game"
        parts.append(f"large at {name_columns(sensor, large)} ({cure})")
    return "; ".join(parts)


def _rewards(behavior: SurveyedBehavior) -> str:
    if not behavior.rewarded:
        return f"rewards: NONE in {behavior.steps:,} steps"
    return (
        f"rewards: from {behavior.lowest_reward:.4g} to {behavior.highest_reward:.4g}, "
        f"in {behavior.rewarded:,} of {behavior.steps:,} steps"
    )


def _episodes(behavior: SurveyedBehavior) -> str:
    if not (episodes := behavior.episodes):
        return f"episodes: none ended in {behavior.steps // max(behavior.agents, 1):,} steps each"
    lengths = [episode.length for episode in episodes]
    return (
        f"episodes: {len(episodes):,} ended, after {min(lengths):,} to {max(lengths):,} steps "
        f"(mean {fmean(lengths):,.0f}), with a mean return of "
        f"{fmean(episode.total_return for episode in episodes):.4g}; "
        f"{fmean(episode.truncated for episode in episodes):.0%} ran into the time limit"
    )
