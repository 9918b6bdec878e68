"""From what a user names to a policy: a run, a checkpoint or a model file, here or at a URI."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Protocol

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.runs import wildcards
from playfleet.runs.checkpoints.initial import (
    MLAGENTS_LATEST,
    read_checkpoint,
    read_mlagents_status,
)
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import BEST, RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.opening import holds_configuration, near_miss, open_run, split_best
from playfleet.runs.remote.store import ObjectStore
from playfleet.settings import uris
from playfleet.settings.loading import load
from playfleet.settings.schema import RunSettings

Place = Path | str


class EvalNetwork(Protocol):
    """One behavior's part of a policy."""

    spec: BehaviorSpec
    content: bytes  # of a file with this suffix
    suffix: str

    def fits(self, game: BehaviorSpec) -> bool: ...

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights: ...


class _Restored:
    suffix = ".pt"

    def __init__(self, state: bytes, source: str) -> None:
        from playfleet.learning.state.format import restore_policy  # a model file needs no torch

        self._weights = restore_policy(state, source)[0]
        self.spec, self.content = self._weights.spec, state

    def fits(self, game: BehaviorSpec) -> bool:
        return self.spec.fits(game)

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        if game.own and deterministic:
            raise PlayfleetError(
                f"{game.name} acts inside the game, which samples its actions. "
                "Leave out --deterministic."
            )
        return replace(self._weights, spec=game, deterministic=deterministic)


@dataclass(frozen=True, slots=True)
class EvalPolicy:
    name: str  # as it was given, without credentials
    networks: Mapping[str, EvalNetwork]  # by the behavior's file name
    trained_with: RunSettings | None = None  # None outside any run
    lessons: Mapping[str, int] = field(default_factory=dict)

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """A policy with one network plays any behavior that it fits, whatever its name."""
        network = self.networks.get(file_name(game.name))
        if len(self.networks) == 1:
            (network,) = self.networks.values()
        if network is None:
            raise PlayfleetError(
                f"The game has the behavior '{game.name}', and {self.name} has only "
                f"{', '.join(self.networks)}. Use the build that it was trained with."
            )
        if not network.fits(game):
            raise PlayfleetError(
                f"{game.name}: the game has {game.describe()}, and {self.name} has "
                f"{network.spec.describe()}. Use the build that it was trained with."
            )
        return network.weights(game, deterministic)


def expand(pattern: str, results_dir: str) -> list[str]:
    """The references that one with wildcards stands for."""

    def wanted(path: Path) -> bool:
        return path.suffix.lower() in (".onnx", ".pt") if path.is_file() else _holds_a_policy(path)

    return wildcards.expand(pattern, results_dir, wanted)


def resolve(reference: str, results_dir: str = "results") -> EvalPolicy:
    """The one place that gives a reference its meaning: a path, a URI, or a run's id."""
    name, place = uris.without_credentials(reference), uris.parse_location(reference)
    by_id = uris.join_location(uris.parse_location(results_dir), reference)
    if isinstance(place, Path) and not _holds_a_policy(Path(split_best(place)[0])):
        place = by_id
    try:
        return read(place, name)
    except UsageError as error:
        if place is by_id and (question := near_miss(reference, results_dir)):
            raise UsageError(f"{error}{question}") from error
        raise


def read(place: Place, name: str, behavior: str = "") -> EvalPolicy:
    """A run, a behavior's folder, either with `@best`, or a file. `behavior` picks one."""
    try:
        place, best = split_best(place)
        if (
            not best
            and _name(place).lower().endswith((".onnx", ".pt"))
            and not _is_local_folder(place)
        ):
            return _read_file(place, name)
        is_run = not best or holds_configuration(place)
        run = _read_run(place, name, best) if is_run else None
        policy = run or _read_behavior_folder(place, name, best)
    except OSError as error:
        reason = uris.without_credentials(str(error.strerror or error)).rstrip(".")
        raise UsageError(f"{name} cannot be read: {reason}. Check the path.") from error
    except PlayfleetError as error:
        raise UsageError(str(error)) from error
    if network := policy.networks.get(file_name(behavior)):
        return replace(policy, networks={file_name(behavior): network})
    return policy


