"""Starts actors on nodes, and keeps them away from nodes that were lost a moment ago."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import ray

from playfleet.engines import is_packaged
from playfleet.settings.schema import RunSettings
from playfleet_actors.base import HEARTBEAT_THREAD, ActorLocation
from playfleet_cluster.runtime import compat
from playfleet_cluster.runtime.actor import (
    POLL_SECONDS,
    START_SECONDS,
    ActorLost,
    MonitoredActor,
    NodeLost,
    RemoteNode,
    as_future,
    result_of,
)
from playfleet_cluster.runtime.capacity import wait_for_resources
from playfleet_cluster.runtime.resources import ResourceRequest, Resources, describe

GRACE_SECONDS = 10.0  # beyond the hang timeout, for an actor whose node answers
WORKER_NODE_TIMEOUT, LEARNER_NODE_TIMEOUT = 5.0, 10.0  # seconds; a lost learner costs more
EXCLUDED_SECONDS = 75.0  # Ray sends actors to a dead node until it notices, after 62 s
WARN_AFTER_SECONDS = 15.0
MAX_THREADS = 8  # the learner's matrices are small; more threads only contend

_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@dataclass(frozen=True, slots=True)
class _ActorSpec:
    """The resources, scheduling strategy and timeout of one kind of actor."""

    description: str
    resources: Resources
    strategy: object
    node_timeout: float
    heartbeat_thread: str | None = HEARTBEAT_THREAD


class ActorPlacer:
    """Starts and stops the fleet's actors. The learner is placed first, so that it finds room."""

    def __init__(self, settings: RunSettings, warn: Callable[[str], None]) -> None:
        self._settings, self._warn = settings, warn
        self._own_node = ray.get_runtime_context().get_node_id()
        self._excluded_until: dict[str, float] = {}  # by node
        self._raylets: dict[str, tuple[str, int]] = {}
        self._request: ResourceRequest | None = None
        self._learner_placed = asyncio.Event()

    @property
    def learner_threads(self) -> tuple[int, int]:
        """The least and the most. A reproducible run has one number, as it can change a sum."""
        fleet, engines = self._settings.fleet_settings, self._settings.env_settings.num_envs
        most = fleet.learner_cpus if fleet.address else ray.cluster_resources()["CPU"]
        least = most if fleet.address else most - engines
        least, most = (min(max(int(cores), 1), MAX_THREADS) for cores in (least, most))
        return least, least if fleet.reproducible else most

    async def start_learner(self, actor_class: type) -> MonitoredActor:
        """Start the learner, on the driver's node if that has room: others may be spot machines."""
        if self._request is None:
            self._request = await wait_for_resources(self._settings)
            resources = self._request.learner
        else:  # a waiting engine takes a lost learner's CPUs at once, so the next asks for none
            resources = {key: n for key, n in self._request.learner.items() if key != "CPU"}
        if not self._request.learner:
            self._learner_placed.set()
        strategy = compat.prefer_node(self._own_node)
        spec = _ActorSpec("The learner", resources, strategy, LEARNER_NODE_TIMEOUT)
        learner = await self._start(spec, actor_class)
        self._learner_placed.set()
        return learner

    async def start_without_learner(self) -> None:
        """Let the workers start with nothing reserved for a learner, as in an evaluation."""
        settings = self._settings.model_copy(deep=True)
        settings.fleet_settings.learner_cpus, settings.torch_settings.device = 0, "cpu"
        self._request = await wait_for_resources(settings)
        self._learner_placed.set()

    async def start_worker(self, actor_class: type, *arguments: object) -> MonitoredActor:
        """Start a rollout worker, spread over the nodes, once the learner has its place."""
        await self._learner_placed.wait()
        assert self._request
        # Beside a second thread, Ray takes the GIL 100 times a second to look for signals,
        # which costs a worker an eighth of its time. The thread is needed to notice a lost node
        # in mid-lease, and where a user's code may make a call long.
        fleet = self._settings.fleet_settings
        thread = HEARTBEAT_THREAD if fleet.address or not is_packaged(fleet.engine) else None
        spec = _ActorSpec("An engine", self._request.engine, "SPREAD", WORKER_NODE_TIMEOUT, thread)
        return await self._start(spec, actor_class, *arguments)

    def stop(self, actor: MonitoredActor, lost: ActorLost | None = None) -> None:
        """Kill an actor. If it was `lost` with its node, no other is placed there for a while."""
        if isinstance(lost, NodeLost):
            self._excluded_until[actor.location.node] = time.monotonic() + EXCLUDED_SECONDS
        actor.kill()

    async def _start(
        self, spec: _ActorSpec, actor_class: type, *arguments: object
    ) -> MonitoredActor:
        resources, remote = spec.resources, _remote_class(actor_class, spec.heartbeat_thread)
        options = {
            "num_cpus": resources.get("CPU", 0),
            "num_gpus": resources.get("GPU", 0),
            "resources": {key: n for key, n in resources.items() if key not in ("CPU", "GPU")},
            "scheduling_strategy": spec.strategy,
        }
        location = None
        while location is None:  # it is asked for again whenever the choice of nodes changes
            excluded = self._excluded_nodes()
            elsewhere = {"ray.io/node-id": f"!in({','.join(excluded)})"} if excluded else None
            actor = remote.options(**options, label_selector=elsewhere).remote(*arguments)
            try:
                location = await self._wait_until_placed(actor, spec, excluded)
            finally:
                if location is None:
                    ray.kill(actor)
        node = None
        if location.node != self._own_node:
            answers = partial(self._node_answers, location.node)
            node = RemoteNode(location.host, spec.node_timeout, answers)
        timeout = self._settings.hang_timeout + GRACE_SECONDS
        return MonitoredActor(actor, location, node, timeout, spec.heartbeat_thread)

    async def _wait_until_placed(
        self, actor: Any, spec: _ActorSpec, excluded: list[str]
    ) -> ActorLocation | None:
        """On a cluster there is no deadline: an actor that waits is what drives the autoscaler."""
        future, waited = as_future(actor.location.remote()), 0.0
        while not (await asyncio.wait([future], timeout=POLL_SECONDS))[0]:
            waited += POLL_SECONDS
            before, excluded = excluded, self._excluded_nodes()
            if excluded != before and await _choice_has_changed(set(before), set(excluded)):
                return None
            if spec.resources and waited == WARN_AFTER_SECONDS:
                wanted = describe(spec.resources)
                self._warn(f"{spec.description} waits for a node with {wanted} free.")
            if not spec.resources and waited >= START_SECONDS:
                raise ActorLost(f"did not start within {waited:g} s")
        location: ActorLocation = result_of(future)
        return location

    async def _node_answers(self, node: str) -> bool:
        """Ask the node's raylet whether it lives. Ray's own word on that can be a minute old."""
        if node not in self._raylets:
            self._raylets |= {
                each["NodeID"]: (each["NodeManagerAddress"], each["NodeManagerPort"])
                for each in await asyncio.to_thread(ray.nodes)
            }
        return node in self._raylets and await serves_grpc(*self._raylets[node])

    def _excluded_nodes(self) -> list[str]:
        return [node for node, until in self._excluded_until.items() if until > time.monotonic()]


async def _choice_has_changed(excluded_before: set[str], excluded_now: set[str]) -> bool:
    """Whether a node has been lost, or has come back.

    Asking again kills an actor that is starting, so a dead node's exclusion may end unheeded.
    """
    if excluded_now - excluded_before:
        return True
    nodes = await asyncio.to_thread(ray.nodes)
    return any(each["Alive"] and each["NodeID"] in excluded_before - excluded_now for each in nodes)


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
def _remote_class(actor_class: type, thread: str | None) -> Any:
    options: dict[str, Any] = {"concurrency_groups": {thread: 1} if thread else {}}
    return ray.remote(**options)(actor_class)
