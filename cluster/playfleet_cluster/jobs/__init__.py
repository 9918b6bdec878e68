"""Work as a Ray job, submitted through the Jobs API from a machine outside the cluster."""

import os


def is_jobs_api(address: str | None) -> bool:
    return (address or "").lower().startswith(("http://", "https://"))


def inside_a_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
