"""Turns the numbers in agents' `info` into statistics of their episodes.

An episode gets each key's last value. A key that comes before the end too also gets its mean over
the steps, since a counter calls for the first and a speed for the second.
"""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from playfleet.core.measure import INFO, INFO_MEAN
from playfleet.core.tags import SUCCESS
from playfleet.engines.notices import Notices
from playfleet.engines.spaces import MASK_NAMES

MAX_KEYS = 32  # for each engine, beside `is_success`
MAX_KEY_LENGTH = 100
MAX_DEPTH = 3  # of dicts within dicts
LARGEST = 3.4e38  # TensorBoard stores float32
SUCCESS_KEY = "is_success"

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_PLAIN = (str, list, tuple)  # ruled out early, as the test for a Mapping is slow
_NO_STATISTICS = {  # these keys are a part of some protocol
    *("final_info", "final_obs", "final_observation", "terminal_observation"),
    *("TimeLimit.truncated", "team", *MASK_NAMES),
}


class InfoKeys:
    """The keys of one engine that are recorded, and their tags."""

    def __init__(self, notices: Notices) -> None:
        self._notices = notices
        self._tags: dict[str, str] = {SUCCESS_KEY: SUCCESS}
        self.mean_tags: dict[str, str] = {}

    def admit(self, key: str) -> bool:
        """Whether a key is recorded. Only the first `MAX_KEYS` are."""
        if key not in self._tags:
            if len(self._tags) > MAX_KEYS:
                self._notices.add(
                    f"The game's info has more than {MAX_KEYS} numbers, and only the first become "
                    "statistics. Put those that matter first, and keep ids out of the keys."
                )
                return False
            self._tags[key] = INFO + _printable(key)
        return True

    def note_before_the_end(self, key: str) -> None:
        """Note that a key came in a step that ended no episode, so that it has a mean too."""
        if key != SUCCESS_KEY:
            self.mean_tags[key] = INFO_MEAN + _printable(key)

    def statistics(self, key: str, last: float, total: float, count: float) -> dict[str, float]:
        """Return what a key's values in one episode come to, by tag."""
        values = {self._tags[key]: float(last != 0) if key == SUCCESS_KEY else last}
        if key in self.mean_tags:
            values[self.mean_tags[key]] = total / count
        return values


class EpisodeInfos:
    """Follows the infos of agents that report one by one."""

    def __init__(self, keys: InfoKeys) -> None:
        self._keys = keys
        self._episodes: dict[Hashable, dict[str, list[float]]] = {}  # last, total and count

    def add(self, agent: Hashable, info: Any, ends: bool) -> None:
        """Take the info of an agent's step, which `ends` its episode or not."""
        if isinstance(info, dict) and info:
            self._add(self._episodes.setdefault(agent, {}), info, "", ends)

    def end(self, agent: Hashable) -> dict[str, float] | None:
        """Return the statistics of an agent's episode, if it has any, and begin its next."""
        statistics: dict[str, float] = {}
        for key, figures in self._episodes.pop(agent, {}).items():
            statistics |= self._keys.statistics(key, *figures)
        return statistics or None

    def forget(self) -> None:
        """Forget the episodes under way, after a reset."""
        self._episodes.clear()

    def _add(self, episode: dict[str, list[float]], info: Any, path: str, ends: bool) -> None:
        for name, value in info.items():
            if not isinstance(value, _NUMBERS):
                if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
                    value = value.item()
                else:
                    if _is_nested(name, value, path):
                        self._add(episode, value, f"{path}{name}/", ends)
                    continue
            number = value if isinstance(value, int) else float(value)  # an int may be too large
            if not -LARGEST < number < LARGEST:  # nor is NaN
                continue
            key, number = f"{path}{name}", float(number)
            if figures := episode.get(key):
                figures[0] = number
                figures[1] += number
                figures[2] += 1
            elif _is_statistic(name) and self._keys.admit(key):
                episode[key] = [number, number, 1]
                if not ends:
                    self._keys.note_before_the_end(key)


def _is_statistic(name: Any) -> bool:
    """A leading underscore marks a vector environment's masks, and lets a game opt out."""
    return name not in _NO_STATISTICS and not str(name).startswith("_")


def _is_nested(name: Any, value: Any, path: str) -> bool:
    if isinstance(value, _PLAIN) or not isinstance(value, Mapping):
        return False
    return _is_statistic(name) and path.count("/") < MAX_DEPTH - 1


def _printable(key: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in key[:MAX_KEY_LENGTH])


def columns_in(info: Mapping[Any, Any], copies: int, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the key and the numbers of each of a vector environment's columns, as [copy].

    A copy that did not give the key has NaN.
    """
    for name, values in info.items():
        if not _is_statistic(name):
            continue
        if isinstance(values, np.ndarray):
            if values.size == copies and values.dtype.kind in "biuf":
                numbers, given = values.reshape(copies).astype(float), info.get(f"_{name}")
                if isinstance(given, np.ndarray) and given.shape == numbers.shape:
                    numbers = np.where(given, numbers, np.nan)
                yield f"{path}{name}", numbers
        elif _is_nested(name, values, path):
            yield from columns_in(values, copies, f"{path}{name}/")
