"""Plays a model file as Unity would: model version 3, or version 2 without memory."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import onnx

from playfleet.core.arrays import Bools, Floats, Ints, Observations
from playfleet.core.engine import Actions
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.policy import graph
from playfleet.policy.acting import Decisions
from playfleet.rollout.model_file import ModelFile

_MASKS, _MEMORY_IN, _MEMORY_OUT = "action_masks", "recurrent_in", "recurrent_out"
_CONTINUOUS, _DISCRETE, _BEST = "continuous_actions", "discrete_actions", "deterministic_"
_VECTORS = "vector_observation"  # version 2 joins them
_SAMPLING = ("RandomNormal", "RandomNormalLike", "Multinomial")
_SEEDS = 2**24  # an operator's seed is a float32


class UnityModel:
    """A file, and what it says of itself."""

    suffix = ".onnx"

    def __init__(self, content: bytes, source: str) -> None:
        self.content, self._source = content, source
        try:
            session = graph.open_session(content)
            shapes = {each.name: tuple(map(int, each.shape[1:])) for each in session.get_inputs()}
            feed = {name: np.ones((1, *shape), np.float32) for name, shape in shapes.items()}
            names = [output.name for output in session.get_outputs()]
            unitys = "version_number" in names  # other files may not take floats
            self._says = dict(zip(names, session.run(names, feed), strict=True)) if unitys else {}
        except Exception as error:  # onnxruntime's types have no common base
            reason = str(error).strip().rpartition(" : ")[2].rstrip(".")
            raise UsageError(f"{source} cannot be run: {reason}. Export it again.") from error
        self._version, self._memory = self._number("version_number"), self._number("memory_size")
        known = self._version == 3 or (self._version == 2 and not self._memory)
        if not known or not {_CONTINUOUS, _DISCRETE} & self._says.keys():
            raise UsageError(
                f"{source} is no model for Unity of version 3, or of version 2 without memory: "
                f"its outputs are {', '.join(names)}. Name its run, or its .pt file."
            )
        sensors = (SensorSpec(n, s) for n, s in shapes.items() if n not in (_MASKS, _MEMORY_IN))
        branches = self._says.get("discrete_action_output_shape", np.zeros(0)).astype(int).ravel()
        actions = ActionSpec(
            self._number("continuous_action_output_shape"), tuple(branches[branches > 0].tolist())
        )
        self.spec = BehaviorSpec(source, tuple(sensors), actions)

    def fits(self, game: BehaviorSpec) -> bool:
        """Some files give only the sum of their branches, and leave out an input that is empty."""
        ours, theirs = self.spec.actions, game.actions
        wanted = {sensor.name: sensor.shape for sensor in self.spec.sensors if all(sensor.shape)}
        zeros = [np.zeros((1, *sensor.shape), np.float32) for sensor in game.sensors]
        given = {n: x.shape[1:] for n, x in _inputs(self._version, zeros).items() if x.size}
        summed = self._version == 2 or len(ours.branches) < self._width(_DISCRETE)
        same = ours.branches == theirs.branches or (
            summed and sum(ours.branches) == sum(theirs.branches)
        )
        return wanted == given and ours.continuous == theirs.continuous and same

    def weights(self, game: BehaviorSpec, deterministic: bool) -> "UnityWeights":
        sampled = [_CONTINUOUS] * bool(game.actions.continuous)
        sampled += [_DISCRETE] * bool(game.actions.branches and self._version == 3)
        if deterministic and any(_BEST + name not in self._says for name in sampled):
            raise PlayfleetError(
                f"{self._source} is from before ML-Agents 0.28, and can only sample its actions. "
                "Leave out --deterministic."
            )
        content, memory = self.content, self._memory
        return UnityWeights(game, 0, content, "clip", memory, deterministic, self._version)

    def _number(self, output: str) -> int:
        return int(self._says[output].item(0)) if output in self._says else 0

    def _width(self, output: str) -> int:
        return int(self._says[output].shape[-1]) if output in self._says else 0


@dataclass(frozen=True, slots=True)
class UnityWeights(ModelFile):
    model_version: int = 3

    def actor(self, rng: np.random.Generator) -> "_Actor":
        return _Actor(self, rng)


class _Actor:
    def __init__(self, weights: UnityWeights, rng: np.random.Generator) -> None:
        self._weights, self._rng = weights, rng
        self.notices: list[str] = []
        self._session = graph.open_session(_seeded(weights.graph, rng))
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def act(self, observations: Observations, allowed: Bools | None, memory: Floats) -> Decisions:
        weights, agents = self._weights, len(memory)
        actions, kind = weights.spec.actions, _BEST * weights.deterministic
        if allowed is None:
            allowed = np.ones((agents, sum(actions.branches)), bool)
        feed = _inputs(weights.model_version, observations)
        feed |= {_MASKS: allowed.astype(np.float32), _MEMORY_IN: memory[:, None]}
        answers = self._session.run(self._outputs, {name: feed[name] for name in self._inputs})
        says = dict(zip(self._outputs, answers, strict=True))

        continuous, discrete = np.zeros((agents, 0), np.float32), np.zeros((agents, 0), np.int64)
        if actions.continuous:
            continuous = np.nan_to_num(says[kind + _CONTINUOUS]).clip(-1, 1)
        if actions.branches and weights.model_version == 2:
            discrete = self._choose(says[_DISCRETE])
        elif actions.branches:
            discrete = says[kind + _DISCRETE].astype(np.int64)
        if weights.memory_size:
            memory = says[_MEMORY_OUT].reshape(memory.shape)
        log_probs = np.zeros((agents, actions.heads), np.float32)
        return Decisions(continuous, discrete, log_probs, memory, Actions(continuous, discrete))

    def _choose(self, log_probs: Floats) -> Ints:
        """Version 2 leaves the choice to the game."""
        noise = 0 if self._weights.deterministic else self._rng.gumbel(size=log_probs.shape)
        edges = list(accumulate(self._weights.spec.actions.branches))[:-1]
        return np.stack([part.argmax(1) for part in np.split(log_probs + noise, edges, 1)], 1)


def _inputs(version: int, observations: Observations) -> dict[str, Any]:
    floats = [x / np.float32(255) if x.dtype == np.uint8 else x for x in observations]
    if version == 3:
        return {graph.observation_name(i): values for i, values in enumerate(floats)}
    vectors, images = [x for x in floats if x.ndim == 2], [x for x in floats if x.ndim > 2]
    joined = {_VECTORS: np.concatenate(vectors, axis=1)} if vectors else {}
    return joined | {f"visual_observation_{i}": image for i, image in enumerate(images)}


def _seeded(content: bytes, rng: np.random.Generator) -> bytes:
    """The file samples by itself, from the clock unless its operators are given seeds."""
    model = onnx.load_from_string(content)
    for node in model.graph.node:
        if node.op_type in _SAMPLING and all(each.name != "seed" for each in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", float(rng.integers(_SEEDS))))
    return bytes(model.SerializeToString())
