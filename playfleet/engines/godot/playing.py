"""Plays a model file as the game's own plugin would, whether godot-rl or playfleet wrote it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import Actions, BadMessage
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.policy import Weights
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines.export.load import AdaptedModel
from playfleet.engines.godot.agents import AgentGroup, is_image
from playfleet.engines.godot.outputs import OUTPUT, STATE_IN, STATE_OUT, OutputReader
from playfleet.engines.godot.plugins import NEW, OLD, OLD_KEY, PLUGINS
from playfleet.engines.spaces import Box, Choices, Spaces
from playfleet.policy import graph
from playfleet.policy.acting import Decisions
from playfleet.rollout.model_file import ModelFile


class GodotModel:
    """A model that godot-rl exported. It describes no heads, so the game's are assumed."""

    suffix = ".onnx"

    def __init__(self, content: bytes, source: str) -> None:
        self.content, self._source = content, source
        try:
            session = graph.open_session(content)
            inputs = [each for each in session.get_inputs() if each.name != STATE_IN]
            self._sizes = {each.name: int(each.shape[1]) for each in inputs}
            feed = {name: np.zeros((1, size), np.float32) for name, size in self._sizes.items()}
            self._width = _run(session, feed).shape[1]
        except Exception as error:  # onnxruntime's types have no common base
            reason = str(error).strip().rpartition(" : ")[2].rstrip(".")
            raise UsageError(
                f"{source} cannot be run as the Godot plugin runs it, on one flat row of floats "
                f"for each observation: {reason}. Export it again, as a single file."
            ) from error
        sensors = tuple(SensorSpec(name, (size,)) for name, size in self._sizes.items())
        self.spec = BehaviorSpec(source, sensors, ActionSpec())

    @classmethod
    def read(
        cls, content: bytes, source: str, ours: AdaptedModel | None
    ) -> "GodotModel | OurGodotModel | None":
        """Load a file, or return None if the plugin would not load it.

        `ours` is the policy inside it, if playfleet wrote it.
        """
        try:
            outputs = {each.name for each in onnx.load_from_string(content).graph.output}
        except DecodeError:
            return None
        if not {OUTPUT, STATE_OUT} <= outputs:
            return None
        return OurGodotModel(ours, source) if ours else cls(content, source)

    def fits(self, game: BehaviorSpec) -> bool:
        """Whether its inputs are the game's keys, or just `obs` as before April 2025.

        The actions are checked by `weights`.
        """
        if game.plugin not in PLUGINS:
            return False
        sent = {
            leaf.name: 1 if isinstance(leaf, Choices) else sensor.shape[0]
            for leaf, sensor in zip(Spaces.of(game).observed, game.sensors, strict=True)
            if not is_image(leaf)
        }
        return self._sizes in (sent, {OLD_KEY: sent.get(OLD_KEY)})

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """Return what a worker plays. Raises PlayfleetError if the output does not fit."""
        heads = Spaces.of(game).heads
        reader = OutputReader.for_width(heads, game.plugin, self._width)
        widest = OutputReader(heads, NEW, with_log_std=True).width
        if not reader.min_width <= self._width <= widest:
            raise PlayfleetError(
                f"{game.name}: the game has {game.describe()}, for which its plugin reads "
                f"{reader.min_width} values from a model, and {self._source} gives "
                f"{self._width}. Use the build that it was trained with. Of godot-rl's exports, "
                "only RLlib's suit a mix of discrete and continuous actions."
            )
        if not deterministic and not reader.can_sample(self._width):
            raise PlayfleetError(
                f"{self._source} gives the game's plugin only its best actions, and cannot be "
                "sampled. Leave out --sampled."
            )
        return GodotWeights(game, 0, self.content, "clip", 0, deterministic, self._width)

    def as_game(self, name: str, action_space: Any) -> BehaviorSpec:
        """Describe a game that the model fits, from the actions that it declares."""
        observed = {key: {"space": "box", "size": [size]} for key, size in self._sizes.items()}
        try:
            return AgentGroup(name, [0], observed, action_space, NEW).spec
        except (AttributeError, BadMessage, LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"{self._source} is from godot-rl, and does not describe its actions. Give what "
                "the game's get_action_space() returns as action_space, such as "
                "{'move': {'size': 2, 'action_type': 'continuous'}}."
            ) from error


