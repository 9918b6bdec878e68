"""Experiment trackers: the statistics sinks that come with playfleet."""

from collections.abc import Callable

from playfleet.runs.metrics.trackers.mlflow import MlflowService
from playfleet.runs.metrics.trackers.tracker import Service, TrackedRun, Tracker
from playfleet.runs.metrics.trackers.wandb import WandbService
from playfleet.runs.summary import Summary
from playfleet.settings.credentials import for_sharing
from playfleet.settings.schema import RunSettings


def trackers_for(
    settings: RunSettings, token: str, read_summary: Callable[[], Summary | None]
) -> list[Tracker]:
    """Make those that the settings ask for. Raises UsageError if one's library is missing.

    `token` is the same in every command of one run, and so finds its tracked run again.
    """
    fleet = settings.fleet_settings
    shared = for_sharing(settings).model_dump(mode="json")
    run = TrackedRun(token, settings.checkpoint_settings.run_id, shared)
    services: list[Service] = []
    if fleet.wandb:
        services.append(WandbService(fleet.wandb, run))
    if fleet.mlflow:
        services.append(MlflowService(fleet.mlflow, run))
    return [Tracker(service, read_summary) for service in services]
