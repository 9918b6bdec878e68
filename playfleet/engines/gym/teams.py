"""Self-play in a PettingZoo game: which team each agent is in, and which team has won."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.settings.schema import RunSettings

TEAM = "team"  # the key in an agent's info


def has_self_play(settings: RunSettings, behavior: str) -> bool:
    """Whether the config gives this behavior `self_play`, by name or by default."""
    block = settings.behaviors.get(behavior) or settings.default_settings
    return bool(block and block.self_play)


def refuse_self_play(settings: RunSettings, behavior: str) -> None:
    """Raise UsageError if the behavior of a single-agent environment has `self_play`."""
    if has_self_play(settings, behavior):
        raise UsageError(
            f"{behavior} has self_play, which needs two teams, and this environment has a single "
            "agent. Remove self_play from the config, or give a PettingZoo game. To "
            "compare policies on it, use `playfleet eval` in place of a match."
        )


class Teams:
    """Assigns agents to teams: by the config, by their infos, or one each if there are two."""

    def __init__(self, behaviors: Mapping[Any, str], settings: RunSettings) -> None:
        """`behaviors` names the behavior of each possible agent. Raises UsageError."""
        self._behaviors, self._configured = behaviors, settings.fleet_settings.teams
        self.players = [agent for agent, name in behaviors.items() if has_self_play(settings, name)]
        self._numbers: dict[str, int] = {}  # of the teams that infos call by a name
        if self.players:
            self._check()

    def meet(self, infos: Mapping[Any, Any]) -> None:
        """Number the teams that a reset's infos name, so that it does not matter who begins."""
        self._number(self._label(agent, infos.get(agent) or {}) for agent in self._behaviors)

    def assign(self, infos: Mapping[Any, Mapping[str, Any]]) -> dict[Any, int]:
        """Return the teams of agents that begin to play. Raises UsageError.

        An agent without self_play needs no team.
        """
        labels = {agent: self._label(agent, info) for agent, info in infos.items()}
        if len(self.players) == 2 and all(labels.get(agent) is None for agent in self.players):
            labels |= {agent: team for team, agent in enumerate(self.players) if agent in labels}
        if lacking := [agent for agent in self.players if labels.get(agent, 0) is None]:
            raise self._refusal(f"no team is given for {_listed(lacking)}")
        given = {agent: label for agent, label in labels.items() if label is not None}
        self._number(given.values())
        return {
            agent: int(label) if _is_number(label) else self._numbers[str(label)]
            for agent, label in given.items()
        }

    def require_two(self, teams: Mapping[Any, int]) -> None:
        """Raise UsageError if every player has been assigned, and all to the same team."""
        if teams.keys() >= set(self.players) and len({teams[each] for each in self.players}) < 2:
            raise self._refusal(f"{_listed(self.players)} are all in one team")

    def _number(self, labels: Iterable[Any]) -> None:
        names = {str(each) for each in labels if each is not None and not _is_number(each)}
        for name in sorted(names):
            self._numbers.setdefault(name, len(self._numbers))

    def _label(self, agent: Any, info: Mapping[str, Any]) -> Any:
        names = str(agent), self._behaviors[agent]
        return next((self._configured[n] for n in names if n in self._configured), info.get(TEAM))

    def _check(self) -> None:
        if len(self.players) == 1:
            (player,) = self.players
            others = [name for agent, name in self._behaviors.items() if agent != player]
            remedy = f"Give self_play to {others[0]} too, or remove it" if others else "Remove it"
            raise UsageError(
                f"{self._behaviors[player]} has self_play, which needs two teams, and {player} is "
                f"the only agent that has it. {remedy}."
            )
        known = {*map(str, self._behaviors), *self._behaviors.values()}
        if unknown := sorted(self._configured.keys() - known):
            raise UsageError(
                f"fleet_settings.teams names '{unknown[0]}', and the game has no such agent or "
                f"behavior. Use these: {_listed(sorted(known))}."
            )

    def _refusal(self, finding: str) -> UsageError:
        first, last = self.players[0], self.players[-1]
        others = sorted({self._behaviors[a] for a in self._behaviors if a not in self.players})
        also = f" An opponent needs self_play too, and {others[0]} has none." if others else ""
        return UsageError(
            f"self_play needs two teams, and {finding}. Under fleet_settings, give each agent or "
            f"behavior one, as in teams: {{{first}: 0, {last}: 1}}, or put '{TEAM}' in each "
            f"agent's info.{also}"
        )


class Match:
    """One game of one copy: its agents' teams, and what each team has earned so far."""

    def __init__(self, teams: Teams) -> None:
        self._teams, self._players = teams, set(teams.players)
        self._team_of: dict[Any, int] = {}
        self._returns: dict[Any, float] = defaultdict(float)  # by agent

    def join(self, infos: Mapping[Any, Mapping[str, Any]]) -> None:
        """Assign teams to those of these agents that are new to this game."""
        if new := {agent: info for agent, info in infos.items() if agent not in self._team_of}:
            self._team_of |= self._teams.assign(new)
            self._teams.require_two(self._team_of)

    def join_idle(self, infos: Mapping[Any, Any]) -> None:
        """At the end, add the players that had a reward and no turn, if their teams are known."""
        for agent in (self._returns.keys() & self._players) - self._team_of.keys():
            with suppress(UsageError):
                self.join({agent: infos.get(agent) or {}})

    def add_rewards(self, rewards: Mapping[Any, float]) -> None:
        """Add each agent's reward to its return, also before its first turn."""
        for agent, reward in rewards.items():
            self._returns[agent] += reward

    def is_rated(self, agent: Any) -> bool:
        """Whether the agent has self_play, so that its episodes need a result."""
        return agent in self._players

    def team(self, agent: Any) -> int:
        """Return the team to report. Agents without self_play are all team 0, and all learn."""
        return self._team_of[agent] if agent in self._players else 0

    def result(self, agent: Any) -> float:
        """Return 1 if the agent's team has the highest total, 0.5 for a tie, and else 0."""
        totals: dict[int, float] = defaultdict(float)
        for each, team in self._team_of.items():
            totals[team] += self._returns[each]
        own = totals.pop(self._team_of[agent])
        best_rival = max(totals.values(), default=own)
        if math.isclose(own, best_rival, rel_tol=1e-6, abs_tol=1e-6):
            return 0.5
        return float(own > best_rival)


def _is_number(label: Any) -> bool:
    return isinstance(label, Integral) and int(label) >= 0


def _listed(agents: list[Any]) -> str:
    more = f" and {len(agents) - 8} more" if len(agents) > 8 else ""
    return ", ".join(map(str, agents[:8])) + more
