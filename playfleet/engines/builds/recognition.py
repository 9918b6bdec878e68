"""Tells from what `--env` names which engine made it."""

import re
from contextlib import suppress
from pathlib import Path

from playfleet.core.home import expand_user

_GYMNASIUM = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+|([\w.]{2,}|.+\.py):[\w.]+")
_PROGRAM_SUFFIXES = (".x86_64", ".x86", ".arm64", ".exe", ".app", ".sh")
_EMBEDDED_PACK = b"GDPC"  # the last bytes of a Godot game that is one file


def recognize(env_path: str) -> str | None:
    """None for a Unity build, and for anything that shows no engine."""
    path = expand_user(env_path).absolute()
    with suppress(OSError, ValueError):  # finding the build will say what is wrong with the path
        if path.suffix.lower() == ".py" and path.is_file() and not _is_program(path):
            return "gym"  # which will ask for the name of its factory
        for named in _namesakes(path):
            if _is_godot(named):
                return "godot"
            if root := _unreal_root(named):
                return "schola" if _has_schola(root) else "unreal"
        if any(named.is_file() or _programs_in(named) for named in _namesakes(path)):
            return None
    return "gym" if _GYMNASIUM.fullmatch(env_path) else None


def _is_program(script: Path) -> bool:
    with script.open("rb") as file:
        return file.read(2) == b"#!"


def _namesakes(path: Path) -> list[Path]:
    """The extension may be missing, or another system's."""
    stem = str(path.with_suffix("") if path.suffix.lower() in _PROGRAM_SUFFIXES else path)
    return [each for each in [path, *(Path(stem + s) for s in _PROGRAM_SUFFIXES)] if each.exists()]


def _programs_in(folder: Path) -> list[Path]:
    return [entry for entry in folder.glob("*") if entry.suffix.lower() in _PROGRAM_SUFFIXES]


def _is_godot(path: Path) -> bool:
    if path.is_dir():
        marks = [*path.glob("project.godot"), *path.glob("Contents/Resources/*.pck")]
        return bool(marks) or any(map(_is_godot, _programs_in(path)))
    if path.parent.parts[-2:] == ("Contents", "MacOS"):
        return _is_godot(path.parents[2])
    is_engine = re.match(r"godot(\d|_v|$|\.exe$)", path.name.lower())
    if is_engine or path.name == "project.godot" or path.with_suffix(".pck").is_file():
        return True
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_EMBEDDED_PACK)))
        return file.read(len(_EMBEDDED_PACK)) == _EMBEDDED_PACK


def _unreal_root(path: Path) -> Path | None:
    """A packaged game has its launcher beside Engine/, and its program in Game/Binaries/OS."""
    folder = path if path.is_dir() else path.parent
    roots = [folder, *folder.parents[2:3], folder / "Contents" / "UE"]
    return next((r for r in roots if (r / "Engine").is_dir() and any(r.glob("*/Content"))), None)


def _has_schola(root: Path) -> bool:
    """A plugin's files are mostly inside the game's .pak, and then only a manifest lists them."""
    listed = (b"/Schola.uplugin" in each.read_bytes() for each in root.glob("Manifest_*.txt"))
    return any(root.glob("*/Plugins/Schola*")) or any(listed)
