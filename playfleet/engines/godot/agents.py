"""A Godot game's agents, grouped by policy: their spaces, their reports and their actions."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Floats, Observations
from playfleet.core.engine import Actions, BadMessage, Reports
from playfleet.engines.godot.messages import Message
from playfleet.engines.godot.plugins import NEW, OLD
from playfleet.engines.spaces import Box, Choices, Leaf, Spaces
from playfleet.engines.support.infos import EpisodeInfos
from playfleet.settings.schema import RunSettings

UNNAMED = "shared_policy"
MAX_AGENTS = 1 << 17


class AgentGroup:
    """The agents that share a policy name. An agent's id is its index in the game's lists."""

    def __init__(
        self, name: str, ids: list[int], observed: Message, acted: Message, plugin: str
    ) -> None:
        self.ids = ids
        leaves = [_observed(key, observed[key]) for key in sorted(observed)]
        # The order of the heads is that of the model's output, so it stays the game's.
        self.spaces = Spaces(name, leaves, [_acted(*head) for head in acted.items()])
        self.spec = replace(self.spaces.spec, plugin=plugin)
        self._keys = list(acted)
        self._latest: Observations = []

    def requests(self, observations: list[Message], rewards: Floats) -> Reports:
        """Report a decision request for each agent. In Godot, all decide at every step."""
        self._latest = self._encode([observations[agent] for agent in self.ids])
        return Reports(self.spec, 0, self.ids, self._latest, rewards[self.ids])

    def ends(self, step: Message, rewards: Floats, episodes: EpisodeInfos) -> Reports | None:
        """Report the agents whose episodes ended in this step, or None. Call it before `requests`.

        The observation that comes with `done` usually belongs to the next episode. Unless the game
        adds the true last one to its info, the previous observation is used instead.
        """
        done, infos = step["done"], step.get("info")
        if infos and any(infos):
            for agent in self.ids:
                episodes.add(agent, infos[agent], done[agent])
        rows = [row for row, agent in enumerate(self.ids) if done[agent]]
        if not rows:
            return None
        ids = [self.ids[row] for row in rows]
        finals = [values[rows] for values in self._latest]
        truncated = np.zeros(len(ids), bool)
        for place, agent in enumerate(ids):
            if infos and isinstance(info := infos[agent], dict):
                truncated[place] = info.get("TimeLimit.truncated", False)
                if last := info.get("terminal_observation"):
                    for values, final in zip(finals, self._encode([last]), strict=True):
                        values[place] = final[0]
        statistics = list(map(episodes.end, ids))
        return Reports(self.spec, 0, ids, finals, rewards[ids], truncated, statistics=statistics)

    def write(self, actions: Actions, entries: list[Message]) -> None:
        """Put these agents' actions into their entries of the message to the game."""
        for key, values in zip(self._keys, self.spaces.actions(actions), strict=True):
            if values.dtype == np.float32:  # or the game would have to parse 17 digits for each
                values = values.astype(float).round(6)
            for agent, value in zip(self.ids, values.tolist(), strict=True):
                entries[agent][key] = value

    def _encode(self, observations: list[Message]) -> Observations:
        columns: list[Any] = []
        for leaf in self.spaces.observed:
            if is_image(leaf):  # a camera that fails can take the whole observation with it
                columns.append(_pixels([each and each[leaf.name] for each in observations], leaf))
            else:
                columns.append([observation[leaf.name] for observation in observations])
        return self.spaces.observations(columns)


def read_policies(info: Message, settings: RunSettings) -> list[AgentGroup]:
    """Group the agents of the game's `env_info` message by policy.

    Older plugins name no policies, and give each space once for all agents.
    """
    count = int(info["n_agents"])
    if not 1 <= count <= MAX_AGENTS:
        raise BadMessage(f"{count:,} agents to train: give the scene 1 to {MAX_AGENTS:,}.")
    observed, acted = (
        spaces if isinstance(spaces, list) else [spaces] * count
        for spaces in (info["observation_space"], info["action_space"])
    )
    names = info.get("agent_policy_names") or [UNNAMED] * count
    members: dict[str, list[int]] = {}
    for agent in range(count):
        ids = members.setdefault(str(names[agent] or UNNAMED), [])
        ids.append(agent)
        if (observed[agent], acted[agent]) != (observed[ids[0]], acted[ids[0]]):
            raise BadMessage(
                f"different spaces for agents {ids[0]} and {agent}, which share the policy "
                f"'{names[agent]}': give each kind of agent its own policy_name."
            )
    if len(members) == 1:
        members = {settings.sole_behavior(name): ids for name, ids in members.items()}
    plugin = NEW if "agent_policy_names" in info else OLD
    return [
        AgentGroup(name, ids, observed[ids[0]], acted[ids[0]], plugin)
        for name, ids in members.items()
    ]


def is_image(leaf: Leaf) -> bool:
    """Whether an observed leaf is a camera's image."""
    return isinstance(leaf, Box) and leaf.pixels


def _observed(key: str, space: Message) -> Leaf:
    if space["space"] == "discrete":
        return Choices(key, (int(space["size"]),), scalar=True)
    if space["space"] != "box":
        raise BadMessage(f"the observation '{key}' as '{space['space']}': use box or discrete.")
    size = [int(side) for side in space["size"]]
    if "2d" not in key or len(size) != 3:
        return Box(key, (math.prod(size),))
    # Whatever is declared, the bytes go row by row with the channels interleaved.
    if size[0] <= 4:
        channels, height, width = size
    elif size[2] == 4:  # plugins before December 2023
        width, height, channels = size
    else:
        height, width, channels = size
    return Box(key, (height, width, channels), pixels=True, channels_last=True)


def _acted(key: str, space: Message) -> Leaf:
    kind, size = space["action_type"], int(space["size"])
    if kind not in ("continuous", "discrete"):
        raise BadMessage(f"the action '{key}' as '{kind}': use continuous or discrete.")
    return Box(key, (size,)) if kind == "continuous" else Choices(key, (size,), scalar=True)


def _pixels(images: list[Any], leaf: Leaf) -> NDArray[Any]:
    if not all(images):
        raise BadMessage(
            f"no image for the camera '{leaf.name}'. Godot draws nothing under --no-graphics or "
            "--no-graphics-monitor, or without a display: leave out the flag (no_graphics in a "
            "config). Otherwise look for SCRIPT ERROR in the game's log."
        )
    rows = np.array([np.frombuffer(bytes.fromhex(image), np.uint8) for image in images])
    if isinstance(leaf, Box) and rows.shape[1] == 2 * math.prod(leaf.shape):
        rows = (np.nan_to_num(rows.view("<f2")).clip(0, 1) * 255).round()  # old: half floats
    return rows
