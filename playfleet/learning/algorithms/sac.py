"""Soft actor-critic with learned temperatures (Haarnoja et al. 2018, arXiv 1812.05905).

Discrete branches use exact expectations (Christodoulou 2019), and have a temperature each.

The critics have layer norms and target networks, or with `target_networks: false` batch norms and
none, as in CrossQ (Bhatt et al. 2024). The policy takes one step for every two of theirs (Fujimoto
et al. 2018), and follows the mean of the twins (Chen et al. 2021).
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import torch
from torch import Tensor, nn

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import Fragment
from playfleet.learning.algorithm import Algorithm, AlgorithmInputs
from playfleet.learning.backend.adam import Adam
from playfleet.learning.backend.capture import CapturedStep
from playfleet.learning.data.replay_buffer import ReplayBuffer
from playfleet.learning.data.steps import StepTable, masked_mean
from playfleet.learning.metrics import Metrics
from playfleet.policy.body import memory_size, sequence_length
from playfleet.policy.distributions import Distribution
from playfleet.policy.graph import FORBIDDEN
from playfleet.policy.layers import join
from playfleet.policy.torch_compat import ADAM_BETA1
from playfleet.policy.twin_q import SoftActorCritic
from playfleet.settings.behavior import SACHyperparameters

# Targets sum several steps' rewards, which spreads values faster but favors the older policies
# that took those steps. With no target networks to wait for, fewer are enough.
N_STEPS, CROSSQ_N_STEPS = 3, 2
CROSSQ_BETA1 = 0.5  # Adam's momentum
POLICY_DELAY = 2
TARGET_ENTROPY = -0.5  # for each continuous dimension

_ROW_CHUNK = 1024
_WORK_PER_CALL = 4e9  # rows times weights; about a second on one core
_BYTES_PER_CALL = 2**22  # of new steps, of which several copies are on their way at once


def soft_values(q: Tensor, entropies: Tensor, temperatures: Tensor) -> Tensor:
    """Compute soft state values [twin, row, signal]: Q plus the entropy bonus (eq. 3).

    `q` is [twin, row, signal], and `entropies` is [row, temperature].
    """
    return q + (entropies * temperatures).sum(1, keepdim=True)


def temperature_losses(log_temperatures: Tensor, entropies: Tensor, targets: Tensor) -> Tensor:
    """Compute the loss [row] that lowers a temperature while entropy is above target (eq. 18)."""
    return (log_temperatures * (entropies - targets).detach()).sum(1)


def n_step_returns(rewards: Tensor, discounts: Tensor, valid: Tensor, last: Tensor) -> Tensor:
    """Compute returns [row, signal] from rewards [row, step, signal], bootstrapped from `last`.

    Steps that are not `valid` lie after an episode's end, and are skipped.
    """
    returns = last
    for step in reversed(range(rewards.shape[1])):
        returns = (
            rewards[:, step].addcmul(discounts[:, step], returns).where(valid[:, step], returns)
        )
    return returns


def updates_between(start: int, end: int, steps_per_update: float) -> int:
    """Count the gradient steps that are due between two step counts.

    The result is exact at any count, and the total does not depend on how the steps are split.
    """
    ratio = Fraction(steps_per_update)
    return max(end // ratio - start // ratio, 0)


class _Batch(NamedTuple):
    """Sampled sequences, end to end. Without an LSTM, each is one step."""

    indices: Tensor  # rows of the replay buffer
    observations: list[Tensor]  # normalized
    memory: Tensor | None  # before each sequence
    valid: Tensor | None  # which rows are not padding; None without memory


class _Choice(NamedTuple):
    """What the policy does at some observations."""

    distribution: Distribution
    continuous: Tensor  # a sample, in the game's units
    entropies: Tensor  # [row, temperature]


class SAC(Algorithm):
    """Off-policy training from a replay buffer, with twin Q networks and entropy tuning."""

    model_type = SoftActorCritic
    model: SoftActorCritic
    typical_value = 10.0
    steps_per_agent = 0

    def __init__(self, inputs: AlgorithmInputs) -> None:
        super().__init__(inputs)
        assert isinstance(inputs.settings.hyperparameters, SACHyperparameters)
        self.hyperparameters = config = inputs.settings.hyperparameters
        policy = self.model.policy
        self._actions, self._length = policy.spec.actions, sequence_length(policy.settings)

        # Q is the mean over branches, so their entropies count as a mean too.
        branches = len(self._actions.branches)
        entropy_weights = [1.0] if self._actions.continuous else []
        entropy_weights += [1 / branches for _ in range(branches)]
        self._entropy_weights = torch.tensor(entropy_weights)
        start = math.log(max(config.init_entcoef, 1e-10))
        self.log_temperatures = nn.Parameter(torch.full_like(self._entropy_weights, start))
        beta1 = ADAM_BETA1 if config.target_networks else CROSSQ_BETA1
        self.critic_optimizer = Adam(self.model.q.named_parameters(), beta1=beta1)
        self.policy_optimizer = Adam(
            [*policy.named_parameters(), ("log_temperatures", self.log_temperatures)], beta1=beta1
        )
        layout = StepTable.empty(policy.spec, memory_size(policy.settings), policy.device)
        self.replay = ReplayBuffer(layout, config.buffer_size, self._length)
        self._warm_up = max(config.batch_size, config.buffer_init_steps)
        self.update_size = self._update_size()
        self._learning_rates = torch.zeros(2)  # the critics', and the policy's
        self._temperature_unit = torch.ones(())  # a typical step's reward, in the critics' unit
        self._run_critic_step = CapturedStep(self._critic_step)
        self._run_policy_step = CapturedStep(self._policy_step)

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        """Add the fragment to the replay buffer, and take the gradient steps that are now due."""
        config = self.hyperparameters
        self._add(fragment)
        candidates, end = self.replay.starts(), learned + len(fragment)
        last = end >= self.settings.max_steps  # a run's last steps move the weights too
        if (self.replay.added < self._warm_up and not last) or not len(candidates):
            return
        begin = max(learned, end - (self.replay.added - self._warm_up))
        self.is_warmed_up = begin == learned
        learning_rate, pace = self.learning_rate(learned), self.regret.pace()
        self._learning_rates.copy_(torch.tensor([learning_rate, learning_rate * pace]))
        metrics.add("Policy/Learning Rate", learning_rate)
        metrics.add("Policy/Pace", pace)

        def draw(batches: int) -> Tensor:
            """Sample the first index of each sequence, as [batch, sequence]."""
            size = batches, config.batch_size // self._length
            return candidates[torch.randint(len(candidates), size, device=candidates.device)]

        if self.signals.learns:
            steps, given = self.replay.steps, config.reward_signal_steps_per_update
            steps_per_update = self.reuse if given == "auto" else given
            for starts in draw(updates_between(begin, end, steps_per_update)):
                indices = steps.without_padding(steps.sequences(starts, self._length).flatten())
                self.signals.learn(steps.transitions(indices, "tanh"), metrics)
                self.on_progress()
        due = max(updates_between(begin, end, self.reuse), int(last))
        for count, starts in enumerate(draw(due), updates_between(0, begin, self.reuse)):
            self._run_critic_step(starts, metrics)
            if count % POLICY_DELAY == 0 or (last and due == 1):
                self._run_policy_step(starts, metrics)
            self.on_progress()
            self.train_cloning(learned, metrics)
        self._report_temperatures(metrics)
        metrics.add("Policy/Gradient Norm", self.policy_optimizer.gradient_norm())

    def set_reuse(self, value: float) -> None:
        """Take the settled `steps_per_update`, and fit the size of an update to it."""
        super().set_reuse(value)
        self.update_size = self._update_size()

    def evict(self) -> None:
        """Drop outliers from the replay buffer, or its newest steps if it has none."""
        self.replay.evict()

    def save_replay(self) -> Iterable[bytes] | None:
        """Return the replay buffer's parts if `save_replay_buffer` is set."""
        return self.replay.save() if self.hyperparameters.save_replay_buffer else None

    def load_replay(self, part: bytes) -> bool:
        """Load the next part of the buffer that `resume` has begun with."""
        try:
            self.replay.load(part)
        except PlayfleetError:
            return False
        return True

    def resume(self, learned: int, replay: bytes | None) -> list[str]:
        """Load the saved replay buffer, or else delay updates until a tenth of it is refilled.

        A trained critic would overfit a nearly empty buffer.
        """
        name, notices = self.model.policy.spec.name, []
        self._warm_up = max(self._warm_up, min(learned, self.replay.capacity) // 10)
        if replay is not None:
            try:
                self.replay.load(replay)
                return []
            except PlayfleetError as error:
                notices.append(f"{name}: {error}")
        refilling = (
            f"the replay buffer is empty, and gets {self._warm_up:,} steps before updates go on"
        )
        return [*notices, f"{name}: {refilling}."]

    @torch.no_grad()
    def _add(self, fragment: Fragment) -> None:
        """Store new steps, and update all that is measured on them."""
        count = len(fragment)
        new = StepTable.from_fragment(fragment, self._length, self.model.policy.device)
        self.observe([values[:count] for values in new.observations])
        self.replay.add(fragment, new)
        chunks = torch.arange(count, device=new.valid.device).split(
            min(_ROW_CHUNK, self.replay.rows_per_part)
        )
        rewards = torch.cat([self.signals.rewards(new.transitions(c, "tanh")) for c in chunks])
        self._temperature_unit.fill_(self.observe_rewards(rewards, new.terminated[:count]))

    def _critic_step(self, starts: Tensor, metrics: Metrics) -> None:
        model, steps = self.model, self.replay.steps
        batch = self._batch(starts, self._length)
        taken, later = self._look_ahead(starts)
        with torch.no_grad():
            choice = self._choose(later)
            next_features = (model.target or model.q).encode(later.observations, later.memory)

        features = model.q.encode(batch.observations, batch.memory)
        actions = steps.continuous.index_select(0, batch.indices).tanh()
        if model.target:
            q, next_q = model.q(features, actions), model.target(next_features, choice.continuous)
        else:  # as one batch, so that the batch norms treat both alike
            joint = torch.cat([features, next_features]), torch.cat([actions, choice.continuous])
            q, next_q = model.q(*joint, training=True).tensor_split([len(features)], 1)
        with torch.no_grad():
            targets = self._targets(taken, torch.minimum(*self._values(next_q, choice)))

        errors = self._q_of_actions(q, batch.indices) - targets
        q1_loss, q2_loss = (0.5 * masked_mean(squares, batch.valid) for squares in errors * errors)
        self.critic_optimizer.minimize(q1_loss + q2_loss, self._learning_rates[0])
        model.q.project_weights()
        model.update_target(self.hyperparameters.tau)
        self.signals.report_error(metrics, "Losses/Q1 Loss", q1_loss)
        self.signals.report_error(metrics, "Losses/Q2 Loss", q2_loss)

    def _policy_step(self, starts: Tensor, metrics: Metrics) -> None:
        batch, critics = self._batch(starts, self._length), self.model.q
        with torch.no_grad():
            features = critics.encode(batch.observations, batch.memory)
        choice = self._choose(batch)
        values = self._values(critics(features, choice.continuous), choice).mean(0)
        policy_loss = -masked_mean(values, batch.valid)
        targets = self._target_entropies(choice)
        temperature_loss = temperature_losses(self.log_temperatures, choice.entropies, targets)
        loss = policy_loss + masked_mean(temperature_loss, batch.valid)
        self.policy_optimizer.minimize(loss, self._learning_rates[1])
        with torch.no_grad():
            metrics.add("Losses/Policy Loss", policy_loss * self.signals.unit)
            metrics.add("Policy/Entropy", masked_mean(choice.distribution.entropy(), batch.valid))
            self.signals.report(metrics, "Value", values)

    def _batch(self, starts: Tensor, length: int) -> _Batch:
        steps, policy = self.replay.steps, self.model.policy
        indices = steps.sequences(starts, length).flatten()
        observations = policy.normalizer(steps.observations_at(indices))
        if policy.settings.memory is None:
            return _Batch(indices, observations, None, None)
        return _Batch(indices, observations, steps.memory[starts], steps.valid[indices])

    def _look_ahead(self, starts: Tensor) -> tuple[Tensor, _Batch]:
        """Return the steps [row, step] whose rewards make the targets, and where they lead.

        An LSTM looks one step ahead, and needs its sequences from their starts.
        """
        if self.model.policy.settings.memory:
            later = self._batch(starts, self._length + 1)
            return later.indices.view(len(starts), -1)[:, :-1].reshape(-1, 1), later
        count = N_STEPS if self.model.target else CROSSQ_N_STEPS
        paths = self.replay.steps.sequences(starts, count + 1)
        return paths[:, :-1], self._batch(paths[:, -1], 1)

    def _targets(self, taken: Tensor, last: Tensor) -> Tensor:
        """Compute Q targets [row, signal] from `_look_ahead`'s steps, and the values after them."""
        steps, signals = self.replay.steps, self.signals
        if self.model.policy.settings.memory:
            last = last.unflatten(0, (-1, self._length + 1))[:, 1:].flatten(0, 1)
        transitions = steps.transitions(taken.flatten(), "tanh")
        rewards = (signals.rewards(transitions) / signals.unit).unflatten(0, taken.shape)
        discounts = signals.discounts(transitions.terminated).unflatten(0, taken.shape)
        return n_step_returns(rewards, discounts, steps.valid.take(taken).unsqueeze(2), last)

    def _choose(self, batch: _Batch) -> _Choice:
        action_mask = self.replay.steps.action_mask.index_select(0, batch.indices)
        distribution = self.model.policy(batch.observations, batch.memory, action_mask)
        continuous, entropies = self._entropy_weights.new_empty(len(action_mask), 0), []
        if distribution.gaussian:
            continuous, log_density = distribution.gaussian.sample_tanh()
            entropies.append(-log_density.unsqueeze(1))
        if distribution.categorical:
            entropies.append(distribution.categorical.entropies())
        return _Choice(distribution, continuous, join(entropies))

    def _values(self, q: Tensor, choice: _Choice) -> Tensor:
        """Compute soft values [twin, row, signal], by summing over any discrete actions."""
        if categorical := choice.distribution.categorical:
            probs = categorical.table.exp().unsqueeze(1)
            q = (self.model.policy.branches.grid(q) * probs).sum(4)
        temperatures = self.log_temperatures.detach().exp() * self._temperature_unit
        q = q.mean(3) if len(self._actions.branches) > 1 else q.squeeze(3)
        return soft_values(q, choice.entropies, temperatures * self._entropy_weights)

    def _target_entropies(self, choice: _Choice) -> Tensor:
        targets = []
        if size := self._actions.continuous:
            targets.append(torch.full_like(choice.entropies[:, :1], TARGET_ENTROPY * size))
        if categorical := choice.distribution.categorical:
            # Counting only allowed actions keeps the target within reach under any mask.
            targets.append(0.2 * (categorical.table > FORBIDDEN / 2).sum(2).log())
        return join(targets)

    def _q_of_actions(self, q: Tensor, indices: Tensor) -> Tensor:
        """Select Q [twin, row, signal] of the discrete actions that were taken at these rows."""
        if not self._actions.branches:
            return q.squeeze(3)
        choices = self.replay.steps.discrete[indices][None, :, None, :, None]
        return self.model.policy.branches.grid(q).take_along_dim(choices, 4).mean((3, 4))

    def _report_temperatures(self, metrics: Metrics) -> None:
        temperatures = self.log_temperatures.detach().exp() * self._temperature_unit
        temperatures = temperatures * self.signals.unit
        if self._actions.continuous:
            metrics.add("Policy/Continuous Entropy Coeff", temperatures[0])
        if branches := len(self._actions.branches):
            metrics.add("Policy/Discrete Entropy Coeff", temperatures[-branches:].mean())

    def _update_size(self) -> int:
        """Choose the steps per update: enough to repay a call, and few enough to limit lag."""
        config, sensors = self.hyperparameters, self.model.policy.spec.sensors
        reused = sum(math.prod(s.shape) for s in sensors if len(s.shape) > 1)  # pixels, entities
        work = config.batch_size * (sum(p.numel() for p in self.model.parameters()) + 300 * reused)
        fitting = _BYTES_PER_CALL / self.replay.steps.row_bytes() / self.reuse
        gradient_steps = min(max(min(_WORK_PER_CALL / work, fitting), 8), 64)
        return max(min(round(gradient_steps * self.reuse), config.buffer_size // 2), 1)
