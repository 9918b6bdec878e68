"""One launch of a packaged game, or one Play in the editor."""

import queue
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from playfleet.core.engine import EngineStatus
from playfleet.core.home import cache_folder
from playfleet.core.policy import Weights
from playfleet.core.scratch import Scratch
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.diagnostics.faults import raise_as_incident, without_frames
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.stepping import CHECK_INTERVAL, Disconnected, not_started
from playfleet.engines.support.unreal_launch import start_packaged
from playfleet.engines.unreal.batches import PlayedBatch, check_episodes
from playfleet.engines.unreal.behavior import behavior_of
from playfleet.engines.unreal.link import Link, SessionRestarted
from playfleet.engines.unreal.shared import SharedLink
from playfleet.engines.unreal.sockets import SocketLink
from playfleet.engines.unreal.watch import BatchWatch
from playfleet.policy.unreal.snapshot import split

PING_SECONDS = 0.5
GAME_TIMEOUT_SECONDS = 120
FINAL_WEIGHTS_SECONDS = 8.0  # for a game to finish its batch and receive the final weights
QUITTING_SECONDS = 3.0


@dataclass(frozen=True, slots=True)
class _Reply:
    weights: Weights
    session: int
    last: bool = False


class UnrealGame:
    """A game, and a thread that talks to it, so that waiting for an update never times it out."""

    def __init__(self, launch: Launch, port: int) -> None:
        self._launch = launch
        self._notices = Notices()
        self._events: queue.SimpleQueue[BehaviorSpec | PlayedBatch | Exception] = (
            queue.SimpleQueue()
        )
        self._replies: queue.SimpleQueue[_Reply] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._completed = False
        self._sessions_begun = self._sessions_received = 0
        self._link = _open_link(launch, port, self._closing)
        try:
            self._process = start_packaged(launch, "Player", _flags(launch, self._link))
        except BaseException:
            self._link.close()
            raise
        if self._process is None:
            self._notices.add(
                "In the editor, tick Use External Training Process in the communicator's "
                f"settings, give it {self._link.directions}, and press Play."
            )
        self.watch = BatchWatch(launch, self._process)
        self._thread = threading.Thread(target=self._serve_sessions, name="unreal", daemon=True)
        self._thread.start()

    def listen(self, seconds: float) -> BehaviorSpec | PlayedBatch | None:
        """Wait for a new session's spec, or for a batch to `answer`. Raises EngineGone.

        Returns None if neither comes within `seconds`.
        """
        deadline = time.monotonic() + seconds
        while True:
            try:
                event = self._events.get(timeout=CHECK_INTERVAL)
            except queue.Empty:
                self.watch.check()
                if time.monotonic() >= deadline:
                    return None
                continue
            if isinstance(event, Exception):
                raise_as_incident(event, self.watch)
            if isinstance(event, BehaviorSpec):
                self._sessions_received += 1
            return event

    def answer(self, weights: Weights) -> None:
        """Queue the weights with which the game plays its next batch."""
        self._replies.put(_Reply(weights, self._sessions_received))

    def finish(self, weights: Weights) -> None:
        """Send the final weights, end the session, and wait briefly for the game to quit.

        It does nothing in the editor, where the next tick would begin a session that fails.
        """
        if self._process is None:
            return
        self._replies.put(_Reply(weights, self._sessions_received, last=True))
        deadline = time.monotonic() + FINAL_WEIGHTS_SECONDS
        while time.monotonic() < deadline and self._process.exit_code(CHECK_INTERVAL) is None:
            if self._completed and self._link.reopened():
                break
            if self._completed:
                deadline = min(deadline, time.monotonic() + QUITTING_SECONDS)

    def status(self) -> EngineStatus:
        """Return the game's state, and the notices that are new since the last call."""
        return self.watch.status(self._notices.take())

    def close(self) -> None:
        """Kill a launched game, stop the thread, and close the transport."""
        self._closing.set()
        if self._process:
            self._process.end(0)  # the protocol cannot ask it to quit, and it has nothing to save
        self.watch.close()
        self._thread.join()
        self._link.close()

    def _serve_sessions(self) -> None:
        try:
            while not self._completed:
                with suppress(SessionRestarted):
                    self._serve_session()
        except Exception as error:
            self._events.put(without_frames(error))  # its frames may hold shared memory

    def _serve_session(self) -> None:
        config, networks = self._link.greet()
        spec = behavior_of(config, networks, self._launch.settings)
        self.watch.greeted(spec, config.buffer.max_step_num)
        self._sessions_begun += 1
        self._events.put(spec)
        graph, version = b"".join(networks), None
        while True:
            experience = self._link.receive()
            self.watch.received(spec, experience)
            check_episodes(experience)
            self._events.put(PlayedBatch(experience, config.buffer.max_step_num, graph, version))
            reply = self._await_reply()
            self.watch.replied()
            graph, version = reply.weights.graph, reply.weights.version
            if reply.last:
                with suppress(SessionRestarted, Disconnected):
                    self._link.complete(list(split(graph)), version)
                self._completed = True
                return
            self._link.answer(list(split(graph)), version)

    def _await_reply(self) -> _Reply:
        while not self._closing.is_set():
            with suppress(queue.Empty):
                reply = self._replies.get(timeout=PING_SECONDS)
                if reply.last or reply.session == self._sessions_begun:
                    return reply
            self._link.ping()
        raise Disconnected


def _open_link(launch: Launch, port: int, closing: threading.Event) -> Link:
    fleet = launch.settings.fleet_settings
    try:
        if fleet.transport == "socket":
            return SocketLink(fleet.listen_host, port, closing)
        if launch.by_hand:  # the same in every run, so that it is typed into the project only once
            return SharedLink(cache_folder("unreal").absolute() / str(port), None, closing)
        scratch = Scratch()
        return SharedLink(scratch.path, scratch, closing)
    except OSError as error:
        remedy = "End any other trainer, or choose another --base-port"
        raise not_started(launch, f"cannot be awaited ({error}). {remedy}.") from None


def _flags(launch: Launch, link: Link) -> list[str]:
    return [
        *("-nosound", "-unattended", *([] if launch.draws else ["-nullrhi"])),
        *("-LearningAgentsUseExternalTrainingProcess", *link.flags),
        f"-LearningAgentsTimeout={GAME_TIMEOUT_SECONDS}",
        f"-GymsManagerRandomSeed={launch.seed}",
    ]
