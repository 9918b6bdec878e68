"""What every actor can tell: where it is, and that it lives."""

import os
import socket
from dataclasses import dataclass

import ray


@dataclass(frozen=True, slots=True)
class Whereabouts:
    node: str
    host: str
    pid: int


class Present:
    _beats = 0

    def whereabouts(self) -> Whereabouts:
        node = ray.get_runtime_context().get_node_id()
        return Whereabouts(node, socket.gethostname(), os.getpid())

    def pulse(self) -> int:
        """A count that rises while a long call gets anywhere."""
        return self._beats

    def _beat(self) -> None:
        self._beats += 1
