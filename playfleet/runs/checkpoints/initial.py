"""The checkpoints that `--initialize-from`, `init_path` and `playfleet export` name."""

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
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.opening import holds_configuration, open_run, split_best
from playfleet.runs.remote.store import ObjectStore
from playfleet.settings import uris
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

MLAGENTS_LATEST = "checkpoint.pt"
_TENSORFLOW = re.compile(r".*\.(nn|ckpt.*)|checkpoint|(raw|frozen)_graph_def\.pb")

ReadOwn = Callable[[Path], bytes | None]
"""Reads the model files of a game that acts by itself, if the path names any."""


class _Noted(BaseModel):
    lesson_num: NonNegativeInt | None = None
    elo: FiniteFloat | None = None


_STATUS = TypeAdapter(dict[str, _Noted])


@dataclass(frozen=True, slots=True)
class InitialStates:
    """Read before anything starts, so a wrong path is found at once and --force cannot harm it."""

    by_behavior: dict[str, InitialState]
    by_init_path: dict[str, InitialState]

    @classmethod
    def read(cls, settings: RunSettings, read_own: ReadOwn = lambda _: None) -> "InitialStates":
        names, run = settings.checkpoint_settings, None
        if names.initialize_from:
            run = uris.join_location(uris.parse_location(names.results_dir), names.initialize_from)
        blocks = [*settings.behaviors.items(), ("", settings.default_settings)]
        by_init_path = {}
        for name, block in blocks:
            if block and block.init_path:
                path = init_place(block.init_path, name, run)
                origin = own_origin(path, read_own) or read_checkpoint(path, name)
                by_init_path[_key(name, settings)] = origin
        if run and (own := own_origin(run, read_own)):
            return cls({}, {_key(name, settings): own for name, _ in blocks} | by_init_path)
        return cls(read_run(run) if run else {}, by_init_path)

    def find(self, behavior: str, settings: RunSettings) -> InitialState | None:
        return self.by_init_path.get(_key(behavior, settings)) or self.by_behavior.get(behavior)


def init_place(init_path: str, behavior: str, run: Path | str | None) -> Path | str:
    """A bare name that is not here is a file of the behavior in the --initialize-from `run`."""
    path = uris.parse_location(init_path)
    if run and isinstance(path, Path) and len(path.parts) == 1 and not path.exists():
        return uris.join_location(split_best(run)[0], f"{file_name(behavior)}/{path}".lstrip("/"))
    return path


def own_origin(path: Path | str, read_own: ReadOwn) -> InitialState | None:
    """A run's folder holds such files too, but its checkpoints say more."""
    if isinstance(path, str):
        return None
    if path.is_dir() and any((run / "checkpoints").is_dir() for run in (path, path / "..")):
        return None
    networks = read_own(path)
    return InitialState(str(path), networks, resume=False, own=True) if networks else None


def _key(behavior: str, settings: RunSettings) -> str:
    return behavior if behavior in settings.behaviors else ""


def read_run(place: Path | str) -> dict[str, InitialState]:
    """Each behavior's latest checkpoint, in a run of ours or of mlagents-learn; or `RUN@best`."""
    return _read_run(*split_best(place))


def _read_run(place: Path | str, best: bool) -> dict[str, InitialState]:
    with open_run(place) as run:
        run.list_remote()
        return _origins_in(run, best)


def _origins_in(run: RunFolder, best: bool) -> dict[str, InitialState]:
    if checkpoint := CheckpointStore(run).load_best() if best else CheckpointStore(run).load():
        return {
            name: InitialState(
                f"{run.show(run.behavior(name))} at step {saved.steps}", saved.state, resume=False
            )
            for name, saved in checkpoint.behaviors.items()
        }
    if origins := read_mlagents_run(run, resume=False):
        return origins
    nearby = ", ".join(sorted(p.parent.name for p in run.path.parent.glob("*/configuration.yaml")))
    found = "holds no checkpoint" if any(run.path.glob("[!.]*")) else "does not exist"
    others = f" The runs beside it: {nearby}." if nearby else ""
    raise UsageError(f"The run {run} {found}. Name one that has been trained.{others}")


