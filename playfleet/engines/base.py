"""All that playfleet asks of an engine, with a default for whatever is optional."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from playfleet.core.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Collection, Mapping
    from pathlib import Path

    from playfleet.core.collector import Collector
    from playfleet.core.engine import Engine
    from playfleet.core.fragment import Demonstration
    from playfleet.core.policy import ReferenceOutputs, Weights
    from playfleet.core.specs import BehaviorSpec
    from playfleet.engines.launch import Launch
    from playfleet.settings.schema import RunSettings


class BaseKind:
    """The base class of engines: an `EngineKind`, and the declarations that it may add.

    Code outside an engine's folder asks these members, and never tests the engine's name. An
    engine of another package need not inherit from this class; it gets the same defaults.
    """

    # What its games are like.

    is_packaged = False
    """Its games are builds that run as programs of their own, so a .zip is unpacked."""
    renders = True
    """Its games draw a picture, so --no-graphics can make them faster."""
    samples_actions = False
    """Its games sample a model's actions. Otherwise they take the most likely one."""
    runs_policy = False
    """Its games run the policy themselves, and send whole batches.

    Such an engine overrides `start_for_training` and `make_collector`, which must give a
    `BatchCollector`. Its games also bring their own defaults for the training settings.
    """
    reports_own_faults = False
    """Its Engine turns exceptions into incidents itself, so it needs no `GuardedEngine`."""

    # Settings.

    uses: Collection[str] | None = None
    """The optional settings that its games obey (see `unused_settings`). None means all."""
    default_num_areas: int | None = None
    """Replaces the usual default of `num_areas`."""
    editor_port: int | None = None
    """The port that its editor uses, unless --base-port gives another."""
    infers_image_layouts = False
    """It tells images by their shapes, so a run must store how it read them."""

    def check_settings(self, settings: RunSettings) -> None:
        """Raise UsageError for settings that its games cannot train with."""

    def runs_in_worker(self, settings: RunSettings) -> bool:
        """Whether the user has asked for the game's code to run in the worker's own process."""
        return False

    def connects_by_port(self, settings: RunSettings) -> bool:
        """Whether the game is reached through a TCP port, which the user may need to be told."""
        return True

    # Finding the game.

    def find_build(self, env_path: str) -> Path:
        """Return the absolute path of the program that `--env` names. Raises UsageError."""
        raise NotImplementedError

    def find_linux_build(self, env_path: str) -> Path:
        """Like `find_build`, for a cluster's Linux nodes. The program needs no run bit."""
        raise NotImplementedError

    def game_within_files(self, env_path: str) -> str:
        """Return the part of `--env` that selects one of several games in the same files."""
        return ""

    # Recognizing the engine when no --engine is given. Only built-in engines are asked.

    may_look_like: str | None = None
    """Another engine that its builds can be mistaken for."""

    def is_implied_by(self, settings: RunSettings) -> bool:
        """Whether the user gave a setting that only this engine has."""
        return False

    def recognizes_build(self, path: Path) -> bool:
        """Whether this existing file or folder is one of its games. May raise OSError."""
        return False

    def recognizes_name(self, env_path: str) -> bool:
        """Whether an `--env` that is no build's path has the form of one of its games' names."""
        return False

    def recognizes_spec(self, spec: BehaviorSpec) -> bool:
        """Whether a checkpoint with this spec was trained on one of its games."""
        return False

    # Playing. These run in a worker.

    def start(self, launch: Launch) -> Engine:
        """Listen, launch the game and return at once. Raises EngineGone if that fails."""
        raise NotImplementedError

    def start_for_training(self, launch: Launch) -> Any:
        """Start the game for training, and return what `make_collector` attaches to."""
        return self.start(launch)

    def make_collector(self, index: int, serial: int, seed: list[int]) -> Collector[Any]:
        """Make a worker's collector. `serial` is distinct for every worker of a fleet."""
        import numpy as np

        from playfleet.rollout.collector import EngineCollector  # which loads onnxruntime

        return EngineCollector(index, serial, np.random.default_rng(seed))

    # Models and demonstrations.

    has_plugin_versions = False
    """Its models depend on the version of the game's plugin, `BehaviorSpec.plugin`."""

    def check_plugin(self, spec: BehaviorSpec) -> None:
        """Raise UsageError unless a model can be written for the plugin that the user named."""

    def assumed_plugin(self, spec: BehaviorSpec) -> str | None:
        """Return a warning if the spec names no plugin, and some would misread its model."""
        return None

    def export_model(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> bytes:
        """Return the ONNX file that its games load, checked against the reference outputs."""
        raise NotImplementedError

    def model_files(
        self, weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]
    ) -> dict[str, bytes]:
        """Return every file of an exported model, by the ending of its name."""
        return {".onnx": self.export_model(weights, probe, metadata)}

    def loaded_by(self, weights: Weights) -> str:
        """Name what loads this policy's model, with its versions, for a model's card."""
        return "An ONNX runtime with opset 9"

    def read_model(self, path: Path) -> bytes | None:
        """Read a game's own model files as a `Weights.graph`, to start training from them.

        Returns None if `path` names no such files. Raises UsageError.
        """
        return None

    def read_demonstrations(self, path: str) -> list[Demonstration]:
        """Read the recordings in a file or a folder. Raises UsageError."""
        raise UsageError(
            f"The demonstrations at {path} cannot be used: playfleet reads none for this engine. "
            "Remove behavioral_cloning and gail from the config."
        )


def with_defaults(kind: object) -> BaseKind:
    """Return an engine as a BaseKind, with the defaults for the members that it lacks."""
    if isinstance(kind, BaseKind):
        return kind
    completed = BaseKind()
    for name in vars(BaseKind):
        if not name.startswith("_") and hasattr(kind, name):
            setattr(completed, name, getattr(kind, name))
    return completed
