"""Resolves the path after `--env` to a game's program, and explains a wrong path."""

import difflib
import os
import shlex
from collections.abc import Callable, Collection
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user
from playfleet.system import SYSTEM, built_for

PlayerFinder = Callable[[Path, str], Path]
"""Picks the player that a path means on a system, where an engine lays builds out its own way."""

_SYSTEM_OF = {".x86_64": "Linux", ".x86": "Linux", ".exe": "Windows", ".app": "macOS"}
PROGRAM_SUFFIXES = (".x86_64", ".x86", ".arm64", ".exe", ".app", ".sh")  # of any engine
_HELPERS = ("UnityCrashHandler*", "*.console.exe")


def find_build(env_path: str, choose: PlayerFinder | None = None) -> Path:
    """Find the program for this system, and check that it may be run. Raises UsageError."""
    program = find_build_for(SYSTEM, env_path, choose)
    if not os.access(program, os.X_OK):
        raise UsageError(
            f"{program} may not be run. If it is the player: chmod +x {shlex.quote(str(program))}"
        )
    return program


def find_build_for(system: str, env_path: str, choose: PlayerFinder | None = None) -> Path:
    """Find the program for `system`, which need not be this machine's. Raises UsageError."""
    # Links are not followed: a virtual environment's python is one.
    path = expand_user(env_path).absolute()
    try:
        return _require_system(_program_in((choose or _find_player)(path, system)), system)
    except OSError as error:
        raise UsageError(f"The build {path} cannot be read: {error.strerror}.") from None


def no_build_at(path: Path) -> UsageError:
    """Make the error for a path that does not exist, with similar paths as suggestions."""
    return UsageError(f"There is no build at {path}. {_suggest_paths(path)}")


def namesakes(path: Path, suffixes: Collection[str]) -> list[Path]:
    """List the existing paths that are `path` with one of these suffixes, added or swapped in."""
    stem = str(path.with_suffix("") if path.suffix.lower() in suffixes else path)
    return [Path(stem + suffix) for suffix in suffixes if Path(stem + suffix).exists()]


def programs_in(folder: Path) -> list[Path]:
    """List a folder's entries that have a program's suffix."""
    return [entry for entry in folder.glob("*") if entry.suffix.lower() in PROGRAM_SUFFIXES]


def _find_player(path: Path, system: str) -> Path:
    """Find the player at a path whose extension may be missing or wrong, or in a folder."""
    named = namesakes(path, _SYSTEM_OF)
    if path.is_file() or (_system_of(path) and path.exists()):
        named.insert(0 if _system_of(path) else len(named), path)
    if (
        not any(_is_for(system, player) for player in named)
        and path.is_dir()
        and not _system_of(path)
    ):
        return _only_player(path, system)
    if not named:
        raise no_build_at(path)
    return next((player for player in named if _is_for(system, player)), named[0])


def _only_player(folder: Path, system: str) -> Path:
    players = [
        entry
        for entry in sorted(folder.iterdir())
        if _system_of(entry) and not any(map(entry.match, _HELPERS))
    ]
    usable = [player for player in players if _is_for(system, player)]
    if len(usable) > 1:
        names = ", ".join(player.name for player in usable)
        raise UsageError(f"The folder {folder} holds several players: {names}. Name one of them.")
    if players:
        return (usable or players)[0]
    if (folder / "Assets").is_dir():
        raise UsageError(
            f"{folder} is a Unity project, not a build. Build it, or leave out --env to train in "
            "the Editor."
        )
    raise UsageError(f"The folder {folder} holds no game. Give --env the game's program.")


def _program_in(player: Path) -> Path:
    """Return the executable of a player. On macOS the player is a folder that contains it."""
    if not player.is_dir():
        return player
    programs = sorted(player.glob("Contents/MacOS/[!.]*"))
    if not programs:
        raise UsageError(f"{player} has no program in Contents/MacOS. Copy or build it again.")
    return programs[0]


def _require_system(program: Path, system: str) -> Path:
    if (made_for := built_for(program)) not in (None, system):
        raise UsageError(
            f"{program} is a build for {made_for}, and it is to run on {system}. "
            f"Build the game for {system}."
        )
    return program


def _suggest_paths(path: Path) -> str:
    """Suggest corrections for the first part of the path that does not exist."""
    folder = next(parent for parent in path.parents if parent.is_dir())
    missing, *rest = path.relative_to(folder).parts
    entries = {entry.name.lower(): entry for entry in folder.iterdir()}
    entries |= {entry.stem.lower(): entry for entry in entries.values() if _system_of(entry)}
    near = dict.fromkeys(entries[n] for n in difflib.get_close_matches(missing.lower(), entries))
    if not near:
        hint = ""
        if path == Path.cwd() / missing and missing.isalpha():
            hint = " A Gymnasium id ends in its version, as in CartPole-v1."
        return f"The folder {folder} holds nothing like '{missing}'. Check --env.{hint}"
    return f"Did you mean {' or '.join(str(entry.joinpath(*rest)) for entry in near)}?"


def _system_of(path: Path) -> str | None:
    return _SYSTEM_OF.get(path.suffix.lower())


def _is_for(system: str, player: Path) -> bool:
    return _system_of(player) in (None, system)
