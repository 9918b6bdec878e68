"""Tells which engine a game is for, when the user gives no `--engine`."""

from contextlib import suppress
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user
from playfleet.core.specs import BehaviorSpec
from playfleet.engines import PLAIN_ENGINE, built_in_kinds, engine_kind
from playfleet.engines.builds.programs import PROGRAM_SUFFIXES, namesakes, programs_in
from playfleet.settings.schema import RunSettings


def recognize(env_path: str) -> str | None:
    """Return the engine that recognizes `--env`, or None. Unity's builds give None."""
    path, kinds = expand_user(env_path).absolute(), built_in_kinds()
    with suppress(OSError, ValueError):  # finding the build will say what is wrong with the path
        candidates = [*filter(Path.exists, [path]), *namesakes(path, PROGRAM_SUFFIXES)]
        for candidate in candidates:
            for name, kind in kinds.items():
                if kind.recognizes_build(candidate):
                    return name
        if any(each.is_file() or programs_in(each) for each in candidates):
            return None
    return next((name for name, kind in kinds.items() if kind.recognizes_name(env_path)), None)


def engine_for_settings(settings: RunSettings) -> str:
    """Choose the engine for settings that name none: by another setting, or by `--env`."""
    for name, kind in built_in_kinds().items():
        if kind.is_implied_by(settings):
            return name
    env_path = settings.env_settings.env_path
    return (env_path and recognize(env_path)) or settings.fleet_settings.engine


def engine_for_evaluation(env_path: str, trained_with: str) -> str:
    """Choose the engine to evaluate a policy on: its own, unless `--env` is clearly another's."""
    engine = recognize(env_path)
    with suppress(UsageError):  # the policy's own engine need not be installed here
        if engine == engine_kind(trained_with).may_look_like:
            return trained_with
    return engine or trained_with


def engine_for_spec(spec: BehaviorSpec) -> str:
    """Choose the engine to export a checkpoint for, when there is no run to say."""
    kinds = built_in_kinds()
    return next((name for name, kind in kinds.items() if kind.recognizes_spec(spec)), PLAIN_ENGINE)
