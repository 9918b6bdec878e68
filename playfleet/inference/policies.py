"""Loads the policy that a user names. Every command and function that plays one asks here.

A name is a run, a behavior's folder or a file, locally or at a URI, or else `random` or a
Python class. `playfleet.runs.references` reads the selectors `@best`, `@STEP` and `@all`.
"""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.inference.networks import CheckpointNetwork, EvalNetwork, NeedsTorch, load_model
from playfleet.inference.random_play import RANDOM, RandomNetwork
from playfleet.inference.scripted import ScriptedNetwork, names_a_class
from playfleet.policy.header import is_from_mlagents, outline
from playfleet.runs import references
from playfleet.runs.checkpoints import history
from playfleet.runs.checkpoints.initial import (
    MLAGENTS_LATEST,
    read_checkpoint,
    read_mlagents_status,
)
from playfleet.runs.checkpoints.state import BehaviorCheckpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import BEST, RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.references import POLICY_SUFFIXES, Reference, Selector
from playfleet.settings import uris
from playfleet.settings.loading import load
from playfleet.settings.schema import RunSettings


@dataclass(frozen=True, slots=True)
class EvalPolicy:
    """A policy to evaluate: its networks, and the settings and lessons of its run, if known."""

    name: str  # as it was given, without credentials
    networks: Mapping[str, EvalNetwork]  # by the behavior's file name
    trained_with: RunSettings | None = None  # None outside any run
    lessons: Mapping[str, int] = field(default_factory=dict)

    @property
    def is_random(self) -> bool:
        """Whether it is the policy `random`."""
        return any(isinstance(network, RandomNetwork) for network in self.networks.values())

    @property
    def has_weights(self) -> bool:
        """Whether it was trained, and so knows its game, unlike `random` and a script."""
        untrained = RandomNetwork, ScriptedNetwork
        return not any(isinstance(network, untrained) for network in self.networks.values())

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
    """Expand wildcards and `@all` to the names of single policies."""

    def wanted(path: Path) -> bool:
        return path.suffix.lower() in POLICY_SUFFIXES if path.is_file() else _holds_a_policy(path)

    return [
        name
        for text in references.expand(pattern, results_dir, wanted)
        for name in references.expand_history(
            text, references.resolve(text, results_dir, _holds_a_policy)
        )
    ]


def resolve_all(patterns: Iterable[str], results_dir: str = "results") -> list[EvalPolicy]:
    """Load every policy that these names stand for.

    `random` and scripts get the game of the first run among them.
    """
    names = [name for pattern in patterns for name in expand(pattern, results_dir)]
    found = [resolve(name, results_dir) for name in names]
    if not (run := next((policy for policy in found if policy.trained_with), None)):
        return found
    return [
        policy
        if policy.has_weights
        else replace(policy, trained_with=run.trained_with, lessons=run.lessons)
        for policy in found
    ]


def resolve(text: str, results_dir: str = "results") -> EvalPolicy:
    """Load the policy that a user names by a path, a URI, a run id, `random` or a class.

    A run keeps its name, even if that looks like one of the last two.
    """
    reference = references.resolve(text, results_dir, _holds_a_policy)
    location = reference.location
    if not (isinstance(location, Path) and _holds_a_policy(location)):
        if text == RANDOM:
            return EvalPolicy(RANDOM, {RANDOM: RandomNetwork()})
        if names_a_class(text) and not reference.has_configuration():
            return EvalPolicy(text, {"script": ScriptedNetwork.named(text)})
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
        if checkpoint := reference.selector.load(run):
            networks = {
                file_name(behavior): _checkpoint_network(run, behavior, saved)
                for behavior, saved in checkpoint.behaviors.items()
            }
            return EvalPolicy(reference.name, networks, _load_settings(run), checkpoint.lessons)
        run.refuse_a_sweep()
        if not (models := _model_files(run, reference.selector)):
            return None
        networks = {name: load_model(run.read(p), run.show(p)) for name, p in models.items()}
        settings = _load_settings(run)
        return EvalPolicy(reference.name, networks, settings, _mlagents_lessons(run, settings))


def _checkpoint_network(run: RunFolder, behavior: str, saved: BehaviorCheckpoint) -> EvalNetwork:
    """Load a behavior's checkpoint. Without torch, its model stands in for an older release's."""
    try:
        return CheckpointNetwork(saved.state, run.show(run.behavior(behavior)))
    except NeedsTorch:
        is_best = saved.best and saved.best.steps == saved.steps
        model = run.best_model(behavior) if is_best else run.numbered_model(behavior, saved.steps)
        if not model.exists():
            raise
        return load_model(run.read(model), run.show(model))


def _model_files(run: RunFolder, selector: Selector) -> dict[str, Path]:
    """Find each behavior's model in a folder that has no checkpoint of ours."""
    if selector.step is not None:
        kept = history.numbered_models(run)
        steps = history.steps_at(run, kept, selector.step, selector.folder) if kept else {}
        return {name: kept[name][step] for name, step in steps.items()}
    models = {path.stem: path for path in sorted(run.path.glob("*.onnx"))}
    return {} if any(run.path.glob("*.pt")) or models.keys() == {BEST} else models


def _mlagents_lessons(run: RunFolder, settings: RunSettings | None) -> Mapping[str, int]:
    has_lessons = settings and settings.environment_parameters
    return read_mlagents_status(run).lessons if has_lessons else {}


def _read_behavior_folder(folder: Reference) -> EvalPolicy:
    run, behavior, location = _read_run(folder.run_above), folder.base_name, folder.location
    if run and behavior in run.networks:
        return replace(run, networks={behavior: run.networks[behavior]})
    if isinstance(location, Path) and any(location.glob("*.pt")) and not folder.has_selector:
        # It was copied out of its run.
        network = CheckpointNetwork(read_checkpoint(folder).state, folder.name)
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
    """Load the network in a file whose name ends in the network's `suffix`."""
    suffix = PurePosixPath(file.base_name).suffix.lower()
    if suffix == RandomNetwork.suffix:
        return RandomNetwork()
    if suffix == ScriptedNetwork.suffix:
        return ScriptedNetwork(file.read_bytes())
    if suffix == ".onnx":
        return load_model(file.read_bytes(), file.name)
    state = read_checkpoint(file).state
    # A checkpoint of mlagents-learn does not describe its game, but the model beside it does.
    model = file.parent.child(f"{file.base_name[:-3]}.onnx")
    if not (is_from_mlagents(outline(io.BytesIO(state), file.name)) and model.is_file()):
        try:
            return CheckpointNetwork(state, file.name)
        except NeedsTorch:
            if not model.is_file():
                raise
    return load_model(model.read_bytes(), file.name)


def _load_settings(run: RunFolder) -> RunSettings | None:
    """Load a run's configuration.yaml, if it has one."""
    if not run.configuration.exists():
        return None
    run.read(run.configuration)  # which fetches it from a store
    return load(run.configuration).settings


def _holds_a_policy(path: Path) -> bool:
    patterns = "*.onnx", "*.pt", "checkpoints/*.json"
    return path.is_file() or any(any(path.glob(files)) for files in patterns)
