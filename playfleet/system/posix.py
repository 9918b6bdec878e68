"""Linux and macOS. `windows` has the same names, and says what each works around there."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil

assert sys.platform != "win32"

import fcntl  # noqa: E402

DETACHED: Mapping[str, Any] = {"start_new_session": True}
"""Arguments of `Popen` for a process that the terminal's signals do not reach."""

BUSY_FILE_SECONDS = 0.0
"""How long to wait for a file that is refused. Here an open file can be replaced or deleted."""

RAY_TEMP_RULE = "has at most 25 characters"
_LONGEST_RAY_TEMP = 25  # Ray puts sockets 75 characters below it, and their paths end at 103

# The shell leaves a watcher behind and becomes the game. The watcher is nobody's child, so
# Ray cannot kill it first. When our end of its pipe closes, however we die, it kills the group.
_GUARD = 'exec 3<&0 </dev/null; ( (trap "" TERM; read _ <&3; kill -9 0) & ); exec "$@" 3<&-'


class ProcessGroup:
    """A process and its descendants, in a process group that does not outlive us."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes]):
        self.head = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "sh", *command],
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS: only zombies are left
            os.killpg(self.head.pid, signal.SIGKILL)
        assert self.head.stdin is not None
        self.head.stdin.close()


def mark_descendants(variable: str) -> None:
    """Let `marked` find all that this process starts. They inherit its `variable`."""


def marked(variable: str, mark: str) -> list[psutil.Process]:
    """The process that called `mark_descendants` with this value, and all that it started."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable) == mark:
                found.append(process)
    return found


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def outlast_console() -> None:
    """A terminal that closes sends SIGHUP, which needs no more than a signal handler."""


def console_is_closing() -> bool:
    return False


@contextmanager
def libraries_silenced() -> Iterator[None]:
    """Meanwhile, what compiled libraries write to standard error is dropped."""
    with Path(os.devnull).open("wb") as nowhere:  # first: it stands in for a closed descriptor
        before = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(before, 2)
            os.close(before)


def other_temp_folders() -> list[Path]:
    """Where to turn if the user's temporary folder will not do."""
    return [Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")]


def is_ours(folder: Path) -> bool:
    """Whether it is this user's, and no link."""
    return not folder.is_symlink() and folder.stat().st_uid == os.getuid()


def temp_for_ray(folder: Path) -> Path | None:
    """A name of the folder below which Ray can keep its files, if it has one."""
    return folder if len(os.fsencode(folder)) <= _LONGEST_RAY_TEMP else None


def python_for_ray() -> str | None:
    """A name of this Python under which Ray can start it, if it has one."""
    return sys.executable


def environment_for_ray(environment: Mapping[str, str]) -> dict[str, str]:
    """With what `restore_environment` needs in Ray's workers."""
    return dict(environment)


def restore_environment() -> None:
    """Ray's workers get their environment unharmed."""


def missing_library() -> str | None:
    """One that the compiled packages need, and do not bring."""
    return None


def longest_path() -> int | None:
    """The most characters in a file's path, if there is a limit that a run could reach."""
    return None


def is_locked(file: IO[bytes]) -> bool:
    """Whether a `FileLock` holds it. The test takes a shared lock, which needs no write access."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.flock(file, fcntl.LOCK_UN)
    return False


def open_for_appending(path: Path) -> IO[bytes]:
    """Every write goes to the end, also a child's, and also after the file was truncated."""
    return path.open("ab")


def allow_holes(file: IO[bytes]) -> None:
    """A gap that is never written takes no room, wherever the file system can do that."""


def size_on_disk(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_blocks * 512
