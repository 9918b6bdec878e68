"""The rollout worker, a Ray actor that runs one game at a time and the policy that plays it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import ray
from ray.exceptions import RayError

from playfleet.core.collector import BatchCollector, Collector
from playfleet.core.engine import EngineGone
from playfleet.core.fragment import Batch, Fragment
from playfleet.core.incident import Incident
from playfleet.core.lease import EnvConfig, Lease, LogPiece, RolloutResult
from playfleet.core.policy import Weights
from playfleet.engines import engine_kind
from playfleet.engines.builds.chunks import Chunk
from playfleet.engines.builds.store import add_to_cache, build_cache
from playfleet.engines.launch import Launch
from playfleet.engines.support import guard
from playfleet.engines.support.logs import bound_own_output
from playfleet.engines.support.remote_node import RemoteNodeSetup
from playfleet_actors.base import BaseActor

FETCH_SECONDS = 10


class RolloutWorker(BaseActor):
    """Receives a build, starts and stops its game, and collects steps from it for each lease."""

    def __init__(self, index: int, serial: int, seed: list[int]) -> None:
        self._index, self._serial, self._seed = index, serial, seed
        self._collector: Collector[Any] | None = None  # made by the first launch's engine
        self._game_runs_policy = False
        self._game: object = None
        self._weights: dict[Any, Weights] = {}
        self._node_setup = RemoteNodeSetup()
        self._draft = build_cache().new_draft()

    def find_build(self, digest: str) -> str | None:
        """Return the build's folder on this node, or None, and drop any unfinished transfer."""
        self._draft = build_cache().new_draft()
        folder = build_cache().find(digest)
        return str(folder) if folder else None

    def receive_build(self, chunks: Sequence[Chunk]) -> None:
        """Write the next chunks of a build that this node lacks."""
        self._draft.write(chunks)

    def commit_build(self, digest: str) -> str:
        """Add the received build to this node's cache, and return its folder."""
        return str(add_to_cache(self._draft, digest))

    def start_engine(
        self, launch: Launch, env_config: EnvConfig, plugins: Mapping[str, bytes]
    ) -> Incident | None:
        """Launch the game, and return an incident if that fails. It does not wait to connect.

        `plugins` has the source files of the user's side channels, for a cluster's node.
        """
        if launch.settings.fleet_settings.address:
            launch = self._node_setup.prepare(launch, plugins)
        kind = engine_kind(launch.settings.fleet_settings.engine)
        self._collector = self._collector or kind.make_collector(
            self._index, self._serial, self._seed
        )
        self._game_runs_policy = kind.runs_policy
        try:
            self._game = guard.connect_game(launch)
        except EngineGone as gone:
            return gone.incident
        self._collector.attach(self._game, env_config)
        return None

    @ray.method(num_returns=2)  # the coordinator fetches only the result, and never the steps
    def collect(self, lease: Lease[Any]) -> tuple[RolloutResult, Mapping[str, Fragment | Batch]]:
        """Play one lease. Returns its result, and the steps of each behavior."""
        assert self._collector
        result, fragments = self._collector.collect(self._fetch_weights(lease))
        result.engine.notices.extend(self._node_setup.notices())
        bound_own_output()
        result.logs = self._node_setup.logs()
        return result, fragments

    def stop_engine(
        self, final: Mapping[str, Any] | None = None
    ) -> tuple[list[LogPiece], Incident | None]:
        """Close the game, and return the end of its logs and any incident in closing it.

        `final` has the weights of a run that has reached its limit.
        """
        if final and self._game_runs_policy:
            weights = self._fetch_weights(Lease(0, final, {}, 0)).weights
            cast(BatchCollector[Any], self._collector).finish(weights)
        if self._collector:
            self._collector.close()
        game, self._game = self._game, None
        return self._node_setup.logs(last=True), guard.closing_incident(game)

    def _fetch_weights(self, lease: Lease[Any]) -> Lease[Weights]:
        """Replace a lease's object references with weights, fetching only the new ones.

        Weights can be lost with the learner's node. The lease then has none, and ends at once.
        """
        try:
            self._weights = {
                reference: self._weights.get(reference) or ray.get(reference, timeout=FETCH_SECONDS)
                for reference in {*lease.weights.values(), *lease.opponents.values()}
            }
        except RayError:
            return replace(lease, weights={}, opponents={})
        weights, opponents = (
            {name: self._weights[reference] for name, reference in references.items()}
            for references in (lease.weights, lease.opponents)
        )
        return replace(lease, weights=weights, opponents=opponents)
