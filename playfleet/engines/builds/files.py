"""Which files belong to a game. Everything that identifies or copies a build starts here.

`game_files` are those that decide how it plays, and give its fingerprint and its hash.
`shipped_files` are all that it may need on another machine. They differ so that a note saved beside
a game does not restart its engines or reset its scores.
"""

import ast
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from playfleet.core.errors import UsageError

_BESIDE = ("*.so", "*.dll", "*.pck", "*/Content/Paks/*", "*/Binaries/*/*")
_GODOT_SOURCES_OF_0_1_0 = (".gd", ".cs", ".tscn", ".tres")
_GODOT_SOURCES = (*_GODOT_SOURCES_OF_0_1_0, ".scn", ".gdshader", ".gdshaderinc", ".shader")
_ENTRY_POINT = re.compile(r"(\w+)[\w.]*:\w+")  # as `gymnasium.register` takes it
_WRITTEN_BY_THE_GAME = (".log", "_timers.json", ".demo")
_NOT_SHIPPED = (".*", "__pycache__", "*_DoNotShip", "*_ButDontShipItWithYourGame", "*.log")
_IMPORTED_ASSETS = (".godot", ".import")  # hidden, and a Godot project does not run without them


def shipped_files(program: Path) -> list[Path]:
    """List what is copied with a program: its folder, without hidden files, symbols and runs."""
    require_own_folder(program)
    return sorted(filter(Path.is_file, _walk(program.parent, _is_shipped)))


def require_own_folder(program: Path) -> None:
    """Raise UsageError if shipping the program would copy a home folder or a whole drive."""
    if program.parent in (Path.home(), Path(program.anchor)):
        raise UsageError(
            f"A build's whole folder is copied to the nodes, and {program} lies in "
            f"{program.parent}. Give it a folder of its own."
        )


def game_files(program: str) -> list[Path]:
    """List the files that decide how a game plays: its program, libraries and data, or its code."""
    if os.path.isabs(program) and os.path.isfile(program):  # noqa: PTH113, PTH117 (never raise)
        return _without_game_output(_files_of_build(Path(program)))
    return _without_game_output(_files_of_code(program.rpartition(":")[0]))


def game_files_of_0_1_0(program: str) -> list[Path]:
    """Like `game_files`, as playfleet 0.1.0 chose them.

    It chose other files of a Godot project, and included those that Godot generates.
    """
    path = Path(program)
    if path.name != "project.godot":
        return game_files(program)
    patterns = (*_BESIDE, *(f"**/*{ending}" for ending in _GODOT_SOURCES_OF_0_1_0))
    return _without_game_output(
        [path, *(file for each in patterns for file in path.parent.glob(each))]
    )


def _walk(root: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
    """Yield the wanted files under a folder, without entering the folders that are not wanted."""
    for folder, folders, names in os.walk(root, followlinks=True):  # add-ons are often linked
        folders[:] = [name for name in folders if is_wanted(Path(folder, name))]
        yield from filter(is_wanted, (Path(folder, name) for name in names))


def _is_shipped(path: Path) -> bool:
    is_left_out = _is_run(path) or any(path.match(pattern) for pattern in _NOT_SHIPPED)
    return not is_left_out or path.name in _IMPORTED_ASSETS


def _is_run(folder: Path) -> bool:
    """Whether the folder holds a run's results, which people often keep beside the game."""
    return os.path.isfile(folder / "configuration.yaml") and os.path.isdir(folder / "run_logs")  # noqa: PTH112, PTH113 (never raise)


def _without_game_output(found: list[Path]) -> list[Path]:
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
    """Yield the files with these endings, without runs and hidden ones such as `.godot/`."""
    visible = _walk(root, lambda path: not (path.name.startswith(".") or _is_run(path)))
    return (file for file in visible if file.name.endswith(endings))


def _files_of_code(source: str) -> list[Path]:
    """List the sources of `file.py:factory` or `package:factory`, without running them."""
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
    """List a Python file and all that it imports from its own folder, directly or not."""
    found, unread = {file}, [file]
    while unread:
        for name in _imported_by(unread.pop()):
            modules = {*file.parent.glob(f"{name}.py"), *_sources(file.parent / name)}
            unread += modules - found
            found |= modules
    return list(found)


def _imported_by(file: Path) -> set[str]:
    """Return the top-level names that a file imports.

    This includes `import_module("name")` and entry points such as "name:Class". A file that cannot
    be parsed gives none; the error is reported when the game is run.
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
