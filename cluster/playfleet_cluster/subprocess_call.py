"""Runs a function of the Python API in a subprocess.

A run needs the main thread's signal handlers, an event loop and a Ray connection. Its caller may be
a notebook, a thread or a program with its own Ray, where those are already taken.
"""

import functools
import inspect
import io
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import psutil

from playfleet.core.child_python import main_arguments
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch, remove_abandoned
from playfleet.system import missing_runtime, native
from playfleet_cluster.reporting import printer
from playfleet_cluster.runtime import local_head

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

POLL_SECONDS = 0.1
RESULT_BYTES = 2**20  # reserved at the start, since the disk may fill during the work

# The files of a call. To cancel it the caller deletes a file, which works even on a full disk.
ARGUMENTS_FILE, KEEP_RUNNING_FILE, RESULT_FILE = "arguments", "keep-running", "result"


def in_subprocess(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap a function so that each call runs in a new Python process.

    The function must be importable by its name, and its arguments and result picklable.
    """
    name = f"{function.__module__}:{function.__qualname__}"

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Any:
        if local_head.RUN_TAG_VARIABLE in os.environ:
            raise UsageError(
                "The file that makes the environment also starts a run when it is imported. Put "
                "that call under `if __name__ == '__main__':`."
            )
        pickled = _pickle_arguments(function, arguments, keywords)
        if problem := missing_runtime():
            raise UsageError(problem)
        with Scratch() as folder:
            (folder / ARGUMENTS_FILE).write_bytes(pickled)
            (folder / KEEP_RUNNING_FILE).touch()
            (folder / RESULT_FILE).write_bytes(bytes(RESULT_BYTES))
            code = _run(name, folder)
            try:
                result = pickle.loads((folder / RESULT_FILE).read_bytes())
            except (pickle.UnpicklingError, EOFError):
                raise PlayfleetError(
                    f"playfleet's process ended with code {code}, and no result."
                ) from None
        if isinstance(result, BaseException):
            raise result
        return result

    return call


class _ArgumentPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Refuse objects from `__main__`, which the subprocess cannot import."""
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError(f"{value!r} exists only in this program")
        return NotImplemented


def _pickle_arguments(function: Callable[..., Any], arguments: Any, keywords: Any) -> bytes:
    signature, pickled = inspect.signature(function), io.BytesIO()
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise UsageError(
            f"Wrong arguments: {error}. It takes {', '.join(signature.parameters)}. "
            "Keys of the config go in settings, such as settings={'env_settings.num_envs': 4}."
        ) from None
    try:
        _ArgumentPickler(pickled).dump((arguments, keywords))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UsageError(
            f"An argument cannot be sent to playfleet's process: {error}. Give plain values, and "
            "name an environment as text, such as env='my_game.py:make_env'."
        ) from None
    return pickled.getvalue()


def _run(name: str, folder: Path) -> int:
    command = [sys.executable, *main_arguments(__name__), name, str(folder), str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as child:
        try:
            return _wait(child)
        except BaseException:  # Ctrl-C, or whatever the caller's own signal handlers raise
            (folder / KEEP_RUNNING_FILE).unlink()
            _wait(child)  # while it saves
            raise


def _wait(child: "subprocess.Popen[bytes]") -> int:
    """Wait by polling: a notebook's interrupt is not a signal, and cannot end a blocking wait."""
    while (code := child.poll()) is None:
        time.sleep(POLL_SECONDS)
    return code


def _interrupt_when_cancelled(folder: Path, caller: int) -> None:
    """Raise SIGINT when the caller cancels or dies, so that the work saves as on Ctrl-C."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(caller)
        while (folder / KEEP_RUNNING_FILE).exists() and native.is_alive(process):
            time.sleep(POLL_SECONDS)
    signal.raise_signal(signal.SIGINT)


def main(name: str, call_folder: str, caller_pid: str) -> None:
    """Run in the subprocess: call the named function, and write its result or its error."""
    folder, caller = Path(call_folder), int(caller_pid)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        threading.Thread(
            target=_interrupt_when_cancelled, args=(folder, caller), daemon=True
        ).start()
        arguments, keywords = pickle.loads((folder / ARGUMENTS_FILE).read_bytes())
        result = pkgutil.resolve_name(name)(*arguments, **keywords)
    except PlayfleetError as error:
        result = (UsageError if isinstance(error, UsageError) else PlayfleetError)(str(error))
    except KeyboardInterrupt:
        result = PlayfleetError("Stopped by Ctrl-C.")
    except Exception:
        result = RuntimeError(traceback.format_exc())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C comes from the terminal and the caller
    with suppress(OSError), (folder / RESULT_FILE).open("r+b") as file:
        pickle.dump(result, file)
    remove_abandoned()  # this folder too, if the caller is gone
    if not printer.drain():
        os._exit(0)
