"""What the worker and the learner have in common: a location and a heartbeat."""

import os
import socket
from dataclasses import dataclass

import ray

from playfleet.core.imports import not_importing
from playfleet.system import native

HEARTBEAT_THREAD = "heartbeat"  # on which a heartbeat can be answered during any other call


@dataclass(frozen=True, slots=True)
class ActorLocation:
    """Where an actor runs."""

    node: str  # Ray's id
    host: str
    pid: int


class BaseActor:
    """An actor that can say where it is, and that it is alive."""

    _progress = 0

    def __new__(cls, *_: object) -> "BaseActor":
        """Set up Ray's serializers without pyarrow, which is 22 MB that no actor needs.

        Ray calls this before it unpacks any argument, which is when it would set them up.
        """
        native.restore_environment()
        with not_importing("pyarrow"):
            ray.util.deregister_serializer(cls)  # any call that needs them will do
        return super().__new__(cls)

    def location(self) -> ActorLocation:
        """Return this actor's node, host and process id."""
        node = ray.get_runtime_context().get_node_id()
        return ActorLocation(node, socket.gethostname(), os.getpid())

    def heartbeat(self) -> int:
        """Return a count that rises while a long call makes progress."""
        return self._progress

    def _report_progress(self) -> None:
        self._progress += 1
