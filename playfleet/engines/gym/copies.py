"""Copies of a PettingZoo or Gymnasium environment, which are stepped and reset one by one."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from playfleet.core.arrays import Bools
from playfleet.core.engine import Actions
from playfleet.core.errors import PlayfleetError
from playfleet.engines.gym.agent_type import AgentType
from playfleet.engines.gym.env_group import EnvGroup, stacked_frames
from playfleet.engines.gym.env_spec import AgentBatch, Ends, EnvSpec
from playfleet.engines.gym.masks import METHOD, ask_for_mask, masks_in
from playfleet.engines.gym.teams import Match, Teams
from playfleet.engines.support.infos import EpisodeInfos
from playfleet.engines.support.reports import as_rewards

MaskMethod = Callable[[Any], Any]  # from an agent to its mask
ByAgent = Mapping[Any, Any]

MAX_STEPS_UNOBSERVED = 100_000  # in a row, in which a copy asks no agent for an action

_SCALARS = (float, int, np.number)


class _Row(NamedTuple):
    """One agent's report from one step."""

    copy: int
    agent: Any
    observation: Any
    reward: float
    truncated: bool | None = None  # None while its episode goes on
    allowed: Bools | None = None
    team: int = 0
    result: float | None = None
    statistics: dict[str, float] | None = None


@dataclass(slots=True)
class _Game:
    """The game that one copy is playing, from its reset until its last agent has ended."""

    match: Match | None  # in self-play
    in_play: dict[Any, Any] = field(default_factory=dict)  # each with its last observation
    earned: dict[Any, float] = field(default_factory=dict)  # rewards that are not yet reported
    ended: set[Any] = field(default_factory=set)  # these play again only once they are observed
    held: dict[Any, _Row] = field(default_factory=dict)  # ends that wait for the match's result
    asks: bool = False  # the last step has asked an agent for an action
    is_over: bool = False


