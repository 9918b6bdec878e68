"""Turns what a user types for a run or a checkpoint into a `Reference`.

The text may be a run id, a run's or a behavior's folder, a file or a URI. It may have wildcards,
and may end in a selector: `@best`, `@STEP` or `@all`. Every command reads such text through
this module.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from playfleet.core.errors import UsageError
from playfleet.runs import wildcards
from playfleet.runs.checkpoints import history
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import BEST, RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.opening import Location, open_run
from playfleet.settings import uris

if TYPE_CHECKING:
    from playfleet.runs.checkpoints.state import Checkpoint
    from playfleet.runs.remote.store import ObjectStore

POLICY_SUFFIXES = (".onnx", ".pt")
ALL = "all"

_CONFIGURATION = "configuration.yaml"  # which a run's folder has, and a behavior's does not
_SELECTOR = re.compile(
    rf"(?<=[^/\\])(?:@|%40)({BEST}|{ALL}|[0-9]{{1,19}})/?(?=$|\?)", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Selector:
    """Which of a run's policies is meant: the latest, `@best`, `@STEP`, or `@all` of them."""

    text: str = ""  # what follows the @, in lower case
    folder: str = ""  # of the behavior whose steps are meant, if the name said so

    def __str__(self) -> str:
        return f"@{self.text}" if self.text else ""

    @property
    def best(self) -> bool:
        """Whether the best policy is meant."""
        return self.text == BEST

    @property
    def step(self) -> int | None:
        """The step that is meant, if one is."""
        return int(self.text) if self.text.isdecimal() else None

    def load(self, run: RunFolder) -> Checkpoint | None:
        """Load the selected checkpoint, or return None if the run has none."""
        if self.text == ALL:
            raise UsageError(
                f"{run}@{ALL} names the run's whole history, and one policy is needed here. Leave "
                f"out @{ALL}, or give @{BEST} or a step."
            )
        if self.step is not None:
            return history.load_at(run, self.step, self.folder)
        checkpoints = CheckpointStore(run)
        return checkpoints.load_best() if self.best else checkpoints.load()


LATEST = Selector()


class Target(Enum):
    """What is found at a reference's location."""

    FILE = auto()
    RUN = auto()
    BEHAVIOR = auto()  # a behavior's folder inside a run
    FOLDER = auto()  # any other folder, such as a behavior's that was copied out of its run
    MISSING = auto()


@dataclass(frozen=True, slots=True)
class Reference:
    """A run, a behavior's folder or a file, and which of the run's checkpoints is meant."""

    location: Location  # without the selector
    name: str  # for messages and results: as it was typed, without credentials
    selector: Selector = LATEST

    @classmethod
    def at(cls, location: Location, name: str = "") -> Reference:
        """Parse a path or a URI. A folder whose own name ends like a selector has none."""
        name = uris.without_credentials(name or str(location))
        selector = _SELECTOR.search(str(location))
        if not selector or _exists_as_written(location):
            return cls(location, name)
        bare = _SELECTOR.sub("", str(location), count=1)
        return cls(uris.parse_location(bare), name, Selector(selector[1].lower()))

    @classmethod
    def in_results(cls, text: str, results_dir: str, name: str = "") -> Reference:
        """Parse a run id in the results folder. An absolute path or a URI stands for itself."""
        return cls.at(uris.join_location(uris.parse_location(results_dir), text), name)

    @property
    def has_selector(self) -> bool:
        """Whether another checkpoint than the latest is meant."""
        return bool(self.selector.text)

    @property
    def base_name(self) -> str:
        """The last part of the location."""
        return uris.parent_and_name(self.location)[1]

    @property
    def parent(self) -> Reference:
        """The folder above, with the same name and selector."""
        return replace(self, location=uris.parent_and_name(self.location)[0])

    @property
    def run_above(self) -> Reference:
        """The run of this behavior's folder, with a selector that counts the behavior's steps."""
        return replace(self.parent, selector=replace(self.selector, folder=self.base_name))

    @property
    def names_a_file(self) -> bool:
        """Whether a file is meant, even one that is missing. A URI is judged by its suffix."""
        if self.has_selector:
            return False
        if isinstance(self.location, Path):
            return not self.location.is_dir()
        return self.base_name.lower().endswith(POLICY_SUFFIXES)

    def child(self, name: str) -> Reference:
        """Return a file or a folder below this one, without a selector."""
        return Reference(uris.join_location(self.location, name), self.name)

    def target(self) -> Target:
        """Look at the disk or the store, and tell what this reference points to."""
        if self.has_selector:  # which only a run, or a behavior in one, can have
            return Target.RUN if self.has_configuration() else Target.BEHAVIOR
        if isinstance(self.location, Path):
            return _local_target(self.location)
        with _store(self.location).as_usage_error():
            if self.is_file():
                return Target.FILE
        if self.has_configuration():
            return Target.RUN
        return Target.BEHAVIOR if self.parent.has_configuration() else Target.MISSING

    def has_configuration(self) -> bool:
        """Whether the folder holds a configuration.yaml, as a run's does."""
        return _has_configuration(self.location)

    def is_file(self) -> bool:
        """Whether a file exists at the location."""
        if isinstance(self.location, Path):
            return self.location.is_file()
        return _store(self.location).has()

    def read_bytes(self) -> bytes:
        """Read the file at the location."""
        if isinstance(self.location, Path):
            return self.location.read_bytes()
        return _store(self.location).read()

    def whole_run(self) -> Location:
        """Return the location, for a command that takes a run and not one of its checkpoints."""
        if self.has_selector:
            raise UsageError(
                f"{self.name} names a checkpoint, not a run. Leave out {self.selector}."
            )
        return self.location

    @contextmanager
    def open(self) -> Iterator[RunFolder]:
        """Open the location as a run's folder, with its files listed."""
        with open_run(self.location) as folder:
            folder.list_remote()
            yield folder

    @contextmanager
    def open_enclosing_run(self) -> Iterator[tuple[RunFolder, Path]]:
        """Open the folder two above this file, which may be its run. Also gives the file's path."""
        if isinstance(self.location, Path):
            yield RunFolder(self.location.absolute().parent.parent), self.location
            return
        run = self.parent.parent
        with open_run(run.location) as folder, _store(str(run.location)).as_usage_error():
            if run.has_configuration():
                folder.list_remote()
            yield folder, folder.path / self.parent.base_name / self.base_name


