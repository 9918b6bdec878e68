"""What stations serve: a training run, or an evaluation."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.lease import EnvConfig
    from playfleet.core.specs import BehaviorSpec
    from playfleet.settings.schema import RunSettings
    from playfleet_cluster.reporting.run_logger import RunLogger
    from playfleet_cluster.termination import RunResult
    from playfleet_cluster.training.state import PendingRollout


class Workload(ABC):
    def __init__(self, settings: RunSettings, logger: RunLogger) -> None:
        self.settings, self.logger = settings, logger
        self.result: RunResult | None = None
        self.save_wanted = False
        self._listeners: list[asyncio.Event] = []

    def listen(self) -> asyncio.Event:
        """An event that is set by every change."""
        self._listeners.append(asyncio.Event())
        return self._listeners[-1]

    def changed(self) -> None:
        for listener in self._listeners:
            listener.set()

    def end(self, result: RunResult) -> None:
        """The first reason stands, unless a failure follows it."""
        if not self.result or (result.status == "failed" and self.result.status != "failed"):
            self.result = result
        self.changed()

    @property
    def final_weights(self) -> Mapping[str, Any]:
        """For a game that acts by itself, once a run has reached its limit."""
        return {}

    @property
    @abstractmethod
    def lesson(self) -> EnvConfig:
        """How the games are to be set up now."""

    @abstractmethod
    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        """An engine has announced a behavior, or a team of one."""

    @abstractmethod
    def deliver(self, arrival: PendingRollout) -> None:
        """A lease has been answered."""

    @abstractmethod
    def game_stopped(self) -> None:
        """Someone who runs the game by hand has stopped it."""

    @abstractmethod
    def game_changed(self) -> None:
        """The build is no longer the one that the work began with."""

    @abstractmethod
    def cancel_lease(self, lease: int) -> None:
        """A lease will never be answered."""

    @abstractmethod
    def mark_node_lost(self, engine: int) -> None:
        """The node that holds this engine's fragments may be gone."""
