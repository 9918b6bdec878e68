"""Puts actors on nodes, and keeps them away from nodes that have gone quiet."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from playfleet.engines import PACKAGED
from playfleet.settings.schema import RunSettings
from playfleet_actors.base import HEARTBEAT_THREAD
from playfleet_cluster.runtime.actor import (
    START_SECONDS,
    TICK_SECONDS,
    ActorLost,
    CutOff,
    FarNode,
    MonitoredActor,
    outcome,
    pending,
)
from playfleet_cluster.runtime.capacity import wait_for_resources
from playfleet_cluster.runtime.resources import ResourceRequest, Resources, describe

GRACE_SECONDS = 10.0  # beyond the hang timeout, for an actor whose node answers
FAR_WORKER_SECONDS, FAR_LEARNER_SECONDS = (
    5.0,
    10.0,
)  # of a node's silence; a lost learner costs more
EXCLUDED_SECONDS = 75.0  # Ray sends actors to a dead node until it notices, after 62 s
TELL_AFTER_SECONDS = 15.0
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
MOST_THREADS = 8  # the learner's matrices are small; more threads only contend


@dataclass(frozen=True, slots=True)
class _ActorSpec:
    """The terms on which an actor is hired."""

    who: str
    needs: Resources
    strategy: object
    far_silence: float
    pulse_thread: str | None = HEARTBEAT_THREAD


class ActorPlacer:
    def __init__(self, settings: RunSettings, tell: Callable[[str], None]) -> None:
        self._settings, self._tell = settings, tell
        self._here = ray.get_runtime_context().get_node_id()
        self._excluded_nodes: dict[str, float] = {}
        self._raylets: dict[str, tuple[str, int]] = {}
        self._needs = ResourceRequest({}, {})
        self._learners = itertools.count()
        self._learner_placed = asyncio.Event()

    @property
    def learner_threads(self) -> tuple[int, int]:
        """The least and the most. Their number can change a sum's last bit."""
        fleet, engines = self._settings.fleet_settings, self._settings.env_settings.num_envs
        most = fleet.learner_cpus if fleet.address else ray.cluster_resources()["CPU"]
        least = most if fleet.address else most - engines
        least, most = (min(max(int(cores), 1), MOST_THREADS) for cores in (least, most))
        return least, least if fleet.reproducible else most

    @asynccontextmanager
    async def learner(self, kind: type) -> AsyncIterator[MonitoredActor]:
        if first := next(self._learners) == 0:
            self._needs = await wait_for_resources(self._settings)
        # A waiting engine takes a lost learner's CPUs at once, so its successor asks for none.
        needs = {key: n for key, n in self._needs.learner.items() if first or key != "CPU"}
        # Our own node if it has room, since the others may be spot machines.
        strategy = NodeAffinitySchedulingStrategy(self._here, True, _spill_on_unavailable=True)
        if not self._needs.learner:
            self._learner_placed.set()
        post = _ActorSpec("The learner", needs, strategy, FAR_LEARNER_SECONDS)
        async with self._start_actor(post, kind) as hire:
            self._learner_placed.set()
            yield hire

    async def start_without_learner(self) -> None:
        """Workers wait for the learner to take its place. Let them go, and keep nothing for it."""
        self._settings = self._settings.model_copy(deep=True)
        self._settings.fleet_settings.learner_cpus, self._settings.torch_settings.device = 0, "cpu"
        self._needs = await wait_for_resources(self._settings)
        self._learner_placed.set()

    @asynccontextmanager
    async def worker(self, kind: type, *arguments: object) -> AsyncIterator[MonitoredActor]:
        await self._learner_placed.wait()
        # Beside a second thread, Ray takes Python's lock 100 times a second to look for signals,
        # which costs a worker an eighth of its time. The thread is needed to notice a lost node
        # in mid-lease, and where a user's code may make a call long.
        fleet = self._settings.fleet_settings
        thread = HEARTBEAT_THREAD if fleet.address or fleet.engine not in PACKAGED else None
        post = _ActorSpec("An engine", self._needs.engine, "SPREAD", FAR_WORKER_SECONDS, thread)
        async with self._start_actor(post, kind, *arguments) as hire:
            yield hire

    @asynccontextmanager
    async def _start_actor(
        self, post: _ActorSpec, kind: type, *arguments: object
    ) -> AsyncIterator[MonitoredActor]:
        needs, remote = post.needs, _remote(kind, post.pulse_thread)
        options = {
            "num_cpus": needs.get("CPU", 0),
            "num_gpus": needs.get("GPU", 0),
            "resources": {key: n for key, n in needs.items() if key not in ("CPU", "GPU")},
            "scheduling_strategy": post.strategy,
        }
        place = None
        while place is None:  # asking again, if other nodes have come to be shunned meanwhile
            excluded = self._excluded_now()
            elsewhere = {"ray.io/node-id": f"!in({','.join(excluded)})"} if excluded else None
            actor = remote.options(**options, label_selector=elsewhere).remote(*arguments)
            try:
                place = await self._await_place(actor, post.who, needs, excluded)
            finally:
                if place is None:
                    ray.kill(actor)
        far = None
        if place.node != self._here:
            far = FarNode(post.far_silence, partial(self._answers, place.node))
        silence = self._settings.hang_timeout + GRACE_SECONDS
        hire = MonitoredActor(actor, place, far, silence, post.pulse_thread)
        try:
            yield hire
        except CutOff as lost:
            self._excluded_nodes[place.node] = time.monotonic() + EXCLUDED_SECONDS
            raise CutOff(f"{lost} from {place.host}") from None
        finally:
            hire.kill()

    async def _await_place(
        self, actor: Any, who: str, needs: Resources, excluded: list[str]
    ) -> Any:
        """On a cluster there is no deadline: an actor that waits is what drives the autoscaler."""
        future, waited = pending(actor.location.remote()), 0.0
        while not (await asyncio.wait([future], timeout=TICK_SECONDS))[0]:
            waited += TICK_SECONDS
            if self._excluded_now() != excluded:
                return None
            if needs and waited == TELL_AFTER_SECONDS:
                self._tell(f"{who} waits for a node with {describe(needs)} free.")
            if not needs and waited >= START_SECONDS:
                raise ActorLost(f"did not start within {waited:g} s")
        return outcome(future)

    async def _answers(self, node: str) -> bool:
        """Whether the node's raylet lives. Ray's own word on that can be a minute old."""
        if node not in self._raylets:
            self._raylets |= {
                each["NodeID"]: (each["NodeManagerAddress"], each["NodeManagerPort"])
                for each in await asyncio.to_thread(ray.nodes)
            }
        return node in self._raylets and await serves_grpc(*self._raylets[node])

    def _excluded_now(self) -> list[str]:
        return [node for node, until in self._excluded_nodes.items() if until > time.monotonic()]


async def serves_grpc(host: str, port: int) -> bool:
    """Whether a process there reacts to gRPC's greeting, for which no token is needed.

    A connection alone proves nothing, since the kernel accepts one for a frozen process.
    """
    try:
        reader, writer = await asyncio.open_connection(host, port)
        with closing(writer):
            writer.write(_HTTP2_GREETING)
            await reader.read(1)  # its settings; with TLS, a refusal
    except OSError:
        return False
    return True


@cache
def _remote(kind: type, thread: str | None) -> Any:
    options: dict[str, Any] = {"concurrency_groups": {thread: 1} if thread else {}}
    return ray.remote(**options)(kind)
