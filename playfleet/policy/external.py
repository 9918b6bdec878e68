"""Models that a game brings along, which are trained in place of playfleet's own networks.

A game that runs the policy itself announces its networks in `BehaviorSpec.own`. This module chooses
between that model and ours, so the learner and the algorithms do not have to. An external model has
the methods of an `ActorCritic`. Its `policy` has those of a `Policy` and of an `ExternalPolicy`.
"""

from typing import Protocol, runtime_checkable

from playfleet.core import registry
from playfleet.core.arrays import Floats
from playfleet.core.fragment import Batch
from playfleet.core.policy import Squash
from playfleet.core.specs import BehaviorSpec
from playfleet.policy.models import Model
from playfleet.policy.network import Policy
from playfleet.settings.behavior import BehaviorSettings, NetworkSettings

EXTERNAL_MODELS = {"unreal": "playfleet.policy.unreal.model:UnrealModel"}
"""By the `engine` of the game's `OwnModel`."""


@runtime_checkable
class ExternalPolicy(Protocol):
    """What the `policy` of an external model adds. It holds every network, the critic too."""

    def load(self, networks: bytes, source: str) -> None:
        """Load weights that are in the game's own format. Raises PlayfleetError if they differ."""

    def log_probs(self, batch: Batch) -> Floats:
        """Compute the batch's log-probabilities [step, head] under the weights that played it."""


def build_model(spec: BehaviorSpec, settings: BehaviorSettings, default: type[Model]) -> Model:
    """Build the model that the game brings, or else a `default`."""
    model_type = default
    if spec.own:
        model_type = registry.load("models", spec.own.engine, EXTERNAL_MODELS)
    return model_type(spec, settings)


def build_policy(spec: BehaviorSpec, network: NetworkSettings, squash: Squash) -> Policy:
    """Build a policy alone, to receive a checkpoint's weights for acting or for an export."""
    if spec.uses_network_settings:
        return Policy(spec, network, squash)
    return build_model(spec, BehaviorSettings(), Model).policy
