"""Arguments of the Python API, in the forms in which people write them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from playfleet.core.scratch import Scratch

Names = str | Path | Sequence[str | Path]
Config = str | Path | Mapping[str, Any] | None


def names_in(given: Names) -> list[str]:
    """One name stands for a list of it, and not for its letters."""
    return [str(given)] if isinstance(given, str | Path) else [*map(str, given)]


def plain(value: Any) -> Any:
    """As a config file would hold it: numpy's numbers and arrays as Python's, and paths as text."""
    return json.loads(json.dumps(value, default=_simpler))


def _simpler(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def config_file(config: Config) -> Iterator[Path | None]:
    """`config` is a file, or what one would hold."""
    if not isinstance(config, Mapping):
        yield Path(config) if config else None
        return
    with Scratch() as folder:
        path = folder / "config.json"
        path.write_text(json.dumps(plain(dict(config)), ensure_ascii=False), encoding="utf-8")
        yield path
