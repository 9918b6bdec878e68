"""All that differs between operating systems. Only the Linux branches have been run."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

SYSTEM = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")

_MAGIC = {
    b"\x7fELF": "Linux",
    b"MZ": "Windows",
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",  # for several architectures
}


def built_for(program: Path) -> str | None:
    """The system that a program's first bytes name. A script names none."""
    with program.open("rb") as file:
        start = file.read(4)
    return next((system for magic, system in _MAGIC.items() if start.startswith(magic)), None)


def describe_exit(code: int) -> str:
    """To follow a subject: `exited with code 3`, `was ended by SIGSEGV`."""
    if code < 0:
        names = {member.value: member.name for member in signal.Signals}
        return f"was ended by {names.get(-code, f'signal {-code}')}"
    # Windows reports a crash as a status such as 0xC0000005, which is looked up in hexadecimal.
    return (
        f"exited with code {code:#X}".replace("0X", "0x")
        if code > 0xFFFF
        else f"exited with code {code}"
    )


def stack_command(pid: int) -> list[str] | None:
    """How an installed debugger prints every thread's stack, with no symbol server."""
    target = str(pid)
    gdb = ["gdb", "-batch", "-nx", "-iex", "set auto-load off"]
    gdb += ["-iex", "set debuginfod enabled off", "-p", target, "-ex", "thread apply all bt 40"]
    lldb = [
        "lldb",
        "--batch",
        "--no-lldbinit",
        "-O",
        "settings set symbols.enable-external-lookup 0",
    ]
    lldb += ["-p", target, "-o", "thread backtrace --count 40 all", "-o", "detach"]
    cdb = ["cdb", "-pv", "-sins", "-netsyms:no", "-p", target, "-c", "~*k 40; q"]
    commands = {"Linux": [gdb, lldb], "macOS": [lldb], "Windows": [cdb]}[SYSTEM]
    return next((command for command in commands if shutil.which(command[0])), None)


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
    _CREATE_SUSPENDED = 0x4
    _SET_QUOTA_AND_TERMINATE = 0x101
    _EXTENDED_LIMITS = 9
    _KILL_ON_JOB_CLOSE = 0x2000

    class _JobLimits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows: 144 bytes."""

        _fields_ = (
            ("time_limits", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("other_limits", ctypes.c_uint64 * 15),
        )

    def _checked(result: int | None) -> int:
        if not result:
            raise ctypes.WinError(ctypes.get_last_error())
        return result

    class Family:
        """A process and its descendants, in a Job Object that dies with our handle to it."""

        def __init__(self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes]):
            self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
            limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
            _checked(
                _kernel.SetInformationJobObject(
                    self._job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
                )
            )
            # Suspended, so that it starts no child before it is in the job.
            self.head = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP | _CREATE_SUSPENDED,
            )
            try:
                opened = _kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, self.head.pid)
                handle = wintypes.HANDLE(_checked(opened))
                _checked(_kernel.AssignProcessToJobObject(self._job, handle))
                _kernel.CloseHandle(handle)
                psutil.Process(self.head.pid).resume()
            except BaseException:
                self.head.kill()
                raise

        def kill(self) -> None:
            _kernel.CloseHandle(self._job)

else:
    # The shell leaves a watcher behind and becomes the game. The watcher is nobody's child, so
    # Ray cannot kill it first. When our end of its pipe closes, however we die, it kills the group.
    _GUARD = 'exec 3<&0 </dev/null; ( (trap "" TERM; read _ <&3; kill -9 0) & ); exec "$@" 3<&-'

    class Family:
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
