"""Actors, a writer and a clock that stand in for Ray, the disk and time, and fail at random.

The coordinator, the managers, the heartbeats and the training state around them are the real ones.
"""

import asyncio
import itertools
import pickle
import selectors
from concurrent.futures import Future
from types import SimpleNamespace
from unittest.mock import MagicMock

from ray.exceptions import RayError

from playfleet.core.engine import EngineState, EngineStatus
from playfleet.core.incident import Incident, Kind
from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.lease import Episode, FragmentInfo, RolloutResult, Times
from playfleet.core.policy import Snapshot
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet_actors.base import ActorLocation
from playfleet_cluster.runtime.actor import MonitoredActor, RemoteNode

BEHAVIORS = "ab"
UPDATE_SIZE = 300


class Clock(selectors.SelectSelector):
    """Time jumps ahead whenever the event loop would sleep."""

    now, turns = 0.0, 0

    def select(self, timeout=None):
        assert timeout is not None, "Every task waits for ever."
        self.now, self.turns = self.now + timeout, 0 if timeout else self.turns + 1
        assert self.turns < 10_000, "A task spins."
        return super().select(0)


class Reference:
    def __init__(self):
        self._future = Future()

    def future(self):
        return self._future


class FakeActor:
    """Answers its calls in order, each after a random time, until it dies or freezes."""

    two_results = ("collect", "add", "update")

    def __init__(self, fleet):
        self.fleet, self.condition, self._busy_until = fleet, "alive", 0.0

    def handle(self):
        names = [name for name in dir(self) if not name.startswith("_")]
        return SimpleNamespace(**{name: self._method(name) for name in names})

    def heartbeat(self):
        return 0

    def _method(self, name):
        def remote(*arguments):
            references = [Reference() for _ in range(1 + (name in self.two_results))]
            loop = asyncio.get_running_loop()
            at = loop.time() + 0.001
            if name != "heartbeat":
                at = self._busy_until = max(at, self._busy_until) + self.fleet.rng.uniform(
                    0.01, 0.3
                )
            loop.call_at(at, self._answer, name, arguments, references)
            return references if len(references) > 1 else references[0]

        method = SimpleNamespace(remote=remote, options=lambda **_: method)
        return method

    def _answer(self, name, arguments, references):
        if self.condition == "alive" and name != "heartbeat" and self.fleet.happens(0.01):
            self.condition = self.fleet.rng.choice(["dead", "frozen"])
        if self.condition == "alive":
            results = getattr(self, name)(*arguments)
            for reference, result in zip(
                references, results if references[1:] else [results], strict=True
            ):
                reference.future().set_result(result)
        elif self.condition == "dead":
            for reference in references:
                reference.future().set_exception(RayError())


class FakeWorker(FakeActor):
    playing = False

    def start_engine(self, *_):
        assert not self.playing, "The last game was not closed."
        if self.fleet.happens(0.1):
            return Incident(Kind.ENGINE_START, "It did not start.")
        self.playing = True
        self.announced = self.ended = False
        return None

    def collect(self, lease):
        rng = self.fleet.rng
        result = RolloutResult(EngineStatus(EngineState.PLAYING), times=Times(game=0.2))
        if self.ended:
            result.engine, result.engine_ended = EngineStatus(EngineState.DOWN), True
        elif not self.announced:
            result.new_behaviors = [(BehaviorSpec(n, (), ActionSpec(1)), 0) for n in BEHAVIORS]
            self.announced = True
        else:
            for name, quota in lease.quotas.items():
                steps = rng.choice([quota, rng.randint(1, quota)])
                episodes = [Episode(steps, rng.random(), 0.0, steps, False)]
                result.fragment_infos[name] = FragmentInfo(steps, episodes, agents=1)
            if self.fleet.happens(0.03):
                self.ended = result.engine_ended = True
                result.fatal_incident = Incident(Kind.ENGINE_CRASH, "It crashed.")
        return result, next(self.fleet.fragment_ids)

    def stop_engine(self, _final_weights):
        self.playing = False
        return [], None


class FakeLearner(FakeActor):
    """A behavior's weights are the fragments that it has learned from, with their steps."""

    def start(self, *_):
        self.learned, self.buffered = {}, {}
        return "cpu", []

    def add(self, spec, initial, _demonstrations):
        self.learned[spec.name] = pickle.loads(initial.state) if initial else {}
        self.buffered[spec.name] = {}
        return BehaviorInfo(self._steps(spec.name), UPDATE_SIZE, 0), "weights"

    def accept(self, leases):
        fetched = {}
        for lease, (reference, steps) in leases.items():
            if self.fleet.happens(0.05):  # it is still on its way
                continue
            fetched[lease], fragment = not self.fleet.happens(0.03), reference.future().result()
            for name in steps if fetched[lease] else ():
                assert fragment not in self.learned[name] | self.buffered[name], "It came twice."
                self.buffered[name][fragment] = steps[name]
        return fetched

    def update(self, name, _keep, _play):
        assert self.buffered[name], "There is nothing to learn from."
        self.learned[name], self.buffered[name] = self.learned[name] | self.buffered[name], {}
        return UpdateResult(self._steps(name), {}), "weights"

    def snapshot(self, name, _with_replay):
        return Snapshot(self._steps(name), pickle.dumps(self.learned[name]), None, None)

    def past(self, _name, steps, _state):
        return Snapshot(steps, b"past", None, None)

    def _steps(self, name):
        return sum(self.learned[name].values())


class FakeFleet:
    """Stands in for the placer. `on_disk` is the last checkpoint that was written."""

    learner_threads = 1, 1

    def __init__(self, rng, faulty):
        self.rng, self.faulty = rng, faulty
        self.fragment_ids, self.running, self.on_disk = itertools.count(), {}, None
        self.writer = MagicMock(checkpoint=self._write, read_replay=self._no_replay)

    def happens(self, chance):
        return self.faulty and self.rng.random() < chance

    async def start_learner(self, _class):
        return await self._start(FakeLearner(self))

    async def start_worker(self, *_):
        return await self._start(FakeWorker(self))

    def stop(self, monitored, _lost=None):
        self.running.pop(monitored).condition = "dead"

    async def _start(self, actor):
        async def node_answers():
            return node_lives

        await asyncio.sleep(self.rng.uniform(0, 2))
        node_lives, location = self.rng.random() < 0.5, ActorLocation("node", "host", 0)
        node = RemoteNode("host", 5, node_answers)
        monitored = MonitoredActor(actor.handle(), location, node, 20, None)
        self.running[monitored] = actor
        return monitored

    def _no_replay(self, _behavior):
        yield self._later(None)

    def _write(self, checkpoint, _models):
        def write():
            if self.happens(0.1):
                raise OSError("No space left on device")
            self.on_disk = checkpoint

        return self._later(write)

    def _later(self, job):
        def finish():
            try:
                future.set_result(job and job())
            except OSError as error:
                future.set_exception(error)

        future = Future()
        asyncio.get_running_loop().call_later(self.rng.uniform(0, 0.5), finish)
        return future


class FakeBuildSync:
    revision, plugins = 0, {}

    def __init__(self, settings, *_):
        self._settings = settings

    async def build_has_changed(self):
        return False

    async def settings_for(self, _worker):
        return self._settings

    def is_outdated(self, _revision):
        return False

    def mark_played(self, _revision):
        pass

    def store_logs(self, _logs):
        pass
