"""A policy that the user has written as a Python class, named `path/file.py:Class`."""

import inspect
import itertools
import json
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from playfleet.core.arrays import Bools, Floats, Ints, Observations
from playfleet.core.engine import Actions
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.home import expand_user
from playfleet.core.scratch import Scratch
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.policy.acting import Decisions
from playfleet.rollout.model_file import ModelFile
from playfleet.settings.plugins import load_class

MAX_INSTANCES = 4096  # beyond the agents of one batch; those that have been idle longest then go
_KEYS = 2**24  # an instance's key is kept as its agent's memory, which is a float32


def names_a_class(text: str) -> bool:
    """Whether the text has the form `path/file.py:Class` or `module:Class`."""
    source, _, name = text.rpartition(":")
    is_module = len(source) > 1 and all(part.isidentifier() for part in source.split("."))
    return name.isidentifier() and (source.lower().endswith(".py") or is_module)


class ScriptedNetwork:
    """An `EvalNetwork` that is a class. Its file travels with it, for a cluster's nodes."""

    suffix = ".script"

    def __init__(self, content: bytes) -> None:
        self.content = content
        self.spec = BehaviorSpec(json.loads(content)["reference"], (), ActionSpec())

    @classmethod
    def named(cls, reference: str) -> "ScriptedNetwork":
        """Import and check the class. Raises UsageError."""
        if not callable(getattr(load_class(reference), "act", None)):
            raise UsageError(
                f"'{reference}' has no method act. Add act(self, observation, action_mask), "
                "which returns an action."
            )
        source, _, name = reference.rpartition(":")
        script = {"reference": reference}
        if source.lower().endswith(".py"):
            path = expand_user(source).absolute()
            script = {"reference": f"{path}:{name}", "code": path.read_bytes().decode("latin-1")}
        return cls(json.dumps(script).encode())

    def fits(self, game: BehaviorSpec) -> bool:
        """Only its actions can show that it does not."""
        return True

    def weights(self, game: BehaviorSpec, deterministic: bool) -> "ScriptedWeights":
        """Return what a worker plays."""
        if game.own:
            raise PlayfleetError(
                f"{game.name} is run by the game itself, so no script can play it. Name a run."
            )
        return ScriptedWeights(game, 0, self.content, "clip", 1, deterministic)


@dataclass(frozen=True, slots=True)
class ScriptedWeights(ModelFile):
    """A scripted policy, as it is sent to a worker."""

    def open_policy(self, rng: np.random.Generator) -> "_ScriptedInference":
        """Import the class, from its own file if this machine has that."""
        return _ScriptedInference(self.spec, _import(**json.loads(self.graph)), rng)


def _import(reference: str, code: str | None = None) -> type:
    if code is None:
        return load_class(reference)
    path, _, name = reference.rpartition(":")
    with suppress(OSError):
        if Path(path).read_bytes() == code.encode("latin-1"):  # so that its neighbors are found
            return load_class(reference)
    with Scratch() as folder:
        (folder / "script.py").write_bytes(code.encode("latin-1"))
        return load_class(f"{folder / 'script.py'}:{name}")


class _ScriptedInference:
    """Gives each agent a new instance of the class for each episode, so that it can keep state."""

    def __init__(self, spec: BehaviorSpec, script: type, rng: np.random.Generator) -> None:
        from playfleet.inference.formats import format_of  # which loads Gymnasium

        self.notices: list[str] = []
        self._spec, self._script, self._format = spec, script, format_of(spec)
        offered = {"rng": rng, "behavior": spec.name}
        wanted = inspect.signature(script).parameters
        self._arguments = {name: value for name, value in offered.items() if name in wanted}
        self._instances: OrderedDict[int, Any] = OrderedDict()
        self._count = itertools.count()

    def act(self, observations: Observations, allowed: Bools | None, memory: Floats) -> Decisions:
        agents, actions = len(memory), self._spec.actions
        if allowed is None:
            allowed = np.ones((agents, sum(actions.branches)), bool)
        keys = [int(key) or 1 + next(self._count) % (_KEYS - 1) for key in memory[:, 0]]
        continuous = np.empty((agents, actions.continuous), np.float32)
        discrete = np.empty((agents, len(actions.branches)), np.int64)
        for agent, key in enumerate(keys):
            action = self._ask(key, self._format.observation(observations, agent), allowed[agent])
            continuous[agent], discrete[agent] = self._checked(action, allowed[agent])
        while len(self._instances) > MAX_INSTANCES + agents:
            self._instances.popitem(last=False)
        log_probs = np.zeros((agents, actions.heads), np.float32)
        memory = np.array(keys, np.float32)[:, None]
        return Decisions(continuous, discrete, log_probs, memory, Actions(continuous, discrete))

    def _ask(self, key: int, observation: Any, allowed: Bools) -> Any:
        try:
            if key not in self._instances:
                self._instances[key] = self._script(**self._arguments)
            self._instances.move_to_end(key)
            return self._instances[key].act(observation, allowed.copy())
        except Exception as error:
            raise PlayfleetError(
                f"The script {self._script.__name__} failed with {type(error).__name__}: {error}. "
                "Correct it; --debug shows where."
            ) from error

    def _checked(self, action: Any, allowed: Bools) -> tuple[Floats, Ints]:
        branches = self._spec.actions.branches
        problem = f"which does not fit {self._spec.describe()}"
        with suppress(ValueError, LookupError, TypeError):
            continuous, discrete = self._format.read_action(action)
            choices = discrete.astype(np.int64)
            in_range = (choices == discrete) & (choices >= 0) & (choices < branches)
            if np.isfinite(continuous).all() and in_range.all():
                if allowed[np.cumsum([0, *branches])[:-1] + choices].all():
                    return continuous.clip(-1, 1), choices
                problem = "which the action mask forbids"
        raise PlayfleetError(
            f"The script {self._script.__name__} gave {self._spec.name} the action "
            f"{str(action)[:100]}, {problem}. Correct it."
        )
