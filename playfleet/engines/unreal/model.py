"""The four `.bin` snapshots that Unreal loads and saves."""

import re
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.core.policy import Weights
from playfleet.policy.unreal.snapshot import ROLES, BadSnapshot, parse, split

MAX_SNAPSHOT_BYTES = 2**29
_NAME = re.compile(rf"(.*)({'|'.join(ROLES)})(.*\.bin)", re.IGNORECASE)


def model_files(weights: Weights) -> dict[str, bytes]:
    """Split the weights into the four snapshots, by the endings of their names."""
    return {f"_{role}.bin": each for role, each in zip(ROLES, split(weights.graph), strict=True)}


def read_model(path: Path) -> bytes | None:
    """Read and join four snapshots, or return None if `path` names none. Raises UsageError.

    `path` is one of the four files, or a folder, in which the highest-numbered set is read.
    """
    if path.is_dir():
        named = [file for file in path.iterdir() if _NAME.fullmatch(file.name)]
        return read_model(max(named, key=_natural_order)) if named else None
    if path.suffix.lower() != ".bin":
        return None
    if not (name := _NAME.fullmatch(path.name)):
        raise UsageError(
            f"{path} does not say which network it is. Give four files names that differ only "
            f"in the words {', '.join(ROLES)}."
        )
    beside = {file.name.lower(): file for file in path.parent.glob("*")}
    names = [f"{name[1]}{role}{name[3]}" for role in ROLES]
    return b"".join(_read(beside.get(each.lower(), path.with_name(each))) for each in names)


def _natural_order(file: Path) -> list[str]:
    return [part.zfill(20) for part in re.findall(r"\d+", file.name)]


def _read(file: Path) -> bytes:
    try:
        if file.stat().st_size > MAX_SNAPSHOT_BYTES:
            raise BadSnapshot(
                f"has over {MAX_SNAPSHOT_BYTES >> 20} MB, which no game's network has"
            )
        content = file.read_bytes()
        parse(content)
    except OSError as error:
        raise UsageError(
            f"The snapshot {file} cannot be read: {error.strerror}. All four are needed: "
            f"{', '.join(ROLES)}."
        ) from None
    except BadSnapshot as error:
        raise UsageError(f"The snapshot {file} {error}. Save it again.") from None
    return content
