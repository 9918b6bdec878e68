"""What each version of Unity's ML-Agents package expects of a model, and how it feeds one."""

from dataclasses import dataclass

import numpy as np

from playfleet.core.arrays import Floats, Observations
from playfleet.core.errors import UsageError
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.unity.messages import version
from playfleet.policy import graph

ASSUMED = "3.0"  # for a run or a game that names no package
FALLBACK = "2.0"  # the first that can run every model

VERSION, MEMORY_SIZE = "version_number", "memory_size"
MASKS = "action_masks"  # 1 where an action is allowed
MEMORY_IN, MEMORY_OUT = "recurrent_in", "recurrent_out"
CONTINUOUS, CONTINUOUS_SIZE = "continuous_actions", "continuous_action_output_shape"
DISCRETE, DISCRETE_SIZES = "discrete_actions", "discrete_action_output_shape"
BEST = "deterministic_"  # before CONTINUOUS or DISCRETE
# Only in model version 2.
VECTORS, IMAGE = "vector_observation", "visual_observation_"
ACTION, ACTION_SIZE, IS_CONTINUOUS = "action", "action_output_shape", "is_continuous_control"


@dataclass(frozen=True, slots=True)
class Package:
    """A version of the ML-Agents package, and what it can do with a model."""

    number: tuple[int, ...]  # major and minor

    @classmethod
    def of(cls, spec: BehaviorSpec) -> "Package":
        """Return the package that the spec names, or the ASSUMED one."""
        return cls((*(version(spec.plugin) or version(ASSUMED)), 0)[:2])

    @classmethod
    def to_export_for(cls, spec: BehaviorSpec) -> "Package":
        """Return the game's package, or FALLBACK if the game's cannot run the model.

        The game then refuses the model, which is better than misreading it.
        """
        package = cls.of(spec)
        return cls(version(FALLBACK)) if package.cannot_run(spec) else package

    def __str__(self) -> str:
        return ".".join(map(str, self.number))

    @property
    def model_version(self) -> int:
        """The newest model version that it loads."""
        return 2 if self.number < (2,) else 3

    @property
    def reads_only_action(self) -> bool:
        """Whether ACTION is the one output that it knows, so that it has no hybrid actions."""
        return self.number < (1, 7)

    @property
    def uses_barracuda(self) -> bool:
        """Whether it runs models in Barracuda. Later ones use Sentis or its successor."""
        return self.number < (3,)

    @property
    def guesses_widths(self) -> bool:
        """Whether its Barracuda needs `barracuda.state_width`."""
        return self.number < (1, 7)

    @property
    def reading_alike(self) -> str:
        """The versions, from this one or its generation's first, that read its models rightly."""
        if self.model_version == 2:
            return f"{self} to {'1.6' if self.reads_only_action else '1.9'}"
        return "2.x" if self.uses_barracuda else "3.0 and later"

    def cannot_run(self, spec: BehaviorSpec) -> str | None:
        """Name a feature of the behavior that this package would refuse or misread, if any."""
        ranks = {len(sensor.shape) for sensor in spec.sensors}
        for present, feature, since in (
            (spec.actions.continuous and spec.actions.branches, "hybrid actions", (1, 7)),
            (any(sensor.goal for sensor in spec.sensors), "a goal sensor", (1, 8)),
            (2 in ranks, "a BufferSensor", (1, 9)),
            ({2, 3} <= ranks, "both a BufferSensor and images", (2,)),
        ):
            if present and self.number < since:
                return feature
        return None

    def feed(self, model_version: int, observations: Observations) -> dict[str, Floats]:
        """Arrange observations as this package feeds them to a model, by input name."""
        inputs: dict[str, list[Floats]] = {}
        names = input_names(model_version, [values.ndim - 1 for values in observations])
        for name, values in zip(names, observations, strict=True):
            if values.dtype == np.uint8:
                values = values / np.float32(255)
            if values.ndim == 3 and self.uses_barracuda:
                # It stores an entity list feature by feature, and the sensor fills it by entity.
                agents, entities, features = values.shape
                values = values.reshape(agents, features, entities).transpose(0, 2, 1)
            inputs.setdefault(name, []).append(values)
        return {name: np.concatenate(parts, axis=1) for name, parts in inputs.items()}


def check_plugin(spec: BehaviorSpec) -> None:
    """Raise UsageError unless a model can be written for the package that the user has named."""
    package = Package.of(spec)
    if version(spec.plugin) < (1,):
        raise UsageError(
            f"--plugin {spec.plugin} is no version of ML-Agents from 1.0 on. Give the version of "
            "com.unity.ml-agents that Unity's Package Manager shows, such as 2.0.1."
        )
    if feature := package.cannot_run(spec):
        raise UsageError(
            f"{spec.name} has {feature}, and ML-Agents {package} cannot run such a model. Update "
            f"the game's package to {FALLBACK} or later, and name that."
        )


def assumed_plugin(spec: BehaviorSpec) -> str | None:
    """Return a warning if the spec names no package, and has a BufferSensor.

    Only that is misread silently. A 1.x package refuses a newer model by itself.
    """
    if version(spec.plugin) or all(len(sensor.shape) != 2 for sensor in spec.sensors):
        return None
    return (
        f"{spec.name}: the checkpoint does not name the game's ML-Agents package, so the model is "
        f"for {ASSUMED} and later. Earlier packages misread its BufferSensor: for one of those, "
        "export with its version, as in --plugin 2.0.1."
    )


def input_names(model_version: int, ranks: list[int]) -> list[str]:
    """Name the input that each sensor feeds. Model version 2 joins all vectors in one."""
    names = [graph.observation_name(sensor) for sensor in range(len(ranks))]
    if model_version == 2:
        for sensor, rank in enumerate(ranks):
            if rank != 2:
                names[sensor] = VECTORS if rank == 1 else f"{IMAGE}{ranks[:sensor].count(3)}"
    return names
