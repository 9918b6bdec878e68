"""Monitors a game that is normally silent for as long as a whole batch takes."""

import time

import numpy as np

from playfleet.core.engine import Answer, Exchange, Reports
from playfleet.core.incident import Incident, Kind
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.launch import Launch
from playfleet.engines.process import GameProcess
from playfleet.engines.unreal.link import Experience
from playfleet.engines.watch import Watch

MIN_STEPS_PER_SECOND = 50  # assumed of a first batch, unless a hang timeout is given
SLACK = 3  # a later batch may take this many times the longest so far, and the timeout besides
TRAINING_FAILED = 99  # the status with which a packaged game then exits

_START_HINT = "check that the game calls Run Training, and that --transport is its communicator's"


class BatchWatch(Watch):
    """A Watch whose hang timeout grows with the batches.

    The start of a session counts as an exchange, and so does each batch, shown by its last step.
    """

    def __init__(self, launch: Launch, process: GameProcess | None) -> None:
        super().__init__(launch, process, _START_HINT)
        self._longest = self._began = 0.0

    def greeted(self, spec: BehaviorSpec, batch_steps: int) -> None:
        """Note a new session. Unless a hang timeout is set, allow for a slow first batch."""
        if self._launch.settings.fleet_settings.hang_timeout is None:
            self._allow(batch_steps / MIN_STEPS_PER_SECOND)
        self.connected()
        self.heard(Exchange([Reports(spec, 0, [], [], np.zeros(0, np.float32))]))
        self.replied()

    def received(self, spec: BehaviorSpec, experience: Experience) -> None:
        """Note a batch, and allow later ones a multiple of the longest so far."""
        self._longest = max(self._longest, time.monotonic() - self._began)
        self._allow(SLACK * self._longest)
        seen, earned = (experience[name][-1:].copy() for name in ("Observations", "Rewards"))
        self.heard(Exchange([Reports(spec, 0, [0], [seen], earned)]))

    def replied(self) -> None:
        """Note that the game has begun to play its next batch."""
        self._began = time.monotonic()
        self.answered(Answer([]))

    def incident(self, kind: Kind, predicate: str, stack_of: int | None = None) -> Incident:
        """Make the incident, and explain the exit status if it is Unreal's for failed training."""
        if self._process and self._process.exit_code() == TRAINING_FAILED:
            remedy = _START_HINT if kind is Kind.ENGINE_START else "look in its log for the reason"
            predicate += f" That is Unreal's status for failed training: {remedy}."
        return super().incident(kind, predicate, stack_of)

    def _allow(self, seconds: float) -> None:
        self._hang_timeout = round(self._launch.settings.hang_timeout + seconds, 1)
