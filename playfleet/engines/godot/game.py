"""One launch of a Godot game, or one Play in the editor."""

from contextlib import suppress

import numpy as np

from playfleet.core.engine import Answer, BadMessage, Engine, Exchange, NeedsRestart
from playfleet.core.errors import UsageError
from playfleet.engines.frames import HOST, Frames
from playfleet.engines.godot.agents import AgentGroup, is_image, read_policies
from playfleet.engines.godot.arguments import command_line
from playfleet.engines.godot.messages import Message, decode, encode
from playfleet.engines.godot.plugins import NEW, OLD, OLD_KEY
from playfleet.engines.launch import Launch
from playfleet.engines.notices import CameraCheck, Notices
from playfleet.engines.process import GameProcess
from playfleet.engines.stepping import Disconnected, SteppedEngine, constants, not_started
from playfleet.engines.support.infos import EpisodeInfos, InfoKeys
from playfleet.engines.watch import Watch

_HANDSHAKE = {"type": "handshake", "major_version": "0", "minor_version": "7"}
_START_HINT = "check that the main scene has a Sync node whose control mode is Training"


class GodotGame:
    """The trainer's side of the plugin's protocol, as a `stepping.Game`."""

    longest_pause: float | None = None

    def __init__(self, launch: Launch, frames: Frames, watch: Watch, notices: Notices) -> None:
        self._launch, self._settings, self._frames = launch, launch.settings, frames
        self._watch, self._notices = watch, notices
        self._policies: list[AgentGroup] = []
        self._cameras: list[CameraCheck] = []
        self._infos = EpisodeInfos(InfoKeys(notices))
        self._agents = 0
        self._expected_type = "env_info"

    def receive(self) -> Exchange | None:
        """Return the next exchange, or None. The first calls connect and read the spaces."""
        if not self._frames.connected:
            return self._greet()
        if (body := self._frames.receive()) is None:
            return None
        message = decode(body)
        if message.get("type") != self._expected_type:
            kind = str(message.get("type"))[:40]
            raise BadMessage(
                f"a message of the type '{kind}', where '{self._expected_type}' was due."
            )
        try:
            return (
                self._read_env_info(message)
                if self._expected_type == "env_info"
                else self._read(message)
            )
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise BadMessage(
                f"a malformed '{self._expected_type}' message ({type(error).__name__}: "
                f"{str(error)[:100]}). A failing script yields null: look for SCRIPT ERROR in the "
                "game's log."
            ) from None

    def send(self, answer: Answer) -> None:
        """Send the actions or a reset. Raises NeedsRestart if the parameters have changed."""
        if answer.parameters is not None and not self._launch.by_hand:
            given = constants(self._launch.parameters, self._notices)
            if constants(answer.parameters, self._notices) != given:
                raise NeedsRestart("for the new lesson, since Godot takes parameters at launch")
        if answer.reset:
            return self._reset()
        entries: list[Message] = [{} for _ in range(self._agents)]
        for policy, actions in zip(self._policies, answer.actions, strict=True):
            policy.write(actions, entries)
        self._expected_type = "step"
        return self._send({"type": "action", "action": entries})

    def close(self) -> None:
        """Tell the game to quit, and close the connection."""
        if self._frames.connected:
            with suppress(Disconnected):
                self._send({"type": "close"})
        self._frames.close()

    def _send(self, message: Message) -> None:
        self._frames.send(encode(message))

    def _greet(self) -> Exchange | None:
        if self._frames.accept():
            self._watch.connected()
            self._send(_HANDSHAKE)
            self._send({"type": "env_info"})
        return None

    def _read_env_info(self, info: Message) -> Exchange | None:
        self._policies = read_policies(info, self._settings)
        self._cameras = [CameraCheck(self._notices) for _ in self._policies]
        self._agents = sum(len(policy.ids) for policy in self._policies)
        for policy in self._policies:
            self._warn_of_limits(policy, sorts_keys=list(info) == sorted(info))
        self._reset()
        return None

    def _warn_of_limits(self, policy: AgentGroup, sorts_keys: bool) -> None:
        """Warn now of anything that would keep the plugin from running the trained model."""
        name, observed, old = policy.spec.name, policy.spaces.observed, policy.spec.plugin == OLD
        remembers = self._settings.behavior(name).network_settings.memory
        if remembers or any(map(is_image, observed)):
            self._notices.add(
                f"{name} trains, but the Godot plugin cannot run a model with "
                f"{'memory' if remembers else 'images'}. Its .onnx is for your own code; "
                "`playfleet train --inference` also plays it."
            )
            return
        if old and [leaf.name for leaf in observed] != [OLD_KEY]:
            self._notices.add(
                f"{name} trains, but this Godot plugin feeds a model only the key '{OLD_KEY}'. Put "
                f"all observations there, or update the plugin and export with --plugin {NEW}."
            )
        if old and sorts_keys and len(policy.spaces.heads) > 1:
            self._notices.add(
                f"{name}: this Godot plugin hides the order in which its actions are declared, yet "
                "reads a model in that order. Before you run the model, have get_action_space() "
                f"list them as {', '.join(head.leaf.name for head in policy.spaces.heads)}."
            )

    def _reset(self) -> None:
        self._expected_type = "reset"
        self._infos.forget()
        self._send({"type": "reset"})

    def _read(self, message: Message) -> Exchange:
        stepped, observations = self._expected_type == "step", message["obs"]
        rewards = np.array(message["reward"] if stepped else [0] * self._agents, np.float32)
        if len(observations) != self._agents or rewards.shape != (self._agents,):
            raise ValueError(f"its lists do not have one entry for each of {self._agents} agents")
        ends = [policy.ends(message, rewards, self._infos) for policy in self._policies if stepped]
        requests = [policy.requests(observations, rewards) for policy in self._policies]
        for cameras, reports in zip(self._cameras, requests, strict=True):
            cameras.check(reports)
        return Exchange([*filter(None, ends), *requests])


def start(launch: Launch, port: int) -> Engine:
    """Listen, and launch the game unless it is played in the editor. Raises EngineGone."""
    notices, frames = Notices(), _listen(launch, port)
    process = None
    if not launch.by_hand:
        try:
            log = launch.log_dir / f"Godot-{launch.index}.log"
            process = GameProcess(command_line(launch, frames.port, notices), log, None)
        except (UsageError, OSError, ValueError) as error:
            frames.close()
            raise not_started(launch, f"could not be launched: {error}") from None
    watch = Watch(launch, process, _START_HINT)
    return SteppedEngine(GodotGame(launch, frames, watch, notices), watch, notices)


def _listen(launch: Launch, port: int) -> Frames:
    try:
        return Frames(port)
    except (OSError, OverflowError):
        raise not_started(
            launch,
            f"cannot listen on port {port} of {HOST}: end the program that has it, or choose "
            "another --base-port.",
        ) from None
