"""Turn-based games: PettingZoo's agent-environment cycle (AEC), as a parallel game."""

from copy import deepcopy
from typing import Any

Results = list[dict[Any, Any]]


def as_parallel(env: Any) -> Any:
    """Wrap an AEC environment, and return any other as it is."""
    return TurnBasedEnv(env) if hasattr(env, "agent_iter") else env


class TurnBasedEnv:
    """Gives an AEC environment the parallel API. Only the agent whose turn it is is observed.

    An agent's reward is all that it has earned since its last turn, as `last` reports it.
    """

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)  # its agents, spaces and `close`

    def reset(self, **keywords: Any) -> Results:
        """Reset, and return the first agent's observation and all infos, in dicts by agent."""
        self._env.reset(**keywords)
        observations, *_, infos = self._up_to_a_decision()
        return [observations, {**getattr(self._env, "infos", {}), **infos}]

    def step(self, actions: dict[Any, Any]) -> Results:
        """Take a turn. Returns the five results of the next agent, and of any that have ended."""
        self._env.step(actions[self._env.agent_selection])
        return self._up_to_a_decision()

    def _up_to_a_decision(self) -> Results:
        results: Results = [{} for _ in range(5)]
        while self._env.agents:
            agent, last = self._env.agent_selection, self._env.last()
            has_ended = last[2] or last[3]
            for by_agent, part in zip(results, deepcopy(last) if has_ended else last, strict=True):
                by_agent[agent] = part
            if not has_ended:
                break
            if last[0] is None:  # the API allows that for an agent that has ended
                del results[0][agent]
            self._env.step(None)  # which is how the API removes an agent
        return results
