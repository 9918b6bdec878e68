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

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch, remove_abandoned
from playfleet.system import missing_runtime, native
from playfleet_cluster.reporting import printer
from playfleet_cluster.runtime import local_head
from playfleet_cluster.runtime.child_python import main_arguments

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

POLL_SECONDS = 0.1
OUTCOME_BYTES = 2**20  # reserved at the start, since the disk may fill during the work

# The files of a call. The caller deletes WANTED to stop the work, which takes no room on the disk.
ORDER, WANTED, OUTCOME = "order", "wanted", "outcome"


def in_subprocess(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function` is found again by its name. Its arguments and result must be picklable."""
    name = f"{function.__module__}:{function.__qualname__}"

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Any:
        if local_head.RUN_TAG_VARIABLE in os.environ:
            raise UsageError(
                "The file that makes the environment also starts a run when it is imported. Put "
                "that call under `if __name__ == '__main__':`."
            )
        order = _pack(function, arguments, keywords)
        if lack := missing_runtime():
            raise UsageError(lack)
        with Scratch() as folder:
            (folder / ORDER).write_bytes(order)
            (folder / WANTED).touch()
            (folder / OUTCOME).write_bytes(bytes(OUTCOME_BYTES))
            code = _run(name, folder)
            try:
                result = pickle.loads((folder / OUTCOME).read_bytes())
            except (pickle.UnpicklingError, EOFError):
                raise PlayfleetError(
                    f"playfleet's process ended with code {code}, and no result."
                ) from None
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


def _run(name: str, folder: Path) -> int:
    command = [sys.executable, *main_arguments(__name__), name, str(folder), str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as child:
        try:
            return _wait(child)
        except BaseException:  # Ctrl-C, or whatever the caller's own signal handlers raise
            (folder / WANTED).unlink()
            _wait(child)  # while it saves
            raise


def _wait(child: "subprocess.Popen[bytes]") -> int:
    """In short spells. A notebook's interrupt is no signal, and is noticed only between them."""
    while (code := child.poll()) is None:
        time.sleep(POLL_SECONDS)
    return code


def _stop_when_unwanted(folder: Path, caller: int) -> None:
    """The work saves as on Ctrl-C, also if the caller ends, as when a notebook is restarted."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(caller)
        while (folder / WANTED).exists() and native.is_alive(process):
            time.sleep(POLL_SECONDS)
    signal.raise_signal(signal.SIGINT)


def main(name: str, call_folder: str, caller_pid: str) -> None:
    """Run in the subprocess: call the named function, and write its result or its error."""
    folder, caller = Path(call_folder), int(caller_pid)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        threading.Thread(target=_stop_when_unwanted, args=(folder, caller), daemon=True).start()
        arguments, keywords = pickle.loads((folder / ORDER).read_bytes())
        result = pkgutil.resolve_name(name)(*arguments, **keywords)
    except PlayfleetError as error:
        result = (UsageError if isinstance(error, UsageError) else PlayfleetError)(str(error))
    except KeyboardInterrupt:
        result = PlayfleetError("Stopped by Ctrl-C.")
    except Exception:
        result = RuntimeError(traceback.format_exc())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C comes from the terminal and the caller
    with suppress(OSError), (folder / OUTCOME).open("r+b") as outcome:
        pickle.dump(result, outcome)
    remove_abandoned()  # this folder too, if the caller is gone
    if not printer.drain():
        os._exit(0)
