"""Finds NaN and infinity in what a game reports, before anything else sees them."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from playfleet.core.arrays import Bools
from playfleet.core.engine import EngineGone, Reports
from playfleet.core.incident import Incident, Kind

# A behavior's data is judged over at least this many agents' reports, in this many batches.
TRIAL_REPORTS, TRIAL_BATCHES = 1000, 50


@dataclass(frozen=True, slots=True)
class NonFiniteMask:
    """Which agents of a batch sent a bad number."""

    anything: Bools
    observation: Bools


@dataclass(slots=True)
class _Trial:
    batches: int = 0
    reports: int = 0
    bad: int = 0


class NanFilter:
    """Watches one life of one engine. The first fault of each sensor or reward is an incident."""

    def __init__(self, engine: int) -> None:
        self._engine = engine
        self._first: dict[tuple[str, str], Incident] = {}
        self._trials: dict[str, _Trial] = {}
        self.incidents: list[Incident] = []
        self.discarded: Counter[Kind] = Counter()

    def check(self, reports: Reports) -> tuple[Reports, NonFiniteMask | None]:
        """The reports with zeros for a spoiled agent's observations, and who was spoiled.

        Raises EngineGone when most of a behavior's data is bad.
        """
        arrays = [reports.rewards, *reports.observations]
        if reports.group_rewards is not None:
            arrays.append(reports.group_rewards)
        if all(map(_is_finite, arrays)):
            self._judge(reports, 0)
            return reports, None
        spoiled = self._locate(reports)
        self._judge(reports, int(spoiled.anything.sum()))
        observations = [array.copy() for array in reports.observations]
        for array in observations:
            array[spoiled.observation] = 0
        return replace(reports, observations=observations), spoiled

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

    def _judge(self, reports: Reports, bad: int) -> None:
        name = reports.spec.name
        trial = self._trials.get(name) or self._trials.setdefault(name, _Trial())
        trial.batches += 1
        trial.reports += len(reports.ids)
        trial.bad += bad
        if trial.reports < TRIAL_REPORTS or trial.batches < TRIAL_BATCHES:
            return
        del self._trials[name]
        if 2 * trial.bad > trial.reports:
            source, first = next((s, i) for (b, s), i in self._first.items() if b == name)
            message = (
                f"Engine {self._engine} sends mostly bad data: {trial.bad} of the last "
                f"{trial.reports} reports of {name} held NaN or infinity, first in its {source}."
            )
            raise EngineGone(Incident(first.kind, message, first.evidence))


def _is_finite(array: np.ndarray) -> bool:
    """A sum of squares is the quickest look, and fails only for what deserves a second."""
    if array.dtype == np.uint8 or math.isfinite(np.vdot(array, array)):
        return True
    return bool(np.isfinite(array).all())
