"""Trains every behavior of a run, and keeps each one's state finite and restorable."""

import math
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from playfleet.core import registry
from playfleet.core.fragment import Batch, Fragment
from playfleet.core.incident import Incident, Kind
from playfleet.core.learning import BehaviorInfo, Demonstrations, InitialState, UpdateResult
from playfleet.core.policy import Snapshot, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.algorithms.base import ALGORITHMS, Algorithm, AlgorithmInputs
from playfleet.learning.algorithms.cloning import Cloning
from playfleet.learning.backend.cpu_matmul import CpuMatmul
from playfleet.learning.backend.threads import Threads
from playfleet.learning.data.demonstrations import left_out
from playfleet.learning.data.steps import stitch
from playfleet.learning.memory import Need, check_room, needs_of, within_memory
from playfleet.learning.metrics import Metrics
from playfleet.learning.signals import SIGNALS
from playfleet.learning.signals.base import Signals
from playfleet.learning.state import mlagents, restore
from playfleet.learning.state.format import (
    LearnerCheckpoint,
    MLAgentsCheckpoint,
    first_non_finite,
    restore_policy,
)
from playfleet.policy.external import ExternalPolicy, build_model
from playfleet.policy.header import Header
from playfleet.settings.schema import RunSettings

__all__ = ["Learner", "restore_policy"]


@dataclass(slots=True)
class _Behavior:
    algorithm: Algorithm
    steps: int = 0
    updates: int = 0
    held: list[Fragment] = field(default_factory=list)
    past: dict[int, LearnerCheckpoint] = field(default_factory=dict)  # by steps

    @property
    def own_policy(self) -> ExternalPolicy:
        policy = self.algorithm.model.policy
        assert isinstance(policy, ExternalPolicy)
        return policy

    def mark_masked(self) -> None:
        """Record that the game sends masks, which some do only now and then, for the exports."""
        policy = self.algorithm.model.policy
        policy.spec = replace(policy.spec, masked=True)
        for kept in self.past.values():
            kept.header.spec = replace(kept.header.spec, masked=True)

    def header(self) -> Header:
        policy, settings = self.algorithm.model.policy, self.algorithm.settings
        return Header(
            spec=policy.spec,
            trainer_type=settings.trainer_type,
            network=policy.settings,
            shared_critic=getattr(settings.hyperparameters, "shared_critic", False),
            squash=policy.squash,
            steps=self.steps,
            updates=self.updates,
            columns=restore.columns_of(self.algorithm),
        )


