"""Credentials in a run's settings: inside URIs, and among the game's arguments."""

import re
from collections.abc import Iterator

from pydantic import BaseModel

from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials

_SECRET_NAME = re.compile(r"secret|passw|token$|(api|access|private).?key", re.IGNORECASE)
_HIDDEN = "HIDDEN"


def for_sharing(settings: RunSettings) -> RunSettings:
    """Copy the settings for a page or a tracker, without the values of secret game arguments."""
    settings = settings.model_copy(deep=True)
    arguments = settings.env_settings.env_args or []
    for index, argument in enumerate(list(arguments)):
        name, equals, _ = argument.partition("=")
        if not _SECRET_NAME.search(name):
            continue
        if equals:
            arguments[index] = f"{name}={_HIDDEN}"
        elif name.startswith("-") and index + 1 < len(arguments):
            arguments[index + 1] = _HIDDEN
    return settings


def for_actors(settings: RunSettings) -> RunSettings:
    """Copy the settings without credentials, since Ray keeps a call's arguments in its store."""
    settings = settings.model_copy(deep=True)
    for _, block, name in _settings_with_credentials(settings):
        setattr(block, name, without_credentials(getattr(block, name)))
    return settings


def as_flags(settings: RunSettings) -> list[str]:
    """Return `--set` flags that restore the credentials, which a dumped config never has."""
    return [
        f"--set={key}={getattr(block, name)}"
        for key, block, name in _settings_with_credentials(settings)
    ]


def _settings_with_credentials(
    block: object, prefix: str = ""
) -> Iterator[tuple[str, object, str]]:
    """Yield the dotted key, the block and the name of each setting that has credentials."""
    if isinstance(block, BaseModel | dict):
        for name, value in dict(block).items():
            if not isinstance(value, str):
                yield from _settings_with_credentials(value, f"{prefix}{name}.")
            elif isinstance(block, BaseModel) and without_credentials(value) != value:
                yield prefix + name, block, name
