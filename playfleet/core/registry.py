"""Lazy look-up of engines and algorithms, our own and other packages'."""

import pkgutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from playfleet.core.errors import UsageError


def load(group: str, name: str, built_in: Mapping[str, str]) -> Any:
    """Import `name` from `built_in` (name -> `module:object`), or from the entry point group."""
    if name in built_in:
        return pkgutil.resolve_name(built_in[name])
    installed = entry_points(group=f"playfleet.{group}")
    if name in installed.names:
        return installed[name].load()
    known = ", ".join(sorted({*built_in, *installed.names}))
    raise UsageError(f"'{name}' is not among the {group} of this playfleet. Use one of: {known}.")
