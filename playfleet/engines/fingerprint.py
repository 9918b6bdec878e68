"""Telling games apart: at a glance, to notice a change on disk, and by their content."""

import ast
import hashlib
import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

_BESIDE = ("*.so", "*.dll", "*.pck", "*/Content/Paks/*", "*/Binaries/*/*")
_IN_A_GODOT_PROJECT = ("**/*.gd", "**/*.cs", "**/*.tscn", "**/*.tres")
_WRITTEN_BY_THE_GAME = (".log", "_timers.json", ".demo")


def build_fingerprint(program: str | Path) -> str | None:
    """A digest of the sizes and times of the game's files. None if it has none here."""
    digest, files = hashlib.sha256(), game_files(str(program))
    for file in files:
        with suppress(OSError):  # a build that is being replaced loses files as we look
            stat = file.stat()
            digest.update(repr((file.name, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()[:16] if files else None


def build_hash(program: str | Path) -> str | None:
    """The SHA-256 of those files' names and contents, which a copy of the game shares."""
    digest, files = hashlib.sha256(), game_files(str(program))
    for file in files:
        digest.update(repr((file.name, file.stat().st_size)).encode())
        with file.open("rb") as content:
            while piece := content.read(2**20):
                digest.update(piece)
    return digest.hexdigest() if files else None


def game_files(program: str) -> list[Path]:
    """The files that decide how a game plays: a build's program, libraries and data, or code."""
    if os.path.isabs(program) and os.path.isfile(program):  # noqa: PTH113, PTH117 (never raise)
        found = _files_of_build(Path(program))
    else:
        found = _files_of_code(program.rpartition(":")[0])
    built = (file for file in found if not file.name.lower().endswith(_WRITTEN_BY_THE_GAME))
    return sorted(filter(os.path.isfile, built), key=Path.as_posix)


def _files_of_build(program: Path) -> list[Path]:
    folder = program.parent
    if folder.parts[-2:] == ("Contents", "MacOS"):
        return list(folder.parent.rglob("*"))
    patterns = _BESIDE + (_IN_A_GODOT_PROJECT if program.name == "project.godot" else ())
    beside = [file for pattern in patterns for file in folder.glob(pattern)]
    return [program, *beside, *(folder / f"{program.stem}_Data").rglob("*")]


def _files_of_code(source: str) -> list[Path]:
    """Of `file.py:factory` or `package:factory`. None of the code is run."""
    if source.lower().endswith(".py"):
        return _with_local_imports(Path(source))
    package = source.partition(".")[0]
    spec = package.isidentifier() and PathFinder.find_spec(package, [*sys.path, str(Path.cwd())])
    if not spec:
        return []
    folders = spec.submodule_search_locations or ()
    modules = [file for folder in folders for file in Path(folder).rglob("*.py")]
    return modules or _with_local_imports(Path(spec.origin or ""))


def _with_local_imports(file: Path) -> list[Path]:
    """A Python file, and what it imports from its own folder, however indirectly."""
    found, unread = {file}, [file]
    while unread:
        for name in _imported_by(unread.pop()):
            modules = {*file.parent.glob(f"{name}.py"), *(file.parent / name).rglob("*.py")}
            unread += modules - found
            found |= modules
    return list(found)


def _imported_by(file: Path) -> set[str]:
    """Top-level names. Whoever runs a file that cannot be read reports that."""
    names: list[str] = []
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}
