"""Whether a cluster has room for a run, or will have: its nodes, and its autoscaler's word."""

import asyncio
import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from playfleet.core.errors import PlayfleetError
from playfleet.settings.schema import RunSettings
from playfleet_cluster.runtime.resources import ResourceRequest, Resources

log = logging.getLogger(__name__)

ANSWER_SECONDS = 60  # an autoscaler looks every 5 s, once it has started
POLL_SECONDS = 0.25


async def wait_for_resources(settings: RunSettings) -> ResourceRequest:
    """What the actors will ask for, once the learner and one engine are sure to get it."""
    needs, with_gpu = (
        ResourceRequest.of(settings, _machines()),
        ResourceRequest.of(settings, [{"GPU": 1}]),
    )
    answers = bool(settings.fleet_settings.address) and _autoscaler_answers()
    if answers and with_gpu != needs:
        with _demand(with_gpu) as demand:
            if granted := await _answer_to(demand, with_gpu):
                return with_gpu
        answers = granted is not None
        log.info("No node has a GPU, and none is added now, so the learner uses the CPU.")
    if not needs.shortfall(_machines()):
        return needs
    with _demand(needs) as demand:  # an autoscaler of version 1 acts on it, but gives no answer
        granted = await _answer_to(demand, needs) if answers else None
        return needs if granted else await _await_joiners(settings, refused=granted is False)


async def _await_joiners(settings: RunSettings, refused: bool) -> ResourceRequest:
    """A refusal may be for nodes that are booting for another run, which we can share."""
    seconds = settings.env_settings.timeout_wait
    for waited in itertools.count():
        needs = ResourceRequest.of(settings, machines := _machines())
        if not (shortfall := needs.shortfall(machines)):
            break
        reason = needs.refusal() if refused else shortfall
        if not waited:
            log.warning("%s Waiting %d s (--timeout-wait) for a node to join.", reason, seconds)
        if waited >= seconds and not _launches(_status()):
            raise PlayfleetError(reason)
        if waited == seconds:
            log.info("Waiting on, for the nodes that the autoscaler is starting.")
        await asyncio.sleep(1)
    return needs


@contextmanager
def _demand(needs: ResourceRequest) -> Iterator[str]:
    """Ray does not say which kinds of node it may add, only whether it can meet a demand."""
    group = ray.util.placement_group([dict(each) for each in (needs.learner, needs.engine) if each])
    try:
        yield group.id.hex()
    finally:
        ray.util.remove_placement_group(group)


async def _answer_to(demand: str, needs: ResourceRequest) -> bool | None:
    """Whether nodes are coming for it, or None if the autoscaler neither refuses nor acts."""

    def among(requests: Any) -> bool:
        return any(demand in request.details for request in requests)

    shown_in = math.inf  # the first version of the cluster's state that holds the demand
    for _ in range(int(ANSWER_SECONDS / POLL_SECONDS)):
        if not needs.shortfall(_machines()):
            return True
        status = _status()
        cluster, autoscaler = status.cluster_resource_state, status.autoscaling_state
        if among(cluster.pending_gang_resource_requests):
            shown_in = min(shown_in, cluster.cluster_resource_state_version)
        if among(autoscaler.infeasible_gang_resource_requests):
            return False
        if autoscaler.last_seen_cluster_resource_state_version >= shown_in and _launches(status):
            return True
        await asyncio.sleep(POLL_SECONDS)
    log.warning(
        "Ray's autoscaler has started no node in %d s. `ray status` may say why.", ANSWER_SECONDS
    )
    return None


def _launches(status: Any) -> bool:
    autoscaler = status.autoscaling_state
    return bool(autoscaler.pending_instance_requests or autoscaler.pending_instances)


def _autoscaler_answers() -> bool:
    """Nodes that were started by hand have no instance id, and nothing to add more."""
    return is_autoscaler_v2() and any(
        node.instance_id for node in _status().cluster_resource_state.node_states
    )


def _status() -> Any:
    reply = internal_kv_get_gcs_client().get_cluster_status()
    return autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]


def _machines() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
