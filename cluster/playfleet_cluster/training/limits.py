"""The limits that can end a run before `max_steps`: a target score, and time."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from playfleet.core.errors import UsageError
from playfleet.core.measure import Measure
from playfleet.core.tags import ELO
from playfleet.runs.checkpoints.state import Best
from playfleet.settings.schema import RunSettings
from playfleet_cluster.termination import RunResult


def check_targets(settings: RunSettings) -> None:
    """Refuse a target or a score for an unknown behavior, and those that make no sense for it."""
    fleet = settings.fleet_settings
    for key, named in (("target_returns", fleet.target_returns), ("scores", fleet.scores)):
        unknown = named.keys() - settings.behaviors.keys()
        if unknown and settings.behaviors and not settings.default_settings:
            raise UsageError(
                f"{key} names '{min(unknown)}', and the config has only the behaviors "
                f"{', '.join(settings.behaviors)}. Correct the name."
            )
    unlisted = ["default_settings"] if settings.default_settings else []
    names = [*settings.behaviors, *unlisted]
    for name in names:
        score = fleet.scores.get(name, fleet.score)
        if score and Measure(score).names(ELO) and not settings.behavior(name).self_play:
            raise UsageError(
                f"{name} has no self_play, so it has no ELO to be its score. Add self_play, or "
                "leave out the score."
            )
    for name, target in targets(settings, names).items():
        self_play = None if settings.scored_statistic(name) else settings.behavior(name).self_play
        if self_play and target <= self_play.initial_elo:
            raise UsageError(
                f"{name} has self_play, so its score is its ELO, which starts at "
                f"{self_play.initial_elo:g}. A target of {target:g} would be met untrained: give a "
                "higher rating, or no target."
            )


def at_target(settings: RunSettings, bests: Mapping[str, Best | None]) -> RunResult | None:
    """The run's result if every target is met in the last lesson, given each behavior's best."""
    parameters = settings.environment_parameters or {}
    last_lessons = {name: len(each.curriculum) - 1 for name, each in parameters.items()}
    reached = []
    for name, target in sorted(targets(settings, bests).items()):
        best = bests.get(name)
        if not (best and best.trusted and best.score >= target):
            return None
        if any(best.lessons.get(key, 0) < last for key, last in last_lessons.items()):
            return None
        reached.append(f"{name} {best.score:.3f}")
    what = "score" if any(map(settings.scored_statistic, bests)) else "return"
    message = f"The target {what} is reached ({', '.join(reached)})."
    return RunResult.early("target_return", message) if reached else None


def targets(settings: RunSettings, behaviors: Iterable[str]) -> dict[str, float]:
    """The score that each is to reach, for these behaviors and any that have a target by name."""
    fleet = settings.fleet_settings
    common = {} if fleet.target_return is None else dict.fromkeys(behaviors, fleet.target_return)
    return common | fleet.target_returns


def out_of_time(settings: RunSettings, seconds: float) -> RunResult | None:
    """The run's result if it has used up its time limit."""
    limit = settings.fleet_settings.time_limit
    if limit is None or seconds < limit:
        return None
    return RunResult.early(
        "time_limit", f"The time limit of {timedelta(seconds=limit)} is reached."
    )
