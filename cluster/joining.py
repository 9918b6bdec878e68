"""The Ray that a run uses: a private one, or a cluster that is already there."""

import sys
from pathlib import Path
from typing import Protocol

from cluster.ending import Ending
from cluster.local_ray import LocalRay, connect_quietly
from playfleet.core.errors import PlayfleetError
from playfleet.settings.schema import RunSettings


class Ray(Protocol):
    def connect(self) -> None: ...

    def casualty(self) -> str | None:
        """A part of Ray that has died, and without which no actor lives."""

    def close(self) -> None: ...


class ClusterRay:
    def __init__(self, address: str) -> None:
        self._address = address

    def connect(self) -> None:
        try:
            connect_quietly(self._address)
        except Exception as error:  # Ray raises several types, the plain one among them
            raise PlayfleetError(
                f"The Ray cluster at '{self._address}' cannot be joined. Check that it is running, "
                "and that this machine is one of its nodes; from any other, use --address "
                f"http://HEAD:8265. Ray says: {error}"
            ) from error

    def casualty(self) -> None:
        """The driver dies with its head, and whatever started it starts it again."""

    def close(self) -> None:
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()


def ray_ending(ray: Ray) -> Ending | None:
    if casualty := ray.casualty():
        return Ending.failure(PlayfleetError(f"Ray's {casualty} has died, and the actors with it."))
    return None


def open_ray(settings: RunSettings, logs: Path) -> Ray:
    address = settings.fleet_settings.address
    return ClusterRay(address) if address else LocalRay(logs / "ray.log")
