"""What every actor can tell: where it is, and that it lives."""

import os
import socket
import sys
from dataclasses import dataclass

import ray

from playfleet.system import native

HEARTBEAT_THREAD = "pulse"  # the thread on which a pulse can answer during any other call


@dataclass(frozen=True, slots=True)
class ActorLocation:
    node: str
    host: str
    pid: int


class BaseActor:
    _progress = 0

    def __new__(cls, *_: object) -> "BaseActor":
        """Ray calls this before it unpacks any argument, and so before it sets up its serializers.

        It imports pyarrow for those if it can, which is 22 MB that no actor needs.
        """
        native.restore_environment()
        if "pyarrow" not in sys.modules:
            sys.modules["pyarrow"] = None  # type: ignore[assignment]
            try:
                ray.util.deregister_serializer(cls)  # only to have them set up now
            finally:
                del sys.modules["pyarrow"]
        return super().__new__(cls)

    def location(self) -> ActorLocation:
        node = ray.get_runtime_context().get_node_id()
        return ActorLocation(node, socket.gethostname(), os.getpid())

    def heartbeat(self) -> int:
        """A count that rises while a long call gets anywhere."""
        return self._progress

    def _report_progress(self) -> None:
        self._progress += 1
