"""Plays a game briefly with random actions, to find its behaviors, their ranges and its speed."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import yaml

from playfleet.core.engine import Actions, Answer, Exchange, Reports
from playfleet.core.specs import BehaviorSpec
from playfleet.diagnosis.sensor_monitor import SensorMonitor, monitors_for
from playfleet.engines.launch import Launch
from playfleet.engines.support.guard import start_engine
from playfleet.settings.recommended import recommended_behavior


@dataclass(slots=True)
class SurveyedEpisode:
    """One agent's episode under random play."""

    total_return: float = 0.0
    length: int = 0
    truncated: bool = False


@dataclass(slots=True)
class SurveyedBehavior:
    """What was seen of one behavior."""

    spec: BehaviorSpec
    agents: int = 0  # the most that were in an episode at once
    steps: int = 0  # decisions asked for
    teams: set[int] = field(default_factory=set)
    grouped: bool = False
    sensors: dict[int, SensorMonitor] = field(default_factory=dict)
    lowest_reward: float = math.inf  # own and group, for one step
    highest_reward: float = -math.inf
    rewarded: int = 0  # steps whose reward was not 0
    episodes: list[SurveyedEpisode] = field(default_factory=list)  # that have ended


@dataclass(frozen=True, slots=True)
class Survey:
    """The result of `survey`, which `playfleet doctor` prints."""

    behaviors: list[SurveyedBehavior]
    exchanges: int
    seconds: float  # since the first decision
    notices: list[str]

    @property
    def steps_per_second(self) -> float:
        """Decisions per second, of all behaviors together."""
        return sum(behavior.steps for behavior in self.behaviors) / self.seconds


def survey(launch: Launch, seconds: float) -> Survey:
    """Play for `seconds`, counted from the game's first decision. Raises EngineGone."""
    player = _RandomPlayer(launch.seed)
    with closing(start_engine(launch)) as engine:
        while player.began is None:
            engine.play(player, 0.1)
        engine.play(player, player.began + seconds - time.perf_counter())
        played = time.perf_counter() - player.began
        notices = engine.status().notices
    return Survey(list(player.behaviors.values()), player.exchanges, played, notices)


def starter_config(survey: Survey) -> str:
    """Write a YAML config for every behavior seen, with the recommended settings."""
    behaviors = {behavior.spec.name: _starter(behavior) for behavior in survey.behaviors}
    return yaml.safe_dump({"behaviors": behaviors}, sort_keys=False, allow_unicode=True)


def _starter(behavior: SurveyedBehavior) -> dict[str, Any]:
    settings = recommended_behavior()
    if behavior.grouped:
        settings["trainer_type"] = "poca"
    has_vector = any(len(sensor.shape) == 1 for sensor in behavior.spec.sensors)
    settings["network_settings"]["normalize"] = has_vector
    if len(behavior.teams) > 1:
        turns = {"save_steps": 20_000, "swap_steps": 10_000, "team_change": 100_000}
        settings["self_play"] = {"prioritized": True, **turns}
    return settings


class _RandomPlayer:
    def __init__(self, seed: int) -> None:
        self.behaviors: dict[str, SurveyedBehavior] = {}
        self.exchanges = 0
        self.began: float | None = None
        self._random = np.random.default_rng(seed % 2**32)
        self._active: dict[str, dict[int, SurveyedEpisode]] = {}  # by behavior and agent
        self._asking: list[Reports] = []

    def observe(self, exchange: Exchange) -> bool:
        self.exchanges += 1
        self._asking = [reports for reports in exchange.reports if reports.deciding]
        if self.began is None and self._asking:
            self.began = time.perf_counter()
        for reports in exchange.reports:
            self._count(reports)
        return True

    def act(self) -> Answer:
        return Answer([self._choose(reports) for reports in self._asking])

    def _count(self, reports: Reports) -> None:
        spec = reports.spec
        if spec.name not in self.behaviors:
            self.behaviors[spec.name] = SurveyedBehavior(spec, sensors=monitors_for(spec))
        behavior, active = self.behaviors[spec.name], self._active.setdefault(spec.name, {})
        behavior.teams.add(reports.team)
        behavior.grouped |= reports.groups is not None and bool(reports.groups.any())
        self._add_rewards(reports, behavior, active)
        if reports.truncated is None:
            for agent in reports.ids:
                active.setdefault(agent, SurveyedEpisode())
            behavior.agents = max(behavior.agents, len(active))
            behavior.steps += len(reports.ids)
            for index, sensor in behavior.sensors.items():
                sensor.add_to_range(reports.observations[index])
        else:
            for agent, truncated in zip(reports.ids, reports.truncated.tolist(), strict=True):
                if episode := active.pop(agent, None):
                    episode.truncated = truncated
                    behavior.episodes.append(episode)

    @staticmethod
    def _add_rewards(
        reports: Reports, behavior: SurveyedBehavior, active: dict[int, SurveyedEpisode]
    ) -> None:
        shared = 0 if reports.group_rewards is None else reports.group_rewards
        for agent, reward in zip(reports.ids, (reports.rewards + shared).tolist(), strict=True):
            if episode := active.get(agent):
                episode.total_return += reward
                episode.length += 1
                behavior.lowest_reward = min(behavior.lowest_reward, reward)
                behavior.highest_reward = max(behavior.highest_reward, reward)
                behavior.rewarded += reward != 0

    def _choose(self, reports: Reports) -> Actions:
        spec, agents = reports.spec.actions, len(reports.ids)
        scores = self._random.random((agents, sum(spec.branches)))
        if reports.allowed is not None:
            scores[~reports.allowed] = -1
        discrete, start = np.empty((agents, len(spec.branches)), np.int64), 0
        for branch, size in enumerate(spec.branches):
            discrete[:, branch] = scores[:, start : start + size].argmax(axis=1)
            start += size
        continuous = self._random.uniform(-1, 1, (agents, spec.continuous))
        return Actions(continuous.astype(np.float32), discrete)
