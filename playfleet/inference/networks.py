"""The networks that a policy can play with: those of checkpoints, and those of model files."""

from dataclasses import replace
from typing import Protocol

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.policy.embedded import embedded_weights


class EvalNetwork(Protocol):
    """The network with which a policy plays one behavior."""

    spec: BehaviorSpec
    content: bytes  # of a file that holds it, whose name would end in `suffix`
    suffix: str

    def fits(self, game: BehaviorSpec) -> bool:
        """Whether it takes this behavior's observations and gives its actions."""

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """Return what a worker needs to play the behavior, with sampled or best actions."""


class NeedsTorch(UsageError):
    """Raised for a checkpoint without a graph, where torch is not installed."""


class CheckpointNetwork:
    """An `EvalNetwork` from one of our checkpoints. Only those of older releases need torch."""

    suffix = ".pt"

    def __init__(self, state: bytes, source: str) -> None:
        self._weights = embedded_weights(state, source) or _restore(state, source)
        self.spec, self.content = self._weights.spec, state

    def fits(self, game: BehaviorSpec) -> bool:
        """Whether it was trained on such observations and actions."""
        return self.spec.fits(game)

    def weights(self, game: BehaviorSpec, deterministic: bool) -> Weights:
        """Return the weights with which a worker plays this game."""
        if game.own and deterministic:
            raise PlayfleetError(
                f"{game.name} is run by the game itself, which samples its actions. "
                "Leave out --deterministic."
            )
        return replace(self._weights, spec=game, deterministic=deterministic)


def load_model(content: bytes, source: str) -> EvalNetwork:
    """Load an .onnx file, whichever engine it is for."""
    from playfleet.engines.export.load import AdaptedModel
    from playfleet.engines.godot.playing import GodotModel
    from playfleet.engines.unity.playing import UnityModel

    ours = AdaptedModel.read(content, source)
    return GodotModel.read(content, source, ours) or ours or UnityModel(content, source)


def _restore(state: bytes, source: str) -> Weights:
    try:
        from playfleet.learning.state.format import restore_policy
    except ImportError as error:
        raise NeedsTorch(
            f"{source} is from an older release, and cannot be read without torch. Name its .onnx "
            "file, or run: pip install torch"
        ) from error
    return restore_policy(state, source)[0]