class EnvCopies(EnvGroup):
    """Environments with PettingZoo's parallel API. `runner_0` and `runner_1` share a type.

    Only the agents that a step observes are asked for an action. The others wait, and what they
    earn meanwhile is the reward of their last action.
    """

    def __init__(self, envs: list[Any], env_spec: EnvSpec) -> None:
        super().__init__(env_spec)
        self._envs = envs
        self._seeds = {copy: env_spec.seed * len(envs) + copy for copy in range(len(envs))}
        self.agent_types, self._type_index = _find_agent_types(envs[0], env_spec)
        self._numbers = {agent: number for number, agent in enumerate(self._type_index)}
        behaviors = {
            agent: self.agent_types[index].name for agent, index in self._type_index.items()
        }
        self._teams = Teams(behaviors, env_spec.settings)
        self._games: dict[int, _Game] = {}  # by copy
        self._mask_methods: dict[int, MaskMethod | None] = {}
        self._deciding: list[list[_Row]] = []
        self._infos = [EpisodeInfos(self._info_keys) for _ in envs]

    def reset(self) -> list[AgentBatch]:
        """Reset every copy, and return the first decision requests."""
        rows = [row for copy in range(len(self._envs)) for row in self._advance(copy, None)]
        if any(each.masked for each in self.agent_types):  # then expect masks on later turns too
            asked = {self._type_index[row.agent] for row in rows}
            for index, each in enumerate(self.agent_types):
                each.masked |= index not in asked and bool(each.masks.width)
        return self._group_rows(rows)

    def step(self, actions: list[Actions]) -> list[AgentBatch]:
        """Step every copy, and reset each one whose last agent has ended."""
        by_agent: list[dict[Any, Any]] = [{} for _ in self._envs]
        for asking, given in zip(self._deciding, actions, strict=True):
            agent_type = self.agent_types[self._type_index[asking[0].agent]]
            for row, action in zip(asking, agent_type.actions(given), strict=True):
                by_agent[row.copy][row.agent] = action
        return self._group_rows(
            [row for each in enumerate(by_agent) for row in self._advance(*each)]
        )

    def close(self) -> None:
        """Close every copy, even if one of them raises."""
        with ExitStack() as closing:
            for env in self._envs:
                closing.callback(env.close)

    def _advance(self, copy: int, actions: dict[Any, Any] | None) -> list[_Row]:
        """Step a copy, or with None reset it. Go on, with no actions, until an agent is asked."""
        rows, idle_steps = [], 0
        while idle_steps < MAX_STEPS_UNOBSERVED:
            results = self._begin(copy) if actions is None else self._envs[copy].step(actions)
            rows += self._report(copy, *results)
            if (game := self._games[copy]).asks:
                return rows
            actions, idle_steps = None if game.is_over else {}, idle_steps + 1
        raise PlayfleetError(
            f"The environment has observed none of its agents in {idle_steps:,} steps and resets. "
            "Return an observation for each agent that is to act, and remove those that have "
            "ended from `agents`."
        )

    def _begin(self, copy: int) -> tuple[ByAgent, ...]:
        """Reset a copy, and return the results in the form of a step's."""
        env = self._envs[copy]
        observations, infos = env.reset(seed=self._seeds.pop(copy, None), options=self.options())
        if self._teams.players:
            self._teams.meet(infos)
        self._games[copy] = _Game(Match(self._teams) if self._teams.players else None)
        self._infos[copy].forget()
        if copy not in self._mask_methods:
            self._mask_methods[copy] = _mask_method(env)
        return observations, {}, {}, {}, infos

    def _report(
        self,
        copy: int,
        observations: ByAgent,
        rewards: ByAgent,
        terminated: ByAgent,
        truncated: ByAgent,
        infos: ByAgent,
    ) -> list[_Row]:
        """Turn one step's results into requests and ends, and note whether the game is over."""
        game, rows = self._games[copy], []
        in_play, earned, alive = game.in_play, game.earned, dict.fromkeys(self._envs[copy].agents)
        asks = waits = False
        for agent in in_play | alive:
            reward, info = _reward(rewards.get(agent, 0)), infos.get(agent)
            plays_on = agent in alive and not (terminated.get(agent) or truncated.get(agent))
            if earned:
                reward += earned.pop(agent, 0.0)
            if (has_acted := agent in in_play) and isinstance(info, dict) and info:
                self._infos[copy].add(agent, info, not plays_on)
            if plays_on and agent in observations:
                if reward and not has_acted:  # it goes to the first action, to be in the return
                    earned[agent], reward = reward, 0.0
                asks, in_play[agent] = True, observations[agent]
                rows.append(self._request(copy, agent, in_play[agent], reward, info))
            elif plays_on and (has_acted or agent not in game.ended):
                waits, earned[agent] = True, reward
            elif has_acted:
                # An environment may reuse its arrays for the next episode's first observation.
                last = deepcopy(observations.get(agent, in_play.pop(agent)))
                # A game that is cut short may say so only of the agents that it observes.
                cut = truncated.get(agent, not alive and any(truncated.values()))
                end = _Row(copy, agent, last, reward, bool(cut) and not terminated.get(agent))
                rows.append(end._replace(statistics=self._infos[copy].end(agent)))
            if not plays_on:
                game.ended.add(agent)
        game.asks, game.is_over = asks, not (asks or waits)
        return _in_match(game, game.match, rows, rewards, infos) if game.match else rows

    def _request(self, copy: int, agent: Any, observation: Any, reward: float, info: Any) -> _Row:
        agent_type = self.agent_types[self._type_index[agent]]
        if not agent_type.masks.width:
            return _Row(copy, agent, observation, reward)
        masks = agent_type.masks_in(observation) + masks_in(info)
        if method := self._mask_methods[copy]:
            masks.append(method(agent))
        if not masks:
            return _Row(copy, agent, observation, reward)
        agent_type.masked = True
        return _Row(copy, agent, observation, reward, None, agent_type.masks.read(masks))

    def _group_rows(self, rows: list[_Row]) -> list[AgentBatch]:
        """Group rows by agent type and team, with the ended episodes first."""
        groups: dict[tuple[bool, int, int], list[_Row]] = defaultdict(list)
        for row in rows:
            groups[row.truncated is None, self._type_index[row.agent], row.team].append(row)
        ordered = [groups[key] for key in sorted(groups)]
        self._deciding = [group for group in ordered if group[0].truncated is None]
        return list(map(self._to_batch, ordered))

    def _to_batch(self, rows: list[_Row]) -> AgentBatch:
        """Stack rows that share a type and a team, and have either all ended or all not."""
        first, allowed = rows[0], None
        agent_type = self.agent_types[index := self._type_index[first.agent]]
        if any(row.allowed is not None for row in rows):
            everything = np.ones(agent_type.masks.width, bool)
            allowed = np.array([everything if r.allowed is None else r.allowed for r in rows])
        return (
            index,
            first.team,
            [row.copy * len(self._numbers) + self._numbers[row.agent] for row in rows],
            agent_type.observations([row.observation for row in rows]),
            np.array([row.reward for row in rows], np.float32),
            None if first.truncated is None else np.array([row.truncated for row in rows]),
            allowed,
            None if first.truncated is None else _ends(rows),
            [row.copy for row in rows] if self._teams.players else None,
        )


