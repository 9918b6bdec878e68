"""Telling games apart: at a glance, to notice a change on disk, and by their content."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

_BESIDE = ("*.so", "*.dll", "*.pck", "*/Content/Paks/*", "*/Binaries/*/*")
_GODOT_SOURCES_OF_0_1_0 = (".gd", ".cs", ".tscn", ".tres")
_GODOT_SOURCES = (*_GODOT_SOURCES_OF_0_1_0, ".scn", ".gdshader", ".gdshaderinc", ".shader")
_ENTRY_POINT = re.compile(r"(\w+)[\w.]*:\w+")  # as `gymnasium.register` takes it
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
    return _hash(game_files(str(program)))


def build_hash_of_0_1_0(program: str | Path) -> str | None:
    """The hash as playfleet 0.1.0 took it, for comparing with the one in a run of that release.

    It chose other files of a Godot project, and counted those that Godot generates.
    """
    path = Path(program)
    if path.name != "project.godot":
        return build_hash(program)
    patterns = (*_BESIDE, *(f"**/*{ending}" for ending in _GODOT_SOURCES_OF_0_1_0))
    return _hash(_built([path, *(file for each in patterns for file in path.parent.glob(each))]))


def is_run(folder: Path) -> bool:
    """Whether it holds a run's results, which people often keep beside the game."""
    return os.path.isfile(folder / "configuration.yaml") and os.path.isdir(folder / "run_logs")  # noqa: PTH112, PTH113 (never raise)


def _hash(files: list[Path]) -> str | None:
    digest = hashlib.sha256()
    for file in files:
        digest.update(repr((file.name, file.stat().st_size)).encode())
        with file.open("rb") as content:
            while piece := content.read(2**20):
                digest.update(piece)
    return digest.hexdigest() if files else None


def game_files(program: str) -> list[Path]:
    """The files that decide how a game plays: a build's program, libraries and data, or code."""
    if os.path.isabs(program) and os.path.isfile(program):  # noqa: PTH113, PTH117 (never raise)
        return _built(_files_of_build(Path(program)))
    return _built(_files_of_code(program.rpartition(":")[0]))


def _built(found: list[Path]) -> list[Path]:
    built = (file for file in found if not file.name.lower().endswith(_WRITTEN_BY_THE_GAME))
    return sorted(filter(os.path.isfile, built), key=Path.as_posix)


def _files_of_build(program: Path) -> list[Path]:
    folder = program.parent
    if folder.parts[-2:] == ("Contents", "MacOS"):
        return list(folder.parent.rglob("*"))
    beside = [file for pattern in _BESIDE for file in folder.glob(pattern)]
    if program.name == "project.godot":
        return [program, *beside, *_sources(folder, _GODOT_SOURCES)]
    return [program, *beside, *(folder / f"{program.stem}_Data").rglob("*")]


def _sources(root: Path, endings: tuple[str, ...] = (".py",)) -> Iterator[Path]:
    """The files with these endings, but for runs and hidden ones, such as all of `.godot/`."""
    for folder, folders, names in os.walk(root, followlinks=True):  # add-ons are often linked
        folders[:] = [n for n in folders if not (n.startswith(".") or is_run(Path(folder, n)))]
        yield from (Path(folder, n) for n in names if n.endswith(endings) and n[0] != ".")


def _files_of_code(source: str) -> list[Path]:
    """Of `file.py:factory` or `package:factory`. None of the code is run."""
    if source.lower().endswith(".py"):
        return _with_local_imports(Path(source))
    package = source.partition(".")[0]
    spec = package.isidentifier() and PathFinder.find_spec(package, [*sys.path, str(Path.cwd())])
    if not spec:
        return []
    folders = spec.submodule_search_locations or ()
    modules = [file for folder in folders for file in _sources(Path(folder))]
    return modules or _with_local_imports(Path(spec.origin or ""))


def _with_local_imports(file: Path) -> list[Path]:
    """A Python file, and what it imports from its own folder, however indirectly."""
    found, unread = {file}, [file]
    while unread:
        for name in _imported_by(unread.pop()):
            modules = {*file.parent.glob(f"{name}.py"), *_sources(file.parent / name)}
            unread += modules - found
            found |= modules
    return list(found)


def _imported_by(file: Path) -> set[str]:
    """Top-level names, also of `import_module("name")` and of entry points, "name:Class".

    Whoever runs a file that cannot be read reports that.
    """
    names: list[str] = []
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module:
                names.append(node.module)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                names += [found[1]] if (found := _ENTRY_POINT.fullmatch(node.value)) else []
            elif isinstance(node, ast.Call) and _is_an_import(node):
                names += [str(each.value) for each in node.args if isinstance(each, ast.Constant)]
    return {top for name in names if (top := name.partition(".")[0]).isidentifier()}


def _is_an_import(call: ast.Call) -> bool:
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    return name in ("import_module", "__import__")
