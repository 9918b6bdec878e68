"""The private and undocumented parts of Ray Tune that sweeps use, each with a harmless fallback."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def tune_environment() -> dict[str, str]:
    """Return the variables that adapt Tune to a sweep. Tune ignores any that it does not know."""
    return {
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # its handler would end trials before they have saved
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the run folders hold all the results
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial's last result has no score
        "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even at verbose=0
    }


def cpu_limit_environment(cpus: int) -> dict[str, str]:
    """Return the variables that limit a new Ray to `cpus`. If Ray ignores them, it sees all."""
    return {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": cpus})}


def trial_error(trial: Any) -> BaseException:
    """Return the exception that ended a Tune trial, or a general one if Tune does not give it."""
    for method in ("get_pickled_error", "get_error"):
        if hasattr(trial, method) and (error := getattr(trial, method)()):
            return error if isinstance(error, BaseException) else RuntimeError(error)
    return RuntimeError("Tune reports an error in the trial's actor")


@contextmanager
def quiet_tune() -> Iterator[None]:
    """Silence Tune's logger, which prints tracebacks and names folders that will be deleted.

    If Tune renames its logger, those messages merely appear.
    """
    logger = logging.getLogger("ray.tune")
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
