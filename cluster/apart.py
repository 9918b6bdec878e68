"""Runs a function in a Python of its own.

A run needs the main thread's signals, an event loop and a Ray. Its caller may be a notebook, a
thread, or a program with a Ray of its own, and keeps all three.
"""

import functools
import inspect
import io
import os
import pickle
import pkgutil
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import psutil

from cluster import head, printer
from playfleet.core.errors import PlayfleetError, UsageError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

POLL_SECONDS = 0.5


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
        order = _pack(function, arguments, keywords)
        with tempfile.TemporaryDirectory(prefix="playfleet-") as folder:
            Path(folder, "order").write_bytes(order)
            code = _run([sys.executable, "-m", __name__, name, folder, str(os.getpid())])
            outcome = Path(folder, "outcome")
            if not outcome.exists():
                raise PlayfleetError(f"playfleet's process ended with code {code}, and no result.")
            result = pickle.loads(outcome.read_bytes())
        if isinstance(result, BaseException):
            raise result
        return result

    return call


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The other Python has another `__main__`."""
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError(f"{value!r} exists only in this program")
        return NotImplemented


def _pack(function: Callable[..., Any], arguments: Any, keywords: Any) -> bytes:
    signature, order = inspect.signature(function), io.BytesIO()
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise UsageError(
            f"Wrong arguments: {error}. It takes {', '.join(signature.parameters)}. "
            "Keys of the config go in settings, such as settings={'env_settings.num_envs': 4}."
        ) from None
    try:
        _Packer(order).dump((arguments, keywords))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(
            f"An argument cannot be sent to playfleet's process: {error}. Give plain values, and "
            "name an environment as text, such as env='my_game.py:make_env'."
        ) from None
    return order.getvalue()


def _run(command: list[str]) -> int:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as child:
        try:
            return child.wait()
        except BaseException:  # Ctrl-C, or whatever the caller's own signal handlers raise
            with suppress(ValueError):  # on Windows the console has told it already
                child.send_signal(signal.SIGINT)
            child.wait()  # while it saves
            raise


def _end_with(caller: int, orphaned: threading.Event) -> None:
    """As when a notebook's kernel is restarted: the work saves, as on Ctrl-C."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(caller)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    orphaned.set()
    signal.raise_signal(signal.SIGINT)


def _obey(name: str, folder: Path, caller: int) -> None:
    orphaned = threading.Event()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        threading.Thread(target=_end_with, args=(caller, orphaned), daemon=True).start()
        arguments, keywords = pickle.loads((folder / "order").read_bytes())
        result = pkgutil.resolve_name(name)(*arguments, **keywords)
    except PlayfleetError as error:
        result = (UsageError if isinstance(error, UsageError) else PlayfleetError)(str(error))
    except KeyboardInterrupt:
        result = PlayfleetError("Stopped by Ctrl-C.")
    except Exception:
        result = RuntimeError(traceback.format_exc())
    (folder / "outcome").write_bytes(pickle.dumps(result))
    if orphaned.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    if not printer.drain():
        os._exit(0)


if __name__ == "__main__":
    _obey(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
