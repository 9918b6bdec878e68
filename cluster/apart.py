"""Runs a function in a Python of its own.

A run needs the main thread's signals, an event loop and a Ray. Its caller may be a notebook, a
thread, or a program with a Ray of its own, and keeps all three.
"""

import functools
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from cluster import head
from playfleet.core.errors import PlayfleetError, UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def apart(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function` is found again by its name. Its arguments and result must be picklable."""
    name = f"{function.__module__}:{function.__qualname__}"

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Any:
        if head.MARK in os.environ:
            raise UsageError(
                "The file that makes the environment also starts a run when it is imported. Put "
                "that call under `if __name__ == '__main__':`."
            )
        with tempfile.TemporaryDirectory(prefix="playfleet-") as folder:
            order, outcome = Path(folder, "order"), Path(folder, "outcome")
            order.write_bytes(pickle.dumps((name, arguments, keywords)))
            code = _run([sys.executable, "-m", __name__, folder])
            if not outcome.exists():
                raise PlayfleetError(f"playfleet's process ended with code {code}, and no result.")
            result = pickle.loads(outcome.read_bytes())
        if isinstance(result, BaseException):
            raise result
        return result

    return call


def _run(command: list[str]) -> int:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            with suppress(ValueError):  # on Windows the console has told it already
                child.send_signal(signal.SIGINT)
            child.wait()  # while it saves
            raise


def _obey(folder: Path) -> None:
    name, arguments, keywords = pickle.loads((folder / "order").read_bytes())
    try:
        result = pkgutil.resolve_name(name)(*arguments, **keywords)
    except PlayfleetError as error:
        result = (UsageError if isinstance(error, UsageError) else PlayfleetError)(str(error))
    except Exception:
        result = RuntimeError(traceback.format_exc())
    (folder / "outcome").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _obey(Path(sys.argv[1]))
