"""Refuses or warns of settings that have no effect on the chosen engine's games.

An engine lists in `uses` which of the optional settings below its games obey. One that declares no
list is taken to obey all of them.
"""

from collections.abc import Iterator
from typing import Any

from playfleet.core.errors import UsageError
from playfleet.engines import engine_kind
from playfleet.settings.schema import EngineSettings, RunSettings

_FLEET_KEYS = (
    *("side_channels", "transport", "listen_host"),
    *("in_process", "autoreset", "teams", "image_layouts"),
)
# Refused, because they would change what is learned, or exist only in playfleet.
_REFUSED = {
    "self_play": "has no teams, so self_play cannot take effect. Remove it.",
    "samplers": "cannot draw environment_parameters. Give constants, and draw in the game.",
    "editor_parameters": "takes environment_parameters only when it is launched, so none can "
    "reach its editor. Give the project or a build with --env, or remove them.",
    **{key: f"has no use for fleet_settings.{key}. Remove it." for key in _FLEET_KEYS},
}
# Only warned of, because ML-Agents' configs and command lines often have them, harmlessly.
_WARNED = ("num_areas", "base_port", *EngineSettings.model_fields)


def check(settings: RunSettings) -> list[str]:
    """Raise UsageError for the first of `refusals`. Returns a warning of any harmless ones."""
    if reason := next(refusals(settings), None):
        raise UsageError(reason)
    engine = settings.fleet_settings.engine
    ignored = [key for key in _unused(settings) if key in _WARNED]
    return [f"The {engine} engine ignores {', '.join(ignored)}."] if ignored else []


def refusals(settings: RunSettings) -> Iterator[str]:
    """Yield a message for each setting that cannot take effect, and cannot be ignored."""
    fleet = settings.fleet_settings
    for key in _unused(settings):
        if key in _REFUSED:
            yield f"The {fleet.engine} engine {_REFUSED[key]}"
    if fleet.teams and "self_play" not in _given(settings):
        yield "fleet_settings.teams has no effect without self_play. Add that, or remove the teams."
    if fleet.recycle_after_steps or fleet.recycle_above_mb:
        if not settings.env_settings.env_path:
            yield "playfleet cannot restart an editor. Remove recycle_* from fleet_settings."
        elif fleet.in_process:
            yield "An environment inside its worker is never recycled. Remove in_process."


def _unused(settings: RunSettings) -> list[str]:
    uses = engine_kind(settings.fleet_settings.engine).uses
    return [] if uses is None else [key for key in _given(settings) if key not in uses]


def _given(settings: RunSettings) -> list[str]:
    """List the optional settings that differ from their defaults."""
    behaviors = filter(None, [*settings.behaviors.values(), settings.default_settings])
    curricula = [each.curriculum for each in (settings.environment_parameters or {}).values()]
    given: dict[str, Any] = {
        "self_play": any(behavior.self_play for behavior in behaviors),
        "samplers": any(each.value.sampler_type != "constant" for c in curricula for each in c),
        "editor_parameters": curricula and not settings.env_settings.env_path,
    }
    for block in (settings.env_settings, settings.engine_settings, settings.fleet_settings):
        given |= dict.fromkeys(block.model_dump(exclude_defaults=True), True)
    return [key for key in (*_REFUSED, *_WARNED) if given.get(key)]
