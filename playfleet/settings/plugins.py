"""Imports the user's own classes, which the config names."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user


def load_class(reference: str) -> type:
    """Import `module:Class` or `path/file.py:Class`. A file runs once in each process."""
    source, _, name = reference.rpartition(":")  # The last colon, since a drive has one too.
    if not source or not name.isidentifier():
        raise UsageError(f"'{reference}' names no class. Write module:Class or path/file.py:Class.")
    module = load_source(source, reference)
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        found = ", ".join(sorted(classes)) or "none"
        raise UsageError(f"'{reference}': {source} has no class {name}. Its classes: {found}.")
    return classes[name]


def load_source(source: str, reference: str) -> ModuleType:
    """Import a module or a file. `reference` is what the user wrote, for messages."""
    is_file = source.lower().endswith(".py")
    path = expand_user(source).absolute()
    if is_file and not path.is_file():
        raise UsageError(f"'{reference}': there is no file {path}. Correct the path.")
    if not is_file and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that nothing there replaces a real module
    try:
        return _run_file(path) if is_file else importlib.import_module(source)
    except Exception as error:
        raise UsageError(
            f"'{reference}': importing {source} failed with {type(error).__name__}: {error}. "
            "Correct or install it; a file of your own is named as path/file.py:Class."
        ) from error


def _run_file(path: Path) -> ModuleType:
    # Named by its path, so that a user's wandb.py does not take the place of the real one.
    name = f"playfleet_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("not a Python source file")
        sys.path.append(str(path.parent))  # last, for its neighbours
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
