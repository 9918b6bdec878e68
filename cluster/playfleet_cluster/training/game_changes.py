"""Decides whether a resumed run's old scores still count: same game, same rewards. Pure."""

from collections.abc import Mapping
from typing import Any

from playfleet.core.engine import Sampler
from playfleet.core.errors import PlayfleetError
from playfleet.engines import engine_kind
from playfleet.engines.base import BaseKind
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials
from playfleet_cluster.training.curriculum import Curriculum


def game_change(
    before: RunSettings, now: RunSettings, lessons: Mapping[str, int], same_files: bool | None
) -> str | None:
    """Return a clause that says how the game has changed, or None.

    `same_files` is None for a game that has no files to compare.
    """
    old, new = before.env_settings, now.env_settings
    if new.env_path is None:
        return "a game in an editor may have changed"
    kind = engine_kind(now.fleet_settings.engine)
    renamed = _name(old.env_path, kind, same_files) != _name(new.env_path, kind, same_files)
    if same_files is False or renamed:
        return "the game has changed"
    if (old.env_args or []) != (new.env_args or []):
        return "the game's arguments have changed"
    if _parameters(before, lessons) != _parameters(now, lessons):
        return "the environment parameters have changed"
    return None


def reward_change(before: RunSettings, now: RunSettings, behavior: str) -> str | None:
    """Return a clause that says how a behavior's rewards or scoring have changed, or None."""
    try:
        old, new = before.behavior(behavior), now.behavior(behavior)
    except PlayfleetError:  # one of the configs does not have it
        return None
    strengths = [{name: s.strength for name, s in b.reward_signals.items()} for b in (old, new)]
    if strengths[0] != strengths[1]:
        return "its reward_signals have changed"
    if before.scored_statistic(behavior) != now.scored_statistic(behavior):
        return "another statistic is scored"
    if bool(old.self_play) != bool(new.self_play):
        return "self_play was " + ("added" if new.self_play else "removed")
    return None


def _name(env_path: str | None, kind: BaseKind, same_files: bool | None) -> str:
    """Return the part of `--env` that identifies the game. Equal files may have been moved."""
    path = without_credentials(env_path or "")
    return kind.game_within_files(path) if same_files else path


def _parameters(settings: RunSettings, lessons: Mapping[str, int]) -> dict[str, Any]:
    """Return the parameters that the game is sent in these lessons, without samplers' seeds."""
    return {
        name: (value.kind, value.values) if isinstance(value, Sampler) else value
        for name, value in Curriculum(settings, lessons).parameters.items()
    }
