"""Waits until a cluster has room for a run, or its autoscaler has promised some."""

import asyncio
import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from playfleet.core.errors import PlayfleetError
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime import compat
from playfleet_cluster.runtime.resources import ResourceRequest, Resources

log = logging.getLogger(__name__)

ANSWER_SECONDS = 60  # an autoscaler looks every 5 s, once it has started
POLL_SECONDS = 0.25


async def wait_for_resources(settings: RunSettings) -> ResourceRequest:
    """Return what the actors will ask for, once the learner and one engine are sure to get it."""
    request, with_gpu = (
        ResourceRequest.of(settings, _machines()),
        ResourceRequest.of(settings, [{"GPU": 1}]),
    )
    answers = bool(settings.fleet_settings.address) and _autoscaler_answers()
    if answers and with_gpu != request:
        with _demand(with_gpu) as demand:
            if granted := await _answer_to(demand, with_gpu):
                return with_gpu
        answers = granted is not None
        log.info("No node has a GPU, and none is added now, so the learner uses the CPU.")
    if not request.shortfall(_machines()):
        return request
    with _demand(request) as demand:  # an autoscaler of version 1 acts on it, but gives no answer
        granted = await _answer_to(demand, request) if answers else None
        return request if granted else await _wait_for_nodes(settings, refused=granted is False)


async def _wait_for_nodes(settings: RunSettings, refused: bool) -> ResourceRequest:
    """Wait up to `timeout_wait` for nodes that fit, and longer while any are starting.

    This follows a refusal too, which may be for nodes that are booting for another run.
    """
    seconds = settings.env_settings.timeout_wait
    for waited in itertools.count():
        request = ResourceRequest.of(settings, machines := _machines())
        if not (shortfall := request.shortfall(machines)):
            break
        reason = request.refusal() if refused else shortfall
        if not waited:
            log.warning("%s Waiting %d s (--timeout-wait) for a node to join.", reason, seconds)
        if waited >= seconds and not _is_launching(compat.autoscaler_status()):
            raise PlayfleetError(reason)
        if waited == seconds:
            log.info("Waiting on, for the nodes that the autoscaler is starting.")
        await asyncio.sleep(1)
    return request


@contextmanager
def _demand(request: ResourceRequest) -> Iterator[str]:
    """Put the request before the autoscaler as a placement group, and yield the group's id.

    Ray does not say which kinds of node it may add, only whether it can meet a demand.
    """
    group = ray.util.placement_group(
        [dict(each) for each in (request.learner, request.engine) if each]
    )
    try:
        yield group.id.hex()
    finally:
        ray.util.remove_placement_group(group)


async def _answer_to(demand: str, request: ResourceRequest) -> bool | None:
    """Whether nodes are coming for it, or None if the autoscaler neither refuses nor acts."""

    def among(requests: Any) -> bool:
        return any(demand in request.details for request in requests)

    shown_in = math.inf  # the first version of the cluster's state that holds the demand
    for _ in range(int(ANSWER_SECONDS / POLL_SECONDS)):
        if not request.shortfall(_machines()):
            return True
        status = compat.autoscaler_status()
        cluster, autoscaler = status.cluster_resource_state, status.autoscaling_state
        if among(cluster.pending_gang_resource_requests):
            shown_in = min(shown_in, cluster.cluster_resource_state_version)
        if among(autoscaler.infeasible_gang_resource_requests):
            return False
        if autoscaler.last_seen_cluster_resource_state_version >= shown_in and _is_launching(
            status
        ):
            return True
        await asyncio.sleep(POLL_SECONDS)
    log.warning(
        "Ray's autoscaler has started no node in %d s. `ray status` may say why.", ANSWER_SECONDS
    )
    return None


def _is_launching(status: Any) -> bool:
    """Whether the autoscaler is starting any node."""
    autoscaler = status and status.autoscaling_state
    return bool(status and (autoscaler.pending_instance_requests or autoscaler.pending_instances))


def _autoscaler_answers() -> bool:
    """Whether an autoscaler runs that says yes or no. Nodes started by hand have no instance id."""
    status = compat.autoscaler_status()
    return bool(status) and any(n.instance_id for n in status.cluster_resource_state.node_states)


def _machines() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
