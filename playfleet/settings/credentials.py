"""Credentials inside the URIs of a run's settings. Only the command itself needs them."""

from collections.abc import Iterator

from pydantic import BaseModel

from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials


def for_actors(settings: RunSettings) -> RunSettings:
    """A copy without them, since a call's arguments pass through the cluster's memory."""
    settings = settings.model_copy(deep=True)
    for _, block, name in _holders(settings):
        setattr(block, name, without_credentials(getattr(block, name)))
    return settings


def as_flags(settings: RunSettings) -> list[str]:
    """The flags that give them back to a config file, which never has them."""
    return [f"--set={key}={getattr(block, name)}" for key, block, name in _holders(settings)]


def _holders(block: object, prefix: str = "") -> Iterator[tuple[str, object, str]]:
    """The dotted key, the block and the name of each setting that holds any."""
    if isinstance(block, BaseModel | dict):
        for name, value in dict(block).items():
            if not isinstance(value, str):
                yield from _holders(value, f"{prefix}{name}.")
            elif isinstance(block, BaseModel) and without_credentials(value) != value:
                yield prefix + name, block, name
