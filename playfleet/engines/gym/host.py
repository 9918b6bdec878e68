"""The host process, which holds an engine's environments and steps them for its worker."""

import faulthandler
import os
import pickle
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from playfleet.core.engine import Actions, Answer
from playfleet.core.errors import PlayfleetError
from playfleet.engines.diagnostics.faults import CAUGHT, Fault, RemoteError
from playfleet.engines.gym.env_group import EnvGroup
from playfleet.engines.gym.env_spec import EnvSpec, pack
from playfleet.engines.gym.making import make_group


class Host:
    """Serves one worker over a loopback socket. `game.SubprocessGame` is the other end."""

    def __init__(self, env_spec: EnvSpec, port: int, password: bytes) -> None:
        self._env_spec, self._password = env_spec, password
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._incoming = self._socket.makefile("rb")
        self._busy_since: float | None = None
        self._group: EnvGroup | None = None

    def serve(self) -> bool:
        """Step until the worker says to close. Returns False if there was an exception."""
        threading.Thread(target=self._show_stalls, daemon=True).start()
        self._send(self._password)
        played = self._reporting_errors(self._play)
        return self._reporting_errors(self._close) and played

    def _play(self) -> None:
        self._group = group = make_group(self._env_spec)
        reports = group.reset()
        self._send(pack(group.specs()))
        while answer := self._ask(pack((reports, group.notices.take(), group.take_pictures()))):
            actions, parameters, reset = pickle.loads(answer)
            reports = group.apply(Answer([Actions(*a) for a in actions], parameters, reset))

    def _close(self) -> None:
        if self._group:
            self._group.close()

    def _reporting_errors(self, work: Callable[[], None]) -> bool:
        """Call `work`, and send any exception to the worker. Returns whether it succeeded.

        The exception is sent as text, because its class may not exist in the worker.
        """
        try:
            work()
        except CAUGHT as error:
            fault = Fault.of(error)
            # As bytes, so that the worker finds this exact text in the log, also on Windows.
            os.write(2, fault.stack.encode(errors="replace"))
            refused = isinstance(error, PlayfleetError)
            # Wait for the worker to read it. Had we exited, it might notice that first.
            self._ask(pack(PlayfleetError(str(error)) if refused else RemoteError(fault)))
            return False
        return True

    def _ask(self, message: bytes) -> bytes:
        self._busy_since = None
        try:
            self._send(message)
            return self._incoming.read(int.from_bytes(self._incoming.read(4), "little"))
        except ConnectionError:
            return b""
        finally:
            self._busy_since = time.monotonic()

    def _send(self, message: bytes) -> None:
        self._socket.sendall(len(message).to_bytes(4, "little") + message)

    def _show_stalls(self) -> None:
        """Log Python's stack during a slow step, as evidence in case it becomes a hang."""
        pause, shown = self._env_spec.settings.hang_timeout / 3, None
        while True:
            time.sleep(pause)
            since = self._busy_since
            if since is not None and since != shown and time.monotonic() > since + pause:
                faulthandler.dump_traceback()
                shown = since


def main(file: str) -> None:
    """Serve the worker that wrote this file."""
    path = Path(file)
    faulthandler.enable()
    host = Host(*pickle.loads(path.read_bytes()))
    path.unlink()
    sys.exit(0 if host.serve() else 1)
