"""Finds NaN and infinity in what a game reports, before anything else sees them."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from playfleet.core.arrays import Bools
from playfleet.core.engine import EngineGone, Reports
from playfleet.core.incident import Incident, Kind

# The share of bad data is measured over at least this many agents' reports, and this many batches.
WINDOW_REPORTS, WINDOW_BATCHES = 1000, 50


@dataclass(frozen=True, slots=True)
class NonFiniteMask:
    """Which agents of a batch sent NaN or infinity: in any value, and in an observation."""

    any_value: Bools
    observation: Bools


@dataclass(slots=True)
class _Window:
    """Counts one behavior's reports, and the bad ones among them, since the last check."""

    batches: int = 0
    reports: int = 0
    bad: int = 0


class NanFilter:
    """Checks the reports of one engine process for NaN and infinity.

    The first bad value of each sensor or reward is an incident. Later ones are only counted.
    """

    def __init__(self, engine: int) -> None:
        self._engine = engine
        self._first: dict[tuple[str, str], Incident] = {}
        self._windows: dict[str, _Window] = {}
        self.incidents: list[Incident] = []
        self.discarded: Counter[Kind] = Counter()

    def check(self, reports: Reports) -> tuple[Reports, NonFiniteMask | None]:
        """Return the reports with bad observations zeroed, and a mask if any value was bad.

        Raises EngineGone when most of a behavior's data is bad.
        """
        arrays = [reports.rewards, *reports.observations]
        if reports.group_rewards is not None:
            arrays.append(reports.group_rewards)
        if all(map(_is_finite, arrays)):
            self._check_bad_fraction(reports, 0)
            return reports, None
        non_finite = self._locate(reports)
        self._check_bad_fraction(reports, int(non_finite.any_value.sum()))
        observations = [array.copy() for array in reports.observations]
        for array in observations:
            array[non_finite.observation] = 0
        return replace(reports, observations=observations), non_finite

    def _locate(self, reports: Reports) -> NonFiniteMask:
        observation, reward = np.zeros((2, len(reports.ids)), bool)
        for index, array in enumerate(reports.observations):
            name = reports.spec.sensors[index].name
            source = f"sensor {index} ({name})" if name else f"sensor {index}"
            observation |= self._find(reports, array, Kind.BAD_OBSERVATION, source)
        reward |= self._find(reports, reports.rewards, Kind.BAD_REWARD, "reward")
        if reports.group_rewards is not None:
            reward |= self._find(reports, reports.group_rewards, Kind.BAD_REWARD, "group reward")
        return NonFiniteMask(observation | reward, observation)

    def _find(self, reports: Reports, array: np.ndarray, kind: Kind, source: str) -> Bools:
        places = np.argwhere(~np.isfinite(array))
        agents = np.zeros(len(array), bool)
        agents[places[:, 0]] = True
        if len(places):
            self.discarded[kind] += int(agents.sum())
            if (key := (reports.spec.name, source)) not in self._first:
                self._first[key] = self._incident(reports, array, places[0].tolist(), kind, source)
                self.incidents.append(self._first[key])
        return agents

    def _incident(
        self, reports: Reports, array: np.ndarray, place: list[int], kind: Kind, source: str
    ) -> Incident:
        row, *index = place
        value = "NaN" if np.isnan(array[tuple(place)]) else "infinity"
        where = (
            f"at index {', '.join(map(str, index))} of {source}" if index else f"as its {source}"
        )
        facts = {
            "engine": self._engine,
            "behavior": reports.spec.name,
            "team": reports.team,
            "agent": reports.ids[row],
            "source": source,
            "index": index,
            "values": np.array2string(np.asarray(array[row]), threshold=2000),
        }
        return Incident(
            kind,
            f"Engine {self._engine}: agent {reports.ids[row]} of {reports.spec.name} sent {value} "
            f"{where}, so its episode was cut there.",
            {"numbers.json": json.dumps(facts, indent=2).encode()},
        )

    def _check_bad_fraction(self, reports: Reports, bad: int) -> None:
        name = reports.spec.name
        window = self._windows.get(name) or self._windows.setdefault(name, _Window())
        window.batches += 1
        window.reports += len(reports.ids)
        window.bad += bad
        if window.reports < WINDOW_REPORTS or window.batches < WINDOW_BATCHES:
            return
        del self._windows[name]
        if 2 * window.bad > window.reports:
            source, first = next((s, i) for (b, s), i in self._first.items() if b == name)
            message = (
                f"Engine {self._engine} sends mostly bad data: {window.bad} of the last "
                f"{window.reports} reports of {name} held NaN or infinity, first in its {source}."
            )
            raise EngineGone(Incident(first.kind, message, first.evidence))


def _is_finite(array: np.ndarray) -> bool:
    """Test by a sum of squares, which is fastest, and look closer only if that is not finite."""
    if array.dtype == np.uint8 or math.isfinite(np.vdot(array, array)):
        return True
    return bool(np.isfinite(array).all())
