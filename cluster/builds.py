"""The game's build: finding it, noticing that it changes, and listing it for a cluster's nodes."""

import logging
import os
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.engines import build_fingerprint, engine_kind
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

_NOT_SHIPPED = (".*", "__pycache__", "*_DoNotShip", "*_ButDontShipItWithYourGame", "*.log")


def locate(settings: RunSettings) -> str | None:
    """What `--env` means: a program on this machine, a URI, or a path on the nodes."""
    path, fleet = settings.env_settings.env_path, settings.fleet_settings
    if fleet.address and not path:
        raise UsageError("The Editor cannot reach a cluster's workers. Give a build with --env.")
    if not path or "://" in path or (fleet.address and not fleet.ship_build):
        return path
    engine = engine_kind(fleet.engine)
    return str(engine.find_linux_build(path) if fleet.address else engine.find_build(path))


def files_of(program: Path) -> list[Path]:
    """What travels with a program: its folder, but for hidden files, debug symbols and runs."""
    if program.parent in (Path.home(), Path(program.anchor)):
        raise UsageError(
            f"A build's whole folder is copied to the nodes, and {program} lies in "
            f"{program.parent}. Give it a folder of its own."
        )
    found = []
    for folder, folders, names in os.walk(program.parent):
        folders[:] = [name for name in folders if _is_shipped(Path(folder, name))]
        found += [Path(folder, name) for name in names if _is_shipped(Path(folder, name))]
    return sorted(path for path in found if path.is_file())


def _is_shipped(path: Path) -> bool:
    is_run = (path / "configuration.yaml").is_file() and (path / "run_logs").is_dir()
    return not is_run and not any(path.match(pattern) for pattern in _NOT_SHIPPED)


class Build:
    """People rebuild a game while it is training."""

    def __init__(self, settings: RunSettings) -> None:
        self._path = settings.env_settings.env_path
        self._fingerprint = self._path and build_fingerprint(self._path)

    def report_change(self) -> None:
        fingerprint = self._path and build_fingerprint(self._path)
        if fingerprint != self._fingerprint:
            self._fingerprint = fingerprint
            log.warning("The build %s has changed on disk. New engines run it.", self._path)
