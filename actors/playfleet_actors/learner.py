"""The learner: holds every behavior's networks, on the GPU if there is one."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from playfleet.core.imports import importing_quickly
from playfleet.core.learning import (
    BehaviorInfo,
    Demonstrations,
    InitialState,
    PlaySpeed,
    UpdateResult,
)
from playfleet.core.policy import Snapshot, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.policy.embedded import embed_graph
from playfleet.settings.schema import RunSettings
from playfleet_actors.base import BaseActor

FETCH_SECONDS = 1


class LearnerActor(BaseActor):
    """The Ray actor around `playfleet.learning.learner.Learner`.

    Weights are returned as a second result, so that the driver can pass them on without fetching
    them.
    """

    def start(self, settings: RunSettings, threads: tuple[int, int]) -> tuple[str, list[str]]:
        """Set up torch with the least and the most threads. Returns (device, warnings)."""
        with importing_quickly():
            import torch  # here, so that the driver, which imports this module, does without it

            from playfleet.learning.backend.device import choose_device
            from playfleet.learning.backend.threads import ThreadBudget
            from playfleet.learning.learner import Learner

        torch.set_num_threads(threads[0])
        if settings.fleet_settings.reproducible:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # before CUDA starts
            torch.set_deterministic_debug_mode("warn")
        device, warnings = choose_device(settings.torch_settings.device)
        self._learner = Learner(settings, device, self._report_progress, ThreadBudget(*threads))
        self._replays: dict[str, Iterator[bytes]] = {}  # that are being saved, by behavior
        return device, warnings

    @ray.method(num_returns=2)
    def add(
        self, spec: BehaviorSpec, initial: InitialState | None, demonstrations: Demonstrations
    ) -> tuple[BehaviorInfo, Weights]:
        """Make a behavior's networks, or restore them."""
        return self._learner.add(spec, initial, demonstrations), self._learner.weights(spec.name)

    def accept(self, leases: Mapping[int, tuple[Any, Mapping[str, int]]]) -> dict[int, bool]:
        """Take this many steps of each behavior from each lease's reference.

        Returns whether they were taken or are lost. Any that are still on their way are omitted.
        """
        wanted = list({reference for reference, _ in leases.values()})
        here = set(ray.wait(wanted, num_returns=len(wanted), timeout=FETCH_SECONDS)[0])
        return {lease: self._take(*each) for lease, each in leases.items() if each[0] in here}

    @ray.method(num_returns=2)
    def update(
        self, behavior: str, keep: Collection[int], play: PlaySpeed | None
    ) -> tuple[UpdateResult, Weights]:
        """Learn from a behavior's buffered steps. Past weights at the steps in `keep` are kept."""
        return self._learner.update(behavior, keep, play), self._learner.weights(behavior)

    def snapshot(self, behavior: str, with_replay: bool) -> Snapshot:
        """Return a behavior's present state, for a checkpoint and its model.

        An empty `replay` says that there are parts, which `replay_part` hands over.
        """
        snapshot = _playable(self._learner.snapshot(behavior, with_replay))
        if snapshot.replay is None:
            return snapshot
        self._replays[behavior] = iter(snapshot.replay)
        return replace(snapshot, replay=())

    def replay_part(self, behavior: str) -> bytes | None:
        """Return the next part of the last snapshot's replay buffer. It may run on any thread."""
        return next(self._replays[behavior], None)

    def end_replays(self) -> None:
        """Let go of any parts that a failed save has left unread."""
        self._replays.clear()

    def load_replay(self, behavior: str, part: bytes) -> bool:
        """Load the next part of a saved replay buffer. Returns whether it could be used."""
        return self._learner.load_replay(behavior, part)

    def past(self, behavior: str, steps: int, state: bytes) -> Snapshot:
        """Return an earlier policy for export: from `state`, or else the one kept at `steps`."""
        from playfleet.learning.state.format import restore_policy

        state = state or self._learner.past(behavior, steps)
        policy = restore_policy(state, f"{behavior} at step {steps}")
        return _playable(Snapshot(steps, state, *policy))

    def _take(self, reference: Any, steps: Mapping[str, int]) -> bool:
        try:
            fragments = ray.get(reference)
        except RayError:
            return False
        for behavior in fragments.keys() & steps.keys():
            self._learner.accept(behavior, fragments[behavior].head(steps[behavior]))
        return True


def _playable(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, state=embed_graph(snapshot.state, snapshot.weights))
