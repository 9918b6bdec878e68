"""The steps that a worker delivers, as columns."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import numpy as np

from playfleet.core.arrays import Bools, Bytes, Floats, Ints, Observations
from playfleet.core.specs import BehaviorSpec


class End(IntEnum):
    """What follows a row. Any value but NONE ends a piece, which has a bootstrap observation."""

    NONE = 0  # the next row is the same agent's next step
    OPEN = 1  # the episode goes on, in a later fragment or unrecorded
    TRUNCATED = 2  # the game cut the episode short, so its value is bootstrapped
    TERMINATED = 3


@dataclass(frozen=True, slots=True)
class Fragment:
    """Steps of one behavior as columns, ordered by stream and then by time.

    A stream is one agent's unbroken steps within one episode, and a piece is the part of a stream
    that lies in one fragment. Stream and group numbers are unique among a fleet's engines. Every
    number is finite. Arrays may be read-only.
    """

    observations: Observations  # [step, ...]; raw
    bootstrap_observations: Observations  # [piece, ...]; the observation after each piece
    continuous: Floats  # [step, size]; as sampled, before it is squashed for the game
    discrete: Ints  # [step, branch]
    log_probs: Floats  # [step, head]; under the weights that acted, before squashing
    action_mask: Bools  # [step, sum of branches]
    bootstrap_action_mask: Bools  # [piece, sum of branches]; all true after an episode's end
    memory: Floats  # [step, memory size]; before the step
    rewards: Floats  # [step]
    group_rewards: Floats  # [step]
    ends: Bytes  # [step]; End
    streams: Ints  # [step]
    timesteps: Ints  # [step]; how many steps of its stream came before
    exchanges: Ints  # [step]; its engine's exchange in which the action was asked for
    teams: Ints  # [step]
    groups: Ints  # [step]; 0 for none
    versions: Ints  # [step]; of the weights that acted

    def __len__(self) -> int:
        return len(self.rewards)

    def head(self, steps: int) -> "Fragment":
        """Return the first `steps` rows. A piece that is split bootstraps from its next row."""
        if steps >= len(self):
            return self
        by_piece = ("observations", "bootstrap_observations", "bootstrap_action_mask")
        names = [field.name for field in fields(self) if field.name not in by_piece]
        rows = {name: getattr(self, name)[:steps].copy() for name in names}
        pieces, splits_piece = np.count_nonzero(rows["ends"]), int(rows["ends"][-1] == End.NONE)
        rows["ends"][steps - splits_piece :] = End.OPEN

        def bootstrap_observations(old: Any, column: Any) -> Any:
            return np.concatenate([old[:pieces], column[steps : steps + splits_piece]])

        return Fragment(
            observations=[column[:steps] for column in self.observations],
            bootstrap_observations=list(
                map(bootstrap_observations, self.bootstrap_observations, self.observations)
            ),
            bootstrap_action_mask=bootstrap_observations(
                self.bootstrap_action_mask, self.action_mask
            ),
            **rows,
        )


@dataclass(frozen=True, slots=True)
class Batch:
    """Steps from a game that runs the policy itself. The learner adds their log-probabilities."""

    steps: Fragment
    played_with: bytes  # its networks at the time, as in `Weights.graph`

    def head(self, steps: int) -> "Batch":
        """Return the batch with only its first `steps` rows."""
        return replace(self, steps=self.steps.head(steps))


@dataclass(frozen=True, slots=True)
class Demonstration:
    """Recorded play. `steps.continuous` is in the game's units; `log_probs` are zero."""

    source: str  # the file, for messages
    spec: BehaviorSpec
    steps: Fragment

    def steps_for(self, game: BehaviorSpec) -> Fragment:
        """Return the steps. An engine overrides this where their layout depends on the game."""
        return self.steps
