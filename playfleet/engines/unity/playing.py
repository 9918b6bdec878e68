"""Plays a model file of version 2 or 3 as the game's own ML-Agents package would."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import onnx

from playfleet.core.arrays import Bools, Floats, Ints, Observations
from playfleet.core.engine import Actions
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines.unity import older_models, packages
from playfleet.engines.unity.packages import ACTION, BEST, CONTINUOUS, DISCRETE, MASKS, Package
from playfleet.policy import graph
from playfleet.policy.acting import Decisions
from playfleet.rollout.model_file import ModelFile

_NOISE = "epsilon"  # an input of TensorFlow's models, which the game samples
_SAMPLING = ("RandomNormal", "RandomNormalLike", "Multinomial")
_SEEDS = 2**24  # an operator's seed is a float32


class UnityModel:
    """A model file for Unity, with the spec that its inputs and outputs show."""

    suffix = ".onnx"

    def __init__(self, content: bytes, source: str) -> None:
        self.content, self._source = content, source
        try:
            model = older_models.upgrade(onnx.load_from_string(content))
            self._graph = bytes(model.SerializeToString())
            session = graph.open_session(self._graph)
            shapes = {each.name: tuple(map(int, each.shape[1:])) for each in session.get_inputs()}
            feed = {name: np.ones((1, *shape), np.float32) for name, shape in shapes.items()}
            names = [output.name for output in session.get_outputs()]
            is_unity_model = packages.VERSION in names  # other files may not take floats
            self._sample_outputs = (
                dict(zip(names, session.run(names, feed), strict=True)) if is_unity_model else {}
            )
        except Exception as error:  # onnxruntime's types have no common base
            reason = str(error).strip().rpartition(" : ")[2].rstrip(".")
            raise UsageError(f"{source} cannot be run: {reason}. Export it again.") from error
        self._version = self._number(packages.VERSION)
        self._memory = self._number(packages.MEMORY_SIZE)
        if (
            self._version not in (2, 3)
            or not {CONTINUOUS, DISCRETE, ACTION} & self._sample_outputs.keys()
        ):
            raise UsageError(
                f"{source} is no model for Unity, of version 2 or 3, nor one for Godot: its "
                f"outputs are {', '.join(names)}. Name its run, or its .pt file."
            )
        nodes = model.graph.node
        self._samples = any(node.op_type in _SAMPLING for node in nodes)
        self._transposed = {node.input[0] for node in nodes if node.op_type == "Transpose"}
        others = MASKS, packages.MEMORY_IN, _NOISE
        sensors = (SensorSpec(name, shape) for name, shape in shapes.items() if name not in others)
        self.spec = BehaviorSpec(source, tuple(sensors), self._actions())

    def fits(self, game: BehaviorSpec) -> bool:
        """Whether the model has the game's observations and actions.

        Some files give only the sum of their branches, and leave out an input that is empty.
        """
        ours, theirs = self.spec.actions, game.actions
        wanted = {sensor.name: sensor.shape for sensor in self.spec.sensors if all(sensor.shape)}
        zeros = [np.zeros((1, *sensor.shape), np.float32) for sensor in game.sensors]
        feed = Package.of(game).feed(self._version, zeros)
        given = {name: values.shape[1:] for name, values in feed.items() if values.size}
        summed = self._version == 2 or len(ours.branches) < self._width(DISCRETE)
        same = ours.branches == theirs.branches or (
            summed and sum(ours.branches) == sum(theirs.branches)
        )
        return wanted == given and ours.continuous == theirs.continuous and same

    def weights(self, game: BehaviorSpec, deterministic: bool) -> "UnityWeights":
        """Return what a worker plays. Raises PlayfleetError if the game would not load it."""
        package = Package.of(game)
        if refusal := self._refusal(package):
            raise PlayfleetError(
                f"{self._source} {refusal}, which the game's ML-Agents {package} does not load. "
                f"If playfleet trained it, run `playfleet export RUN --plugin {package}`; "
                "otherwise use a build with the package that it was made for."
            )
        single = (
            package.reads_only_action or not {CONTINUOUS, DISCRETE} & self._sample_outputs.keys()
        )
        continuous, discrete = (ACTION, ACTION) if single else (CONTINUOUS, DISCRETE)
        if deterministic and game.actions.continuous:
            continuous = self._best(continuous, BEST + CONTINUOUS)
        if deterministic and game.actions.branches and self._version == 3:
            discrete = self._best(discrete, BEST + DISCRETE)
        return UnityWeights(
            *(game, 0, self._graph, "clip", self._memory, deterministic),
            *(self._version, continuous, discrete, self._misreading(game, package)),
        )

    def as_game(self, name: str, branches: tuple[int, ...] = ()) -> BehaviorSpec:
        """Describe a game that the model fits, with a package that reads it rightly.

        Raises UsageError if the file gives only the sum of its `branches`, and they are not given.
        """
        actions = self.spec.actions
        if self._version == 2 and actions.branches:
            log_probs = self._sample_outputs[
                DISCRETE if DISCRETE in self._sample_outputs else ACTION
            ]
            count = round(float(np.exp(log_probs).sum()))  # each branch's probabilities sum to 1
            if count > 1 and (len(branches), sum(branches)) != (count, sum(actions.branches)):
                raise UsageError(
                    f"{self._source} has {count} branches of {sum(actions.branches)} choices in "
                    "all, and does not say how many each has. Give them as action_space, as in "
                    "gymnasium.spaces.MultiDiscrete([3, 3, 2])."
                )
            actions = ActionSpec(actions.continuous, branches if count > 1 else actions.branches)
        plugin = "1.9" if self._version == 2 else packages.ASSUMED
        lists = {sensor.name for sensor in self.spec.sensors if len(sensor.shape) == 2}
        if self._version == 3 and lists & self._transposed:
            plugin = packages.FALLBACK
        sensors = self.spec.sensors
        if self._version == 3:  # which numbers its inputs, and may leave out an empty one
            by_name = {sensor.name: sensor for sensor in sensors}
            count = 1 + max((int(each.rpartition("_")[2]) for each in by_name), default=-1)
            names = map(graph.observation_name, range(count))
            sensors = tuple(by_name.get(each, SensorSpec(each, (0,))) for each in names)
        return BehaviorSpec(name, sensors, actions, plugin=plugin)

    def _actions(self) -> ActionSpec:
        if not {CONTINUOUS, DISCRETE} & self._sample_outputs.keys():
            size = self._number(packages.ACTION_SIZE)
            continuous = self._number(packages.IS_CONTINUOUS)
            return ActionSpec(size) if continuous else ActionSpec(0, (size,))
        branches = (
            self._sample_outputs.get(packages.DISCRETE_SIZES, np.zeros(0)).astype(int).ravel()
        )
        size = self._number(packages.CONTINUOUS_SIZE)
        return ActionSpec(size, tuple(branches[branches > 0].tolist()))

    def _refusal(self, package: Package) -> str | None:
        if self._version > package.model_version:
            return f"is of model version {self._version}"
        if self._version < package.model_version and self._memory:
            return f"is of model version {self._version} and has memory"
        hybrid = self.spec.actions.continuous and self.spec.actions.branches
        if package.reads_only_action and (hybrid or ACTION not in self._sample_outputs):
            return "needs the outputs that came with package 1.7"
        return None

    def _best(self, sampled: str, best: str) -> str:
        """Name the output that has the deterministic action. Raises PlayfleetError if none does."""
        if best not in self._sample_outputs and self._samples:
            raise PlayfleetError(
                f"{self._source} is from before ML-Agents 0.28, and can only sample its actions. "
                "Leave out --deterministic."
            )
        return best if best in self._sample_outputs else sampled

    def _misreading(self, game: BehaviorSpec, package: Package) -> tuple[str, ...]:
        """Return a warning if the game's package would scramble the model's entity lists.

        A model for Barracuda begins by transposing each entity list, and other models do not.
        """
        lists = [sensor.name for sensor in self.spec.sensors if len(sensor.shape) == 2]
        if all((name in self._transposed) == package.uses_barracuda for name in lists):
            return ()
        return (
            f"{game.name}: {self._source} was written for another ML-Agents package, and the "
            f"game's {package} scrambles its BufferSensor. It is played as the game would play "
            f"it. If playfleet trained it, run `playfleet export RUN --plugin {package}`.",
        )

    def _number(self, output: str) -> int:
        return int(self._sample_outputs[output].item(0)) if output in self._sample_outputs else 0

    def _width(self, output: str) -> int:
        return int(self._sample_outputs[output].shape[-1]) if output in self._sample_outputs else 0


@dataclass(frozen=True, slots=True)
class UnityWeights(ModelFile):
    """A Unity model, as it is sent to a worker."""

    model_version: int
    continuous: str  # the outputs to read
    discrete: str
    notices: tuple[str, ...]

    def open_policy(self, rng: np.random.Generator) -> "_UnityInference":
        """Make the policy that runs the model as the game's package does."""
        return _UnityInference(self, rng)


