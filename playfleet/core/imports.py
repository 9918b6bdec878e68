"""Makes imports cheaper: without needless dependencies, and without garbage collections."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _BlockingFinder:
    """An import finder for which one module does not exist, on one thread."""

    def __init__(self, module: str) -> None:
        self._module, self._thread = module, threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name == self._module and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)


@contextmanager
def not_importing(module: str) -> Iterator[None]:
    """Make a first import of `module` fail, on this thread only. Other threads can import it."""
    blocker = _BlockingFinder(module)
    sys.meta_path = [blocker, *sys.meta_path]  # a new list, as another thread may be reading
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not blocker]


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Pause garbage collection, and exempt all that exists at the end from later collections.

    Modules make objects by the hundred thousand, which last as long as the process. Searching them
    for garbage is a good part of the time that importing torch takes.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
