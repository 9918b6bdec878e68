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
_MAX_RAY_TEMP_LENGTH = 25  # Ray puts sockets 75 characters below it, and their paths end at 103

# The shell starts a watcher, and then execs the game. The watcher is not our descendant, so
# Ray cannot kill it first. When our end of its pipe closes, however we die, it kills the group.
_GUARD = 'exec 3<&0 </dev/null; ( (trap "" TERM; read _ <&3; kill -9 0) & ); exec "$@" 3<&-'


class ProcessGroup:
    """A process and its descendants, in a process group that does not outlive us."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes]):
        self.leader = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "sh", *command],
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def kill(self) -> None:
        """Kill the process and all its descendants."""
        with suppress(ProcessLookupError, PermissionError):  # macOS: only zombies are left
            os.killpg(self.leader.pid, signal.SIGKILL)
        assert self.leader.stdin is not None
        self.leader.stdin.close()


def mark_descendants(variable: str) -> None:
    """Do nothing. Descendants inherit `variable`, which is how `marked` finds them here."""


def marked(variable: str, mark: str) -> list[psutil.Process]:
    """Find the process that called `mark_descendants` with this value, and its descendants."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable) == mark:
                found.append(process)
    return found


def is_alive(process: psutil.Process) -> bool:
    """Return whether the process is running, and is not a zombie."""
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def outlast_console() -> None:
    """Do nothing. A closing terminal sends SIGHUP, for which a signal handler is enough."""


def console_is_closing() -> bool:
    """Return False, since a closing terminal sets no deadline here."""
    return False


@contextmanager
def libraries_silenced() -> Iterator[None]:
    """Discard what compiled libraries write to standard error within this context."""
    with Path(os.devnull).open("wb") as nowhere:  # first: it stands in for a closed descriptor
        before = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(before, 2)
            os.close(before)


def other_temp_folders() -> list[Path]:
    """List the folders to try if the user's temporary folder is unusable."""
    return [Path("/tmp"), Path("/var/tmp"), Path("/dev/shm")]


def is_ours(folder: Path) -> bool:
    """Return whether the folder belongs to this user, and is not a link."""
    return not folder.is_symlink() and folder.stat().st_uid == os.getuid()


def temp_for_ray(folder: Path) -> Path | None:
    """Return a path of this folder that Ray can use for its files, or None if it is too long."""
    return folder if len(os.fsencode(folder)) <= _MAX_RAY_TEMP_LENGTH else None


def python_for_ray() -> str | None:
    """Return the path by which Ray can start this Python."""
    return sys.executable


def environment_for_ray(environment: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of the environment, which Ray passes to its workers intact here."""
    return dict(environment)


def restore_environment() -> None:
    """Do nothing, since Ray's workers get their environment intact here."""


def missing_library() -> str | None:
    """Return None, since the compiled packages bring their own libraries here."""
    return None


def longest_path() -> int | None:
    """Return None, since no run reaches the limit on a path's length here."""
    return None


def is_locked(file: IO[bytes]) -> bool:
    """Return whether a `FileLock` holds the file. It tries a shared lock, so reading suffices."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.flock(file, fcntl.LOCK_UN)
    return False


def open_for_appending(path: Path) -> IO[bytes]:
    """Open a file so that every write goes to its end, even a child's or after truncation."""
    return path.open("ab")


def allow_holes(file: IO[bytes]) -> None:
    """Do nothing, since files are sparse by default wherever the file system allows it."""


def size_on_disk(file: IO[bytes]) -> int:
    """Return the bytes allocated to a file, without its holes."""
    return os.fstat(file.fileno()).st_blocks * 512
