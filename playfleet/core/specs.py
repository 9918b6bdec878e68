"""What a behavior's agents see, and what they can do."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class SensorSpec:
    """The name, shape and type of one of an agent's observations."""

    name: str
    shape: tuple[int, ...]  # a vector (size), entities (most, features) or an image (C, H, W)
    dtype: Literal["float32", "uint8"] = "float32"  # a byte stands for its value / 255
    goal: bool = False


@dataclass(frozen=True, slots=True)
class ActionSpec:
    """An action space: continuous dimensions, discrete branches, or both."""

    continuous: int = 0
    branches: tuple[int, ...] = ()  # how many choices each discrete branch has

    @property
    def heads(self) -> int:
        """The number of log-probabilities: one for each continuous dimension and branch."""
        return self.continuous + len(self.branches)


@dataclass(frozen=True, slots=True)
class OwnModel:
    """The networks of a game that runs the policy itself, which we train in place of ours."""

    engine: str
    shape: str  # in words; the same for two models whose weights fit each other
    batch_steps: int = field(compare=False)  # the most that the game plays between two updates
    networks: bytes = field(compare=False, repr=False)  # as the game first sent them
    defaults: dict[str, Any] = field(compare=False)  # a behavior's keys; the config overrides them
    critic_pace: float = field(compare=False)  # its critic's learning rate, over its policy's
    notice: str = field(compare=False)  # for whoever trains it


@dataclass(frozen=True, slots=True)
class BehaviorSpec:
    """A behavior's observation and action spaces, as the game announces them."""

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
        """Return whether one network serves both. Names and image types do not matter."""
        sensors = [[(s.shape, s.goal) for s in spec.sensors] for spec in (self, other)]
        return (self.actions, self.own, sensors[0]) == (other.actions, other.own, sensors[1])

    def stacks_with(self, other: "BehaviorSpec") -> bool:
        """Return whether rows of both can share arrays: they fit, and have the same types."""
        dtypes = [[sensor.dtype for sensor in spec.sensors] for spec in (self, other)]
        return self.fits(other) and dtypes[0] == dtypes[1]

    def describe(self) -> str:
        """Summarize for messages: `observations [8, 3x84x84], 2 continuous actions`."""
        if self.own:
            return self.own.shape
        shapes = []
        for sensor in self.sensors:
            shape = "x".join(map(str, sensor.shape))
            shapes.append(f"{shape} (goal)" if sensor.goal else shape)
        parts = [f"observations [{', '.join(shapes)}]"]
        if self.actions.continuous:
            parts.append(f"{self.actions.continuous} continuous actions")
        if self.actions.branches:
            parts.append(f"branches {list(self.actions.branches)}")
        return ", ".join(parts)