class SingleAgentEnv:
    """Gives a Gymnasium environment PettingZoo's parallel API, with a single agent."""

    def __init__(self, env: gymnasium.Env[Any, Any], name: str) -> None:
        self.env, self._name = env, name
        self.agents = self.possible_agents = [name]
        self.close = env.close

    def observation_space(self, agent: str) -> gymnasium.Space[Any]:
        """Return the environment's space, whichever agent is named."""
        return self.env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space[Any]:
        """Return the environment's space, whichever agent is named."""
        return self.env.action_space

    def reset(self, **keywords: Any) -> list[dict[str, Any]]:
        """Reset, and return the observation and the info, each in a dict by agent."""
        return [{self._name: part} for part in self.env.reset(**keywords)]

    def step(self, actions: dict[str, Any]) -> list[dict[str, Any]]:
        """Step, and return each of Gymnasium's five results in a dict by agent."""
        return [{self._name: part} for part in self.env.step(actions[self._name])]


def _in_match(
    game: _Game, match: Match, rows: list[_Row], rewards: ByAgent, infos: ByAgent
) -> list[_Row]:
    """For self-play, add each row's team, and each ended episode's result.

    An agent's end is held back until the game is over, since its team may still win or lose.
    If the agent returns before that, its episode is rated by the totals so far.
    """
    held, asked = game.held, [row.agent for row in rows if row.truncated is None]
    match.join({agent: infos.get(agent) or {} for agent in asked})
    match.add_rewards({agent: _reward(reward) for agent, reward in rewards.items()})
    if game.is_over:
        match.join_idle(infos)
    ready = []
    for row in rows:
        row = row._replace(team=match.team(row.agent))
        if row.truncated is not None and match.is_rated(row.agent):
            held[row.agent] = row
        else:
            ready.append(row)
    due = list(held) if game.is_over else [agent for agent in asked if agent in held]
    return [held.pop(agent)._replace(result=match.result(agent)) for agent in due] + ready


def _ends(rows: list[_Row]) -> Ends:
    rated = rows[0].result is not None
    results = np.array([row.result for row in rows], np.float32) if rated else None
    return results, [row.statistics for row in rows]


def _reward(given: Any) -> float:
    return float(given if isinstance(given, _SCALARS) else as_rewards(given, 1)[0])


def _mask_method(env: Any) -> MaskMethod | None:
    """Wrap the environment's `action_masks` as a function of the agent, if it has one.

    In a PettingZoo game it either takes an agent, or returns a mask for each agent.
    """
    if isinstance(env, SingleAgentEnv):
        return (lambda _: ask_for_mask(env.env)) if env.env.has_wrapper_attr(METHOD) else None
    owner = env if hasattr(env, METHOD) else getattr(env, "unwrapped", env)
    if not hasattr(owner, METHOD):
        return None
    if callable(method := getattr(owner, METHOD)) and inspect.signature(method).parameters:
        return lambda agent: method(agent)

    def of_agent(agent: Any) -> Any:
        masks = method() if callable(method) else getattr(owner, METHOD)
        by_agent = isinstance(masks, Mapping) and masks.keys() <= set(env.possible_agents)
        return masks.get(agent) if by_agent else masks

    return of_agent


def _find_agent_types(env: Any, env_spec: EnvSpec) -> tuple[list[AgentType], dict[Any, int]]:
    """Return the agent types, and the index of each agent's type.

    Agents whose names differ only in a final number share a type, if their spaces are equal.
    """
    by_name: dict[str, list[Any]] = defaultdict(list)
    for agent in env.possible_agents:
        by_name[re.sub(r"_?\d+$", "", str(agent)) or "agent"].append(agent)
    named, type_index = [], {}
    for name, agents in by_name.items():
        pairs = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
        alike = all(pair == pairs[0] for pair in pairs)
        for agent, pair in zip(agents, pairs, strict=True):
            if agent is agents[0] or not alike:
                named.append((name if alike and len(agents) > 1 else str(agent), pair))
            type_index[agent] = len(named) - 1
    if len(named) == 1:  # a single type of agent takes the config's only behavior
        named = [(env_spec.settings.sole_behavior(name), pair) for name, pair in named]
    layouts, frames = env_spec.settings.fleet_settings.image_layouts, 0
    if isinstance(env, SingleAgentEnv):
        frames = stacked_frames(env.env.has_wrapper_attr, env.env.get_wrapper_attr)
    return [AgentType(name, *pair, layouts, frames) for name, pair in named], type_index
