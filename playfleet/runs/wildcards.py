"""Expands wildcards in the names of runs, which Windows' shells and Python callers do not do."""

import glob
import logging
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from playfleet.core.errors import UsageError
from playfleet.runs.opening import Location, open_run
from playfleet.settings import uris

log = logging.getLogger(__name__)

_WILDCARD = re.compile(r"[*?[]")


def expand(pattern: str, results_dir: str, wanted: Callable[[Path], bool]) -> list[str]:
    """Return the sorted paths that match a pattern, or else the matching run ids.

    Only `wanted` matches count, so a report beside the runs is skipped. A name that has no
    wildcard, or that exists as it is written, is returned as it is.
    """
    given = uris.parse_location(pattern)
    if isinstance(given, str):
        if "*" not in given.partition("?")[0]:  # in a URI, ? begins the query
            return [pattern]
        found = _at_uri(given, wanted)
    elif not _WILDCARD.search(pattern):
        return [pattern]
    else:
        found = _matches(Path(), str(given), wanted)
        if not found and not given.is_absolute():
            found = _matches_in(uris.parse_location(results_dir), str(given), wanted)
    if not found:
        raise UsageError(
            f"No run matches {uris.without_credentials(pattern)}, here or in "
            f"{uris.without_credentials(results_dir)}. Check the name, and --results-dir."
        )
    return found


def _at_uri(uri: str, wanted: Callable[[Path], bool]) -> list[str]:
    path, mark, query = uri.partition("?")
    folder = path[: path.rindex("/", 0, path.index("*"))]
    pattern, parent = unquote(path[len(folder) + 1 :]), folder + mark + query
    return [str(uris.join_location(parent, name)) for name in _matches_in(parent, pattern, wanted)]


def _matches_in(location: Location, pattern: str, wanted: Callable[[Path], bool]) -> list[str]:
    with open_run(location) as folder:
        folder.list_remote()
        return [Path(name).as_posix() for name in _matches(folder.path, pattern, wanted)]


def _matches(root: Path, pattern: str, wanted: Callable[[Path], bool]) -> list[str]:
    """Glob below `root`. Brackets are first tried literally, as trials' names can have them."""
    literal = pattern.replace("[", "[[]")
    for each in (glob.escape(pattern), literal, pattern):
        names = sorted(glob.glob(each, root_dir=root))  # noqa: PTH207  (Path.glob takes no drive)
        if found := [name for name in names if wanted(root / name)]:
            for name in names:
                if name not in found and (root / name).is_dir():
                    log.warning("%s is left out: it holds nothing that this command reads.", name)
            return found
    return []