def expand(text: str, results_dir: str, wanted: Callable[[Path], bool]) -> list[str]:
    """Expand wildcards to the `wanted` matches. Each keeps the selector, if there is one."""
    selector = _SELECTOR.search(text)
    end = selector.start() if selector and selector.end() == len(text) else len(text)
    return [name + text[end:] for name in wildcards.expand(text[:end], results_dir, wanted)]


def expand_history(text: str, reference: Reference) -> list[str]:
    """Expand `RUN@all`, which `reference` was parsed from, to `RUN@STEP` for each policy."""
    if reference.selector.text != ALL:
        return [text]
    run = reference if reference.has_configuration() else reference.run_above
    with run.open() as folder:
        steps = history.history_steps(folder, run.selector.folder)
    return [_SELECTOR.sub(f"@{step}", text, count=1) for step in steps] or [text]


def candidates(text: str, results_dir: str) -> Iterator[Reference]:
    """Yield what the text may mean, in order: a path or a URI, then a run id."""
    location = uris.parse_location(text)
    yield Reference.at(location, text)
    if isinstance(location, Path):
        yield Reference.in_results(text, results_dir, text)


def resolve(text: str, results_dir: str, wanted: Callable[[Path], bool]) -> Reference:
    """Take the text as a path if that is `wanted`, and otherwise as a run id.

    So a folder that merely has the same name as a run id does not hide that run.
    """
    for reference in candidates(text, results_dir):
        if isinstance(reference.location, Path) and wanted(reference.location):
            break
    return reference


def find_run(text: str, results_dir: str) -> Reference:
    """Find a run by its id, folder or URI. Raises UsageError if there is no such local folder."""
    found = list(candidates(text, results_dir))
    results = uris.parse_location(results_dir)
    if isinstance(results, str) or isinstance(found[0].location, str):
        return found[-1]
    if folders := [each for each in found if Path(each.location).is_dir()]:
        return next(filter(Reference.has_configuration, folders), folders[0])
    hint = suggest_run_id(text, results_dir) or " Give its folder, or --results-dir."
    raise UsageError(f"There is no run '{text}', here or in {results.absolute()}.{hint}")


def find_init_path(init_path: str, behavior: str, run: Reference | None) -> Reference:
    """Resolve a behavior's `init_path`.

    A bare name that is not in the current folder is a file of that behavior in the
    `--initialize-from` run.
    """
    location = uris.parse_location(init_path)
    if run and isinstance(location, Path) and len(location.parts) == 1 and not location.exists():
        location = run.child(f"{file_name(behavior)}/{location}".lstrip("/")).location
    return Reference.at(location)


def suggest_run_id(text: str, results_dir: str) -> str:
    """Return " Did you mean ...?" if the text is close to a local run's id, and otherwise ""."""
    results, run_id = uris.parse_location(results_dir), _SELECTOR.sub("", text)
    ids = [entry.name for entry in results.glob("*")] if isinstance(results, Path) else []
    near = get_close_matches(run_id, ids, n=1)
    return f" Did you mean '{near[0]}'?" if near and run_id not in ids else ""


def _local_target(path: Path) -> Target:
    if not path.is_dir():
        return Target.FILE if path.exists() else Target.MISSING
    if RunFolder(path).holds_a_run():
        return Target.RUN
    in_a_run = RunFolder(path.resolve().parent).checkpoints.exists()
    return Target.BEHAVIOR if in_a_run else Target.FOLDER


def _has_configuration(location: Location) -> bool:
    if isinstance(location, Path):
        return (location / _CONFIGURATION).is_file()
    store = _store(location)
    with store.as_usage_error():
        return store.has(_CONFIGURATION)


def _exists_as_written(location: Location) -> bool:
    if isinstance(location, Path):
        return location.exists()
    in_the_query = _SELECTOR.search(location.partition("?")[2])
    return not in_the_query and _has_configuration(location)


def _store(uri: str) -> ObjectStore:
    from playfleet.runs.remote.store import ObjectStore  # Arrow is slow to import

    return ObjectStore(uri)
