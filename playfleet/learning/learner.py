"""The learner: trains every behavior of a run, and rolls back updates that are not finite."""

import math
import time
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from playfleet.core import registry
from playfleet.core.fragment import Batch, Fragment
from playfleet.core.incident import Incident, Kind
from playfleet.core.learning import (
    BehaviorInfo,
    Demonstrations,
    InitialState,
    PlaySpeed,
    UpdateResult,
)
from playfleet.core.policy import Snapshot, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.diagnosis.step_monitor import StepMonitor, action_deviation
from playfleet.learning import reuse
from playfleet.learning.algorithm import ALGORITHMS, Algorithm, AlgorithmInputs
from playfleet.learning.backend.cpu_matmul import CpuMatmul
from playfleet.learning.backend.threads import ThreadBudget
from playfleet.learning.cloning import BehavioralCloning
from playfleet.learning.data.demonstrations import mismatch_notices
from playfleet.learning.data.steps import stitch
from playfleet.learning.memory import MemoryNeed, check_fits, estimate_needs, explain_out_of_memory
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
from playfleet.settings.behavior import BehaviorSettings
from playfleet.settings.schema import RunSettings

__all__ = ["Learner", "restore_policy"]


@dataclass(slots=True)
class _Behavior:
    """One behavior's algorithm, its counts, and the fragments that wait for its next update."""

    algorithm: Algorithm
    monitor: StepMonitor
    steps: int = 0
    updates: int = 0
    largest_update: int = 0  # in steps
    pending: list[Fragment] = field(default_factory=list)
    past: dict[int, LearnerCheckpoint] = field(default_factory=dict)  # by steps
    settled_reuse: float | None = None  # what `auto` stands for
    timings: list[float] = field(default_factory=list)  # seconds for each step, until then

    @property
    def external_policy(self) -> ExternalPolicy:
        policy = self.algorithm.model.policy
        assert isinstance(policy, ExternalPolicy)
        return policy

    def mark_masked(self) -> None:
        """Record for the exports that the game sends action masks. Some do so only at times."""
        policy = self.algorithm.model.policy
        policy.spec = replace(policy.spec, masked=True)
        for kept in self.past.values():
            kept.header.spec = replace(kept.header.spec, masked=True)

    def time_update(self, seconds_per_step: float, play: PlaySpeed) -> float | None:
        """Note how long an update took. Returns the reuse, if that settles `auto`."""
        config = self.algorithm.settings.hyperparameters
        if config.reuse is not None or self.settled_reuse is not None:
            return None
        self.timings.append(seconds_per_step)
        if len(self.timings) >= reuse.TIMED_UPDATES:
            self.settle(reuse.settle(config.reuse_key, min(self.timings), play))
        return self.settled_reuse

    def settle(self, value: float) -> None:
        """Fix what `auto` stands for, unless the config has a number of its own."""
        if self.algorithm.settings.hyperparameters.reuse is None:
            self.settled_reuse = value
            self.algorithm.set_reuse(value)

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
            normalized_critics=self.algorithm.model.normalized_critics,
            target_networks=getattr(settings.hyperparameters, "target_networks", True),
            reuse=self.settled_reuse,
        )


