"""Soft actor-critic with learned temperatures (Haarnoja et al. 2018, arXiv 1812.05905).

Discrete branches use exact expectations (Christodoulou 2019), and have a temperature each.

The Q targets are 3-step returns, as in DrQ-v2 (Yarats et al. 2021). With 1-step targets, small
errors in Q are multiplied by 1 / (1 - gamma), and a policy that has solved a game can collapse. On
`ball` it did so in most runs, with ML-Agents' formulation too.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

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
from playfleet.policy.twin_q import SoftActorCritic, TwinQ
from playfleet.settings.behavior import SACHyperparameters

N_STEPS = 3

_WORK_PER_CALL = 4e9  # rows times weights; about a second on one core


def soft_values(q: Tensor, entropies: Tensor, temperatures: Tensor) -> Tensor:
    """Compute soft state values [row, signal]: the lesser Q plus the entropy bonus (eq. 3).

    `q` is [twin, row, signal], and `entropies` is [row, temperature].
    """
    return torch.minimum(*q) + (entropies * temperatures).sum(1, keepdim=True)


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


@dataclass(frozen=True, slots=True)
class _SoftValues:
    values: Tensor  # [row, signal]
    entropies: Tensor  # [row, temperature]
    targets: Tensor  # the target entropies, of the same shape


class SAC(Algorithm):
    """Off-policy training from a replay buffer, with twin Q networks and entropy tuning."""

    model_type = SoftActorCritic
    model: SoftActorCritic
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
        self.critic_optimizer = Adam(self.model.q.named_parameters())
        self.policy_optimizer = Adam(
            [*policy.named_parameters(), ("log_temperatures", self.log_temperatures)]
        )
        layout = StepTable.empty(policy.spec, memory_size(policy.settings), policy.device)
        self.replay = ReplayBuffer(layout, config.buffer_size, self._length)
        self._warm_up = max(config.batch_size, config.buffer_init_steps)
        self.update_size = self._update_size()
        self._learning_rate = torch.zeros(())
        self._run_gradient_step = CapturedStep(self._gradient_step, not self.signals.learns)

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        """Add the fragment to the replay buffer, and take the gradient steps that are now due."""
        config, policy = self.hyperparameters, self.model.policy
        new = StepTable.from_fragment(fragment, self._length, policy.device)
        self.observe([values[: len(fragment)] for values in new.observations])
        self.replay.add(fragment, new)
        candidates, end = self.replay.starts(), learned + len(fragment)
        last = end >= self.settings.max_steps  # a run's last steps move the weights too
        if (self.replay.added < self._warm_up and not last) or not len(candidates):
            return
        begin = max(learned, end - (self.replay.added - self._warm_up))
        learning_rate = self.learning_rate(learned)
        self._learning_rate.fill_(learning_rate)
        metrics.add("Policy/Learning Rate", learning_rate)

        def draw(batches: int) -> Tensor:
            """Sample the first index of each sequence, as [batch, sequence]."""
            size = batches, config.batch_size // self._length
            return candidates[torch.randint(len(candidates), size, device=candidates.device)]

        if self.signals.learns:
            steps = self.replay.steps
            for starts in draw(updates_between(begin, end, config.reward_signal_steps_per_update)):
                indices = steps.sequences(starts, self._length).flatten()
                transitions = steps.transitions(indices[steps.valid[indices]], "tanh")
                self.signals.learn(transitions, metrics)
                self.on_progress()
        due = updates_between(begin, end, config.steps_per_update)
        for starts in draw(max(due, 1) if last else due):
            self._run_gradient_step(starts, metrics)
            self.on_progress()
            self.train_cloning(learned, metrics)
        self._report_temperatures(metrics)

    def evict(self) -> None:
        """Drop outliers from the replay buffer, or its newest steps if it has none."""
        self.replay.evict()

    def save_replay(self) -> bytes | None:
        """Serialize the replay buffer if `save_replay_buffer` is set."""
        return self.replay.to_bytes() if self.hyperparameters.save_replay_buffer else None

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

    def _gradient_step(self, starts: Tensor, metrics: Metrics) -> None:
        model, steps, learning_rate = self.model, self.replay.steps, self._learning_rate
        indices = steps.sequences(starts, self._length).flatten()
        recurrent = model.policy.settings.memory is not None
        memory, valid = (steps.memory[starts], steps.valid[indices]) if recurrent else (None, None)
        observations = model.policy.normalizer(steps.observations_at(indices))
        temperatures = self.log_temperatures.detach().exp() * self._entropy_weights
        with torch.no_grad():
            targets = self._targets(starts, memory, temperatures)

        features = model.q.encode(observations, memory)
        q = model.q(features, steps.continuous[indices].tanh())
        q = self._q_of_actions(q, steps.discrete[indices])
        q1_loss, q2_loss = (0.5 * masked_mean(squares, valid) for squares in (q - targets).square())
        self.critic_optimizer.minimize(q1_loss + q2_loss, learning_rate)

        distribution = model.policy(observations, memory, steps.action_mask[indices])
        now = self._soft_values(model.q, features.detach(), distribution, temperatures)
        policy_loss = -masked_mean(now.values, valid)
        temperature_loss = temperature_losses(self.log_temperatures, now.entropies, now.targets)
        loss = policy_loss + masked_mean(temperature_loss, valid)
        self.policy_optimizer.minimize(loss, learning_rate)
        model.update_target(self.hyperparameters.tau)

        metrics.add("Losses/Q1 Loss", q1_loss)
        metrics.add("Losses/Q2 Loss", q2_loss)
        metrics.add("Losses/Policy Loss", policy_loss)
        with torch.no_grad():
            metrics.add("Policy/Entropy", masked_mean(distribution.entropy(), valid))
            self.signals.report(metrics, "Value", now.values)

    def _targets(self, starts: Tensor, memory: Tensor | None, temperatures: Tensor) -> Tensor:
        """Compute Q targets [row, signal]: 3-step returns, or 1-step returns with an LSTM."""
        steps = self.replay.steps
        if memory is None:
            paths = steps.sequences(starts, N_STEPS + 1)
            taken, last = paths[:, :-1], self._values(paths[:, -1], None, temperatures)
        else:
            paths = steps.sequences(starts, self._length + 1)
            values = self._values(paths.flatten(), memory, temperatures).unflatten(0, paths.shape)
            taken, last = paths[:, :-1].reshape(-1, 1), values[:, 1:].flatten(0, 1)
        transitions = steps.transitions(taken.flatten(), "tanh")
        rewards = self.signals.rewards(transitions).unflatten(0, taken.shape)
        discounts = self.signals.discounts(transitions.terminated).unflatten(0, taken.shape)
        return n_step_returns(rewards, discounts, steps.valid[taken].unsqueeze(2), last)

    def _values(self, indices: Tensor, memory: Tensor | None, temperatures: Tensor) -> Tensor:
        """Compute soft values [row, signal] with the target networks."""
        policy, target, steps = self.model.policy, self.model.target, self.replay.steps
        observations = policy.normalizer(steps.observations_at(indices))
        distribution = policy(observations, memory, steps.action_mask[indices])
        features = target.encode(observations, memory)
        return self._soft_values(target, features, distribution, temperatures).values

    def _soft_values(
        self, critic: TwinQ, features: Tensor, distribution: Distribution, temperatures: Tensor
    ) -> _SoftValues:
        """Compute soft values, by sampling continuous actions and summing over discrete ones."""
        continuous, entropies, targets = features[:, :0], [], []
        if gaussian := distribution.gaussian:
            continuous, log_density = gaussian.sample_tanh()
            entropies.append(-log_density.unsqueeze(1))
            targets.append(torch.full_like(entropies[0], -self._actions.continuous))
        q = critic(features, continuous)
        if categorical := distribution.categorical:
            probs = categorical.table.exp().unsqueeze(1)
            q = (self.model.policy.branches.grid(q) * probs).sum(4)
            entropies.append(categorical.entropies())
            # Counting only allowed actions keeps the target within reach under any mask.
            targets.append(0.2 * (categorical.table > FORBIDDEN / 2).sum(2).log())
        entropy = join(entropies)
        return _SoftValues(soft_values(q.mean(3), entropy, temperatures), entropy, join(targets))

    def _q_of_actions(self, q: Tensor, discrete: Tensor) -> Tensor:
        """Select Q [twin, row, signal] of the discrete actions that were taken."""
        if not self._actions.branches:
            return q.squeeze(3)
        choices = discrete[None, :, None, :, None]
        return self.model.policy.branches.grid(q).take_along_dim(choices, 4).mean((3, 4))

    def _report_temperatures(self, metrics: Metrics) -> None:
        temperatures = self.log_temperatures.detach().exp()
        if self._actions.continuous:
            metrics.add("Policy/Continuous Entropy Coeff", temperatures[0])
        if branches := len(self._actions.branches):
            metrics.add("Policy/Discrete Entropy Coeff", temperatures[-branches:].mean())

    def _update_size(self) -> int:
        """Choose the steps per update: enough to repay a call, and few enough to limit lag."""
        config, sensors = self.hyperparameters, self.model.policy.spec.sensors
        reused = sum(math.prod(s.shape) for s in sensors if len(s.shape) > 1)  # pixels, entities
        work = config.batch_size * (sum(p.numel() for p in self.model.parameters()) + 300 * reused)
        gradient_steps = min(max(_WORK_PER_CALL / work, 8), 64)
        return max(min(round(gradient_steps * config.steps_per_update), config.buffer_size // 2), 1)
