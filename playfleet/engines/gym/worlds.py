"""An engine's environments, stepped together: one vector environment, or many copies."""

import re
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from playfleet.core.engine import Actions, Answer, Sampler
from playfleet.core.errors import UsageError
from playfleet.engines.gym import naming
from playfleet.engines.gym.kinds import MASK, Kind
from playfleet.engines.gym.orders import Orders, Told
from playfleet.settings.plugins import load_source


class World(ABC):
    kinds: list[Kind]

    def __init__(self, orders: Orders) -> None:
        self._parameters, self._rng = orders.parameters, np.random.default_rng(orders.seed)

    @abstractmethod
    def reset(self) -> list[Told]: ...

    @abstractmethod
    def step(self, actions: list[Actions]) -> list[Told]: ...

    @abstractmethod
    def close(self) -> None: ...

    def obey(self, answer: Answer) -> list[Told]:
        if answer.parameters is not None:
            self._parameters = answer.parameters
        return self.reset() if answer.reset else self.step(answer.actions)

    def options(self) -> dict[str, float] | None:
        """For a reset: the environment parameters, drawn anew."""
        return {name: self._draw(each) for name, each in self._parameters.items()} or None

    def _draw(self, given: float | Sampler) -> float:
        if not isinstance(given, Sampler):
            return given
        if given.kind == "gaussian":
            return float(self._rng.normal(given.values[0], given.values[1]))
        ranges = np.reshape(given.values, (-1, 2))
        widths = ranges[:, 1] - ranges[:, 0] + 1e-30
        return float(self._rng.uniform(*self._rng.choice(ranges, p=widths / widths.sum())))


class Vector(World):
    """A vector environment. The step after an episode's end only resets that copy."""

    def __init__(self, env: VectorEnv[Any, Any, Any], orders: Orders) -> None:
        super().__init__(orders)
        self._env = env
        self._seed: int | None = orders.seed * env.num_envs
        name = naming.title(orders.reference)
        self.kinds = [Kind(name, env.single_observation_space, env.single_action_space)]
        self._everyone = list(range(env.num_envs))
        self._deciding: Any = slice(None)
        spec = self.kinds[0].spaces.spec.actions
        self._actions = Actions(
            np.zeros((env.num_envs, spec.continuous), np.float32),
            np.zeros((env.num_envs, len(spec.branches)), np.int64),
        )

    def reset(self) -> list[Told]:
        observations, _ = self._env.reset(seed=self._seed, options=self.options())
        self._seed, nobody = None, np.zeros(len(self._everyone), bool)
        return self._tell(observations, nobody, nobody, nobody)

    def step(self, actions: list[Actions]) -> list[Told]:
        for given in actions:  # none, if every episode has just ended
            self._actions.continuous[self._deciding] = given.continuous
            self._actions.discrete[self._deciding] = given.discrete
        return self._tell(*self._env.step(self.kinds[0].batched_actions(self._actions))[:4])

    def close(self) -> None:
        self._env.close()

    def _tell(self, batch: Any, rewards: Any, terminated: Any, truncated: Any) -> list[Told]:
        """All are copied, since an environment may fill the same arrays at its next step."""
        seen, rewards = self.kinds[0].batched_observations(batch), np.array(rewards, np.float32)
        allowed = np.array(batch[MASK], bool) if self.kinds[0].masked else None
        ended = np.logical_or(terminated, truncated)
        if not np.count_nonzero(ended):
            self._deciding = slice(None)
            return [(0, self._everyone, seen, rewards, None, allowed)]
        rows, self._deciding = ended.nonzero()[0], (~ended).nonzero()[0]
        cut = np.logical_not(terminated)[rows]
        told: list[Told] = [(0, rows.tolist(), [s[rows] for s in seen], rewards[rows], cut, None)]
        if len(rows := self._deciding):
            allowed = None if allowed is None else allowed[rows]
            told.append((0, rows.tolist(), [s[rows] for s in seen], rewards[rows], None, allowed))
        return told


class _Row(NamedTuple):
    copy: int
    agent: Any
    observation: Any
    reward: float
    truncated: bool | None  # None while its episode goes on
    info: Mapping[str, Any]


