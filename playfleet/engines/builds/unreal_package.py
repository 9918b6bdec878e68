"""Finds and recognizes a packaged Unreal game, for both Learning Agents and Schola."""

from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.engines.base import BaseKind
from playfleet.engines.builds import programs

_LAUNCHER = {"Linux": ".sh", "Windows": ".exe", "macOS": ".app"}


class UnrealPackageKind(BaseKind):
    """The base of the engines whose games are Unreal packages."""

    is_packaged = True

    def find_build(self, env_path: str) -> Path:
        """Find the package's launcher for this system."""
        return programs.find_build(env_path, _launcher)

    def find_linux_build(self, env_path: str) -> Path:
        """Find the package's `.sh` launcher."""
        return programs.find_build_for("Linux", env_path, _launcher)


def package_root(path: Path) -> Path | None:
    """Return the root folder of the Unreal package that `path` belongs to, or None.

    A package has its launcher beside Engine/, and its program in Game/Binaries/OS.
    """
    folder = path if path.is_dir() else path.parent
    roots = [folder, *folder.parents[2:3], folder / "Contents" / "UE"]
    return next((r for r in roots if (r / "Engine").is_dir() and any(r.glob("*/Content"))), None)


def has_schola(root: Path) -> bool:
    """Whether a package contains the Schola plugin.

    A plugin's files are usually inside the game's .pak, and then only a manifest lists them.
    """
    listed = (b"/Schola.uplugin" in each.read_bytes() for each in root.glob("Manifest_*.txt"))
    return any(root.glob("*/Plugins/Schola*")) or any(listed)


def _launcher(path: Path, system: str) -> Path:
    """Find the launcher at a path whose extension may be missing, or in a package's folder."""
    if path.suffix.lower() == ".uproject" or any(path.glob("*.uproject")):
        raise UsageError(
            f"{path} is an Unreal project, not a packaged game. Package it, or leave out --env "
            "and give --engine unreal or schola to train in the editor."
        )
    suffix = _LAUNCHER[system]
    if path.is_file() or (path.suffix == suffix and path.exists()):
        return path
    if (completed := Path(f"{path}{suffix}")).exists():
        return completed
    if not path.exists():
        raise programs.no_build_at(path)
    launchers = sorted(path.glob(f"*{suffix}"))
    if len(launchers) != 1:
        found = ", ".join(each.name for each in launchers) or f"no {suffix} file"
        raise UsageError(f"At {path} there is {found}. Give --env the packaged game's launcher.")
    return launchers[0]
