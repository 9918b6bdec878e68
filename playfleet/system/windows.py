"""Windows. `posix` has the same names. This has run under Wine, and not on Windows itself."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes import wintypes
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import psutil

assert sys.platform == "win32"

import msvcrt  # noqa: E402

DETACHED: Mapping[str, Any] = {
    "creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
}
"""A hidden console of its own. Ctrl-Break and closing reach every process on the user's."""

BUSY_FILE_SECONDS = 10.0
"""A file is refused to others while it is replaced, or a viewer or scanner holds it open."""

RAY_TEMP_RULE = "has only ASCII characters, and no &"

_SAVED_VARIABLES = "PLAYFLEET_ENVIRONMENT"
_RUNTIME = ("msvcp140.dll", "msvcp140_1.dll", "vcruntime140_1.dll")
_MAX_PATH = 259
_MAX_PROCESSES = 8192

_CREATE_SUSPENDED = 0x4
_SET_QUOTA_AND_TERMINATE = 0x101
_JOB_QUERY = 0x4
_PROCESS_ID_LIST = 3
_EXTENDED_LIMITS = 9
_KILL_ON_JOB_CLOSE = 0x2000
_CTRL_CLOSE = 2  # logging off and shutting down have higher numbers
_APPEND_ONLY = 0x100084  # FILE_APPEND_DATA, FILE_READ_ATTRIBUTES and SYNCHRONIZE
_SHARE_READ_AND_WRITE = 0x3
_OPEN_ALWAYS = 4
_SET_SPARSE = 0x900C4
_SHARED_LOCK_AT_ONCE = 0x1  # LOCKFILE_FAIL_IMMEDIATELY
_STANDARD_INFO = 1
_STANDARD_ERROR = -12

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
for _function in (
    "CreateJobObjectW",
    "OpenJobObjectW",
    "OpenProcess",
    "CreateFileW",
    "GetStdHandle",
):
    getattr(_kernel, _function).restype = wintypes.HANDLE
_ConsoleHandler = ctypes.WINFUNCTYPE(wintypes.BOOL, wintypes.DWORD)


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows: 144 bytes."""

    _fields_ = (
        ("time_limits", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("other_limits", ctypes.c_uint64 * 15),
    )


class _JobMembers(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST."""

    _fields_ = (
        ("assigned", wintypes.DWORD),
        ("listed", wintypes.DWORD),
        ("pids", ctypes.c_size_t * _MAX_PROCESSES),
    )


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _job_with(pid: int, name: str | None = None) -> wintypes.HANDLE:
    """A Job Object with this process and its future descendants, who die with its last handle."""
    job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, name)))
    limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
    size = ctypes.sizeof(limits)
    _checked(_kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), size))
    process = wintypes.HANDLE(_checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid)))
    _checked(_kernel.AssignProcessToJobObject(job, process))
    _kernel.CloseHandle(process)
    return job


class ProcessGroup:
    """A process and its descendants, in a Job Object that dies with our handle to it."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes]):
        # Suspended, so that it starts no child before it is in the job.
        self.leader = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED,
        )
        try:
            self._job = _job_with(self.leader.pid)
            psutil.Process(self.leader.pid).resume()
        except BaseException:
            self.leader.kill()
            raise

    def kill(self) -> None:
        """Kill the process and all its descendants, by closing the Job Object."""
        _kernel.CloseHandle(self._job)


def mark_descendants(variable: str) -> None:
    """Put this process in a Job Object named after the variable's value, for `marked`.

    Its descendants join that job, and die with this process.
    """
    _job_with(os.getpid(), f"{variable}-{os.environ[variable]}")


def marked(variable: str, mark: str) -> list[psutil.Process]:
    """List the processes in the Job Object that `mark_descendants` made.

    Reading their environments instead would mean reading their memory, as malware does.
    """
    if not (opened := _kernel.OpenJobObjectW(_JOB_QUERY, False, f"{variable}-{mark}")):
        return []
    job, members, found = wintypes.HANDLE(opened), _JobMembers(), []
    size = ctypes.sizeof(members)
    _kernel.QueryInformationJobObject(job, _PROCESS_ID_LIST, ctypes.byref(members), size, None)
    _kernel.CloseHandle(job)
    for pid in members.pids[: members.listed]:
        with suppress(psutil.Error):
            found.append(psutil.Process(pid))
    return found


def is_alive(process: psutil.Process) -> bool:
    """Return whether the process is running.

    Windows has no zombies, and for a status psutil would list every thread of the machine.
    """
    return process.is_running()


_console_closing = threading.Event()


def _on_console_event(event: int) -> bool:
    """Block for ever on a close event. Windows ends the process on return, or after 5 s."""
    if event >= _CTRL_CLOSE:
        _console_closing.set()
        threading.Event().wait()
    return False  # Ctrl-C and Ctrl-Break go on to Python's signal handlers


_console_handler = _ConsoleHandler(_on_console_event)


def outlast_console() -> None:
    """Keep running after the console closes, for as long as Windows allows.

    The handler that was added last is called first, so call this again after Ray has added its own.
    """
    if not console_is_closing():  # Windows keeps its list locked while a handler runs
        _kernel.SetConsoleCtrlHandler(_console_handler, True)


def console_is_closing() -> bool:
    """Return whether the console has been closed, which leaves about 5 s to finish."""
    return _console_closing.is_set()


@contextmanager
def libraries_silenced() -> Iterator[None]:
    """Discard what compiled libraries write to standard error within this context.

    A library may keep the handle that it finds meanwhile, so that handle is never closed.
    """
    before = wintypes.HANDLE(_kernel.GetStdHandle(_STANDARD_ERROR))
    nowhere = msvcrt.get_osfhandle(os.open(os.devnull, os.O_WRONLY))
    _kernel.SetStdHandle(_STANDARD_ERROR, wintypes.HANDLE(nowhere))
    try:
        yield
    finally:
        _kernel.SetStdHandle(_STANDARD_ERROR, before)


def other_temp_folders() -> list[Path]:
    """List folders that every user may write to, and whose paths lack the user's name."""
    return [Path(os.environ[name]) for name in ("PROGRAMDATA", "PUBLIC") if name in os.environ]


