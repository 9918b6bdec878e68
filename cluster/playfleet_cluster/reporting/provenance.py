"""What a run was made with, as its summary records it."""

import platform
from contextlib import suppress
from importlib import metadata

from playfleet import __version__

_PACKAGES = ("torch", "numpy", "onnxruntime", "ray", "gymnasium")


def versions() -> dict[str, str]:
    """The versions of playfleet, Python, the system and the main libraries."""
    found = {
        "playfleet": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # as under onnxruntime-gpu's name
            found[package] = metadata.version(package)
    return found
