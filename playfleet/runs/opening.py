"""From a path or a URI to a run's folder. Arrow's file systems are loaded only for a URI."""

import re
from contextlib import closing
from difflib import get_close_matches
from pathlib import Path

from playfleet.core.errors import UsageError
from playfleet.runs.folder import BEST, RunFolder
from playfleet.settings import uris

_SELECTOR = re.compile(f"(?<=[^/\\\\])(@|%40){BEST}/?(?=$|\\?)", re.IGNORECASE)


def find_run(reference: str, results_dir: str) -> Path | str:
    """From an id, folder or URI. A folder that merely shares an id's name does not hide the run."""
    results, run = uris.parse_location(results_dir), uris.parse_location(reference)
    if isinstance(results, str) or isinstance(run, str):
        return uris.join_location(results, reference)
    folders = [f for f in (run, results / reference) if Path(split_best(f)[0]).is_dir()]
    runs = [f for f in folders if holds_configuration(split_best(f)[0])]
    if folders:
        return (runs or folders)[0]
    cure = near_miss(reference, results_dir) or " Give its folder, or --results-dir."
    raise UsageError(f"There is no run '{reference}', here or in {results.absolute()}.{cure}")


def near_miss(reference: str, results_dir: str) -> str:
    """A question to end a message with, if this is a mistyped id of a run on this machine."""
    results, run_id = uris.parse_location(results_dir), _SELECTOR.sub("", reference)
    ids = [entry.name for entry in results.glob("*")] if isinstance(results, Path) else []
    near = get_close_matches(run_id, ids, n=1)
    return f" Did you mean '{near[0]}'?" if near and run_id not in ids else ""


def split_best(place: Path | str) -> tuple[Path | str, bool]:
    """What comes before `@best`, and whether that was said. A folder of that very name wins."""
    plain = _SELECTOR.sub("", str(place))
    if plain == str(place) or _exists(place):
        return place, False
    return uris.parse_location(plain), True


def holds_configuration(place: Path | str) -> bool:
    """As a run does, and a behavior's folder does not."""
    if isinstance(place, Path):
        return RunFolder(place).configuration.is_file()
    from playfleet.runs.remote.store import ObjectStore

    store = ObjectStore(place)
    with store.as_usage_error():
        return store.has("configuration.yaml")


def _exists(place: Path | str) -> bool:
    if isinstance(place, Path):
        return place.exists()
    return not _SELECTOR.search(place.partition("?")[2]) and holds_configuration(place)


def open_run(place: Path | str) -> closing[RunFolder]:
    if isinstance(place, Path):
        return closing(RunFolder(place))
    from playfleet.runs.remote.folder import RemoteFolder
    from playfleet.runs.remote.store import ObjectStore

    return closing(RemoteFolder(ObjectStore(place)))