class Learner:
    def __init__(
        self,
        settings: RunSettings,
        device: str,
        on_progress: Callable[[], None],
        threads: Threads | None = None,
    ) -> None:
        self._settings, self._device, self._on_progress = settings, device, on_progress
        self._products = CpuMatmul(device, threads)
        self._behaviors: dict[str, _Behavior] = {}
        self._needs: dict[str, list[Need]] = {}

    def add(
        self, spec: BehaviorSpec, origin: InitialState | None, demonstrations: Demonstrations
    ) -> BehaviorInfo:
        """Take on a behavior, in place of any of the same name."""
        self._seed(spec.name, 0)
        needs = {spec.name: needs_of(spec, self._settings.behavior_for(spec), self._device)}
        check_room([need for each in (self._needs | needs).values() for need in each])
        with within_memory(spec.name):
            with torch.device(self._device):
                behavior = _Behavior(self._build(spec, demonstrations))
            notices = _load(behavior, origin) if origin else []
        notices += left_out(spec, behavior.algorithm.settings, demonstrations)
        self._behaviors[spec.name] = behavior
        self._needs |= needs
        algorithm = behavior.algorithm
        sizes = algorithm.update_size, algorithm.steps_per_agent
        return BehaviorInfo(behavior.steps, *sizes, notices, behavior.updates)

    def accept(self, behavior: str, fragment: Fragment | Batch) -> None:
        state = self._behaviors[behavior]
        if isinstance(fragment, Batch):
            fragment = replace(fragment.steps, log_probs=state.own_policy.log_probs(fragment))
        if len(fragment):
            state.held.append(fragment)
        if not state.algorithm.model.policy.spec.masked and not fragment.allowed.all():
            state.mark_masked()

    def update(self, behavior: str, keep: Collection[int] = ()) -> UpdateResult:
        """Learn from every step that is held. An update that is not finite is undone.

        `keep` has the steps of the policies that `past` may be asked for, the present one's too.
        """
        state = self._behaviors[behavior]
        if not state.held:
            return UpdateResult(state.steps, {})
        with within_memory(behavior):
            fragment, state.held = stitch(state.held), []
        self._seed(behavior, state.steps)
        tensors, metrics = state.algorithm.state_dict(), Metrics()
        before = {name: tensor.clone() for name, tensor in tensors.items()}
        state.past[state.steps] = LearnerCheckpoint(
            state.header(), restore.without_optimizers(state.algorithm, before)
        )
        state.past = {steps: kept for steps, kept in state.past.items() if steps in keep}
        metrics.add("Policy/Lag", float(np.mean(state.updates - fragment.versions)))
        with within_memory(behavior), self._products.quick(state.algorithm.settings):
            state.algorithm.update(fragment, state.steps, metrics)
        state.steps += len(fragment)
        state.updates += 1

        means = metrics.means()
        culprit = next((tag for tag, mean in means.items() if not math.isfinite(mean)), None)
        if culprit := culprit or first_non_finite(state.algorithm.state_dict()):
            state.algorithm.load_state_dict(before)
            state.algorithm.evict()
            return UpdateResult(
                state.steps, {}, _rejection(behavior, state.steps, culprit, fragment)
            )
        return UpdateResult(state.steps, means, notices=metrics.notices)

    def weights(self, behavior: str) -> Weights:
        state = self._behaviors[behavior]
        return state.algorithm.model.policy.weights(state.updates)

    def snapshot(self, behavior: str, with_replay: bool = False) -> Snapshot:
        """Steps that were accepted and not yet learned are not in it."""
        state = self._behaviors[behavior]
        content = LearnerCheckpoint(state.header(), state.algorithm.state_dict()).to_bytes()
        LearnerCheckpoint.from_bytes(content, f"The new checkpoint of {behavior}")
        with within_memory(behavior):
            replay = state.algorithm.save_replay() if with_replay else None
        return Snapshot(
            steps=state.steps,
            state=content,
            weights=self.weights(behavior),
            probe=state.algorithm.model.policy.probe(),
            replay=replay,
        )

    def past(self, behavior: str, steps: int) -> bytes:
        """A checkpoint file of a policy that `update` was told to keep. It has no optimizer."""
        return self._behaviors[behavior].past[steps].to_bytes()

    def _build(self, spec: BehaviorSpec, demonstrations: Demonstrations) -> Algorithm:
        settings = self._settings.behavior_for(spec)
        algorithm_type: type[Algorithm] = registry.load(
            "algorithms", settings.trainer_type, ALGORITHMS
        )
        model = build_model(spec, settings, algorithm_type.model_type)
        signals = {
            name: registry.load("signals", name, SIGNALS)(spec, signal, demonstrations)
            for name, signal in settings.reward_signals.items()
        }
        cloning = None
        if settings.behavioral_cloning:
            cloning = Cloning(model.policy, settings, demonstrations)
        parts = AlgorithmInputs(settings, model, Signals(signals), cloning, self._progress)
        return algorithm_type(parts)

    def _progress(self) -> None:
        self._products.follow_load()
        self._on_progress()

    def _seed(self, behavior: str, steps: int) -> None:
        """Each update's draws depend on neither a resume nor the other behaviors' timing."""
        entropy = [self._settings.env_settings.seed, zlib.crc32(behavior.encode()), steps]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def _load(behavior: _Behavior, origin: InitialState) -> list[str]:
    algorithm, now = behavior.algorithm, behavior.header()
    if origin.own:
        behavior.own_policy.load(origin.state, origin.source)
        return [f"{now.spec.name}: starts from the weights in {origin.source}."]
    notices: list[str] = []
    try:
        saved = LearnerCheckpoint.from_bytes(origin.state, origin.source)
    except MLAgentsCheckpoint as theirs:
        saved, notices = mlagents.convert(theirs.content, origin, now, algorithm.state_dict())
    if not origin.resume:
        return notices + restore.initialize(algorithm, now, saved, origin.source)
    saved.header.check_resumable_with(algorithm.settings)
    notices += restore.resume(algorithm, now, saved, origin.source)
    behavior.steps, behavior.updates = saved.header.steps, saved.header.updates
    if saved.header.spec.masked:
        behavior.mark_masked()
    return notices + algorithm.resume(behavior.steps, origin.replay)


def _rejection(behavior: str, steps: int, culprit: str, fragment: Fragment) -> Incident:
    reward = max(np.abs(column).max() for column in (fragment.rewards, fragment.group_rewards))
    sensors = [*fragment.observations, *fragment.successors]
    observation = max(np.abs(values).max(initial=0) for values in sensors)
    return Incident(
        Kind.BAD_UPDATE,
        f"{behavior}: the update at step {steps:,} was undone because {culprit} was not finite; "
        f"its new steps had rewards up to {reward:.3g} and observations up to {observation:.3g}, "
        "so scale those down if they are huge, and otherwise lower learning_rate.",
    )
