"""What stations serve: a training run, or an evaluation."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping

    from playfleet.core.lease import Lesson
    from playfleet.core.specs import BehaviorSpec
    from playfleet.settings.schema import RunSettings
    from playfleet_cluster.reporting.run_logger import Books
    from playfleet_cluster.termination import Ending
    from playfleet_cluster.training.state import Arrival


class Work(ABC):
    def __init__(self, settings: RunSettings, books: Books) -> None:
        self.settings, self.books = settings, books
        self.ending: Ending | None = None
        self.save_wanted = False
        self._listeners: list[asyncio.Event] = []

    def listen(self) -> asyncio.Event:
        """An event that is set by every change."""
        self._listeners.append(asyncio.Event())
        return self._listeners[-1]

    def changed(self) -> None:
        for listener in self._listeners:
            listener.set()

    def end(self, ending: Ending) -> None:
        """The first reason stands, unless a failure follows it."""
        if not self.ending or (ending.status == "failed" and self.ending.status != "failed"):
            self.ending = ending
        self.changed()

    @property
    def final_weights(self) -> Mapping[str, Any]:
        """For a game that acts by itself, once a run has reached its limit."""
        return {}

    @property
    @abstractmethod
    def lesson(self) -> Lesson:
        """How the games are to be set up now."""

    @abstractmethod
    def meet(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        """An engine has announced a behavior, or a team of one."""

    @abstractmethod
    def deliver(self, arrival: Arrival) -> None:
        """A lease has been answered."""

    @abstractmethod
    def game_stopped(self) -> None:
        """Someone who runs the game by hand has stopped it."""

    @abstractmethod
    def game_changed(self) -> None:
        """The build is no longer the one that the work began with."""

    @abstractmethod
    def lose(self, lease: int) -> None:
        """A lease will never be answered."""

    @abstractmethod
    def strand_arrivals_of(self, engine: int) -> None:
        """The node that holds this engine's fragments may be gone."""
