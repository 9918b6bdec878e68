"""The command line that launches a Godot game."""

import math
from itertools import pairwise

from playfleet.engines.godot.builds import command_for
from playfleet.engines.launch import Launch
from playfleet.engines.notices import Notices
from playfleet.engines.stepping import constants
from playfleet.settings.schema import EngineSettings

_FIXED_FPS, _SPEEDUP = "--fixed-fps", "--speedup"
_TICKS = 60  # physics ticks in a second of game time, whatever the plugin's speed-up


def command_line(launch: Launch, port: int, notices: Notices) -> list[str]:
    """Build the command: the user's arguments, then speed, graphics, parameters and port."""
    env = launch.settings.env_settings
    given = _as_godot_reads(env.env_args or [])
    if launch.watched:
        given = _without_speed_flags(given)
    keys = constants(launch.parameters, notices) | {"port": port, "env_seed": launch.seed}
    named = [f"--{key}={value}" for key, value in keys.items()]
    # The user's arguments come first, so that the program can be an interpreter or a wrapper.
    return [
        *command_for(str(env.env_path), launch.draws),
        *given,
        *_speed_flags([*given, *named], launch.settings.engine_settings, notices),
        *([] if launch.draws else ["--headless", "--disable-render-loop"]),
        *(["--disable-vsync"] if launch.draws and not launch.watched else []),
        *named,
    ]


def _as_godot_reads(arguments: list[str]) -> list[str]:
    """Respell two flags: Godot ignores `--fixed-fps=60`, and reads `--speedup 8` as 0."""
    spelled: list[str] = []
    for argument in arguments:
        if argument.startswith(f"{_FIXED_FPS}="):
            spelled += argument.split("=", 1)
        elif spelled[-1:] == [_SPEEDUP]:
            spelled[-1] += f"={argument}"
        else:
            spelled.append(argument)
    return spelled


def _without_speed_flags(arguments: list[str]) -> list[str]:
    """Leave out the flags with which the game was sped up for training."""
    return [
        argument
        for before, argument in pairwise(["", *arguments])
        if _FIXED_FPS not in (before, argument) and not argument.startswith(f"{_SPEEDUP}=")
    ]


def _speed_flags(given: list[str], engine: EngineSettings, notices: Notices) -> list[str]:
    """Return the flags for the frame rate and the speed-up, unless the user gave them.

    Only a fixed frame rate frees Godot from the clock. A second of game time then has as many
    frames as that rate over the speed-up, which is the scene's own unless one is given. With
    fewer frames than physics ticks, timers, tweens and cameras fall behind the physics.
    """
    speedups = [each.partition("=")[2] for each in given if each.startswith(f"{_SPEEDUP}=")]
    rates = [value for flag, value in pairwise(given) if flag == _FIXED_FPS]
    speedup = _positive(speedups[-1]) if speedups else 1.0
    if rates and speedup > 1 and _positive(rates[-1]) < speedup * _TICKS:
        notices.add(
            f"With {_FIXED_FPS} {rates[-1]} and {_SPEEDUP}={speedups[-1]}, Godot's timers and "
            "frames fall behind its physics. Give only one of the two."
        )
    if not rates and engine.capture_frame_rate <= 0:
        return [] if speedups else [f"{_SPEEDUP}={engine.time_scale:g}"]
    rate = [] if rates else [_FIXED_FPS, str(math.ceil(engine.capture_frame_rate * speedup))]
    return rate if speedups else [*rate, f"{_SPEEDUP}=1"]


def _positive(text: str) -> float:
    """Parse a positive number. Anything else gives 1, and is left for the game to refuse."""
    try:
        return float(text) if 0 < float(text) < math.inf else 1.0
    except ValueError:
        return 1.0