def _read_run(place: Place, name: str, best: bool) -> EvalPolicy | None:
    """Ours by its newest checkpoint. One of mlagents-learn, or any folder, by its model files."""
    with open_run(place) as run:
        run.list_remote()
        networks: dict[str, EvalNetwork]
        if checkpoint := CheckpointStore(run).load_best() if best else CheckpointStore(run).load():
            networks = {
                file_name(behavior): _Restored(saved.state, run.show(run.behavior(behavior)))
                for behavior, saved in checkpoint.behaviors.items()
            }
            return EvalPolicy(name, networks, _configuration(run), checkpoint.lessons)
        run.refuse_a_sweep()
        models = sorted(run.path.glob("*.onnx"))
        if any(run.path.glob("*.pt")) or all(path.stem == BEST for path in models):
            return None
        networks = {path.stem: _model(run.read(path), run.show(path)) for path in models}
        settings = _configuration(run)
        return EvalPolicy(name, networks, settings, _mlagents_lessons(run, settings))


def _mlagents_lessons(run: RunFolder, settings: RunSettings | None) -> Mapping[str, int]:
    has_lessons = settings and settings.environment_parameters
    return read_mlagents_status(run).lessons if has_lessons else {}


def _read_behavior_folder(place: Place, name: str, best: bool = False) -> EvalPolicy:
    in_a_run = not best or holds_configuration(_parent(place))
    run, behavior = _read_run(_parent(place), name, best) if in_a_run else None, _name(place)
    if run and behavior in run.networks:
        return replace(run, networks={behavior: run.networks[behavior]})
    if isinstance(place, Path) and any(place.glob("*.pt")) and not best:  # copied out of its run
        return EvalPolicy(name, {behavior: _Restored(read_checkpoint(place).state, name)})
    raise UsageError(
        f"{uris.without_credentials(str(place))} holds no policy. Name a run that has a "
        "checkpoint, by its folder or by its id and --results-dir, or a .pt or .onnx file. "
        "Unreal's .bin snapshots cannot be played: name the run that wrote them."
    )


def _read_file(place: Place, name: str) -> EvalPolicy:
    stem, folder = PurePosixPath(_name(place)).stem, _parent(place)
    if _name(place) == MLAGENTS_LATEST:
        return _read_behavior_folder(folder, name)
    network = network_in(place, name)
    for run_place in (folder, _parent(folder)):
        if _is_file(uris.join_location(run_place, "configuration.yaml")):
            with open_run(run_place) as run:
                run.list_remote()
                checkpoint, settings = CheckpointStore(run).load(), _configuration(run)
                lessons = checkpoint.lessons if checkpoint else _mlagents_lessons(run, settings)
                return EvalPolicy(name, {stem: network}, settings, lessons)
    return EvalPolicy(name, {stem: network})


def network_in(file: Place, name: str) -> EvalNetwork:
    if _name(file).lower().endswith(".onnx"):
        return _model(_content(file), name)
    from playfleet.learning.state.format import MLAgentsCheckpoint

    try:
        return _Restored(read_checkpoint(file).state, name)
    except MLAgentsCheckpoint:  # it does not describe its game, and its model file does
        if not _is_file(model := uris.join_location(_parent(file), f"{_name(file)[:-3]}.onnx")):
            raise
        return _model(_content(model), name)


def _model(content: bytes, source: str) -> EvalNetwork:
    from playfleet.engines.export.load import AdaptedModel
    from playfleet.engines.godot.playing import GodotModel
    from playfleet.engines.unity.playing import UnityModel

    ours = AdaptedModel.read(content, source)
    return GodotModel.read(content, source, ours) or ours or UnityModel(content, source)


def _configuration(run: RunFolder) -> RunSettings | None:
    if not run.configuration.exists():
        return None
    run.read(run.configuration)  # which fetches it from a store
    return load(run.configuration).settings


def _holds_a_policy(place: Path) -> bool:
    """A folder that merely shares its name with a run's id does not hide that run."""
    patterns = "*.onnx", "*.pt", "checkpoints/*.json"
    return place.is_file() or any(any(place.glob(files)) for files in patterns)


def _is_local_folder(place: Place) -> bool:
    return isinstance(place, Path) and place.is_dir()


def _is_file(place: Place) -> bool:
    return place.is_file() if isinstance(place, Path) else ObjectStore(place).has()


def _content(place: Place) -> bytes:
    return place.read_bytes() if isinstance(place, Path) else ObjectStore(place).read()


def _name(place: Place) -> str:
    return uris.parent_and_name(place)[1]


def _parent(place: Place) -> Place:
    return uris.parent_and_name(place)[0]
