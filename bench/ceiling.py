"""How many leases a second can the real coordinator handle?

The workers and the learner are real Ray actors that answer at once. All engines share one worker,
so that one small machine can stand for a fleet. Each lease brings one finished episode.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any
from unittest import mock

from bench.trial import ROOT
from playfleet.core.engine import EngineState, EngineStatus
from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.lease import Episode, FragmentInfo, Lease, RolloutResult, Times
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime.local import set_ray_environment
from playfleet_cluster.termination import RunResult
from playfleet_cluster.train import train
from playfleet_cluster.training.checkpointer import Checkpointer
from playfleet_cluster.workers.scheduler import lease_seconds

SPEC = BehaviorSpec("simulated", (SensorSpec("", (8,)),), ActionSpec(2))
FLEETS = 100, 1000, 10_000
AGENTS, STEPS_A_SECOND = 12, 600  # of each engine
WEIGHTS = b"weights"


def measure() -> None:
    for engines in FLEETS:  # in a process each, since a process opens one private Ray
        subprocess.run([sys.executable, "-m", __name__, str(engines)], cwd=ROOT, check=True)


def measure_fleet(engines: int, least_leases: int = 4000) -> None:
    """Time whole updates, from the end of the first until so many leases have been learned from."""
    readings: list[tuple[float, float, float, int]] = []  # seconds, CPU, main thread's CPU, leases

    def coordinate(state: Any, _stop_check: Any) -> RunResult:
        on_updated = state.on_updated

        def note(*arguments: Any) -> None:
            on_updated(*arguments)
            if state.result:
                return
            leases = state.logger.behaviors[SPEC.name].board.count  # each has one episode
            readings.append((time.monotonic(), time.process_time(), time.thread_time(), leases))
            if leases - readings[0][-1] >= least_leases:
                state.end(RunResult("finished", 0))
                for task in asyncio.all_tasks():  # so that nobody waits for the queued leases
                    task.cancel()

        with (
            mock.patch.object(Checkpointer, "save", mock.AsyncMock()),
            mock.patch.object(state, "save_due", lambda _: False),
            mock.patch.object(state, "on_updated", note),
            suppress(asyncio.CancelledError),
        ):
            asyncio.run(Coordinator(state, lambda: None, _SharedActors(engines)).run())
        return RunResult("finished", 0)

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
    seconds, cpu, main, leases = (b - a for a, b in zip(readings[0], readings[-1], strict=True))
    print(
        f"{engines} engines: {leases / cpu:,.0f} leases for each second of the driver's CPU time, "
        f"and {leases / main:,.0f} for each of its main thread's; "
        f"{leases / seconds:,.0f} leases/s beside the simulated actors"
    )


class _SharedActors:
    learner_threads = 1, 1

    def __init__(self, engines: int) -> None:
        import ray

        from playfleet_actors.base import HEARTBEAT_THREAD, BaseActor

        update_size = int(engines * STEPS_A_SECOND * lease_seconds(engines))  # a lease of each

        class Simulated(BaseActor):
            held = learned = 0

            def start(self, *_: object) -> tuple[str, list[str]]:
                return "cpu", []

            @ray.method(num_returns=2)
            def add(self, *_: object) -> tuple[BehaviorInfo, bytes]:
                return BehaviorInfo(0, update_size, 0), WEIGHTS

            def accept(self, references: dict[int, Any]) -> dict[int, bool]:
                self.held += sum(ray.get([reference for reference, _ in references.values()]))
                return dict.fromkeys(references, True)

            @ray.method(num_returns=2)
            def update(
                self, _behavior: str, _keep: object, _play: object
            ) -> tuple[UpdateResult, bytes]:
                self.learned, self.held = self.learned + self.held, 0
                return UpdateResult(self.learned, {}), WEIGHTS

            def start_engine(self, *_: object) -> None:
                """There is none."""

            def stop_engine(self, *_: object) -> tuple[list[Any], None]:
                return [], None

            @ray.method(num_returns=2)
            def collect(self, lease: Lease[Any]) -> tuple[RolloutResult, int]:
                status, steps = EngineStatus(EngineState.PLAYING), lease.quotas.get(SPEC.name, 0)
                if not steps:
                    return RolloutResult(status, new_behaviors=[(SPEC, 0)]), 0
                delivery = FragmentInfo(steps, [Episode(steps, 1.0, 0.0, steps, False)], AGENTS)
                times = Times(game=steps / STEPS_A_SECOND)
                return RolloutResult(status, {SPEC.name: delivery}, times=times), steps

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


if __name__ == "__main__":
    measure_fleet(int(sys.argv[1]))
