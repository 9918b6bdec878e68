"""The interface of a collector, which turns a worker's leases into fragments.

The usual collector steps an engine. Another kind serves a game that runs the policy itself, which
says so with `BehaviorSpec.own`. Leases for such a game reserve no steps: it sends a whole batch,
which may exceed the quota, and the receiver keeps what fits. It plays on when the next lease comes.
"""

from collections.abc import Mapping
from typing import Protocol, TypeVar

from playfleet.core.fragment import Batch, Fragment
from playfleet.core.lease import EnvConfig, Lease, RolloutResult
from playfleet.core.policy import Weights

Game = TypeVar("Game", contravariant=True)


class Collector(Protocol[Game]):
    """Collects steps from a worker's game, and from each restart of that game."""

    def attach(self, game: Game, env_config: EnvConfig, /) -> None:
        """Take over a game that has just been started with `env_config`."""

    def collect(
        self, lease: Lease[Weights]
    ) -> tuple[RolloutResult, Mapping[str, Fragment | Batch]]:
        """Collect a lease's steps, within about `lease.seconds` even if the game is silent."""

    def close(self) -> None:
        """End the game. Idempotent."""


class BatchCollector(Collector[Game], Protocol[Game]):
    """The collector of a game that runs the policy itself, and sends whole batches."""

    def finish(self, weights: Mapping[str, Weights]) -> None:
        """Send the game the final weights. Called before `close` if the run reached its limit."""
