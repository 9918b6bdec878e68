"""`playfleet.load_policy`: a policy that acts in the user's own program, without Ray or torch."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from playfleet.core.arrays import Bools, Floats
from playfleet.core.engine import BadMessage, Reports
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.policy import Weights
from playfleet.engines.godot.playing import GodotModel
from playfleet.engines.gym.agent_type import AgentType
from playfleet.engines.gym.masks import MaskReader
from playfleet.engines.notices import Notices
from playfleet.engines.support.reports import normalize_reports
from playfleet.engines.unity.playing import UnityModel
from playfleet.inference import policies
from playfleet.inference.formats import format_of
from playfleet.inference.networks import EvalNetwork
from playfleet.policy.unreal.acting import UnrealInference
from playfleet.rollout.model_file import InferencePolicy, open_policy
from playfleet.runs.names import file_name


class Policy:
    """One behavior's policy. It takes and gives values as its game does, and keeps the memory."""

    def __init__(self, weights: Weights, seed: int | None = None) -> None:
        self._spec, self._format = weights.spec, format_of(weights.spec)
        self._masks = MaskReader(weights.spec.name, self._format.action_space)
        rng = np.random.default_rng(seed)
        self._network: InferencePolicy = (
            UnrealInference(weights, rng) if weights.spec.own else open_policy(weights, rng)
        )
        self._memories: dict[Hashable, Floats] = {}
        self.behavior: str = weights.spec.name
        self.sampled: bool = not weights.deterministic
        self.memory_size: int = weights.memory_size

    def __repr__(self) -> str:
        return f"<Policy of {self.behavior}: {self._spec.describe()}>"

    def act(
        self,
        observation: Any,
        action_mask: Any = None,
        *,
        agents: Sequence[Hashable] | None = None,
    ) -> Any:
        """Return the action for one observation, or a batch of actions for a batch.

        `action_mask` is true where a choice is allowed. A mask inside the observation is obeyed
        too. `agents` says whose memory each row uses; by default they are 0, 1, 2 and so on.
        """
        try:
            observation = _stacked(observation)
            parts = [np.asarray(part) for part in self._format.parts(observation)]
            is_batch = self._format.is_batch(parts)
            observations = self._format.encode(parts if is_batch else [p[None] for p in parts])
            rows = len(observations[0])
            if any(len(each) != rows for each in observations):
                raise ValueError("its parts have different numbers of rows")
            allowed = self._allowed(observation, action_mask, rows, is_batch)
        except (BadMessage, ValueError, LookupError, TypeError) as error:
            found = f"got {error}" if isinstance(error, BadMessage) else f"{error}."
            raise UsageError(
                f"The policy of {self.behavior} has {self._spec.describe()}, and cannot act on "
                f"this input: {found} Give the observation as its game does."
            ) from error
        if not all(np.isfinite(each).all() for each in observations):
            raise UsageError(
                f"An observation of {self.behavior} holds NaN, infinity, or a choice outside its "
                "range. Correct it in the game."
            )
        ids = list(range(rows) if agents is None else agents)
        if len(set(ids)) != len(ids) or len(ids) != rows:
            raise UsageError(f"agents is {ids}, for {rows} observations. Give each its own name.")
        blank = np.zeros(self.memory_size, np.float32)
        memory = np.array([self._memories.get(agent, blank) for agent in ids], np.float32)
        chosen = self._network.act(observations, allowed, memory)
        if self.memory_size:
            self._memories.update(zip(ids, chosen.memory, strict=True))
        return self._format.action(chosen.actions, slice(None) if is_batch else 0)

    def reset(self, agents: Iterable[Hashable] | None = None) -> None:
        """Clear the memory of these agents, or of all. Call it when their episodes end."""
        for agent in list(self._memories if agents is None else agents):
            self._memories.pop(agent, None)

    def _allowed(self, observation: Any, given: Any, rows: int, is_batch: bool) -> Bools | None:
        """Combine the masks, by the rules that hold in training."""
        if not self._masks.width:
            return None
        masks = [self._as_observed(m, is_batch) for m in self._format.masks_in(observation)]
        if not (masks := masks + ([] if given is None else [given])):
            return None
        if is_batch:
            everyone = np.ones(rows, bool)
            allowed = np.logical_and.reduce(
                [self._masks.read_batch(mask, None, everyone) for mask in masks]
            )
        else:
            allowed = np.array([self._masks.read(masks)])
        reports = Reports(
            self._spec, 0, [*range(rows)], [], np.zeros(rows, np.float32), None, allowed
        )
        normalize_reports(reports, Notices())
        return reports.allowed

    def _as_observed(self, mask: Any, is_batch: bool) -> Any:
        """Read an observed mask: the newest of a stack, and zeros and ones as booleans."""
        if not isinstance(mask, np.ndarray):
            return mask
        if mask.size > self._masks.width * (len(mask) if is_batch else 1):
            mask = mask.take(-1, int(is_batch))
        return mask.astype(bool) if mask.max(initial=0) <= 1 else mask


def load_policy(
    policy: str | Path,
    *,
    behavior: str | None = None,
    sampled: bool = False,
    seed: int | None = None,
    results_dir: str | Path = "results",
    observation_space: Any = None,
    action_space: Any = None,
) -> Policy:
    """Load a run, `RUN@best`, `RUN@STEP`, a checkpoint or a model file, or `random`.

    It takes the most likely action, unless it is `sampled`. `behavior` chooses among several.
    The spaces are for what does not describe its game: `random` and a script need both, and some
    other trainers' models need the `action_space`.
    """
    found = policies.resolve(str(policy), str(results_dir))
    name, network = _choose(found, behavior)
    game = network.spec
    if not found.has_weights:
        if not all(isinstance(each, spaces.Space) for each in (observation_space, action_space)):
            raise UsageError(
                f"{found.name} does not know its game. Give its Gymnasium spaces, as "
                "observation_space and action_space."
            )
        game = AgentType(name, observation_space, action_space).spec
    elif isinstance(network, UnityModel):
        game = network.as_game(name, tuple(map(int, getattr(action_space, "nvec", ()))))
    elif isinstance(network, GodotModel):
        game = network.as_game(name, action_space)
    try:
        weights = network.weights(game, deterministic=not (sampled or game.own))
    except PlayfleetError as error:
        message = str(error).replace("Leave out --deterministic", "Give sampled=True")
        raise UsageError(message.replace("--sampled", "sampled=True")) from error
    return Policy(replace(weights, deterministic=not sampled) if game.own else weights, seed)


def _choose(policy: policies.EvalPolicy, behavior: str | None) -> tuple[str, EvalNetwork]:
    if behavior is None and len(policy.networks) == 1:
        return next(iter(policy.networks.items()))
    if behavior is None or file_name(behavior) not in policy.networks:
        known = ", ".join(f"'{name}'" for name in policy.networks)
        raise UsageError(f"{policy.name} has the behaviors {known}. Choose one with behavior=.")
    return behavior, policy.networks[file_name(behavior)]


def _stacked(observation: Any) -> Any:
    """Turn a list of dicts into a dict of batches, as a vector environment gives them."""
    if not (isinstance(observation, list) and observation and isinstance(observation[0], Mapping)):
        return observation
    columns = {key: [each[key] for each in observation] for key in observation[0]}
    return {
        key: _stacked(values) if isinstance(values[0], Mapping) else np.array(values)
        for key, values in columns.items()
    }