class Learner:
    """Holds an algorithm for each behavior. `accept` buffers steps, and `update` trains on them.

    It calls `on_progress` after each gradient step, so that a long update is not taken for a hang.
    """

    def __init__(
        self,
        settings: RunSettings,
        device: str,
        on_progress: Callable[[], None],
        threads: ThreadBudget | None = None,
    ) -> None:
        self._settings, self._device, self._on_progress = settings, device, on_progress
        self._matmul = CpuMatmul(device, threads)
        self._behaviors: dict[str, _Behavior] = {}
        self._needs: dict[str, list[MemoryNeed]] = {}

    def add(
        self, spec: BehaviorSpec, initial: InitialState | None, demonstrations: Demonstrations
    ) -> BehaviorInfo:
        """Build a behavior's algorithm, and load `initial` if given. Replaces one of that name."""
        self._seed(spec.name, 0)
        self._reserve_memory(spec, self._settings.behavior_for(spec))
        with explain_out_of_memory(spec.name):
            with torch.device(self._device):
                algorithm = self._build(spec, demonstrations)
            behavior = _Behavior(algorithm, StepMonitor(spec, algorithm.model.policy.squash))
            notices = _load(behavior, initial) if initial else []
        notices += mismatch_notices(spec, behavior.algorithm.settings, demonstrations)
        self._behaviors[spec.name] = behavior
        if self._settings.fleet_settings.reproducible:  # so no timing may decide it
            behavior.settle(algorithm.reuse)
        sizes = algorithm.update_size, algorithm.steps_per_agent
        return BehaviorInfo(
            behavior.steps, *sizes, notices, behavior.updates, behavior.settled_reuse
        )

    def load_replay(self, behavior: str, part: bytes) -> bool:
        """Load the next part after `InitialState.replay`. Returns whether it could be used."""
        return self._behaviors[behavior].algorithm.load_replay(part)

    def accept(self, behavior: str, fragment: Fragment | Batch) -> None:
        """Buffer steps for the behavior's next update."""
        state = self._behaviors[behavior]
        if isinstance(fragment, Batch):
            fragment = replace(fragment.steps, log_probs=state.external_policy.log_probs(fragment))
        if len(fragment):
            state.pending.append(fragment)
        if not state.algorithm.model.policy.spec.masked and not fragment.action_mask.all():
            state.mark_masked()

    def update(
        self, behavior: str, keep: Collection[int] = (), play: PlaySpeed | None = None
    ) -> UpdateResult:
        """Train on all buffered steps. An update that is not finite is rolled back.

        `keep` has the step counts of the policies that `past` may be asked for later. It can
        include the policy from just before this update. `play` is needed to settle `auto`.
        """
        state = self._behaviors[behavior]
        if not state.pending:
            return UpdateResult(state.steps, {})
        settings, policy = state.algorithm.settings, state.algorithm.model.policy
        if (pending := sum(map(len, state.pending))) > state.largest_update:
            self._reserve_memory(policy.spec, settings, pending)
            state.largest_update = pending
        with explain_out_of_memory(behavior):
            fragment, state.pending = stitch(state.pending, state.algorithm.shares_images), []
        self._seed(behavior, state.steps)
        tensors, metrics = state.algorithm.state_dict(), Metrics()
        before = {name: tensor.clone() for name, tensor in tensors.items()}
        state.past[state.steps] = LearnerCheckpoint(
            state.header(), restore.without_optimizers(state.algorithm, before)
        )
        state.past = {steps: kept for steps, kept in state.past.items() if steps in keep}
        metrics.add("Policy/Lag", float(np.mean(state.updates - fragment.versions)))
        started = time.perf_counter()
        with (
            explain_out_of_memory(behavior),
            self._matmul.accelerated(settings, policy.spec.sensors),
        ):
            state.algorithm.update(fragment, state.steps, metrics)
        state.steps += len(fragment)
        state.updates += 1

        means = metrics.means()
        non_finite = next((tag for tag, mean in means.items() if not math.isfinite(mean)), None)
        if non_finite := non_finite or first_non_finite(state.algorithm.state_dict()):
            state.algorithm.load_state_dict(before)
            state.algorithm.evict()
            return UpdateResult(
                state.steps, {}, _rejection(behavior, state.steps, non_finite, fragment)
            )
        settled = None
        if play and state.algorithm.is_warmed_up:
            settled = state.time_update((time.perf_counter() - started) / len(fragment), play)
        if deviation := action_deviation(fragment, policy.spec, policy.squash):
            means["Policy/Action Deviation"] = deviation
        evidence = state.monitor.add(fragment, state.steps, last=state.steps >= settings.max_steps)
        size = state.algorithm.update_size if settled else 0
        return UpdateResult(state.steps, means, None, metrics.notices, settled, evidence, size)

    def weights(self, behavior: str) -> Weights:
        """Serialize the behavior's current policy, for the workers."""
        state = self._behaviors[behavior]
        return state.algorithm.model.policy.weights(state.updates)

    def snapshot(self, behavior: str, with_replay: bool = False) -> Snapshot:
        """Serialize and verify a checkpoint. Buffered steps are not part of it.

        A replay buffer's parts are made as they are read, which may be during later updates.
        """
        state = self._behaviors[behavior]
        content = LearnerCheckpoint(state.header(), state.algorithm.state_dict()).to_bytes()
        LearnerCheckpoint.from_bytes(content, f"The new checkpoint of {behavior}")
        return Snapshot(
            steps=state.steps,
            state=content,
            weights=self.weights(behavior),
            reference_outputs=state.algorithm.model.policy.reference_outputs(),
            replay=state.algorithm.save_replay() if with_replay else None,
        )

    def past(self, behavior: str, steps: int) -> bytes:
        """Serialize a policy that `update` was told to keep, as a checkpoint without optimizers."""
        return self._behaviors[behavior].past[steps].to_bytes()

    def _reserve_memory(
        self, spec: BehaviorSpec, settings: BehaviorSettings, update_steps: int = 0
    ) -> None:
        """Raise PlayfleetError if the behavior cannot fit in memory beside the others."""
        needs = {spec.name: estimate_needs(spec, settings, self._device, update_steps)}
        check_fits([need for each in (self._needs | needs).values() for need in each])
        self._needs |= needs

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
            cloning = BehavioralCloning(model.policy, settings, demonstrations)
        inputs = AlgorithmInputs(settings, model, Signals(signals), cloning, self._progress)
        return algorithm_type(inputs)

    def _progress(self) -> None:
        self._matmul.follow_load()
        self._on_progress()

    def _seed(self, behavior: str, steps: int) -> None:
        """Seed torch from the step count, so a resume or another behavior changes no draw."""
        entropy = [self._settings.env_settings.seed, zlib.crc32(behavior.encode()), steps]
        torch.manual_seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def _load(behavior: _Behavior, initial: InitialState) -> list[str]:
    """Load a behavior's initial state into its algorithm. Returns notices for the user."""
    algorithm, current = behavior.algorithm, behavior.header()
    if initial.in_game_format:
        behavior.external_policy.load(initial.state, initial.source)
        return [f"{current.spec.name}: starts from the weights in {initial.source}."]
    notices: list[str] = []
    try:
        saved = LearnerCheckpoint.from_bytes(initial.state, initial.source)
    except MLAgentsCheckpoint as theirs:
        saved, notices = mlagents.convert(theirs.content, initial, current, algorithm.state_dict())
    if initial.resume:
        saved.header.check_resumable_with(algorithm.settings)
    restore.adopt_critics(algorithm.model, current, saved)
    if not initial.resume:
        return notices + restore.initialize(algorithm, current, saved, initial.source)
    notices += restore.resume(algorithm, current, saved, initial.source)
    behavior.steps, behavior.updates = saved.header.steps, saved.header.updates
    if saved.header.reuse:
        behavior.settle(saved.header.reuse)
    if initial.game_changed:
        restore.forget_rewards(algorithm)
    if saved.header.spec.masked:
        behavior.mark_masked()
    return notices + algorithm.resume(behavior.steps, initial.replay)


def _rejection(behavior: str, steps: int, non_finite: str, fragment: Fragment) -> Incident:
    reward = max(np.abs(column).max() for column in (fragment.rewards, fragment.group_rewards))
    sensors = [*fragment.observations, *fragment.bootstrap_observations]
    extremes = (extreme for values in sensors for extreme in (values.min(0), values.max(0)))
    observation = max(np.abs(extreme).max(initial=0) for extreme in extremes)
    return Incident(
        Kind.BAD_UPDATE,
        f"{behavior}: the update at step {steps:,} was undone because {non_finite} was not finite; "
        f"its new steps had rewards up to {reward:.3g} and observations up to {observation:.3g}, "
        "so scale those down if they are huge, and otherwise lower learning_rate.",
    )
