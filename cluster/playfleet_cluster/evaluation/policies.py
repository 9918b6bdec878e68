"""Loads the policy to evaluate from a run, a checkpoint or a model file, locally or at a URI."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Protocol

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.runs import references
from playfleet.runs.checkpoints.initial import (
    MLAGENTS_LATEST,
    read_checkpoint,
    read_mlagents_status,
)
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import BEST, RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.references import POLICY_SUFFIXES, Reference
from playfleet.settings import uris
from playfleet.settings.loading import load
from playfleet.settings.schema import RunSettings


class EvalNetwork(Protocol):
    """The network with which a policy plays one behavior."""

    spec: BehaviorSpec
    content: bytes  # of a file that holds it, whose name would end in `suffix`
    suffix: str

    def fits(self, game: BehaviorSpec) -> bool:
        """Whether it takes this behavior's observations and gives its actions."""

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """Return what a worker needs to play the behavior, with sampled or best actions."""


class _CheckpointNetwork:
    """An `EvalNetwork` restored from one of our checkpoints."""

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
                f"{game.name} is run by the game itself, which samples its actions. "
                "Leave out --deterministic."
            )
        return replace(self._weights, spec=game, deterministic=deterministic)


@dataclass(frozen=True, slots=True)
class EvalPolicy:
    """A policy to evaluate: its networks, and the settings and lessons of its run, if known."""

    name: str  # as it was given, without credentials
    networks: Mapping[str, EvalNetwork]  # by the behavior's file name
    trained_with: RunSettings | None = None  # None outside any run
    lessons: Mapping[str, int] = field(default_factory=dict)

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """Return the weights for a behavior. A lone network plays any behavior that it fits."""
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
    """Expand wildcards to the runs, folders and files that hold a policy."""

    def wanted(path: Path) -> bool:
        return path.suffix.lower() in POLICY_SUFFIXES if path.is_file() else _holds_a_policy(path)

    return references.expand(pattern, results_dir, wanted)


def resolve(text: str, results_dir: str = "results") -> EvalPolicy:
    """Load the policy that a user names by a path, a URI or a run id."""
    reference = references.resolve(text, results_dir, _holds_a_policy)
    try:
        return read(reference)
    except UsageError as error:
        taken_as_id = reference.location != next(references.candidates(text, results_dir)).location
        if taken_as_id and (hint := references.suggest_run_id(text, results_dir)):
            raise UsageError(f"{error}{hint}") from error
        raise


def read(reference: Reference, behavior: str = "") -> EvalPolicy:
    """Load the policy of a run, a behavior's folder or a file. `behavior` picks one network."""
    try:
        if reference.names_a_file and reference.base_name.lower().endswith(POLICY_SUFFIXES):
            return _read_file(reference)
        policy = _read_run(reference) or _read_behavior_folder(reference)
    except OSError as error:
        reason = uris.without_credentials(str(error.strerror or error)).rstrip(".")
        raise UsageError(f"{reference.name} cannot be read: {reason}. Check the path.") from error
    except PlayfleetError as error:
        raise UsageError(str(error)) from error
    if network := policy.networks.get(file_name(behavior)):
        return replace(policy, networks={file_name(behavior): network})
    return policy


def _read_run(reference: Reference) -> EvalPolicy | None:
    """Load a run from its checkpoint, or else from its model files. None if it is no run."""
    if reference.has_selector and not reference.has_configuration():
        return None
    with reference.open() as run:
        networks: dict[str, EvalNetwork]
        if checkpoint := reference.selector.load(CheckpointStore(run)):
            networks = {
                file_name(behavior): _CheckpointNetwork(
                    saved.state, run.show(run.behavior(behavior))
                )
                for behavior, saved in checkpoint.behaviors.items()
            }
            return EvalPolicy(reference.name, networks, _load_settings(run), checkpoint.lessons)
        run.refuse_a_sweep()
        models = sorted(run.path.glob("*.onnx"))
        if any(run.path.glob("*.pt")) or all(path.stem == BEST for path in models):
            return None
        networks = {path.stem: _load_model(run.read(path), run.show(path)) for path in models}
        settings = _load_settings(run)
        return EvalPolicy(reference.name, networks, settings, _mlagents_lessons(run, settings))


def _mlagents_lessons(run: RunFolder, settings: RunSettings | None) -> Mapping[str, int]:
    has_lessons = settings and settings.environment_parameters
    return read_mlagents_status(run).lessons if has_lessons else {}


def _read_behavior_folder(folder: Reference) -> EvalPolicy:
    run, behavior, location = _read_run(folder.parent), folder.base_name, folder.location
    if run and behavior in run.networks:
        return replace(run, networks={behavior: run.networks[behavior]})
    if isinstance(location, Path) and any(location.glob("*.pt")) and not folder.has_selector:
        network = _CheckpointNetwork(
            read_checkpoint(folder).state, folder.name
        )  # copied out of its run
        return EvalPolicy(folder.name, {behavior: network})
    raise UsageError(
        f"{uris.without_credentials(str(location))} holds no policy. Name a run that has a "
        "checkpoint, by its folder or by its id and --results-dir, or a .pt or .onnx file. "
        "Unreal's .bin snapshots cannot be played: name the run that wrote them."
    )


def _read_file(file: Reference) -> EvalPolicy:
    """Load a file's network, with the settings and lessons of the run that it is in, if any."""
    if file.base_name == MLAGENTS_LATEST:
        return _read_behavior_folder(file.parent)
    networks = {PurePosixPath(file.base_name).stem: load_network(file)}
    for folder in (file.parent, file.parent.parent):
        if folder.has_configuration():
            with folder.open() as run:
                checkpoint, settings = CheckpointStore(run).load(), _load_settings(run)
                lessons = checkpoint.lessons if checkpoint else _mlagents_lessons(run, settings)
                return EvalPolicy(file.name, networks, settings, lessons)
    return EvalPolicy(file.name, networks)


def load_network(file: Reference) -> EvalNetwork:
    """Load the network in an .onnx or a .pt file."""
    if file.base_name.lower().endswith(".onnx"):
        return _load_model(file.read_bytes(), file.name)
    from playfleet.learning.state.format import MLAgentsCheckpoint  # a model file needs no torch

    try:
        return _CheckpointNetwork(read_checkpoint(file).state, file.name)
    except MLAgentsCheckpoint:  # it does not describe its game, but the model beside it does
        model = file.parent.child(f"{file.base_name[:-3]}.onnx")
        if not model.is_file():
            raise
        return _load_model(model.read_bytes(), file.name)


def _load_model(content: bytes, source: str) -> EvalNetwork:
    from playfleet.engines.export.load import AdaptedModel
    from playfleet.engines.godot.playing import GodotModel
    from playfleet.engines.unity.playing import UnityModel

    ours = AdaptedModel.read(content, source)
    return GodotModel.read(content, source, ours) or ours or UnityModel(content, source)


def _load_settings(run: RunFolder) -> RunSettings | None:
    """Load a run's configuration.yaml, if it has one."""
    if not run.configuration.exists():
        return None
    run.read(run.configuration)  # which fetches it from a store
    return load(run.configuration).settings


def _holds_a_policy(path: Path) -> bool:
    patterns = "*.onnx", "*.pt", "checkpoints/*.json"
    return path.is_file() or any(any(path.glob(files)) for files in patterns)
