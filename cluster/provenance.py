"""What a run was made with, as its summary records it."""

import logging
import platform
import threading
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from playfleet import __version__
from playfleet.engines.fingerprint import build_hash
from playfleet.runs.summary import Summary

log = logging.getLogger(__name__)

_PACKAGES = ("torch", "numpy", "onnxruntime", "ray", "gymnasium")


def versions() -> dict[str, str]:
    found = {
        "playfleet": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # as under onnxruntime-gpu's name
            found[package] = metadata.version(package)
    return found


class Hashing(threading.Thread):
    """Reads the build while the run starts, since it may hold gigabytes."""

    def __init__(self, program: str | None, summary: Summary) -> None:
        super().__init__(name="build hash", daemon=True)
        self._program, self._summary = Path(program or ""), summary
        summary.build_hash = None  # a resume may have another build
        self.start()

    def run(self) -> None:
        try:
            if self._program.is_absolute() and self._program.is_file():
                self._summary.build_hash = build_hash(self._program)
        except OSError as error:
            log.warning("No hash of the build is recorded: %s.", error)
