"""What changes when a command is sent to a cluster as a Ray job, or runs as one."""

import logging
from pathlib import Path

from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import parse_location
from playfleet_cluster.runtime.compat import inside_a_job

log = logging.getLogger(__name__)


def is_jobs_api(address: str | None) -> bool:
    """Whether an `--address` names Ray's Jobs API, so that the work is submitted as a job."""
    return (address or "").lower().startswith(("http://", "https://"))


def keep_results_out_of_the_job(settings: RunSettings) -> RunSettings:
    """Take a relative results folder from the home folder, if this is a Ray job.

    A job runs in a temporary copy of its folder, which Ray deletes.
    """
    results = parse_location(settings.checkpoint_settings.results_dir)
    relative = isinstance(results, Path) and not results.is_absolute()
    if relative and inside_a_job():
        settings, kept = settings.model_copy(deep=True), Path.home() / results
        settings.checkpoint_settings.results_dir = str(kept)
        log.info("A Ray job's own folder is temporary, so '%s' stands for %s.", results, kept)
    return settings
