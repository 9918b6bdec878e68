"""The rollout worker: one engine at a time, and the policy that plays it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import ray

from playfleet.core.engine import EngineGone
from playfleet.core.fragment import Fragment
from playfleet.core.incident import Incident
from playfleet.core.lease import Lease, Lesson, Receipt
from playfleet.core.policy import Weights


@ray.remote(num_cpus=0)  # a worker mostly waits for its game, so there may be more than cores
class RolloutWorker:
    def __init__(self, index: int, serial: int, seed: list[int]) -> None:
        from playfleet.rollout.collector import Collector  # the driver needs no onnxruntime yet

        self._collector = Collector(index, serial, np.random.default_rng(seed))
        self._weights: dict[Any, Weights] = {}

    def pid(self) -> int:
        return os.getpid()

    def start_engine(self, launch: Any, lesson: Lesson) -> Incident | None:
        from playfleet.engines import engine_kind

        try:
            engine = engine_kind(launch.settings.fleet_settings.engine).start(launch)
        except EngineGone as gone:
            return gone.incident
        self._collector.attach(engine, lesson)
        return None

    @ray.method(num_returns=2)  # the coordinator reads the receipt, and only passes on the rest
    def collect(self, lease: Lease[Any]) -> tuple[Receipt, dict[str, Fragment]]:
        named = {*lease.weights.values(), *lease.opponents.values()}
        self._weights = {ref: self._weights.get(ref) or ray.get(ref) for ref in named}
        weights, opponents = self._fetched(lease.weights), self._fetched(lease.opponents)
        return self._collector.collect(replace(lease, weights=weights, opponents=opponents))

    def stop_engine(self) -> None:
        self._collector.close()

    def _fetched(self, references: Mapping[str, Any]) -> dict[str, Weights]:
        return {name: self._weights[reference] for name, reference in references.items()}
