"""Run ids and behavior names as file names."""

import re
import sys
from pathlib import PurePath
from urllib.parse import quote
from zlib import crc32

from playfleet.core.errors import UsageError

LONGEST_NAME = 120  # bytes; a step count and a suffix must still fit into a file system's 255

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


def file_name(behavior: str) -> str:
    """The behavior's name, with %XX for what any system bars or the run folder uses itself."""
    name = _TO_ESCAPE.sub(lambda match: _escape(match[0]), behavior) or "%"
    if len(name.encode()) > LONGEST_NAME:
        start = name.encode()[: LONGEST_NAME - 9].decode(errors="ignore")
        return f"{start}~{crc32(behavior.encode()):08x}"
    return name


def _escape(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)


def check_run_id(run_id: str, windows: bool = sys.platform == "win32") -> None:
    """A run id names a folder inside the results folder. Slashes nest it."""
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
