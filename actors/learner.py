"""The learner: holds every behavior's networks, on the GPU if there is one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError

from playfleet.core.learning import Demonstrations, Joined, Origin, Updated
from playfleet.core.policy import Snapshot, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.settings.schema import RunSettings

FETCH_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Started:
    pid: int
    device: str
    warnings: list[str]


@ray.remote(num_cpus=0, concurrency_groups={"pulse": 1})  # type: ignore[call-overload, untyped-decorator]
class LearnerActor:
    def __init__(self) -> None:
        self._beats = 0

    def start(self, settings: RunSettings, threads: int) -> Started:
        import torch  # here, so that the driver, which imports this module, does without it

        from playfleet.learning.device import choose_device
        from playfleet.learning.learner import Learner

        torch.set_num_threads(threads)
        device, warnings = choose_device(settings.torch_settings.device)
        self._learner = Learner(settings, device, self._beat)
        return Started(os.getpid(), device, warnings)

    @ray.method(concurrency_group="pulse")
    def pulse(self) -> int:
        """Answers during an update too, with a count that rises while the update gets anywhere."""
        return self._beats

    @ray.method(num_returns=2)
    def add(
        self, spec: BehaviorSpec, origin: Origin | None, demonstrations: Demonstrations
    ) -> tuple[Joined, Weights]:
        return self._learner.add(spec, origin, demonstrations), self._learner.weights(spec.name)

    def accept(self, references: Mapping[int, Any]) -> list[int]:
        """Take the fragments of these leases. Returns the leases whose fragments could be had."""
        accepted = []
        for lease, reference in references.items():
            try:
                fragments = ray.get(reference, timeout=FETCH_SECONDS)
            except RayError:
                continue
            for behavior, fragment in fragments.items():
                self._learner.accept(behavior, fragment)
            accepted.append(lease)
        return accepted

    @ray.method(num_returns=2)
    def update(self, behavior: str) -> tuple[Updated, Weights]:
        return self._learner.update(behavior), self._learner.weights(behavior)

    def snapshot(self, behavior: str, with_replay: bool) -> Snapshot:
        return self._learner.snapshot(behavior, with_replay)

    def _beat(self) -> None:
        self._beats += 1