class Copies(World):
    """Environments with PettingZoo's parallel API. `runner_0` and `runner_1` are of one kind."""

    def __init__(self, envs: list[Any], orders: Orders) -> None:
        super().__init__(orders)
        self._envs = envs
        self._seeds = {copy: orders.seed * len(envs) + copy for copy in range(len(envs))}
        self.kinds, self._kind_of = _sort_agents(envs[0])
        self._numbers = {agent: number for number, agent in enumerate(self._kind_of)}
        self._deciding: list[list[_Row]] = []

    def reset(self) -> list[Told]:
        return self._tell([row for copy in range(len(self._envs)) for row in self._begin(copy)])

    def step(self, actions: list[Actions]) -> list[Told]:
        moves: list[dict[Any, Any]] = [{} for _ in self._envs]
        for asking, given in zip(self._deciding, actions, strict=True):
            kind = self.kinds[self._kind_of[asking[0].agent]]
            for row, action in zip(asking, kind.actions(given), strict=True):
                moves[row.copy][row.agent] = action
        return self._tell([row for each in enumerate(moves) for row in self._advance(*each)])

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, copy: int) -> list[_Row]:
        env = self._envs[copy]
        seen, infos = env.reset(seed=self._seeds.pop(copy, None), options=self.options())
        return [_Row(copy, a, seen[a], 0.0, None, infos.get(a, {})) for a in env.agents]

    def _advance(self, copy: int, moves: dict[Any, Any]) -> list[_Row]:
        env, rows = self._envs[copy], []
        seen, rewards, terminated, truncated, infos = env.step(moves)
        for agent in moves | dict.fromkeys(env.agents):
            ended = terminated.get(agent) or truncated.get(agent)
            cut = not terminated.get(agent) if ended else None
            reward, info = float(rewards.get(agent, 0)), infos.get(agent, {})
            last = self._last_seen(copy, agent) if ended and agent not in seen else seen[agent]
            rows.append(_Row(copy, agent, last, reward, cut, info))
        if any(row.truncated is None for row in rows):
            return rows
        # An environment may reuse its arrays for the next episode's first observation.
        ends = [row._replace(observation=deepcopy(row.observation)) for row in rows]
        return ends + self._begin(copy)

    def _last_seen(self, copy: int, agent: Any) -> Any:
        asked = (row for rows in self._deciding for row in rows)
        return next(row.observation for row in asked if (row.copy, row.agent) == (copy, agent))

    def _tell(self, rows: list[_Row]) -> list[Told]:
        groups: dict[tuple[bool, int], list[_Row]] = defaultdict(list)
        for row in rows:
            groups[row.truncated is None, self._kind_of[row.agent]].append(row)
        ordered = sorted(groups.items())
        self._deciding = [group for (deciding, _), group in ordered if deciding]
        return [self._told(index, group, deciding) for (deciding, index), group in ordered]

    def _told(self, index: int, rows: list[_Row], deciding: bool) -> Told:
        kind, masks = self.kinds[index], None
        if deciding and len(kind.spaces.spec.actions.branches) == 1:
            masks = [(row.observation if kind.masked else row.info).get(MASK) for row in rows]
        return (
            index,
            [row.copy * len(self._numbers) + self._numbers[row.agent] for row in rows],
            kind.observations([row.observation for row in rows]),
            np.array([row.reward for row in rows], np.float32),
            None if deciding else np.array([row.truncated for row in rows]),
            np.array(masks, bool) if masks and all(m is not None for m in masks) else None,
        )


class _Alone:
    """A Gymnasium environment as a parallel one with a single agent."""

    def __init__(self, env: gymnasium.Env[Any, Any], name: str) -> None:
        self._env, self._name = env, name
        self.agents = self.possible_agents = [name]
        self.close = env.close

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        return self._env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        return self._env.action_space

    def reset(self, **keywords: Any) -> list[dict[str, Any]]:
        return [{self._name: part} for part in self._env.reset(**keywords)]

    def step(self, actions: dict[str, Any]) -> list[dict[str, Any]]:
        return [{self._name: part} for part in self._env.step(actions[self._name])]


def make_world(orders: Orders) -> World:
    source, name = naming.split(orders.reference)
    sys.path.append(str(Path.cwd()))  # for a package that lies there
    module = load_source(source, orders.reference) if source else None
    make: Callable[[], Any]
    if callable(factory := getattr(module, name, None)):
        make = partial(factory, **orders.keywords)
    elif module and name.isidentifier() and name not in gymnasium.registry:
        raise UsageError(f"--env {orders.reference}: {source} has no function {name}.")
    else:
        make = partial(gymnasium.make, name, **orders.keywords)
        # A vector environment restarts episodes by itself, and so cannot be given options.
        if gymnasium.spec(name).vector_entry_point and not orders.parameters:
            native = gymnasium.make_vec(name, orders.copies, **orders.keywords)
            if _resets_on_the_next_step(native):
                return Vector(native, orders)
            native.close()
    return _world_of(make, orders)


def _world_of(make: Callable[[], Any], orders: Orders) -> World:
    first = make()
    if isinstance(first, VectorEnv) and _resets_on_the_next_step(first):
        return Vector(first, orders)
    parallel = hasattr(first, "possible_agents") and not hasattr(first, "agent_iter")
    if not parallel and not isinstance(first, gymnasium.Env):
        raise UsageError(
            f"--env {orders.reference} gives a {type(first).__name__}. Return a gymnasium.Env, "
            "a vector one with NEXT_STEP autoreset, or PettingZoo's parallel_env()."
        )
    envs = [first, *(make() for _ in range(orders.copies - 1))]
    name = naming.title(orders.reference)
    return Copies(envs if parallel else [_Alone(env, name) for env in envs], orders)


def _resets_on_the_next_step(env: VectorEnv[Any, Any, Any]) -> bool:
    mode = env.metadata.get("autoreset_mode", "NextStep")
    return str(getattr(mode, "value", mode)) == "NextStep"


def _sort_agents(env: Any) -> tuple[list[Kind], dict[Any, int]]:
    """Namesakes share a kind if they share their spaces. Otherwise each has its own."""
    namesakes: dict[str, list[Any]] = defaultdict(list)
    for agent in env.possible_agents:
        namesakes[re.sub(r"_?\d+$", "", str(agent)) or "agent"].append(agent)
    kinds, kind_of = [], {}
    for name, agents in namesakes.items():
        pairs = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
        alike = all(pair == pairs[0] for pair in pairs)
        for agent, pair in zip(agents, pairs, strict=True):
            if agent is agents[0] or not alike:
                kinds.append(Kind(name if alike and len(agents) > 1 else str(agent), *pair))
            kind_of[agent] = len(kinds) - 1
    return kinds, kind_of
