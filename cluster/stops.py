"""The limits that can end a run before `max_steps`. Pure."""

from collections.abc import Mapping
from datetime import timedelta

from cluster.ending import Ending
from playfleet.core.errors import UsageError
from playfleet.runs.checkpoint import Best
from playfleet.settings.schema import RunSettings


def check_targets(settings: RunSettings) -> None:
    unknown = settings.fleet_settings.target_returns.keys() - settings.behaviors.keys()
    if unknown and settings.behaviors and not settings.default_settings:
        raise UsageError(
            f"target_returns names '{min(unknown)}', and the config has only the behaviors "
            f"{', '.join(settings.behaviors)}. Correct the name."
        )


def at_target(settings: RunSettings, bests: Mapping[str, Best | None]) -> Ending | None:
    """`bests` has every known behavior. A best is never lost, so neither is a target once met."""
    fleet = settings.fleet_settings
    targets = {} if fleet.target_return is None else dict.fromkeys(bests, fleet.target_return)
    parameters = settings.environment_parameters or {}
    last_lessons = {name: len(each.curriculum) - 1 for name, each in parameters.items()}
    reached = []
    for name, target in sorted((targets | fleet.target_returns).items()):
        best = bests.get(name)
        if not best or best.lessons != last_lessons or best.mean_return < target:
            return None
        reached.append(f"{name} {best.mean_return:.3f}")
    message = f"The target return is reached ({', '.join(reached)})."
    return Ending.early("target_return", message) if reached else None


def out_of_time(settings: RunSettings, seconds: float) -> Ending | None:
    limit = settings.fleet_settings.time_limit
    if limit is None or seconds < limit:
        return None
    return Ending.early("time_limit", f"The time limit of {timedelta(seconds=limit)} is reached.")
