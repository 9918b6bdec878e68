"""The program that holds an engine's environments, and steps them as its worker says."""

import faulthandler
import pickle
import socket
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

from playfleet.core.engine import Actions, Answer, BadMessage
from playfleet.core.errors import PlayfleetError
from playfleet.engines.gym.orders import Orders, pack
from playfleet.engines.gym.worlds import make_world


class Host:
    def __init__(self, orders: Orders, port: int, password: bytes) -> None:
        self._orders, self._password = orders, password
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._incoming = self._socket.makefile("rb")
        self._busy_since: float | None = None

    def serve(self) -> None:
        """Until the worker hangs up."""
        threading.Thread(target=self._show_stalls, daemon=True).start()
        self._send(self._password)
        with closing(make_world(self._orders)) as world:
            self._send(pack([kind.spaces.spec for kind in world.kinds]))
            reports = world.reset()
            while answer := self._ask(pack(reports)):
                actions, parameters, reset = pickle.loads(answer)
                reports = world.obey(Answer([Actions(*a) for a in actions], parameters, reset))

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
        """Put Python's stack in the log, which becomes the evidence if the stall is a hang."""
        pause, shown = self._orders.hang_timeout / 3, None
        while True:
            time.sleep(pause)
            since = self._busy_since
            if since is not None and since != shown and time.monotonic() > since + pause:
                faulthandler.dump_traceback()
                shown = since


def main(path: Path) -> None:
    faulthandler.enable()
    host = Host(*pickle.loads(path.read_bytes()))
    path.unlink()
    try:
        host.serve()
    except PlayfleetError as error:
        sys.exit(str(error))
    except BadMessage as error:
        sys.exit(f"The environment gave {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
