"""What a behavior's agents see, and what they can do."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class SensorSpec:
    name: str
    shape: tuple[int, ...]  # a vector (size), entities (most, features) or an image (C, H, W)
    dtype: Literal["float32", "uint8"] = "float32"  # a byte stands for its value / 255
    goal: bool = False


@dataclass(frozen=True, slots=True)
class ActionSpec:
    continuous: int = 0
    branches: tuple[int, ...] = ()  # how many choices each discrete branch has

    @property
    def heads(self) -> int:
        """Each continuous dimension and each branch has a log-probability of its own."""
        return self.continuous + len(self.branches)


@dataclass(frozen=True, slots=True)
class OwnModel:
    """The networks of a game that acts by itself, which we train in place of our own."""

    engine: str
    shape: str  # in words; the same for two models whose weights fit each other
    batch_steps: int = field(compare=False)  # the most that the game plays between two updates
    networks: bytes = field(compare=False, repr=False)  # as the game first sent them
    defaults: dict[str, Any] = field(compare=False)  # a behavior's keys; the config overrides them
    critic_pace: float = field(compare=False)  # its critic's learning rate, over its policy's
    notice: str = field(compare=False)  # for whoever trains it


@dataclass(frozen=True, slots=True)
class BehaviorSpec:
    name: str
    sensors: tuple[SensorSpec, ...]
    actions: ActionSpec
    layout: str = ""  # the engine's own names, order and bounds for these, which its model needs
    own: OwnModel | None = None
    plugin: str = ""  # the version of the game's own plugin, where its model depends on that
    masked: bool = False  # the game is known to send action masks, so its model takes them

    @property
    def uses_network_settings(self) -> bool:
        """Whether the config's `network_settings` shape the network, rather than the game."""
        return self.own is None

    def fits(self, other: "BehaviorSpec") -> bool:
        """Whether one network serves both. Names do not matter, nor how images are stored."""
        sensors = [[(s.shape, s.goal) for s in spec.sensors] for spec in (self, other)]
        return (self.actions, self.own, sensors[0]) == (other.actions, other.own, sensors[1])

    def stacks_with(self, other: "BehaviorSpec") -> bool:
        """Whether rows of both can share arrays."""
        dtypes = [[sensor.dtype for sensor in spec.sensors] for spec in (self, other)]
        return self.fits(other) and dtypes[0] == dtypes[1]

    def describe(self) -> str:
        """For messages: `observations [8, 3x84x84], 2 continuous actions, branches [3, 2]`."""
        if self.own:
            return self.own.shape
        shapes = ["x".join(map(str, s.shape)) + " (goal)" * s.goal for s in self.sensors]
        parts = [f"observations [{', '.join(shapes)}]"]
        if self.actions.continuous:
            parts.append(f"{self.actions.continuous} continuous actions")
        if self.actions.branches:
            parts.append(f"branches {list(self.actions.branches)}")
        return ", ".join(parts)
