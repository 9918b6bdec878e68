"""Follows the infos of a vector environment's copies, a whole column at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Bools
from playfleet.engines.gym.vector_masks import in_info
from playfleet.engines.support.infos import LARGEST, EpisodeInfos, InfoKeys, columns_in

_FINAL_INFO = "final_info"


class VectorInfos:
    """Does for all copies at once what `EpisodeInfos` does for one agent."""

    def __init__(self, keys: InfoKeys, copies: int) -> None:
        self._keys, self._copies = keys, copies
        self._columns: dict[str, NDArray[np.float64]] = {}  # last, total and count, as [3, copy]
        self._one_by_one = EpisodeInfos(keys)  # for infos that come as a dict for each copy

    def add(self, info: Any, playing: Bools, ended: Bools, same_step: bool) -> None:
        """Take a step's info for the `playing` copies.

        A copy that is reset in the `same_step` has the info of its last step under `final_info`,
        and that of the reset in its place.
        """
        finals = in_info(info, _FINAL_INFO) if same_step and ended.any() else None
        self._add(info, playing if finals is None else playing & ~ended, ended)
        if finals is not None:
            self._add(finals, playing & ended, ended)

    def end(self, copies: list[int]) -> list[dict[str, float] | None]:
        """Return the statistics of these copies' episodes, and begin their next."""
        episodes = [self._one_by_one.end(copy) or {} for copy in copies]
        for key, columns in self._columns.items():
            for episode, figures in zip(episodes, columns[:, copies].T.tolist(), strict=True):
                if figures[2]:
                    episode |= self._keys.statistics(key, *figures)
            columns[:, copies] = 0
        return [episode or None for episode in episodes]

    def forget(self) -> None:
        """Forget the episodes under way, after a reset."""
        self._columns.clear()
        self._one_by_one.forget()

    def _add(self, info: Any, rows: Bools, ended: Bools) -> None:
        if not isinstance(info, Mapping):
            for copy in rows.nonzero()[0].tolist():
                self._one_by_one.add(copy, info[copy], ended[copy])
            return
        for key, numbers in columns_in(info, self._copies):
            if key not in self._columns:
                if not self._keys.admit(key):
                    continue
                self._columns[key] = np.zeros((3, self._copies))
            given, (last, total, count) = (abs(numbers) < LARGEST) & rows, self._columns[key]
            np.copyto(last, numbers, where=given)
            np.add(total, last, out=total, where=given)
            count += given
            if key not in self._keys.mean_tags and (given > ended).any():
                self._keys.note_before_the_end(key)
