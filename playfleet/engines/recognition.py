"""Tells from what `--env` names which engine made it."""

import re
from pathlib import Path

_GYMNASIUM = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+|[\w.]{2,}:[\w.]+")


def recognize(env_path: str) -> str | None:
    """None for a Unity build, and for anything that shows no engine."""
    path = Path(env_path).expanduser()
    folder = path if path.is_dir() else path.parent
    namesakes = [entry for entry in _entries(folder) if entry.stem == path.stem]
    if path.exists() or namesakes:
        return _by_files(path, folder, namesakes)
    is_factory = re.fullmatch(r".+\.py:[\w.]+", env_path)
    return "gym" if is_factory or _GYMNASIUM.fullmatch(env_path) else None


def _by_files(path: Path, folder: Path, namesakes: list[Path]) -> str | None:
    if any(folder.glob("*_Data")):
        return None
    packs = [*namesakes, *folder.glob("Contents/Resources/*.pck"), *_entries(path)]
    if (folder / "project.godot").is_file() or any(pack.suffix == ".pck" for pack in packs):
        return "godot"
    # A packaged Unreal game has its launcher beside Engine/, and its program in Game/Binaries/OS.
    for root in [folder, *folder.absolute().parents[2:3]]:
        if (root / "Engine").is_dir() and any(root.glob("*/Content")):
            return "schola" if any(root.glob("*/Plugins/Schola*")) else "unreal"
    return None


def _entries(folder: Path) -> list[Path]:
    return list(folder.glob("*")) if folder.is_dir() else []
