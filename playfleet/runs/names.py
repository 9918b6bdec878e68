"""Run ids and behavior names as file names."""

import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path, PurePath
from urllib.parse import quote
from zlib import crc32

from playfleet.core.errors import UsageError
from playfleet.system import SYSTEM, native

LONGEST_NAME = 120  # bytes; a step count and a suffix must still fit into a file system's 255

_LONGEST_OWN_PATH = "incidents/000001-learner_lost/.exchanges.txt.draft"
_BARRED_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)', re.IGNORECASE
)
_TO_ESCAPE = re.compile(
    r'[<>:"|?*/\\%\x00-\x1f\x7f]|^[. ]|[. ]$'
    r"|^(?=(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$))."
    r"|^(?=(checkpoints|episodes|metrics|incidents|run_logs|mlagents)$)."
    r"|^(?=(summary\.json|configuration\.yaml|.*\.onnx)$).",
    re.IGNORECASE,
)


def file_name(behavior: str, longest: int = LONGEST_NAME) -> str:
    """The behavior's name, with %XX for what any system bars or the run folder uses itself."""
    name = _TO_ESCAPE.sub(lambda match: _escape(match[0]), behavior) or "%"
    if len(name.encode()) > longest:
        start = name.encode()[: longest - 9].decode(errors="ignore")
        return f"{start}~{crc32(behavior.encode()):08x}"
    return name


def _escape(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)


def check_run_id(run_id: str, windows: bool = SYSTEM == "Windows") -> None:
    """Refuse a run id that names no folder inside the results folder. Slashes nest it."""
    parts = re.split(r"[/\\]" if windows else "/", run_id.rstrip("/"))
    if PurePath(run_id).anchor or any(part.strip() in ("", ".", "..") for part in parts):
        problem = "does not name a folder inside the results folder"
    elif any(len(part.encode(errors="replace")) > 255 for part in parts):
        problem = "is longer than the 255 bytes that a folder's name can have"
    elif re.search(r"[\x00-\x1f]", run_id):
        problem = "holds a control character"
    elif windows and any(_BARRED_ON_WINDOWS.search(part) for part in parts):
        problem = 'is no folder name on Windows, which bars <>:"|?*, a final dot and names like CON'
    else:
        return
    raise UsageError(
        f"The run id {run_id!r} {problem}. Choose another --run-id; "
        "--results-dir says where runs are kept."
    )


def excess_length(run: Path | str, behaviors: Iterable[str]) -> int:
    """By how many characters the longest path in a run's folder would pass the system's limit."""
    limit = native.longest_path()
    if limit is None or not isinstance(run, Path):
        return 0
    inside = [_LONGEST_OWN_PATH]
    for name in map(file_name, [*behaviors, "_"]):
        inside += [
            f"{name}/events.out.tfevents.1700000000.{socket.gethostname()}.0000.playfleet",
            f"{name}/.{name}-1000000000_encoder.bin.draft",
        ]
    longest = f"{os.path.abspath(run)}/{max(inside, key=len)}"  # noqa: PTH100  (as Windows counts)
    return max(0, len(longest) - limit)


def check_length(run: Path | str, behaviors: Iterable[str]) -> None:
    """Refuse a run whose files would have paths that are too long for Windows."""
    if excess := excess_length(run, behaviors):
        raise UsageError(
            f"Files in {run} would have paths that are {excess} characters too long for Windows. "
            "Choose a shorter --results-dir or --run-id, or have an administrator set "
            "LongPathsEnabled in the registry."
        )
