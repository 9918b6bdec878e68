"""Turns the agent records of one behavior and team into Reports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from playfleet.core.arrays import Bools, Observations
from playfleet.core.engine import BadMessage, Reports
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.support.protos import Proto
from playfleet.engines.unity.actions import action_spec
from playfleet.engines.unity.messages import version
from playfleet.engines.unity.sensors import Sensor

MAX_SENSORS = 256
MAX_VALUES = 1 << 30  # of all agents together, once decoded


@dataclass(slots=True)
class SplitAgents:
    """One message's records of a behavior, split into episode ends and decision requests."""

    ended: list[Proto]
    deciding: list[Proto]
    slots: list[bool] | None = None  # for each action that the game awaits: is it in `deciding`?


class UnityBehavior:
    """One behavior and team of a game: its spec, and the decoders of its sensors."""

    def __init__(
        self, brain: Proto, first: Proto, package: str, notify: Callable[[str], None]
    ) -> None:
        """Read the actions from `brain`, and the sensors from the `first` agent's record.

        `package` is the game's version of ML-Agents. `notify` is told of input that was corrected.
        """
        self._notify = notify
        self.key: str = brain.key
        name, _, team = self.key.partition("?team=")
        try:
            self.team = int(np.int32(team or 0))
        except (ValueError, OverflowError):
            raise BadMessage(f"the behavior '{self.key}', whose team is no number.") from None
        if not 1 <= len(first.observations) <= MAX_SENSORS:
            raise BadMessage(
                f"the behavior '{name}' with {len(first.observations)} sensors: "
                f"give its agents 1 to {MAX_SENSORS}."
            )
        self._sensors = [
            Sensor(observation, version(package), f"sensor {index} of '{name}'")
            for index, observation in enumerate(first.observations)
        ]
        self._values = sum(sensor.size for sensor in self._sensors)
        sensors = tuple(sensor.spec for sensor in self._sensors)
        self.spec = BehaviorSpec(name, sensors, action_spec(brain), plugin=package)
        self._branch_starts = np.cumsum([0, *self.spec.actions.branches[:-1]])

    @property
    def reordered(self) -> list[int]:
        """The sensors whose floats are read in another order than their shape states."""
        return [index for index, sensor in enumerate(self._sensors) if sensor.reordered]

    def join(self, other: "UnityBehavior") -> None:
        """Use the spec and sensors of another team of this behavior, however it compresses."""
        self.spec, self._sensors = other.spec, other._sensors

    def split(self, agents: list[Proto]) -> SplitAgents:
        """Separate the agents whose episodes ended from those that ask for a decision."""
        ended = [agent for agent in agents if agent.done]
        if not ended:
            return SplitAgents([], agents)
        last_records = {agent.id: agent for agent in agents}
        deciding = [agent for agent in agents if not agent.done]
        if len({agent.id for agent in ended}) == len(ended) and all(
            last_records[agent.id] is agent for agent in deciding
        ):
            return SplitAgents(ended, deciding)
        return self._split_out_of_order(agents)

    def reports(self, agents: Sequence[Proto], ended: bool) -> Reports:
        """Decode agents that have either all ended or all asked for a decision."""
        ids = [agent.id for agent in agents]
        if len(set(ids)) != len(ids):
            raise self._asked_twice()
        rewards = np.array([agent.reward for agent in agents], np.float32)
        reports = Reports(self.spec, self.team, ids, self.observations(agents), rewards)
        if ended:
            reports.truncated = np.array([agent.truncated for agent in agents], np.bool_)
        elif self.spec.actions.branches:
            reports.allowed = self.allowed(agents)
        groups = [agent.group for agent in agents]
        if any(groups):
            reports.groups = np.array(groups, np.int64)
            reports.group_rewards = np.array([agent.group_reward for agent in agents], np.float32)
        return reports

    def check_size(self, agents: int) -> None:
        """Raise BadMessage if so many agents' observations would be over the limit."""
        if agents * self._values > MAX_VALUES:
            raise BadMessage(
                f"observations of '{self.spec.name}' that are over the limit of {MAX_VALUES:,} "
                "values in all."
            )

    def observations(self, agents: Sequence[Proto]) -> Observations:
        """Decode the agents' observations into one array for each sensor."""
        self.check_size(len(agents))
        rows = [agent.observations for agent in agents]
        if (counts := set(map(len, rows))) != {len(self._sensors)}:
            if min(counts) < len(self._sensors):
                raise BadMessage(
                    f"an agent of '{self.spec.name}' with {min(counts)} sensors, where the first "
                    f"had {len(self._sensors)}."
                )
            self._notify(
                f"{self.spec.name}: some agents have more sensors than the first one's "
                f"{len(self._sensors)}. The extra ones, last by name, are ignored."
            )
        return [sensor.decode([row[i] for row in rows]) for i, sensor in enumerate(self._sensors)]

    def allowed(self, agents: Sequence[Proto]) -> Bools | None:
        """Decode the action masks as [agent, choice], or return None if all are empty.

        Unity sends an empty mask until an agent first forbids something.
        """
        masks = [agent.forbidden for agent in agents]
        if not any(masks):
            return None
        blank = bytes(sum(self.spec.actions.branches))
        if set(map(len, masks)) - {0, len(blank)}:
            self._notify(
                f"{self.spec.name}: an action mask does not have the {len(blank)} entries of the "
                "branches, and such masks are ignored. Give all its agents the same actions."
            )
            masks = [mask if len(mask) == len(blank) else blank for mask in masks]
        forbidden = np.frombuffer(b"".join([mask or blank for mask in masks]), np.uint8)
        allowed = np.logical_not(forbidden).reshape(len(masks), -1)
        has_choice = np.logical_or.reduceat(allowed, self._branch_starts, axis=1)
        if not has_choice.all():
            self._notify(
                f"{self.spec.name}: an action mask forbids a whole branch. Such a branch is "
                "treated as open, so the agent may take any of its actions."
            )
            allowed |= np.repeat(~has_choice, self.spec.actions.branches, axis=1)
        return allowed

    def _split_out_of_order(self, agents: list[Proto]) -> SplitAgents:
        """Split records in which an episode ends after its decision request, or ends twice.

        That decision's action comes too late to be a step, so it is not reported, and its reward
        joins the end's. An episode that begins and ends within the message is left out.
        """
        ended: dict[int, Proto] = {}
        deciding: dict[int, Proto] = {}
        for agent in agents:
            if not agent.done:
                if deciding.setdefault(agent.id, agent) is not agent:
                    raise self._asked_twice()
                continue
            if (overtaken := deciding.pop(agent.id, None)) is not None:
                agent.reward += overtaken.reward
                agent.group_reward += overtaken.group_reward
            ended.setdefault(agent.id, agent)
        slots = [deciding.get(agent.id) is agent for agent in agents if not agent.done]
        return SplitAgents(list(ended.values()), list(deciding.values()), slots)

    def _asked_twice(self) -> BadMessage:
        return BadMessage(f"two requests for a decision from one agent of '{self.spec.name}'.")
