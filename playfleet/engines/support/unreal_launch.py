"""Launches a packaged Unreal game, for both Learning Agents and Schola."""

from collections.abc import Sequence

from playfleet.core.errors import UsageError
from playfleet.engines.builds.unreal_package import UnrealPackageKind
from playfleet.engines.launch import Launch
from playfleet.engines.process import GameProcess, rotate_log
from playfleet.engines.stepping import not_started


def start_packaged(launch: Launch, log_name: str, flags: Sequence[str]) -> GameProcess | None:
    """Launch the game, or return None if it is played in the editor. Raises EngineGone."""
    if launch.by_hand:
        return None
    log = launch.log_dir.absolute() / f"{log_name}-{launch.index}.log"
    rotate_log(log)
    try:
        command = command_line(launch, [*flags, f"-abslog={log}"])
        return GameProcess(command, log.with_stem(f"{log.stem}-output"), log)
    except (UsageError, OSError, ValueError) as error:
        raise not_started(launch, f"could not be launched: {error}") from None


def command_line(launch: Launch, flags: Sequence[str]) -> list[str]:
    """Build the game's command, with the user's arguments first.

    Unreal takes a map only in the first position, and uses the first value of a repeated flag.
    """
    env = launch.settings.env_settings
    return [str(UnrealPackageKind().find_build(str(env.env_path))), *(env.env_args or ()), *flags]
