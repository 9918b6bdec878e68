"""From what a user typed after `--env` to a packaged game that this machine can run."""

import os
import shlex
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.engines.system import SYSTEM, built_for

_LAUNCHER = {"Linux": ".sh", "Windows": ".exe", "macOS": ".app"}


def find_build(env_path: str) -> Path:
    program = find_build_for(SYSTEM, env_path)
    if not os.access(program, os.X_OK):
        raise UsageError(f"{program} may not be run. Try: chmod +x {shlex.quote(str(program))}")
    return program


def find_build_for(system: str, env_path: str) -> Path:
    """The launcher's extension may be missing, and a package's folder stands for its launcher."""
    path = Path(os.path.expanduser(env_path)).absolute()  # noqa: PTH111 (Path's raises on `~typo`)
    suffix = _LAUNCHER[system]
    if path.suffix.lower() == ".uproject" or any(path.glob("*.uproject")):
        raise UsageError(
            f"{path} is an Unreal project, not a packaged game. Package it, or leave out --env "
            "and give --engine unreal or schola to train in the editor."
        )
    named = [path] if path.is_file() or path.suffix == suffix else []
    launchers = [each for each in (*named, Path(f"{path}{suffix}")) if each.exists()][:1]
    launchers = launchers or sorted(path.glob(f"*{suffix}"))
    if len(launchers) != 1:
        found = ", ".join(each.name for each in launchers) or f"no {suffix} file"
        raise UsageError(f"At {path} there is {found}. Give --env the packaged game's launcher.")
    program = next(launchers[0].glob("Contents/MacOS/[!.]*"), launchers[0])
    if program.is_file() and (made_for := built_for(program)) not in (None, system):
        raise UsageError(f"{program} is a build for {made_for}. Package the game for {system}.")
    return program
