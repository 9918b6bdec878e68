"""A Gymnasium vector environment, in any autoreset mode.

When it resets a copy by itself it passes no options, so the environment parameters need another
way to each new episode. The first of these that the environment allows is taken:

1. A SyncVectorEnv's copies are in reach, and their `reset` is given the options.
2. We reset the copies that have ended, with Gymnasium's `reset_mask`.
3. Copies that have ended wait, unreported, until all have, and we then reset them together.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import Actions
from playfleet.core.errors import UsageError
from playfleet.engines.gym import naming
from playfleet.engines.gym.agent_type import AgentType
from playfleet.engines.gym.autoreset import NextStepCheck, declared_mode
from playfleet.engines.gym.env_group import EnvGroup, stacked_frames
from playfleet.engines.gym.env_spec import AgentBatch, EnvSpec
from playfleet.engines.gym.teams import refuse_self_play
from playfleet.engines.gym.vector_infos import VectorInfos
from playfleet.engines.gym.vector_masks import (
    BUILT_IN_VECTOR_ENVS,
    VectorMasks,
    copies_have,
    in_info,
    intersect,
)
from playfleet.engines.support.reports import as_rewards, first_allowed
from playfleet.settings.schema import Autoreset

_FINAL_OBSERVATION = ("final_obs", "final_observation")  # since Gymnasium 1.1, and before 1.0


class VectorEnvGroup(EnvGroup):
    """Steps a vector environment, and hides the steps that only reset a copy."""

    def __init__(
        self, env: VectorEnv[Any, Any, Any], env_spec: EnvSpec, mode: Autoreset | None
    ) -> None:
        """`mode` overrides the one that the environment declares."""
        super().__init__(env_spec)
        self._env, copies = env, env.num_envs
        self._seed: int | None = env_spec.seed * copies
        self._agent_type = _agent_type_of(env, env_spec)
        self.agent_types = [self._agent_type]
        self._masks = VectorMasks(env, self._agent_type)
        self._infos = VectorInfos(self._info_keys, copies)
        self._mode = mode or declared_mode(env)
        self._check: NextStepCheck | None = None
        self._passes_options = self._pass_options_to_copies()
        self._resets_copies = self._mode == "disabled" or self._should_reset_async_copies()
        self._all_ids, self._all = list(range(copies)), np.ones(copies, bool)
        self._deciding: Any = slice(None)
        self._resetting = ~self._all  # the next step only resets these
        self._waiting = ~self._all  # for the others to end
        self._observations: Observations = []
        spec = self._agent_type.spaces.spec.actions
        self._actions = Actions(
            np.zeros((copies, spec.continuous), np.float32),
            np.zeros((copies, len(spec.branches)), np.int64),
        )

    def reset(self) -> list[AgentBatch]:
        """Reset all copies, and return their decision requests. Only the first is seeded."""
        batch, info = self._env.reset(seed=self._seed, options=self.options())
        self._seed, self._observations = None, self._agent_type.batched_observations(batch)
        self._resetting = self._waiting = ~self._all
        self._infos.forget()
        if self._mode is None and self._check is None:
            self._check = NextStepCheck(self._observations)
        allowed = self._masks.read(batch, info, self._all)
        return self._request_all(np.zeros(len(self._all), np.float32), allowed)

    def step(self, actions: list[Actions]) -> list[AgentBatch]:
        """Step all copies. Returns the episodes that ended, and then the decision requests."""
        for given in actions:  # none, if every episode has just ended
            self._actions.continuous[self._deciding] = given.continuous
            self._actions.discrete[self._deciding] = given.discrete
        if self._all_wait_with(self._resetting):  # the answer may have brought the first parameters
            return self.reset()
        step = self._env.step(self._agent_type.batched_actions(self._actions))
        batch, rewards, terminated, truncated, info = step
        # All are copied, since an environment may fill the same arrays at its next step.
        before, self._observations = (
            self._observations,
            self._agent_type.batched_observations(batch),
        )
        rewards = as_rewards(rewards, len(self._all))
        ended = np.logical_or(terminated, truncated).reshape(self._all.shape)
        if self._check and ended.any() and _finals_in(info) is not None:
            self._mode, self._check = "same_step", None
        elif self._check:
            self._check.check(self._resetting, before, self._observations, rewards, ended)
        if info:
            playing = ~(self._resetting | self._waiting)
            self._infos.add(info, playing, ended, same_step=self._mode == "same_step")
        if not np.count_nonzero(ended) and not np.count_nonzero(self._waiting):
            self._resetting = ended
            return self._request_all(rewards, self._masks.read(batch, info, self._all))
        batches: list[AgentBatch] = []
        if len(rows := (ended & ~self._waiting).nonzero()[0]):
            is_truncated = np.logical_not(terminated).reshape(ended.shape)[rows]
            finals = self._final_observations(rows, before, info)
            ids = rows.tolist()
            ends = None, self._infos.end(ids)
            batches.append((0, 0, ids, finals, rewards[rows], is_truncated, None, ends, None))
            rewards[rows] = 0  # for the next episode's first report
        return batches + self._next_requests(batch, info, rewards, ended)

    def close(self) -> None:
        """Close the vector environment, and with it any processes that it has."""
        self._env.close()

    def _next_requests(
        self, batch: Any, info: Any, rewards: Floats, ended: Bools
    ) -> list[AgentBatch]:
        """Return the decision requests after a step in which some copies ended or waited."""
        if self._resets_copies:
            return self._request_all(rewards, self._reset_copies(batch, info, ended))
        if self._all_wait_with(ended):
            return self.reset()
        self._resetting = ~self._all if self._mode == "same_step" else ended
        allowed = self._masks.read(batch, info, ~self._resetting)
        idle = self._resetting | self._waiting
        self._deciding = rows = (~idle).nonzero()[0]
        if allowed is not None:
            finished = self._masks.of_finished(batch, info, self._resetting)
            self._choose_legal_actions(idle, allowed if finished is None else allowed & finished)
            allowed = allowed[rows]
        if not len(rows):
            return []
        observations = [values[rows] for values in self._observations]
        return [(0, 0, rows.tolist(), observations, rewards[rows], None, allowed, None, None)]

    def _request_all(self, rewards: Floats, allowed: Bools | None) -> list[AgentBatch]:
        self._deciding = slice(None)
        return [(0, 0, self._all_ids, self._observations, rewards, None, allowed, None, None)]

    def _choose_legal_actions(self, idle: Bools, allowed: Bools) -> None:
        """Replace an idle copy's repeated action, if its action mask now forbids it."""
        branches, discrete = self._agent_type.spaces.spec.actions.branches, self._actions.discrete
        starts = np.cumsum([0, *branches[:-1]])
        illegal = ~np.take_along_axis(allowed, discrete + starts, axis=1) & idle[:, None]
        discrete[illegal] = first_allowed(allowed, branches)[illegal]

    def _final_observations(self, rows: Any, before: Observations, info: Any) -> Observations:
        if self._mode != "same_step":
            return [values[rows] for values in self._observations]
        if (finals := _finals_in(info)) is None:  # use the previous observation instead
            return [values[rows] for values in before]
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            return self._agent_type.observations([finals[row] for row in rows])
        return [values[rows] for values in self._agent_type.batched_observations(finals)]

    def _reset_copies(self, batch: Any, info: Any, ended: Bools) -> Bools | None:
        """Reset the `ended` copies, keep their new observations, and return all masks."""
        allowed = self._masks.given(batch, info, ~ended)
        options = (self.options() or {}) | {"reset_mask": ended.copy()}
        batch, info = self._env.reset(options=options)
        trusted = isinstance(self._env.unwrapped, BUILT_IN_VECTOR_ENVS)
        for values, fresh in zip(
            self._observations, self._agent_type.batched_observations(batch), strict=True
        ):
            if not trusted and values[~ended].tobytes() != fresh[~ended].tobytes():
                raise UsageError(
                    "The vector environment's autoreset is disabled, and a reset of some copies "
                    "changed the others too. Make its reset() obey options['reset_mask'], or "
                    "correct fleet_settings.autoreset."
                )
            values[ended] = fresh[ended]
        allowed = intersect(allowed, self._masks.given(batch, info, ended))
        return intersect(allowed, self._masks.asked(self._all))

    def _pass_options_to_copies(self) -> bool:
        """Make each copy of a SyncVectorEnv draw the parameters whenever it is reset."""
        base = self._env.unwrapped
        if not (self._parameters and isinstance(base, SyncVectorEnv)):
            return False

        def reset(original: Callable[..., Any], *, options: Any = None, **keywords: Any) -> Any:
            return original(options=(options or {}) | (self.options() or {}), **keywords)

        for copy in base.envs:
            vars(copy)["reset"] = partial(reset, copy.reset)
        return True

    def _should_reset_async_copies(self) -> bool:
        """Whether to reset an AsyncVectorEnv's ended copies ourselves.

        That is needed to pass parameters, and for `action_masks`, which is called on finished
        copies too. It is possible only without a wrapper, which may not survive a partial reset,
        after Gymnasium 1.0, and with shared memory, without which Gymnasium would reset the copy
        again.
        """
        env = self._env
        able = isinstance(env, AsyncVectorEnv) and env.shared_memory
        wanted = self._parameters or self._masks.method
        return bool(able and hasattr(env, "autoreset_mode") and wanted)

    def _all_wait_with(self, ended: Bools) -> bool:
        """Make these copies wait, if an autoreset would miss the parameters.

        Returns whether all copies now wait.
        """
        if self._passes_options or not self._parameters:
            return False
        self._waiting = self._waiting | ended
        return bool(self._waiting.all())


def _agent_type_of(env: VectorEnv[Any, Any, Any], env_spec: EnvSpec) -> AgentType:
    settings = env_spec.settings
    name = settings.sole_behavior(naming.behavior_name(env_spec.reference))
    refuse_self_play(settings, name)
    base: Any = env.unwrapped
    frames = stacked_frames(partial(copies_have, env), lambda key: base.get_attr(key)[0])
    spaces = env.single_observation_space, env.single_action_space
    return AgentType(name, *spaces, settings.fleet_settings.image_layouts, frames)


def _finals_in(info: Any) -> Any:
    found = (in_info(info, key) for key in _FINAL_OBSERVATION)
    return next((finals for finals in found if finals is not None), None)
