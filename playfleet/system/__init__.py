"""All that differs between operating systems. `windows` and `posix` offer the same names."""

import shutil
import signal
import sys
from pathlib import Path

if sys.platform == "win32":
    from playfleet.system import windows as native
else:
    from playfleet.system import posix as native

__all__ = [
    "SYSTEM",
    "VISUAL_CPP",
    "built_for",
    "describe_exit",
    "missing_runtime",
    "native",
    "stack_command",
]

SYSTEM = {"win32": "Windows", "darwin": "macOS"}.get(sys.platform, "Linux")
VISUAL_CPP = "Microsoft Visual C++ Redistributable: https://aka.ms/vs/17/release/vc_redist.x64.exe"

_MAGIC = {
    b"\x7fELF": "Linux",
    b"MZ": "Windows",
    b"\xcf\xfa\xed\xfe": "macOS",
    b"\xca\xfe\xba\xbe": "macOS",  # for several architectures
}


def missing_runtime() -> str | None:
    """Return a message if the system lacks a library that Ray, PyTorch or onnxruntime needs."""
    if library := native.missing_library():
        return f"{library} is missing, which Ray and PyTorch need. Install the {VISUAL_CPP}"
    return None


def built_for(program: Path) -> str | None:
    """Tell a program's operating system from its first bytes. Returns None for a script."""
    with program.open("rb") as file:
        start = file.read(4)
    return next((system for magic, system in _MAGIC.items() if start.startswith(magic)), None)


def describe_exit(code: int) -> str:
    """Describe an exit code, to follow a subject: `exited with code 3`, `was ended by SIGSEGV`."""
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
    """Return an installed debugger's command to print all stacks, with no symbol server."""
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
