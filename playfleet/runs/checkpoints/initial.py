"""Reads the checkpoints that `--initialize-from`, `init_path` and `playfleet export` name."""

import io
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, NonNegativeInt, TypeAdapter, ValidationError

from playfleet.core.errors import UsageError
from playfleet.core.learning import InitialState
from playfleet.policy.header import check_size, damaged, outline
from playfleet.runs.checkpoints.state import Checkpoint
from playfleet.runs.folder import RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.opening import Location
from playfleet.runs.references import Reference, Target, find_init_path
from playfleet.runs.remote.store import ObjectStore
from playfleet.settings import uris
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

MLAGENTS_LATEST = "checkpoint.pt"
_TENSORFLOW = re.compile(r".*\.(nn|ckpt.*)|checkpoint|(raw|frozen)_graph_def\.pb")

ReadExternal = Callable[[Path], bytes | None]
"""Reads the model files of a game that runs the policy itself, if the path names any."""


class _StatusEntry(BaseModel):
    lesson_num: NonNegativeInt | None = None
    elo: FiniteFloat | None = None


_STATUS = TypeAdapter(dict[str, _StatusEntry])


@dataclass(frozen=True, slots=True)
class InitialStates:
    """The states from which a new run's behaviors start.

    They are read before anything starts, so that a wrong path is found at once, and `--force`
    cannot delete them first.
    """

    by_behavior: dict[str, InitialState]
    by_init_path: dict[str, InitialState]

    @classmethod
    def read(
        cls, settings: RunSettings, read_external: ReadExternal = lambda _: None
    ) -> "InitialStates":
        """Read the `--initialize-from` run and every behavior's `init_path`."""
        options, run = settings.checkpoint_settings, None
        if options.initialize_from:
            run = Reference.in_results(options.initialize_from, options.results_dir)
        blocks = [*settings.behaviors.items(), ("", settings.default_settings)]
        by_init_path = {}
        for name, block in blocks:
            if block and block.init_path:
                source = find_init_path(block.init_path, name, run)
                state = _external_state(source, read_external) or read_checkpoint(source, name)
                by_init_path[_key(name, settings)] = state
        if run and (external := _external_state(run, read_external)):
            return cls({}, {_key(name, settings): external for name, _ in blocks} | by_init_path)
        return cls(_read_run(run) if run else {}, by_init_path)

    def find(self, behavior: str, settings: RunSettings) -> InitialState | None:
        """Return a behavior's initial state, if any. `init_path` wins over `--initialize-from`."""
        return self.by_init_path.get(_key(behavior, settings)) or self.by_behavior.get(behavior)


def _external_state(source: Reference, read_external: ReadExternal) -> InitialState | None:
    return None if source.has_selector else read_external_state(source.location, read_external)


def read_external_state(path: Location, read_external: ReadExternal) -> InitialState | None:
    """Read a game's own model files. Inside a run this gives None, as its checkpoints hold more."""
    if isinstance(path, str):
        return None
    if path.is_dir() and any((run / "checkpoints").is_dir() for run in (path, path / "..")):
        return None
    networks = read_external(path)
    return (
        InitialState(str(path), networks, resume=False, in_game_format=True) if networks else None
    )


def _key(behavior: str, settings: RunSettings) -> str:
    return behavior if behavior in settings.behaviors else ""


def _read_run(reference: Reference) -> dict[str, InitialState]:
    """Read every behavior's selected checkpoint, from a run of playfleet or mlagents-learn."""
    with reference.open() as run:
        return _states_in(run, _selected(reference, run))


def _selected(reference: Reference, run: RunFolder) -> Checkpoint | None:
    checkpoint = reference.selector.load(run)
    if reference.has_selector and not checkpoint and any(run.path.glob(f"*/{MLAGENTS_LATEST}")):
        raise UsageError(
            f"{run} is a run of mlagents-learn. To start from one of its steps, give that .pt "
            "file as init_path."
        )
    return checkpoint


def _states_in(run: RunFolder, checkpoint: Checkpoint | None) -> dict[str, InitialState]:
    if checkpoint:
        return {
            name: InitialState(
                f"{run.show(run.behavior(name))} at step {saved.steps}", saved.state, resume=False
            )
            for name, saved in checkpoint.behaviors.items()
        }
    if states := read_mlagents_run(run, resume=False):
        return states
    nearby = ", ".join(sorted(p.parent.name for p in run.path.parent.glob("*/configuration.yaml")))
    found = "holds no checkpoint" if any(run.path.glob("[!.]*")) else "does not exist"
    others = f" The runs beside it: {nearby}." if nearby else ""
    raise UsageError(f"The run {run} {found}. Name one that has been trained.{others}")


