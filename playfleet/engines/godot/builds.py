"""What `--env` may name: an exported game, or a project that an installed Godot runs."""

import os
import re
import shutil
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user
from playfleet.engines.builds import programs

PROJECT_FILE = "project.godot"

_EMBEDDED_PACK = b"GDPC"  # the last bytes of a Godot game that is one file
_GODOT_3 = ("godot3-server", "godot3", "godot")  # the first needs no display, and cannot draw
_GODOT_4 = ("godot4", "godot")


def find_build(env_path: str) -> Path:
    """Find an exported game, or a project's file. Raises UsageError if Godot is missing."""
    if project := _project(env_path):
        _godot_for(project, draws=False)  # so that a missing Godot is refused up front
    return project or programs.find_build(env_path)


def find_linux_build(env_path: str) -> Path:
    """Find a project's file, or a game that was exported for Linux."""
    return _project(env_path) or programs.find_build_for("Linux", env_path)


def is_godot(path: Path) -> bool:
    """Whether a file or a folder is a Godot project, an exported game or Godot itself."""
    if path.is_dir():
        marks = [*path.glob("project.godot"), *path.glob("Contents/Resources/*.pck")]
        return bool(marks) or any(map(is_godot, programs.programs_in(path)))
    if path.parent.parts[-2:] == ("Contents", "MacOS"):
        return is_godot(path.parents[2])
    is_engine = re.match(r"godot(\d|_v|$|\.exe$)", path.name.lower())
    if is_engine or path.name == "project.godot" or path.with_suffix(".pck").is_file():
        return True
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_EMBEDDED_PACK)))
        return file.read(len(_EMBEDDED_PACK)) == _EMBEDDED_PACK


def command_for(env_path: str, draws: bool) -> list[str]:
    """Return the start of the command that runs an exported game or a project."""
    if project := _project(env_path):
        return [_godot_for(project, draws), "--path", str(project.parent)]
    return [str(programs.find_build(env_path))]


def _project(env_path: str) -> Path | None:
    path = expand_user(env_path).absolute()
    project = path if path.name == PROJECT_FILE else path / PROJECT_FILE
    return project if os.path.isfile(project) else None  # noqa: PTH113 (Path's raises if locked)


def _godot_for(project: Path, draws: bool) -> str:
    is_old = re.search(rb"config_version\s*=\s*[34]\b", project.read_bytes())
    names = list(_GODOT_3 if is_old else _GODOT_4)
    if draws:
        names.sort(key=lambda name: name.endswith("-server"))
    if chosen := os.environ.get("GODOT"):
        names = [chosen]
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise UsageError(
        f"{project.parent} is a Godot {3 if is_old else 4} project, and there is no "
        f"{' or '.join(names)} to run it. Set GODOT to Godot's program, or export the game and "
        "give --env that."
    )
