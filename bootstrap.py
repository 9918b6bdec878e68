"""Install playfleet into .venv, and run it. This needs nothing but Python.

    python bootstrap.py demo                train a small built-in game
    python bootstrap.py test [ARGUMENTS]    run the tests; the arguments go to pytest
    python bootstrap.py COMMAND ...         run any other playfleet command

PLAYFLEET_TORCH holds pip's arguments for another PyTorch, such as `torch==2.13.0`.
PLAYFLEET_VENV names another folder for the environment.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
WINDOWS = sys.platform == "win32"
TORCH = "torch>=2.6"
TORCH_INDEX = "https://download.pytorch.org/whl/"
PLATFORMS = ("linux-x86_64", "linux-aarch64", "win-amd64", "macosx-arm64")
NEWEST_PYTHON = (3, 14)  # for which every package has a build
VISUAL_CPP = "https://aka.ms/vs/17/release/vc_redist.x64.exe"
LONGEST_VENV = 110  # torch's files lie up to 145 characters below it, and paths end at 259


class SetupError(Exception):
    """Its message says what to do."""


class Card(NamedTuple):
    driver: int  # the major version
    capability: float


def this_platform() -> str:
    if sys.platform == "darwin":  # A universal build's own tag does not say how it is running.
        return f"macosx-{platform.machine()}"
    return sysconfig.get_platform()


def check_support(python: tuple[int, int], system: str) -> None:
    if python < (3, 10):
        raise SetupError(
            f"this is Python {python[0]}.{python[1]}, and playfleet needs 3.10 or newer. "
            "Install one of 3.10 to 3.13, and run this script with it."
        )
    if python > NEWEST_PYTHON:
        raise SetupError(
            f"this is Python {python[0]}.{python[1]}, for which some packages have no build yet. "
            "Install one of 3.10 to 3.13 beside it, and run this script with that, as in: "
            + ("py -3.13" if system.startswith("win") else "python3.13")
            + " bootstrap.py demo"
        )
    if system == "macosx-x86_64":
        raise SetupError(
            "PyTorch has no current build for Intel Macs. On Apple silicon, this Python is an "
            "Intel build: install an arm64 one."
        )
    if system not in PLATFORMS:
        raise SetupError(
            f"this Python is built for {system}, for which Ray or PyTorch has no build. "
            f"Use a Python for one of: {', '.join(PLATFORMS)}."
        )


def check_windows(environment: Path) -> None:
    """What would otherwise show only after the download. playfleet itself checks the same."""
    if sys.platform != "win32":
        return
    try:
        for library in ("msvcp140.dll", "msvcp140_1.dll"):
            ctypes.WinDLL(library, winmode=0)
    except OSError:
        raise SetupError(
            "Ray and PyTorch need the Microsoft Visual C++ Redistributable, which is missing. "
            f"Install {VISUAL_CPP}, and run this script again."
        ) from None
    long_paths = getattr(ctypes.windll.ntdll, "RtlAreLongPathsEnabled", lambda: 0)() & 0xFF
    check_windows_path(str(environment), "mbcs", bool(long_paths))


def check_windows_path(path: str, code_page: str, long_paths: bool) -> None:
    if "&" in path or path.encode(code_page, "replace").decode(code_page) != path:
        problem = "has an & or a character outside Windows' code page, so Ray could not start"
    elif len(path) > LONGEST_VENV and not long_paths:
        problem = f"has over {LONGEST_VENV} characters, so PyTorch's paths would be too long"
    else:
        return
    raise SetupError(
        f"{path} {problem}. Set PLAYFLEET_VENV to a short, plain folder. In PowerShell: "
        '$env:PLAYFLEET_VENV = "C:\\playfleet-venv"'
    )


def venv_cure(system: str) -> str:
    elsewhere = "If that folder cannot be written to, set PLAYFLEET_VENV to another."
    if system.startswith("linux"):
        return f"On Debian and Ubuntu, install the package python3-venv. {elsewhere}"
    return f"{elsewhere} Otherwise use the full installer from python.org."


def output_of(*command: str | Path) -> str:
    """What a program prints, or nothing if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return done.stdout if done.returncode == 0 else ""


def find_card() -> Card | None:
    """The first NVIDIA card, as its driver reports it."""
    tool = shutil.which("nvidia-smi")
    query = ("--query-gpu=driver_version,compute_cap", "--format=csv,noheader")
    return parse_card(output_of(tool, *query)) if tool else None


def parse_card(report: str) -> Card | None:
    found = re.match(r"(\d+)[\d.]*, *(\d+\.\d+)", report)
    return Card(int(found[1]), float(found[2])) if found else None