def read_mlagents_run(run: RunFolder, resume: bool) -> dict[str, InitialState]:
    """Read each behavior's checkpoint.pt in a run of mlagents-learn. Empty if there is none."""
    paths = sorted(run.path.glob(f"*/{MLAGENTS_LATEST}"))
    if not paths and not run.checkpoints.exists():
        _refuse_tensorflow([*run.path.glob("*"), *run.path.glob("*/*")])
    for path in paths:
        check_size(path.stat().st_size, run.show(path))
    return {
        p.parent.name: _validated(InitialState(run.show(p), run.read(p), resume)) for p in paths
    }


def read_mlagents_status(run: RunFolder) -> Checkpoint:
    """Read the lessons and ELO ratings that mlagents-learn writes when it exits."""
    path = run.logs / "training_status.json"
    try:
        status = _STATUS.validate_json(run.read(path))
    except (OSError, ValidationError):
        log.warning(
            "%s cannot be read, so any lessons and ratings start from the beginning.",
            run.show(path),
        )
        return Checkpoint()
    lessons = {name: e.lesson_num for name, e in status.items() if e.lesson_num is not None}
    return Checkpoint(lessons=lessons, ratings={n: e.elo for n, e in status.items() if e.elo})


def read_checkpoint(reference: Reference, behavior: str = "") -> InitialState:
    """Read one behavior's state from a checkpoint file, its folder, or a run with `behavior`."""
    location = reference.location
    if not reference.has_selector and (file := _mlagents_checkpoint_in(location)):
        return _read_local_file(file)
    match reference.target():
        case Target.RUN:
            return _read_behavior(reference, file_name(behavior))
        case Target.BEHAVIOR:
            return _read_behavior(reference.run_above, reference.base_name)
        case Target.FOLDER:
            return _read_local_file(_newest_checkpoint_in(Path(location).resolve()))
        case Target.MISSING if reference.base_name == MLAGENTS_LATEST:
            # People write this name from habit. Our checkpoints have their step in their name.
            if isinstance(location, str) or location.parent.is_dir():
                return read_checkpoint(reference.parent, behavior)
        case Target.FILE if isinstance(location, str):
            return _read_stored_file(location)
    if isinstance(location, Path):
        return _read_local_file(location)
    raise UsageError(
        f"{ObjectStore(location)} is not there. Name a .pt file, or a behavior's folder in a run."
    )


def _mlagents_checkpoint_in(folder: Location) -> Path | None:
    """Return a local folder's checkpoint.pt, unless playfleet has resumed that run since."""
    if isinstance(folder, str) or not folder.is_dir():
        return None
    folder = folder.resolve()
    file = folder / MLAGENTS_LATEST
    return file if file.is_file() and not RunFolder(folder.parent).checkpoints.exists() else None


def _newest_checkpoint_in(folder: Path) -> Path:
    numbered = {int(m[1]): p for p in folder.iterdir() if (m := re.search(r"-(\d+)\.pt$", p.name))}
    if not numbered:
        _refuse_tensorflow(list(folder.iterdir()))
        raise UsageError(f"{folder} holds no .pt file. Name a behavior's folder in a run.")
    return numbered[max(numbered)]


def _read_local_file(path: Path) -> InitialState:
    _refuse_other_formats(path)
    try:
        check_size(path.stat().st_size, str(path))
        if not path.is_file():
            raise damaged(str(path), "it is no ordinary file")
        with path.open("rb") as file:
            outline(file, str(path))
        return InitialState(str(path), path.read_bytes(), resume=False)
    except OSError as error:
        raise UsageError(
            f"The checkpoint {path} cannot be read: {error.strerror}. "
            "Name a .pt file, or a behavior's folder in a run."
        ) from error


def _read_stored_file(uri: str) -> InitialState:
    store = ObjectStore(uri)
    with store.as_usage_error():
        _refuse_other_formats(Path(uris.split(uri)[1]))
        check_size(store.size(), str(store))
        return _validated(InitialState(str(store), store.read(), resume=False))


def _read_behavior(run: Reference, folder: str) -> InitialState:
    states = {file_name(name): state for name, state in _read_run(run).items()}
    if folder not in states:
        shown = uris.without_credentials(str(run.location))
        raise UsageError(f"{shown} has the behaviors {', '.join(states)}. Name one's folder.")
    return states[folder]


def _validated(initial: InitialState) -> InitialState:
    outline(io.BytesIO(initial.state), initial.source)
    return initial


def _refuse_other_formats(path: Path) -> None:
    _refuse_tensorflow([path])
    if path.suffix.lower() == ".onnx":
        raise UsageError(f"{path} is a model for the game, not a checkpoint. Name the .pt file.")


def _refuse_tensorflow(paths: list[Path]) -> None:
    for path in paths:
        if _TENSORFLOW.fullmatch(path.name.lower()):
            raise UsageError(
                f"{path} is from ML-Agents' TensorFlow trainer, whose weights cannot be loaded. "
                "Train a new model. To keep its skills, record demonstrations of the old model in "
                "Unity and give them to behavioral_cloning."
            )
