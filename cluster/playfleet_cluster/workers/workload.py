"""What the worker pool runs: a training run, or an evaluation."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from playfleet.core.lease import EnvConfig, FragmentInfo, Lease, Statistics
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.builds.build import Build
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.termination import RunResult
from playfleet_cluster.workers.phase import EnginePhase
from playfleet_cluster.workers.scheduler import Throughput


@dataclass(slots=True)
class PendingRollout:
    """The fragments that a worker has delivered for a lease, before the learner fetches them."""

    lease: Lease[Any]
    engine: int
    fragment_infos: Mapping[str, FragmentInfo]  # by behavior
    statistics: Statistics
    fragments: Any  # a reference into Ray's object store
    last_attempt: bool = False  # its node may be gone, so it is fetched only once more
    revision: int = 0  # of the build that played it
    seconds: float = 0.0  # of play, once the game had started


class ManagedEngine(Protocol):
    """What a workload may know of an engine when it grants leases."""

    index: int
    phase: EnginePhase
    throughput: Throughput


class Workload(ABC):
    """Decides which leases are granted, and is told what becomes of them.

    No method waits, so no other task sees a change that is half made.
    """

    def __init__(self, settings: RunSettings, build: Build, logger: RunLogger) -> None:
        self.settings, self.build, self.logger = settings, build, logger
        self.result: RunResult | None = None  # once it is set, no more leases are granted
        self._listeners: list[asyncio.Event] = []

    def listen(self) -> asyncio.Event:
        """Return a new event that is set by every change."""
        self._listeners.append(asyncio.Event())
        return self._listeners[-1]

    def changed(self) -> None:
        """Wake the tasks that listen, so that they decide again."""
        for listener in self._listeners:
            listener.set()

    def end(self, result: RunResult) -> None:
        """Set the result. The first one stands, unless a failure follows it."""
        if not self.result or (result.status == "failed" and self.result.status != "failed"):
            self.result = result
        self.changed()

    def stop(self, result: RunResult) -> None:
        """End for a reason from outside, such as a signal or the time limit."""
        self.end(result)

    @property
    def seed_suffix(self) -> Sequence[int]:
        """Numbers to add to the seeds from which the workers sample actions."""
        return ()

    @property
    def final_weights(self) -> Mapping[str, Any]:
        """What a game that runs the policy itself is handed before it is closed."""
        return {}

    @property
    @abstractmethod
    def env_config(self) -> EnvConfig:
        """How the games are to be set up now."""

    @abstractmethod
    def next_leases(self, engines: Sequence[ManagedEngine]) -> list[tuple[int, Lease[Any]]]:
        """Grant the leases that are due now. Returns each with the index of its engine."""

    @abstractmethod
    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        """Take note of a behavior, or a team of one, that an engine has announced."""

    @abstractmethod
    def deliver(self, rollout: PendingRollout) -> None:
        """Take the answer to a lease."""

    @abstractmethod
    def cancel_lease(self, lease: int) -> None:
        """Take back a lease whose steps will never arrive."""

    @abstractmethod
    def mark_node_lost(self, engine: int) -> None:
        """Note that the node which holds this engine's fragments may be gone."""

    @abstractmethod
    def game_stopped(self) -> None:
        """Handle Stop in an editor."""

    @abstractmethod
    def game_paused(self) -> None:
        """Handle an editor that has been silent for the hang timeout."""

    @abstractmethod
    def game_changed(self) -> None:
        """Handle a build that has changed on disk."""

    @abstractmethod
    def every_second(self) -> None:
        """Do whatever depends on the clock, such as reporting progress."""
