"""Converts a Schola game's states to exchanges, and our actions to its step messages."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from playfleet.core.engine import Actions, BadMessage, Exchange, Reports
from playfleet.engines.notices import CameraCheck, Notices
from playfleet.engines.schola.messages import Update
from playfleet.engines.schola.points import Points, describe_spaces
from playfleet.engines.support.images import warn_of_unused_layouts
from playfleet.engines.support.infos import EpisodeInfos, InfoKeys
from playfleet.engines.support.protos import Proto
from playfleet.settings.schema import RunSettings

UNNAMED = "Agent"
MAX_AGENTS = 1 << 17

_BOOLEANS = {b"true": b"1", b"false": b"0"}


@dataclass(slots=True)
class _Agent:
    id: int
    environment: int
    name: str
    points: Points
    playing: bool = False


_States = dict[Points, list[tuple[_Agent, Proto]]]


class Agents:
    """All agents of a game's environments, and which of them are in an episode."""

    def __init__(self, definition: Proto, settings: RunSettings, notices: Notices) -> None:
        self.environments = len(definition.environments)
        self._agents = _read_agents(definition, settings)
        self._cameras = {agent.points: CameraCheck(notices) for agent in self._agents.values()}
        specs = [points.spaces.spec for points in self._cameras]
        warn_of_unused_layouts(settings.fleet_settings.image_layouts, specs, notices)
        for points in self._cameras:
            if key := points.unbindable_key():
                notices.add(
                    f"{points.spaces.spec.name} trains, but Schola's policy cannot bind a model "
                    f"with the key '{key}'. Use no Dict within a Dict, and no key that is both "
                    "observed and acted."
                )
        self._asking: _States = {}
        self._infos = EpisodeInfos(InfoKeys(notices))
        # The agents that have ended, by environment. Their reports are ignored until it resets.
        self._ended: dict[int, set[str]] = defaultdict(set)

    def read(self, state: Proto) -> Exchange:
        """Turn a state message into an exchange: ended episodes, then decision requests."""
        ending: _States = defaultdict(list)
        asking: _States = defaultdict(list)
        begun = {entry.key: entry.value for entry in state.initial.environments}
        for index, environment in enumerate(state.training.environments):
            for agent, report in self._reports(index, environment):
                if agent.name in self._ended[index]:
                    continue
                ends = report.terminated or report.truncated or index in begun
                if agent.playing and report.info:
                    self._infos.add(agent.id, _numbers_in(report.info), ends)
                if not ends:
                    agent.playing = True
                    asking[agent.points].append((agent, report))
                elif agent.playing:  # otherwise the plugin is only repeating an earlier end
                    agent.playing = False
                    self._ended[index].add(agent.name)
                    ending[agent.points].append((agent, report))
        restarted = []
        for index in sorted(begun):
            self._ended[index].clear()
            for agent, report in self._reports(index, begun[index]):
                agent.playing = True
                restarted.append(agent.id)
                asking[agent.points].append((agent, report))
        self._asking = asking
        requests = [_batch(points, states, False) for points, states in asking.items()]
        for points, reports in zip(asking, requests, strict=True):
            self._cameras[points].check(reports)
        endings = [_batch(*states, True) for states in ending.items()]
        for reports in endings:
            reports.statistics = list(map(self._infos.end, reports.ids))
        for agent_id in restarted:  # a reset that we ordered reports no ends
            self._infos.end(agent_id)
        return Exchange(endings + requests)

    def step(self, actions: Sequence[Actions]) -> Proto:
        """Make the message that carries the actions for the last `read`."""
        update = Update()
        environments = [update.step.environments.add() for _ in range(self.environments)]
        for (points, states), chosen in zip(self._asking.items(), actions, strict=True):
            entries = [environments[a.environment].entries.add(key=a.name) for a, _ in states]
            points.write(chosen, [entry.value for entry in entries])
        return update

    def _reports(self, index: int, environment: Proto) -> list[tuple[_Agent, Proto]]:
        """Pair agents with their states, sorted by name, since a replay needs a fixed order."""
        reports = {entry.key: entry.value for entry in environment.agents}
        try:
            return [(self._agents[index, name], reports[name]) for name in sorted(reports)]
        except KeyError as error:
            agent = f"'{error.args[0][1][:100]}' in environment {index}"
            raise BadMessage(f"a state for {agent}, an agent that it never defined.") from None


def _batch(points: Points, states: list[tuple[_Agent, Proto]], ended: bool) -> Reports:
    return Reports(
        points.spaces.spec,
        0,
        [agent.id for agent, _ in states],
        points.read([state.observations for _, state in states]),
        np.array([state.reward for _, state in states], np.float32),
        np.array([not state.terminated for _, state in states]) if ended else None,
    )


def _numbers_in(info: Sequence[Proto]) -> dict[str, float]:
    """Schola's infos hold only text, so read each value that spells a number or a boolean."""
    numbers = {}
    for entry in info:
        text = entry.value.strip().lower()
        with suppress(ValueError):
            numbers[entry.key.decode(errors="replace")] = float(_BOOLEANS.get(text, text))
    return numbers


def _read_agents(definition: Proto, settings: RunSettings) -> dict[tuple[int, str], _Agent]:
    """Give each agent an id and a behavior, which is its type.

    Agents without a type share one behavior, unless their spaces differ.
    """
    defined = {
        (index, entry.key): entry.value
        for index, environment in enumerate(definition.environments)
        for entry in environment.agents
    }
    if any(agent.old_acted for agent in defined.values()):
        raise BadMessage(
            "a definition of Schola 1.x, and playfleet speaks 2.x: update the project's plugin."
        )
    if not 1 <= len(defined) <= MAX_AGENTS:
        raise BadMessage(f"{len(defined):,} agents to train: give the level 1 to {MAX_AGENTS:,}.")
    spaces = {place: describe_spaces(agent) for place, agent in defined.items()}
    alike = len({spaces[place] for place, agent in defined.items() if not agent.type}) == 1
    names = {
        place: agent.type.decode(errors="replace") or (UNNAMED if alike else place[1])
        for place, agent in sorted(defined.items(), key=lambda item: item[0])
    }
    if len(set(names.values())) == 1:
        names = {place: settings.sole_behavior(name) for place, name in names.items()}
    behaviors: dict[str, Points] = {}
    spaces_of: dict[str, Hashable] = {}  # by behavior
    agents: dict[tuple[int, str], _Agent] = {}
    for place, name in names.items():
        if name not in behaviors:
            behaviors[name] = Points(name, defined[place], settings.fleet_settings.image_layouts)
        if spaces_of.setdefault(name, spaces[place]) != spaces[place]:
            raise BadMessage(
                f"agents of '{name}' whose spaces differ, first '{place[1]}' in environment "
                f"{place[0]}: give each kind of agent its own type."
            )
        agents[place] = _Agent(len(agents), *place, behaviors[name])
    return agents
