"""Opens Ray for a command, and runs its workloads there. Every command opens it this way."""

import importlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.imports import importing_quickly
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime.connect import RayConnection, open_ray
from playfleet_cluster.runtime.local import set_ray_environment
from playfleet_cluster.termination import Interruptions, RunResult, StopCheck
from playfleet_cluster.workers.workload import Workload


class RaySession:
    """A connection to Ray, on which one workload after another can run."""

    def __init__(self, ray: RayConnection, interruptions: Interruptions) -> None:
        self._ray, self._interruptions = ray, interruptions

    def run(self, workload: Workload, stop_check: StopCheck = lambda: None) -> RunResult:
        """Run a workload until it ends, a signal comes, Ray dies or `stop_check` says so."""
        # Not at the top: Ray reads its environment when it is imported, so that must be set first.
        from playfleet_cluster.coordinator import coordinate

        return self._with_cause(coordinate(workload, lambda: self.stop_reason() or stop_check()))

    def stop_reason(self) -> RunResult | None:
        """Why all work on this session must end: a signal, or the death of Ray itself."""
        if result := self._interruptions.pending():
            return result
        if process := self._ray.dead_process():
            error = PlayfleetError(f"Ray's {process} has died, and the actors with it.")
            return RunResult.failure(error)
        return None

    def _with_cause(self, result: RunResult) -> RunResult:
        """Name a full disk in a failure, since it shows only as a lost actor or an odd error."""
        if not (result.error and (shortage := self._ray.shortage())):
            return result
        sentence = result.message if isinstance(result.error, PlayfleetError) else ""
        error = PlayfleetError(f"{shortage} {sentence}".strip())
        error.__cause__ = result.error
        return RunResult.failure(error)


@contextmanager
def ray_session(
    settings: RunSettings, logs: Path, interruptions: Interruptions, **options: Any
) -> Iterator[RaySession]:
    """Start a private Ray, or join the cluster that the settings name, and close it afterwards.

    The `options` are those of `ray.init`. Actors may have runtime environments only if
    `runtime_env` is among them, be it None.
    """
    with closing(open_ray(settings, logs, "runtime_env" in options)) as ray:
        set_ray_environment(private=False)
        with importing_quickly():
            importlib.import_module("playfleet_cluster.coordinator")  # while a private Ray starts
        ray.connect(**options)
        interruptions.catch()  # Ray has put in a signal handler of its own
        yield RaySession(ray, interruptions)
