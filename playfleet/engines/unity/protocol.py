"""The trainer's side of ML-Agents' protocol with one player: messages in, bytes out."""

from dataclasses import dataclass

import numpy as np

import playfleet
from playfleet.core.engine import Actions, Answer, BadMessage, Exchange, Parameters, Sampler
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.launch import Launch
from playfleet.engines.notices import CameraCheck, Notices
from playfleet.engines.support.protos import Proto
from playfleet.engines.unity import messages
from playfleet.engines.unity.actions import ActionWriter, action_spec
from playfleet.engines.unity.behavior import UnityBehavior
from playfleet.engines.unity.messages import Message, version
from playfleet.engines.unity.packages import FALLBACK, Package
from playfleet.engines.unity.sensors import LAST_WITH_WRONG_IMAGE_ORDER
from playfleet.engines.unity.side_channels import SideChannels, engine_frames, parameter_frames

API_VERSION = "1.5.0"
MAX_BEHAVIORS = 1024  # each team counts
MAX_AGENTS = 1 << 17  # of one behavior in one message
MAX_NAME_LENGTH = 1024


@dataclass(frozen=True, slots=True)
class _BehaviorEntry:
    behavior: UnityBehavior
    writer: ActionWriter
    cameras: CameraCheck


class UnityProtocol:
    """Decodes a player's messages, and encodes the replies. It has no threads or sockets.

    Call `greet`, `begin`, and then `read` and `write` in turn. They raise BadMessage.
    """

    def __init__(self, launch: Launch, notices: Notices) -> None:
        self._launch, self._notices = launch, notices
        self._side_channels = SideChannels(launch, notices.add)
        self._api: tuple[int, ...] = ()
        self._package = ""
        self._brains: dict[str, Proto] = {}
        self._known: dict[str, _BehaviorEntry] = {}
        self._awaited: list[tuple[_BehaviorEntry, list[bool] | None]] = []

    def greet(self, hello: Proto) -> bytes:
        """Check the player's API version, and return the reply with the seed."""
        self._api, self._package = version(hello.api_version), hello.package_version[:32]
        if self._api[:1] != (1,):
            raise BadMessage(
                f"a greeting in ML-Agents API '{hello.api_version[:32]}', and playfleet speaks 1.0 "
                "to 1.5: build the game with com.unity.ml-agents 1.0 or later."
            )
        greeting = {
            "seed": self._launch.seed % 2**31,
            "api_version": API_VERSION,
            "package_version": playfleet.__version__,
            "capabilities": dict.fromkeys(messages.CAPABILITIES, True),
            "areas": self._launch.settings.env_settings.num_areas,
        }
        reply = Message(header={"status": messages.STATUS_OK}, input={"hello": greeting})
        return bytes(reply.SerializeToString())

    def begin(self) -> bytes:
        """Answer the player's second, empty call with a reset and the engine's settings."""
        return self.write(
            Answer([], self._launch.parameters, reset=True), engine_frames(self._launch)
        )

    def read(self, output: Proto) -> Exchange:
        """Decode a step's message into an exchange, and register any new behaviors."""
        if output.HasField("hello"):
            for brain in output.hello.brains:
                self._announce(brain)
        step = output.step
        ends, requests, self._awaited = [], [], []
        # As in any protobuf map, the last entry of a key is the one that counts.
        for key, records in {entry.key: entry.value.agents for entry in step.behaviors}.items():
            if not records:
                continue
            if len(records) > MAX_AGENTS:
                raise BadMessage(f"over the limit of {MAX_AGENTS:,} agents in one message.")
            known = self._known.get(key) or self._add_behavior(key, records[0])
            agents = known.behavior.split(records[:])
            if agents.ended:
                ends.append(known.behavior.reports(agents.ended, ended=True))
            if agents.deciding:
                requests.append(known.behavior.reports(agents.deciding, ended=False))
                known.cameras.check(requests[-1])
            if agents.deciding or agents.slots:
                self._awaited.append((known, agents.slots))
        side_data = step.side_channel
        return Exchange(
            ends + requests, self._side_channels.receive(side_data) if side_data else ()
        )

    def write(self, answer: Answer, side_data: bytes = b"") -> bytes:
        """Encode the answer to the last `read`, with any side channels' messages."""
        reply = Message()
        reply.header.status = messages.STATUS_OK
        step = reply.input.step
        # Setting it also marks an empty step as present, without which Unity misaligns actions.
        step.command = messages.RESET if answer.reset else messages.STEP
        if not answer.reset:
            given = iter(answer.actions)
            for known, slots in self._awaited:
                actions = next(given) if slots is None or any(slots) else None
                if slots is not None or actions is None:
                    actions = _padded(actions, slots or [], known.behavior.spec)
                step.behaviors.add(key=known.behavior.key, value=known.writer.encode(actions))
        if answer.parameters is not None:
            side_data += parameter_frames(self._supported(answer.parameters))
        step.side_channel = side_data + self._side_channels.outgoing()
        return bytes(reply.SerializeToString())

    def _supported(self, parameters: Parameters) -> Parameters:
        if not () < version(self._package) < (1, 2):
            return parameters
        samplers = [name for name, value in parameters.items() if isinstance(value, Sampler)]
        if samplers:
            self._notices.add(
                f"The game keeps its own values for {', '.join(samplers)}: samplers need ML-Agents "
                "package 1.2 or later. Update the package, or give constants."
            )
        return {name: value for name, value in parameters.items() if name not in samplers}

    def _announce(self, brain: Proto) -> None:
        if len(brain.key) > MAX_NAME_LENGTH:
            raise BadMessage(f"a behavior name over the limit of {MAX_NAME_LENGTH} characters.")
        # Copied, so that the large message around it can be freed.
        first = self._brains.setdefault(
            brain.key, messages.Brain.FromString(brain.SerializeToString())
        )
        if action_spec(brain) != action_spec(first):
            raise BadMessage(f"the behavior '{brain.key}' a second time, with other actions.")
        if len(self._brains) > MAX_BEHAVIORS:
            raise BadMessage(f"over the limit of {MAX_BEHAVIORS} behaviors and teams.")

    def _add_behavior(self, key: str, first: Proto) -> _BehaviorEntry:
        if key not in self._brains:
            raise BadMessage(
                f"agents of '{key[:MAX_NAME_LENGTH]}', a behavior that it never described."
            )
        behavior = UnityBehavior(self._brains[key], first, self._package, self._notices.add)
        for other in (known.behavior for known in self._known.values()):
            if other.spec.name == behavior.spec.name:
                _require_alike(other, behavior)
                behavior.join(other)
        self._warn_of_limits(behavior)
        writer = ActionWriter(behavior.spec.actions, old_fields=self._api < (1, 3))
        self._known[key] = _BehaviorEntry(behavior, writer, CameraCheck(self._notices))
        return self._known[key]

    def _warn_of_limits(self, behavior: UnityBehavior) -> None:
        spec = behavior.spec
        if feature := Package.of(spec).cannot_run(spec):
            self._notices.add(
                f"{spec.name} trains, but ML-Agents {spec.plugin} cannot run a model with "
                f"{feature}. Its models are written for package {FALLBACK}: update the game to it."
            )
        if behavior.reordered and version(spec.plugin) == LAST_WITH_WRONG_IMAGE_ORDER:
            self._notices.add(
                f"{spec.name}: uncompressed images are read in the order in which the released "
                "ML-Agents 4.0.0 writes them. A later checkout with that number writes another, "
                "and its model would misplay. With one, update the package or send PNG."
            )


def _require_alike(one: UnityBehavior, other: UnityBehavior) -> None:
    if not one.spec.fits(other.spec):
        raise BadMessage(
            f"'{one.key}' with {one.spec.describe()} but '{other.key}' with "
            f"{other.spec.describe()}: give teams that differ their own behavior names."
        )


def _padded(actions: Actions | None, slots: list[bool], spec: BehaviorSpec) -> Actions:
    """Add zero actions for the requests whose episodes ended within the same message."""
    continuous = np.zeros((len(slots), spec.actions.continuous), np.float32)
    discrete = np.zeros((len(slots), len(spec.actions.branches)), np.int64)
    if actions is not None:
        continuous[slots], discrete[slots] = actions.continuous, actions.discrete
    return Actions(continuous, discrete)
