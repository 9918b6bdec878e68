"""Normalizes the Python API's arguments, which may be paths, lists, dicts or numpy values."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playfleet.core.scratch import Scratch

Names = str | Path | Sequence[str | Path]
Config = str | Path | Mapping[str, Any] | None


def names_in(given: Names) -> list[str]:
    """Return one name or a sequence of names as a list of strings."""
    return [str(given)] if isinstance(given, str | Path) else [*map(str, given)]


def plain(value: Any) -> Any:
    """Convert a value to JSON's types: numpy values to numbers and lists, and paths to text."""
    return json.loads(json.dumps(value, default=_to_json_value))


def _to_json_value(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def config_file(config: Config) -> Iterator[Path | None]:
    """Give a config as a path. A dict is written to a temporary file for the block."""
    if not isinstance(config, Mapping):
        yield Path(config) if config else None
        return
    with Scratch() as folder:
        path = folder / "config.json"
        path.write_text(json.dumps(plain(dict(config)), ensure_ascii=False), encoding="utf-8")
        yield path
