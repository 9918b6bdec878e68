"""How many leases a second can the real coordinator handle?

The workers and the learner are real Ray actors that answer at once. A thousand engines share one
worker, so that one small machine can stand for a fleet.
"""

import asyncio
import sys
import tempfile
import time
from typing import Any
from unittest import mock

import psutil

from playfleet.core.engine import EngineState, EngineStatus
from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.lease import Episode, FragmentInfo, Lease, RolloutResult, Times
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime.local import set_ray_environment
from playfleet_cluster.termination import RunResult
from playfleet_cluster.train import train
from playfleet_cluster.training.checkpointer import Checkpointer

SPEC = BehaviorSpec("simulated", (SensorSpec("", (8,)),), ActionSpec(2))
STEPS_IN_A_LEASE = 240


def measure(engines: int = 1000, warm_up: float = 10, duration: float = 20) -> None:
    readings: list[tuple[float, float, int]] = []  # seconds, the driver's CPU seconds, leases

    def coordinate(state: Any, _stop_check: Any) -> RunResult:
        began = []

        def watch() -> RunResult | None:
            if not state.ledger.accounts or not state.ledger.accounts[SPEC.name].accepted:
                return None
            began.append(now := time.monotonic())
            if now - began[0] > warm_up and not state.result:
                readings.append(
                    (now, sum(psutil.Process().cpu_times()[:2]), state.ledger.last_lease_id)
                )
            return RunResult("finished", 0) if now - began[0] > warm_up + duration else None

        with (
            mock.patch.object(Checkpointer, "save", mock.AsyncMock()),
            mock.patch.object(state, "save_due", lambda _: False),
        ):
            return asyncio.run(Coordinator(state, watch, _SharedActors()).run())

    set_ray_environment(private=True)  # before Ray is imported
    from playfleet_cluster.coordinator import Coordinator

    with (
        tempfile.TemporaryDirectory() as results,
        mock.patch("playfleet_cluster.coordinator.coordinate", coordinate),
    ):
        settings = {
            "default_settings": {"max_steps": 10**15, "summary_freq": 10**15},
            "env_settings": {"env_path": sys.executable, "num_envs": engines},
            "checkpoint_settings": {"results_dir": results},
        }
        train(RunSettings.model_validate(settings), [])
    seconds, cpu, leases = (b - a for a, b in zip(readings[0], readings[-1], strict=True))
    print(f"{engines} engines: {leases / seconds:,.0f} leases/s beside the simulated actors;")
    print(f"{leases / cpu:,.0f} leases for each second of the coordinator's own CPU time")


class _SharedActors:
    learner_threads = 1, 1

    def __init__(self, *_: object) -> None:
        import ray

        from playfleet_actors.base import HEARTBEAT_THREAD, BaseActor

        class Simulated(BaseActor):
            held = learned = 0

            def start(self, *_: object) -> tuple[str, list[str]]:
                return "cpu", []

            @ray.method(num_returns=2)
            def add(self, *_: object) -> tuple[BehaviorInfo, bytes]:
                return BehaviorInfo(0, 1000 * STEPS_IN_A_LEASE, 0), b"weights"

            def accept(self, references: dict[int, Any]) -> dict[int, bool]:
                self.held += sum(ray.get([reference for reference, _ in references.values()]))
                return dict.fromkeys(references, True)

            @ray.method(num_returns=2)
            def update(
                self, _behavior: str, _keep: object, _play: object
            ) -> tuple[UpdateResult, bytes]:
                self.learned, self.held = self.learned + self.held, 0
                return UpdateResult(self.learned, {}), b"weights"

            def start_engine(self, *_: object) -> None:
                """There is none."""

            def stop_engine(self, *_: object) -> tuple[list[Any], None]:
                return [], None

            @ray.method(num_returns=2)
            def collect(self, lease: Lease[Any]) -> tuple[RolloutResult, int]:
                status, steps = EngineStatus(EngineState.PLAYING), lease.quotas.get(SPEC.name, 0)
                if not steps:
                    return RolloutResult(status, new_behaviors=[(SPEC, 0)]), 0
                delivery = FragmentInfo(steps, [Episode(steps, 1.0, 0.0, steps, False)], 12)
                return RolloutResult(status, {SPEC.name: delivery}, times=Times(game=0.4)), steps

        options: dict[str, Any] = {"num_cpus": 0, "concurrency_groups": {HEARTBEAT_THREAD: 1}}
        kind = ray.remote(**options)(Simulated)
        self._learner, self._worker = kind.remote(), kind.remote()

    async def start_learner(self, *_: object) -> Any:
        return self._monitored(self._learner)

    async def start_worker(self, *_: object) -> Any:
        return self._monitored(self._worker)

    def stop(self, *_: object) -> None:
        """They end with Ray."""

    def _monitored(self, actor: Any) -> Any:
        from playfleet_actors.base import HEARTBEAT_THREAD, ActorLocation
        from playfleet_cluster.runtime.actor import MonitoredActor

        return MonitoredActor(actor, ActorLocation("", "", 0), None, 60, HEARTBEAT_THREAD)
