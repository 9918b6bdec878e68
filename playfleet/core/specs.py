"""What a behavior's agents see, and what they can do."""

from dataclasses import dataclass
from typing import Literal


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
class BehaviorSpec:
    name: str
    sensors: tuple[SensorSpec, ...]
    actions: ActionSpec

    def fits(self, other: "BehaviorSpec") -> bool:
        """Whether one network serves both. Names do not matter, nor how images are stored."""
        return self.actions == other.actions and [(s.shape, s.goal) for s in self.sensors] == [
            (s.shape, s.goal) for s in other.sensors
        ]

    def stacks_with(self, other: "BehaviorSpec") -> bool:
        """Whether rows of both can share arrays."""
        dtypes = [[sensor.dtype for sensor in spec.sensors] for spec in (self, other)]
        return self.fits(other) and dtypes[0] == dtypes[1]

    def describe(self) -> str:
        """For messages: `observations [8, 3x84x84], 2 continuous actions, branches [3, 2]`."""
        shapes = ["x".join(map(str, s.shape)) + " (goal)" * s.goal for s in self.sensors]
        parts = [f"observations [{', '.join(shapes)}]"]
        if self.actions.continuous:
            parts.append(f"{self.actions.continuous} continuous actions")
        if self.actions.branches:
            parts.append(f"branches {list(self.actions.branches)}")
        return ", ".join(parts)
