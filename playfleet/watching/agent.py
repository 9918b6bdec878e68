"""Picks out one agent of a game, whose episodes are counted and whose camera is shown."""

from dataclasses import dataclass

from playfleet.core.engine import Exchange, Reports

_Key = tuple[str, int, int]  # behavior, team and id


@dataclass(frozen=True, slots=True)
class EpisodeEnd:
    """The end of one of the watched agent's episodes."""

    behavior: str
    total_return: float  # own and group
    length: int


class WatchedAgent:
    """The game's first agent. Where each episode has a new id, the next new agent succeeds it."""

    def __init__(self, behavior: str | None = None) -> None:
        """`behavior` limits the choice to that behavior's agents."""
        self.rows: list[tuple[Reports, int]] = []  # its reports in the last exchange
        self._behavior = behavior
        self._key: _Key | None = None
        self._seen: set[_Key] = set()
        self._total, self._length = 0.0, 0  # of the episode under way

    def observe(self, exchange: Exchange) -> EpisodeEnd | None:
        """Take in an exchange. Returns the agent's episode, if that has ended in it."""
        self.rows, end = [], None
        if exchange.after_gap:
            self._total, self._length = 0.0, 0
        for reports in exchange.reports:
            if (row := self._row_in(reports)) is None:
                continue
            self.rows.append((reports, row))
            if self._length:  # an episode's first report follows no action
                group = 0 if reports.group_rewards is None else reports.group_rewards[row]
                self._total += float(reports.rewards[row] + group)
            if reports.deciding:
                self._length += 1
            elif self._length:
                end = EpisodeEnd(reports.spec.name, self._total, self._length)
                self._total, self._length = 0.0, 0
        return end

    def _row_in(self, reports: Reports) -> int | None:
        if self._behavior not in (None, reports.spec.name):
            return None
        keys = [(reports.spec.name, reports.team, agent) for agent in reports.ids]
        if reports.deciding:
            if not self._length and self._key not in keys:
                self._key = next((key for key in keys if key not in self._seen), self._key)
                self._behavior = reports.spec.name
            self._seen.update(keys)
        return keys.index(self._key) if self._key in keys else None
