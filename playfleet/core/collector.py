"""The collector seam: what turns a worker's leases into fragments.

The usual collector steps an engine. Another kind serves a game that acts by itself, and announces
it with `BehaviorSpec.own`. Such a game's leases reserve nothing: it delivers a whole batch, which
may exceed the quota, and the receiver keeps what fits. It plays on when the next lease comes.
"""

from collections.abc import Mapping
from typing import Protocol, TypeVar

from playfleet.core.fragment import Batch, Fragment
from playfleet.core.lease import EnvConfig, Lease, RolloutResult
from playfleet.core.policy import Weights

Game = TypeVar("Game", contravariant=True)


class Collector(Protocol[Game]):
    """Lives as long as its worker, and serves one life of a game after another."""

    def attach(self, game: Game, lesson: EnvConfig, /) -> None:
        """Take over a game that has just been started with `lesson`."""

    def collect(
        self, lease: Lease[Weights]
    ) -> tuple[RolloutResult, Mapping[str, Fragment | Batch]]:
        """Returns within about `lease.seconds`, even if the game is silent."""

    def close(self) -> None:
        """End the game. Idempotent."""


class BatchCollector(Collector[Game], Protocol[Game]):
    def finish(self, weights: Mapping[str, Weights]) -> None:
        """Before `close`, if the run has reached its limit: hand the game the final weights."""
