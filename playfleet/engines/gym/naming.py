"""What `--env` can name: `Id-v0`, `module:Id-v0`, `module:factory` or `path/file.py:factory`."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user

_REFERENCE = re.compile(r"([\w.]+:)?([\w-]+/)?[\w.-]+-v\d+|([\w.]{2,}|.+\.py):[\w.]+")


def is_reference(text: str) -> bool:
    """Whether the text has the form of an id with a version, or of `source:name`."""
    return bool(_REFERENCE.fullmatch(text))


def is_factory_file(path: Path) -> bool:
    """Whether this is a Python file to import. One that starts with `#!` is a program."""
    if path.suffix.lower() != ".py" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) != b"#!"


def split(reference: str) -> tuple[str, str]:
    """Split a reference into its module or file, if any, and its id or factory."""
    source, _, name = reference.rpartition(":")  # the last colon, since a drive has one too
    return source, name.replace("\\", "/")  # on Windows, Path turns an id's / into \


def is_file(source: str) -> bool:
    """Whether a reference's source is a Python file, and not a module."""
    return source.lower().endswith(".py")


def locate(reference: str, installed_here: bool) -> str:
    """Check a reference, and make a file's path absolute. It runs none of the user's code."""
    source, name = split(reference)
    if is_file(name):
        raise UsageError(f"--env {reference} names a file. Add its factory: {reference}:make_env")
    if source and not is_file(source) and Path(f"{source}.py").is_file():
        source += ".py"
    if is_file(source):
        if not (path := expand_user(source).absolute()).is_file():
            raise UsageError(f"--env {reference}: there is no file {path}. Correct the path.")
        return f"{path}:{name}"
    if installed_here and source:
        package = source.partition(".")[0]
        if not package.isidentifier() or not (Path(package).is_dir() or find_spec(package)):
            raise UsageError(
                f"--env {reference}: no module {package} is installed. Install it, or name a "
                "file of your own as path/file.py:factory."
            )
    elif installed_here:
        _require_registered(name)
    return reference


def behavior_name(reference: str) -> str:
    """Derive a behavior's name from a reference, such as `CartPole` from `CartPole-v1`."""
    source, name = split(reference)
    if source and name in ("make", "make_env", "env", "parallel_env"):
        name = Path(source).stem if is_file(source) else source.rpartition(".")[2]
    return re.sub(r"-v\d+$", "", name.rpartition("/")[2])


def is_registered(name: str) -> bool:
    """Whether `gymnasium.make` knows this id. Without a version it takes the latest."""
    import gymnasium

    return any(name in (key, re.sub(r"-v\d+$", "", key)) for key in gymnasium.registry)


def is_classic(reference: str) -> bool:
    """Whether it is one of Gymnasium's own pure-Python games, which neither crash nor hang."""
    if split(reference)[0]:
        return False
    import gymnasium

    entry_point = str(getattr(gymnasium.registry.get(reference), "entry_point", ""))
    return entry_point.startswith(("gymnasium.envs.classic_control", "gymnasium.envs.toy_text"))


def keywords(arguments: Sequence[str]) -> dict[str, Any]:
    """Parse `--env-args size=8 is_slippery=false`. A value is JSON, Python or else text."""
    if wrong := [argument for argument in arguments if "=" not in argument]:
        raise UsageError(f"--env-args for an environment are KEY=VALUE, and '{wrong[0]}' is not.")
    pairs = (argument.removeprefix("--").partition("=") for argument in arguments)
    return {key: _value(text) for key, _, text in pairs}


def _value(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return read(text)
    return text


def _require_registered(name: str) -> None:
    import gymnasium

    try:
        if not is_registered(name):
            gymnasium.spec(name)  # which says what is wrong with it
    except gymnasium.error.Error as error:
        raise UsageError(
            f"--env {name}: {error} One that a package registers is named as package:{name}."
        ) from None