def is_ours(folder: Path) -> bool:
    """Return whether the folder is not a link. Access rights already exclude other users'."""
    return not folder.lstat().st_reparse_tag


def temp_for_ray(folder: Path) -> Path | None:
    """Return an ASCII path of this folder, or None if it has none.

    Ray writes the path in UTF-8 and reads it in the code page.
    """
    name = _name_for_ray(str(folder), "ascii")
    return Path(name) if name else None


def python_for_ray() -> str | None:
    """Return this Python's path, or None if Ray cannot start it.

    Ray needs the paths of Python and of its own scripts to be in the code page. An 8.3 name does
    not help: the raylet then still fails to start its agents.
    """
    ray = find_spec("ray")
    scripts = str(Path(ray.origin).parent) if ray and ray.origin else ""
    suits = _suits_ray(sys.executable, "mbcs") and _suits_ray(scripts, "mbcs")
    return sys.executable if suits else None


def _name_for_ray(path: str, encoding: str) -> str | None:
    """The path itself, or its 8.3 form, which not every drive keeps."""
    short = ctypes.create_unicode_buffer(32768)
    _kernel.GetShortPathNameW(path, short, len(short))
    return next((n for n in (path, short.value) if n and _suits_ray(n, encoding)), None)


def _suits_ray(path: str, encoding: str) -> bool:
    """Test a path. Ray starts its workers through cmd, and replaces each & in their arguments."""
    return "&" not in path and _is_in(encoding, path)


def _is_in(encoding: str, text: str) -> bool:
    return text.encode(encoding, "replace").decode(encoding) == text


def environment_for_ray(environment: Mapping[str, str]) -> dict[str, str]:
    """Add a JSON copy of the variables that Ray would corrupt, for `restore_environment`.

    Ray passes its workers a ? for each character outside the code page.
    """
    at_risk = {name: value for name, value in environment.items() if not _is_in("mbcs", value)}
    return {**environment, _SAVED_VARIABLES: json.dumps(at_risk)}


def restore_environment() -> None:
    """Restore the copied variables in a worker, so that its games find TEMP and APPDATA."""
    saved = json.loads(os.environ.pop(_SAVED_VARIABLES, "{}"))
    os.environ.update(saved)
    tempfile.tempdir = None  # it may have been settled without them
    sys.path += filter(None, saved.get("PYTHONPATH", "").split(os.pathsep))


def missing_library() -> str | None:
    """Name a missing DLL of the Visual C++ runtime, which neither wheels nor Python bring whole."""
    # Beside Python or in the system's folder, and else on the PATH.
    return next((name for name in _RUNTIME if not (_loads(name, None) or _loads(name, 0))), None)


def _loads(library: str, mode: int | None) -> bool:
    try:
        loaded = ctypes.WinDLL(library, winmode=mode)
    except OSError:
        return False
    _kernel.FreeLibrary(wintypes.HMODULE(loaded._handle))  # packages choose their own copy
    return True


def longest_path() -> int | None:
    """Return MAX_PATH, or None if an administrator has switched long paths on."""
    ask = getattr(ctypes.WinDLL("ntdll"), "RtlAreLongPathsEnabled", None)
    return None if ask and ask() & 0xFF else _MAX_PATH


def is_locked(file: IO[bytes]) -> bool:
    """Return whether a `FileLock` holds the file, by trying a shared lock on its first byte.

    With `msvcrt.locking`, two readers would collide.
    """
    handle, start = _handle_of(file), (ctypes.c_uint64 * 4)()  # an OVERLAPPED with the offset 0
    if not _kernel.LockFileEx(handle, _SHARED_LOCK_AT_ONCE, 0, 1, 0, start):
        return True
    _kernel.UnlockFileEx(handle, 0, 1, 0, start)
    return False


def open_for_appending(path: Path) -> IO[bytes]:
    """Open a file so that every write goes to its end, even a child's.

    Python's append mode only seeks before its own writes.
    """
    sharing, creation = _SHARE_READ_AND_WRITE, _OPEN_ALWAYS
    handle = _kernel.CreateFileW(str(path), _APPEND_ONLY, sharing, None, creation, 0, None)
    if handle == wintypes.HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return os.fdopen(msvcrt.open_osfhandle(handle, os.O_APPEND | os.O_NOINHERIT), "ab")


def allow_holes(file: IO[bytes]) -> None:
    """Mark a file as sparse. Otherwise NTFS fills every gap with zeros."""
    returned = ctypes.byref(wintypes.DWORD())
    _kernel.DeviceIoControl(_handle_of(file), _SET_SPARSE, None, 0, None, 0, returned, None)


def size_on_disk(file: IO[bytes]) -> int:
    """Return the bytes allocated to a file, without its holes."""
    info = (ctypes.c_int64 * 3)()  # FILE_STANDARD_INFO, which begins with the allocated size
    size = ctypes.sizeof(info)
    _checked(_kernel.GetFileInformationByHandleEx(_handle_of(file), _STANDARD_INFO, info, size))
    return int(info[0])


def _handle_of(file: IO[bytes]) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno()))
