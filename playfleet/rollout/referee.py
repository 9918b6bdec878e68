"""Counts the games of a match, however many agents a team has, and says who won each.

A game is followed through one team. Its agents are those of one arena, or else of one group, or
else a single agent. It is over when the last of them has ended, and those tell the result.
Nothing here assumes that the teams act in the same exchanges.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import compress
from statistics import fmean

from playfleet.core.engine import Reports
from playfleet.core.lease import Episode, FragmentInfo
from playfleet.rollout.behavior_rollout import match_results
from playfleet.rollout.nan_filter import NonFiniteMask
from playfleet.rollout.slots import QuotaSlots

Agent = tuple[str, int, int]  # behavior, team and id


@dataclass(slots=True, eq=False)
class _Game:
    key: Hashable
    counted: bool
    whole: bool = True  # no agent has sent NaN or infinity
    playing: int = 0  # agents
    decisions: int = 0
    results: list[float | None] = field(default_factory=list)  # of the agents that ended last


class Referee:
    """Reports the first games of each slot, as `QuotaSlots` does with an evaluation's episodes."""

    def __init__(self, generation: int) -> None:
        self._slots = QuotaSlots(generation)
        self._games: dict[Hashable, _Game] = {}
        self._game_of: dict[Agent, _Game] = {}
        self._ending: dict[Hashable, _Game] = {}  # those with ends in the present exchange
        self._finished: list[Episode] = []
        self._decisions = 0

    @property
    def remaining(self) -> int:
        """How many games of the quota have yet to end."""
        return self._slots.remaining

    def set_quota(self, games: int) -> None:
        """Set how many more games are to be reported."""
        self._slots.set_quota(games)

    def on_decision(
        self, reports: Reports, non_finite: NonFiniteMask | None, exchange: int
    ) -> None:
        """Note that these agents of the followed team act. That may begin their games."""
        for row, agent in enumerate(_agents(reports)):
            if (game := self._game_of.get(agent)) is None:
                key = _game_key(reports, row)
                if key not in self._games:
                    self._games[key] = _Game(key, self._slots.begin(key, True, exchange))
                game = self._game_of[agent] = self._games[key]
                game.playing += 1
            game.decisions += 1
        self._decisions += len(reports.ids)
        self._spoil(reports, non_finite)

    def on_ends(self, reports: Reports, non_finite: NonFiniteMask | None) -> None:
        """Note that these agents, of any team, have ended their episodes."""
        self._spoil(reports, non_finite)
        for agent, result in zip(_agents(reports), match_results(reports), strict=True):
            if game := self._game_of.pop(agent, None):
                game.playing -= 1
                game.results.append(result)
                self._ending[game.key] = game

    def settle(self) -> None:
        """After an exchange's ends, close the games that have no agents left."""
        for game in self._ending.values():
            results, game.results = game.results, []
            if game.playing:
                continue
            del self._games[game.key]
            start = self._slots.end(game.key, game.whole)
            if start and game.counted and game.whole:
                truncated = all(result is None for result in results)
                self._finished.append(
                    Episode(0, 0, 0, game.decisions, truncated, _verdict(results), start=start)
                )
        self._ending = {}

    def forget_games(self) -> None:
        """Drop the games under way, after a reset or an engine's end."""
        self._games, self._game_of = {}, {}
        self._slots.reset()

    def take(self) -> FragmentInfo:
        """Remove the games that can be reported, as episodes with a result."""
        games = self._slots.release(self._finished)
        info = FragmentInfo(self._decisions, games, agents=len(self._games))
        self._finished, self._decisions = [], 0
        return info

    def _spoil(self, reports: Reports, non_finite: NonFiniteMask | None) -> None:
        for agent in compress(_agents(reports), non_finite.any_value) if non_finite else ():
            if game := self._game_of.get(agent):
                game.whole = False


def _agents(reports: Reports) -> list[Agent]:
    return [(reports.spec.name, reports.team, each) for each in reports.ids]


def _game_key(reports: Reports, row: int) -> Hashable:
    if reports.arenas is not None:
        return "arena", reports.arenas[row]
    if reports.groups is not None and reports.groups[row]:
        return "group", int(reports.groups[row])
    return "agent", reports.spec.name, reports.ids[row]


def _verdict(results: list[float | None]) -> float:
    """Return 1, 0.5 or 0, by the majority. A game that was cut short undecided is a draw."""
    points = fmean(0.5 if result is None else result for result in results)
    return 0.5 if points == 0.5 else float(points > 0.5)
