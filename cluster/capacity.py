"""Whether a cluster has room for a run, or will have: its nodes, and its autoscaler's word."""

import asyncio
import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from cluster.placement import Needs, Resources, describe
from playfleet.core.errors import PlayfleetError
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

ANSWER_SECONDS = 60  # an autoscaler looks every 5 s, once it has started
POLL_SECONDS = 0.25


async def await_room(settings: RunSettings) -> Needs:
    """What the actors will ask for, once the learner and one engine are sure to get it."""
    needs, with_gpu = Needs.of(settings, _machines()), Needs.of(settings, [{"GPU": 1}])
    if with_gpu != needs and _autoscaler_answers():
        with _demand(with_gpu) as demand:
            if await _will_be_met(with_gpu, demand):
                return with_gpu
    if not needs.shortfall(_machines()):
        return needs
    with _demand(needs) as demand:  # an autoscaler of version 1 acts on it, but gives no answer
        if not _autoscaler_answers():
            return await _await_joiners(settings)
        if await _will_be_met(needs, demand):
            return needs
        return await _await_joiners(
            settings,
            f"The learner needs {describe(needs.learner)}, and an engine {describe(needs.engine)}. "
            "The nodes have no room for both, and the autoscaler offers none that have. Add such a "
            "kind of node, change fleet_settings.learner_cpus, engine_cpus, engine_gpus or "
            "engine_resources, or pass --torch-device cpu.",
        )


async def _await_joiners(settings: RunSettings, refusal: str = "") -> Needs:
    seconds = settings.env_settings.timeout_wait
    for waited in itertools.count():
        needs = Needs.of(settings, machines := _machines())
        if not (shortfall := needs.shortfall(machines)):
            break
        if waited >= seconds:
            raise PlayfleetError(refusal or shortfall)
        if not waited:
            reason = refusal or shortfall
            log.warning("%s Waiting %d s (--timeout-wait) for one to join.", reason, seconds)
        await asyncio.sleep(1)
    return needs


@contextmanager
def _demand(needs: Needs) -> Iterator[str]:
    """Ray does not say which kinds of node it may add, only whether it can meet a demand."""
    group = ray.util.placement_group([dict(each) for each in (needs.learner, needs.engine) if each])
    try:
        yield group.id.hex()
    finally:
        ray.util.remove_placement_group(group)


async def _will_be_met(needs: Needs, demand: str) -> bool:
    def among(requests: Any) -> bool:
        return any(demand in request.details for request in requests)

    shown_in = None  # the first version of the cluster's state that holds the demand
    for _ in range(int(ANSWER_SECONDS / POLL_SECONDS)):
        if not needs.shortfall(_machines()):
            return True
        status = _status()
        cluster, autoscaler = status.cluster_resource_state, status.autoscaling_state
        if shown_in is None and among(cluster.pending_gang_resource_requests):
            shown_in = cluster.cluster_resource_state_version
        if shown_in is not None and autoscaler.last_seen_cluster_resource_state_version >= shown_in:
            return not among(autoscaler.infeasible_gang_resource_requests)
        await asyncio.sleep(POLL_SECONDS)
    return False


def _autoscaler_answers() -> bool:
    """Nodes that were started by hand have no instance id, and nothing to add more."""
    nodes = _status().cluster_resource_state.node_states
    return is_autoscaler_v2() and any(node.instance_id for node in nodes)


def _status() -> Any:
    reply = internal_kv_get_gcs_client().get_cluster_status()
    return autoscaler_pb2.GetClusterStatusReply.FromString(reply)  # type: ignore[attr-defined]


def _machines() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