class OurGodotModel:
    """A model of playfleet's. Its inner policy is played, unless the plugin would misread it."""

    suffix = ".onnx"

    def __init__(self, policy: AdaptedModel, source: str) -> None:
        self.content, self.spec = policy.content, policy.spec
        self._policy, self._source = policy, source

    def fits(self, game: BehaviorSpec) -> bool:
        """Whether the policy has the game's observations and actions."""
        return self._policy.fits(game)

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """Return what a worker plays. Raises PlayfleetError if the plugin would misread it."""
        if game.plugin in PLUGINS:
            self._check_reading(game)
        return self._policy.weights(game, deterministic)

    def _check_reading(self, game: BehaviorSpec) -> None:
        if game.actions.branches and game.plugin != (self.spec.plugin or NEW):
            age = "before" if game.plugin == OLD else "since"
            raise PlayfleetError(
                f"{game.name}: the game's Godot plugin is from {age} April 2024, and would misread "
                f"the discrete actions of {self._source}. Write it again, with "
                f"`playfleet export RUN --plugin {game.plugin}`."
            )
        ours, theirs = ([h.leaf.name for h in Spaces.of(spec).heads] for spec in (self.spec, game))
        if ours != theirs and sorted(ours) == sorted(theirs):
            raise PlayfleetError(
                f"{game.name}: the game declares its actions as {', '.join(theirs)}, and would "
                f"misread {self._source}. Have get_action_space() list them as {', '.join(ours)}."
            )


@dataclass(frozen=True, slots=True)
class GodotWeights(ModelFile):
    """A godot-rl model, as it is sent to a worker."""

    width: int  # of its output

    def open_policy(self, rng: np.random.Generator) -> "_GodotInference":
        """Make the policy that runs the model as the plugin does."""
        return _GodotInference(self, rng)


class _GodotInference:
    def __init__(self, weights: GodotWeights, rng: np.random.Generator) -> None:
        self.notices: list[str] = []
        self._actions, self._spaces = weights.spec.actions, Spaces.of(weights.spec)
        self._rng = None if weights.deterministic else rng
        self._reader = OutputReader.for_width(
            self._spaces.heads, weights.spec.plugin, weights.width
        )
        self._session = graph.open_session(weights.graph)
        self._inputs = {each.name for each in self._session.get_inputs()}

    def act(self, observations: Observations, allowed: Bools | None, memory: Floats) -> Decisions:
        """Run the model for one agent at a time, as the plugin does. It may take no more."""
        agents, sent = len(memory), {}
        for leaf, values in zip(self._spaces.observed, observations, strict=True):
            if isinstance(leaf, Choices):  # it is one-hot for our own policies
                values = values.argmax(axis=1, keepdims=True).astype(np.float32)
            if leaf.name in self._inputs:
                sent[leaf.name] = values
        rows = [{name: x[[agent]] for name, x in sent.items()} for agent in range(agents)]
        output = np.nan_to_num(np.concatenate([_run(self._session, row) for row in rows]))

        continuous = np.empty((agents, self._actions.continuous), np.float32)
        discrete = np.empty((agents, len(self._actions.branches)), np.int64)
        chosen = self._reader.read(output, self._rng)
        for head, values in zip(self._spaces.heads, chosen, strict=True):
            table = continuous if isinstance(head.leaf, Box) else discrete
            table[:, head.columns] = values.reshape(agents, -1)
        log_probs = np.zeros((agents, self._actions.heads), np.float32)
        return Decisions(continuous, discrete, log_probs, memory, Actions(continuous, discrete))


def _run(session: Any, observation: dict[str, Floats]) -> Floats:
    (output,) = session.run([OUTPUT], observation | {STATE_IN: np.ones(1, np.float32)})
    return np.asarray(output, np.float32).reshape(1, -1)
