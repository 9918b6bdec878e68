"""One behavior's part of the training state, and the checks on a behavior that a game announces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.runs.names import file_name
from playfleet.settings.behavior import BehaviorSettings
from playfleet_cluster.training.best import BestTracker
from playfleet_cluster.training.opponents import RatedPolicy
from playfleet_cluster.workers.workload import PendingRollout


@dataclass(slots=True)
class BehaviorState:
    """A behavior that a game has announced. Only `TrainingState` changes it."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    teams: set[int] = field(default_factory=set)
    weights: Any = None  # a reference; None while the learner does not have this behavior
    version: int = 0  # of those weights
    update_size: int = 1  # steps
    steps_per_agent: int = 0  # the least that an update should hold
    buffered: list[PendingRollout] = field(default_factory=list)  # a new learner fetches them again
    rejected_updates: int = 0  # in a row
    numbered_at: int = 0  # the steps of its last numbered checkpoint, or at the start
    bests: BestTracker = field(default_factory=BestTracker)
    template: Weights | None = None  # self-play: what an opponent's graph is put into
    opponent: tuple[RatedPolicy, Any] | None = None  # self-play: the one drawn, and its reference


def check_distinct_folder(name: str, others: Iterable[str]) -> None:
    """Refuse a behavior whose name differs from another's only in case."""
    for other in others:
        if file_name(other).casefold() == file_name(name).casefold():
            raise PlayfleetError(
                f"The game has the behaviors '{other}' and '{name}', which would share a "
                "folder on Windows and macOS. Rename one in the game."
            )


def check_same_spec(known: BehaviorSpec, spec: BehaviorSpec, team: int, engine: int) -> None:
    """Refuse an announcement whose sensors or actions differ from the behavior's first."""
    if not known.stacks_with(spec):
        raise PlayfleetError(
            f"{spec.name}: engine {engine} sends {spec.describe()} for team {team}, but this "
            f"run trains on {known.describe()}. Give agents that differ behavior "
            "names of their own, and do not change sensors or actions during a run."
        )


def unused_network_settings(spec: BehaviorSpec, settings: BehaviorSettings) -> Iterator[str]:
    """Yield a notice for each setting that needs a kind of sensor which the behavior lacks.

    They are not refused, because mlagents-learn takes them for any game.
    """
    network, ranks = settings.network_settings, {len(sensor.shape) for sensor in spec.sensors}
    if network.vis_encode_type != "simple" and 3 not in ranks:
        yield f"{spec.name}: vis_encode_type has no effect, as it sees no image."
    if network.normalize and 1 not in ranks:
        yield f"{spec.name}: normalize has no effect, as it sees no vector."