class _UnityInference:
    def __init__(self, weights: UnityWeights, rng: np.random.Generator) -> None:
        self._weights, self._rng, self._package = weights, rng, Package.of(weights.spec)
        self.notices = list(weights.notices)
        self._session = graph.open_session(_seeded(weights.graph, rng))
        self._inputs = {each.name: each.shape[1:] for each in self._session.get_inputs()}
        actions = weights.spec.actions
        wanted = (
            (weights.continuous, actions.continuous),
            (weights.discrete, actions.branches),
            (packages.MEMORY_OUT, weights.memory_size),
        )
        self._outputs = [name for name, present in wanted if present]

    def act(self, observations: Observations, allowed: Bools | None, memory: Floats) -> Decisions:
        weights, agents, actions = self._weights, len(memory), self._weights.spec.actions
        outputs = self._run(self._feed(observations, allowed, memory), agents)
        continuous, discrete = np.zeros((agents, 0), np.float32), np.zeros((agents, 0), np.int64)
        if actions.continuous:
            continuous = np.nan_to_num(outputs[weights.continuous])
        if actions.branches and weights.model_version == 2:
            discrete = self._choose(outputs[weights.discrete])
        elif actions.branches:
            discrete = outputs[weights.discrete].astype(np.int64)
        if weights.memory_size:
            memory = outputs[packages.MEMORY_OUT].reshape(memory.shape)
        log_probs = np.zeros((agents, actions.heads), np.float32)
        return Decisions(continuous, discrete, log_probs, memory, Actions(continuous, discrete))

    def _feed(
        self, observations: Observations, allowed: Bools | None, memory: Floats
    ) -> dict[str, Floats]:
        weights, agents, actions = self._weights, len(memory), self._weights.spec.actions
        feed = self._package.feed(weights.model_version, observations)
        feed[MASKS] = np.ones((agents, sum(actions.branches)), np.float32)
        if allowed is not None:
            feed[MASKS] *= allowed
        if packages.MEMORY_IN in self._inputs:
            feed[packages.MEMORY_IN] = memory.reshape(agents, *self._inputs[packages.MEMORY_IN])
        if _NOISE in self._inputs:
            noise = self._rng.standard_normal((agents, actions.continuous), np.float32)
            feed[_NOISE] = np.zeros_like(noise) if weights.deterministic else noise
        return {name: feed[name] for name in self._inputs}

    def _run(self, feed: dict[str, Floats], agents: int) -> dict[str, Any]:
        """Run the model. mlagents-learn's version 2 LSTMs take only one agent at a time."""
        if self._weights.model_version == 2 and self._weights.memory_size:
            rows = [{name: x[[agent]] for name, x in feed.items()} for agent in range(agents)]
            parts = zip(*(self._session.run(self._outputs, row) for row in rows), strict=True)
            answers = [np.concatenate(part) for part in parts]
        else:
            answers = self._session.run(self._outputs, feed)
        return dict(zip(self._outputs, answers, strict=True))

    def _choose(self, log_probs: Floats) -> Ints:
        """Choose discrete actions from log-probabilities, as the game does for version 2."""
        noise = 0 if self._weights.deterministic else self._rng.gumbel(size=log_probs.shape)
        edges = list(accumulate(self._weights.spec.actions.branches))[:-1]
        return np.stack([part.argmax(1) for part in np.split(log_probs + noise, edges, 1)], 1)


def _seeded(content: bytes, rng: np.random.Generator) -> bytes:
    """Seed the model's sampling operators, which would otherwise use the clock."""
    model = onnx.load_from_string(content)
    for node in model.graph.node:
        if node.op_type in _SAMPLING and all(each.name != "seed" for each in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", float(rng.integers(_SEEDS))))
    return bytes(model.SerializeToString())