def cuda_build(card: Card) -> str:
    """CUDA 13 needs driver 580 and an RTX 20 or newer; an RTX 50 needs at least CUDA 12.8."""
    if card.driver >= 580 and card.capability >= 7.5:
        return "cu130"
    return "cu128" if card.capability >= 10 else "cu126"


def newest_cpu_build(listing: str) -> str | None:
    """From `pip index versions`, which lists the newest first."""
    builds = re.findall(r"\b(\d+)\.(\d+)(\.\d+\+cpu)\b", listing)
    usable = [f"{a}.{b}{rest}" for a, b, rest in builds if (int(a), int(b)) >= (2, 6)]
    return usable[0] if usable else None


def torch_arguments(system: str, card: Card | None, listing: str) -> list[str]:
    """PyPI's torch brings gigabytes of CUDA on Linux, and has none on Windows."""
    if card:
        return [TORCH, "--index-url", TORCH_INDEX + cuda_build(card)]
    if not system.startswith("linux"):
        return [TORCH]
    offered = newest_cpu_build(listing)
    return [f"torch=={offered}"] if offered else [TORCH, "--index-url", TORCH_INDEX + "cpu"]


def program(environment: Path, name: str) -> Path:
    return environment / "Scripts" / f"{name}.exe" if WINDOWS else environment / "bin" / name


def step(title: str, cure: str, *command: str | Path) -> None:
    print(f"bootstrap: {title}", file=sys.stderr, flush=True)
    if subprocess.call(command, cwd=ROOT, stdout=sys.stderr) != 0:
        raise SetupError(f"{title} failed, for the reason above. {cure}")


def install(environment: Path) -> None:
    """Does nothing if neither the dependencies nor the checkout's place have changed."""
    chosen_torch = os.environ.get("PLAYFLEET_TORCH", "")
    inputs = [(ROOT / "pyproject.toml").read_bytes(), bytes(ROOT), os.fsencode(chosen_torch)]
    fingerprint = hashlib.sha256(b"\0".join(inputs)).hexdigest()
    stamp = environment / "playfleet-installed"
    if stamp.is_file() and stamp.read_text() == fingerprint:
        return
    check_support(sys.version_info[:2], this_platform())
    check_windows(environment)
    if not program(environment, "pip").exists():
        cure = venv_cure(this_platform())
        step(f"creating {environment}", cure, sys.executable, "-m", "venv", environment)
    pip = (program(environment, "python"), "-m", "pip", "--disable-pip-version-check")
    torch = chosen_torch.split() or torch_arguments(
        this_platform(), find_card(), output_of(*pip, "index", "versions", "torch")
    )
    wheels = (*pip, "install", "--only-binary", ":all:")
    # Torch comes first and alone: that fixes its build, and all else comes from the usual index.
    cure = "Set PLAYFLEET_TORCH to choose a build; docs/install.md has examples."
    step(f"installing {' '.join(torch)}", cure, *wheels, "--no-deps", *torch)
    cure = "docs/install.md lists the Pythons and systems that have every package."
    step("installing playfleet", cure, *wheels, "--editable", ".[tensorboard,test,video]")
    escape_checkout_path(environment)
    stamp.write_text(fingerprint)
    print(f"bootstrap: installed. {how_to_run(environment)}", file=sys.stderr, flush=True)


def how_to_run(environment: Path) -> str:
    """PowerShell refuses Activate.ps1 by default, so on Windows the PATH is set directly."""
    folder = program(environment, "playfleet").parent
    if WINDOWS:
        return f"To type playfleet in PowerShell: $env:Path = '{folder};' + $env:Path"
    return f"To type playfleet: source {shlex.quote(str(folder / 'activate'))}"


def escape_checkout_path(environment: Path) -> None:
    """The install notes it in UTF-8, which older Pythons read in Windows' own code page."""
    if not str(ROOT).isascii():
        for file in environment.glob("[Ll]ib/**/site-packages/*playfleet*.pth"):
            file.write_text(f"import sys; sys.path.append({str(ROOT)!a})\n")


def hand_over(command: list[str]) -> int:
    """The command gets Ctrl-C and Ctrl-Break itself, and the time to save."""
    if not WINDOWS:
        os.execv(command[0], command)
    for name in ("SIGINT", "SIGBREAK"):
        signal.signal(getattr(signal, name), lambda *_: None)
    return subprocess.call(command)


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        return 0
    environment = Path(os.environ.get("PLAYFLEET_VENV") or ROOT / ".venv").absolute()
    try:
        install(environment)
    except SetupError as error:
        print(f"bootstrap: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if arguments[0] != "test":
        return hand_over([str(program(environment, "playfleet")), *arguments])
    os.chdir(ROOT)
    python = str(program(environment, "python"))
    return hand_over([python, "-m", "pytest", "-n", "2", "--dist", "worksteal", *arguments[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
