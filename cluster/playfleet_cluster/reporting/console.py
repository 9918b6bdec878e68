"""Where a run's messages go: the terminal, and its log in `run_logs/`."""

import logging
import platform
import shlex
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from importlib.metadata import distributions
from logging.handlers import RotatingFileHandler
from pathlib import Path

from rich.console import Console, RenderableType
from rich.file_proxy import FileProxy
from rich.live import Live
from rich.text import Text

from playfleet import __version__
from playfleet.runs import files
from playfleet.runs.summary import Summary
from playfleet.settings.uris import without_credentials
from playfleet_cluster.reporting import printer, view

log = logging.getLogger(__name__)

PLAIN_PROGRESS_SECONDS = 30
LOG_BYTES = 10 * 2**20
_LOGGERS = ("playfleet", "playfleet_cluster")

_console = Console(highlight=False, soft_wrap=True)


class _Screen(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        line = Text(f"[{record.levelname}] {record.getMessage()}", style)
        printer.OUT.submit(partial(_console.print, line))


class _LogFile(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore it. A full disk is reported where a checkpoint or statistics fail."""


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in _LOGGERS]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def on_screen() -> Iterator[None]:
    """Show messages. Meanwhile, nothing that is printed waits for the terminal."""
    if isinstance(sys.stdout, printer.QueuedStream):
        yield
        return
    _console.file = sys.stdout
    try:
        with (
            _logging_to(_Screen()),
            redirect_stdout(printer.QueuedStream(sys.stdout, printer.OUT)),
            redirect_stderr(printer.QueuedStream(sys.stderr, printer.ERR)),
        ):
            yield
    finally:
        printer.drain()


@contextmanager
def in_file(logs: Path) -> Iterator[None]:
    """Also write messages to `playfleet.log` in this folder."""
    logs.mkdir(exist_ok=True)
    handler = _LogFile(logs / "playfleet.log", maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s [%(levelname)s] %(message)s"))
    with _logging_to(handler):
        yield


@contextmanager
def live(summary: Callable[[], Summary]) -> Iterator[None]:
    """Show the run's progress: as a panel on a terminal, and elsewhere as lines now and then."""
    if _console.is_interactive:
        with _panel(summary):
            yield
        return
    over = threading.Event()

    def report() -> None:
        while not over.wait(PLAIN_PROGRESS_SECONDS):
            for line in view.progress_lines(summary()):
                log.info("%s", line)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        over.set()


@contextmanager
def _panel(summary: Callable[[], Summary]) -> Iterator[None]:
    """Keep the panel below whatever else is printed."""
    panel = Live(
        console=_console,
        get_renderable=lambda: view.panel(summary()),
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    above = printer.QueuedStream(FileProxy(_console, sys.stdout), printer.OUT)
    printer.OUT.submit(panel.start, droppable=False)
    try:
        with redirect_stdout(above), redirect_stderr(above if sys.stderr.isatty() else sys.stderr):
            yield
    finally:
        printer.OUT.submit(panel.stop, droppable=False)


def show(table: RenderableType) -> None:
    """Print a table at its full width, since a path or a number that is cut short is of no use."""
    Console(highlight=False, width=10_000).print(table)


def keep_error(logs: Path, error: BaseException) -> Path:
    """Write what a bug report needs to a new `error-N.txt`, and return its path."""
    versions = [f"playfleet {__version__}", f"Python {sys.version}", platform.platform()]
    versions += sorted(f"{package.name} {package.version}" for package in distributions())
    trace = "".join(traceback.format_exception(error))
    path = logs / f"error-{len(list(logs.glob('error-*.txt'))) + 1}.txt"
    with suppress(OSError):
        text = "\n".join([shlex.join(sys.argv), "", *versions, "", trace])
        files.write(path, without_credentials(text).encode(errors="backslashreplace"))
    return path