def read_mlagents_run(run: RunFolder, resume: bool) -> dict[str, InitialState]:
    paths = sorted(run.path.glob(f"*/{MLAGENTS_LATEST}"))
    if not paths and not run.checkpoints.exists():
        _refuse_tensorflow([*run.path.glob("*"), *run.path.glob("*/*")])
    for path in paths:
        check_size(path.stat().st_size, run.show(path))
    return {p.parent.name: _checked(InitialState(run.show(p), run.read(p), resume)) for p in paths}


def read_mlagents_status(run: RunFolder) -> Checkpoint:
    """The lessons and ratings that mlagents-learn notes when it exits."""
    path = run.logs / "training_status.json"
    try:
        status = _STATUS.validate_json(run.read(path))
    except (OSError, ValidationError):
        log.warning("%s cannot be read, so any lessons and ratings start anew.", run.show(path))
        return Checkpoint()
    lessons = {name: e.lesson_num for name, e in status.items() if e.lesson_num is not None}
    return Checkpoint(lessons=lessons, ratings={n: e.elo for n, e in status.items() if e.elo})


def read_checkpoint(path: Path | str, behavior: str = "") -> InitialState:
    """`path` is a checkpoint file, a behavior's folder, or a run that has `behavior`."""
    path, best = split_best(path)
    if best and not holds_configuration(path):
        return _read_behavior(*uris.parent_and_name(path), best)
    if best:
        return _read_behavior(path, file_name(behavior), best)
    if isinstance(path, str):
        return _read_stored(path, behavior)
    if path.name == MLAGENTS_LATEST and not path.exists() and path.parent.is_dir():
        path = path.parent  # people write this from habit; ours have their step in their name
    if path.is_dir():
        return _read_folder(path, behavior)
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


def _read_folder(path: Path, behavior: str) -> InitialState:
    path = path.resolve()
    if (path / MLAGENTS_LATEST).is_file() and not RunFolder(path.parent).checkpoints.exists():
        return read_checkpoint(path / MLAGENTS_LATEST)
    if RunFolder(path).holds_a_run():
        return _read_behavior(path, file_name(behavior))
    if RunFolder(path.parent).checkpoints.exists():
        return _read_behavior(path.parent, path.name)
    # A behavior's folder that was copied out of its run.
    numbered = {int(m[1]): p for p in path.iterdir() if (m := re.search(r"-(\d+)\.pt$", p.name))}
    if not numbered:
        _refuse_tensorflow(list(path.iterdir()))
        raise UsageError(f"{path} holds no .pt file. Name a behavior's folder in a run.")
    return read_checkpoint(numbered[max(numbered)])


def _read_stored(uri: str, behavior: str) -> InitialState:
    store, (parent, name) = ObjectStore(uri), uris.split(uri)
    with store.as_usage_error():
        if store.has():
            _refuse_other_formats(Path(name))
            check_size(store.size(), str(store))
            return _checked(InitialState(str(store), store.read(), resume=False))
        if name == MLAGENTS_LATEST:
            return _read_stored(parent, behavior)
        if store.has("configuration.yaml"):
            return _read_behavior(uri, file_name(behavior))
        if ObjectStore(parent).has("configuration.yaml"):
            return _read_behavior(parent, name)
    raise UsageError(f"{store} is not there. Name a .pt file, or a behavior's folder in a run.")


def _read_behavior(run: Path | str, folder: str, best: bool = False) -> InitialState:
    origins = {file_name(name): origin for name, origin in _read_run(run, best).items()}
    if folder not in origins:
        shown = uris.without_credentials(str(run))
        raise UsageError(f"{shown} has the behaviors {', '.join(origins)}. Name one's folder.")
    return origins[folder]


def _checked(origin: InitialState) -> InitialState:
    outline(io.BytesIO(origin.state), origin.source)
    return origin


def _refuse_other_formats(path: Path) -> None:
    _refuse_tensorflow([path])
    if path.suffix.lower() == ".onnx":
        raise UsageError(f"{path} is a model for the game, not a checkpoint. Name the .pt file.")


def _refuse_tensorflow(paths: list[Path]) -> None:
    for path in paths:
        if _TENSORFLOW.fullmatch(path.name.lower()):
            raise UsageError(
                f"{path} is from ML-Agents' TensorFlow trainer, whose weights cannot be loaded. "
                "Train anew; to keep what it knew, record demonstrations of the old model in "
                "Unity and give them to behavioral_cloning."
            )
