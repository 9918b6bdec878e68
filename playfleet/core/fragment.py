"""The steps that a worker delivers, as columns."""

from dataclasses import dataclass
from enum import IntEnum

from playfleet.core.arrays import Bools, Bytes, Floats, Ints, Observations
from playfleet.core.specs import BehaviorSpec


class End(IntEnum):
    """What follows a row. Every value but NONE ends a piece, which has a successor."""

    NONE = 0  # the next row is the same agent's next step
    OPEN = 1  # the episode goes on, in a later fragment or unrecorded
    TRUNCATED = 2  # the game cut the episode short, so its value is bootstrapped
    TERMINATED = 3


@dataclass(frozen=True, slots=True)
class Fragment:
    """Steps of one behavior, ordered by stream and then by age.

    A stream is one agent's unbroken steps within one episode, and a piece is the part of a stream
    that lies in one fragment. Stream and group numbers are unique among a fleet's engines. Every
    number is finite. Arrays may be read-only.
    """

    observations: Observations  # [step, ...]; raw
    successors: Observations  # [piece, ...]; what followed each row whose end is not NONE
    continuous: Floats  # [step, size]; as sampled, before it is squashed for the game
    discrete: Ints  # [step, branch]
    log_probs: Floats  # [step, head]; under the weights that acted, before squashing
    allowed: Bools  # [step, sum of branches]
    successor_allowed: Bools  # [piece, sum of branches]; all true after an episode's end
    memory: Floats  # [step, memory size]; before the step
    rewards: Floats  # [step]
    group_rewards: Floats  # [step]
    ends: Bytes  # [step]; End
    streams: Ints  # [step]
    ages: Ints  # [step]; how many steps of its stream came before
    exchanges: Ints  # [step]; its engine's exchange in which the action was asked for
    teams: Ints  # [step]
    groups: Ints  # [step]; 0 for none
    versions: Ints  # [step]; of the weights that acted

    def __len__(self) -> int:
        return len(self.rewards)


@dataclass(frozen=True, slots=True)
class Demonstration:
    """Recorded play. `steps.continuous` is in the game's units; `log_probs` are zero."""

    source: str  # the file, for messages
    spec: BehaviorSpec
    steps: Fragment
