"""Proximal policy optimization (Schulman et al. 2017), decoupled (Hilton et al. 2021).

Steps are collected while the previous update runs, so the weights that acted are a little old.
The clip is therefore centred on the policy at the start of the update, the proximal one. An
action that has since become less likely counts for that much less, both in the objective and in
the advantages of the steps before it, as in V-trace (Espeholt et al. 2018).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from playfleet.core.fragment import Fragment
from playfleet.learning.algorithms.base import Algorithm, AlgorithmInputs
from playfleet.learning.backend.adam import Adam
from playfleet.learning.backend.capture import CapturedStep
from playfleet.learning.data.rollout_buffer import Minibatch, RolloutBuffer
from playfleet.learning.data.steps import StepTable, mean_over, squared_error
from playfleet.learning.metrics import Metrics
from playfleet.policy.body import sequence_length
from playfleet.policy.distributions import Distribution
from playfleet.policy.models import ActorCritic
from playfleet.settings.behavior import PPOHyperparameters

# Advantages go stale as the critic learns (Andrychowicz et al. 2021). Counting in gradient steps
# spares large batches the extra passes: their critic moves little within one update.
REESTIMATE_EVERY = 100
# A step that weighs less than this is left out. Its action lies so far in a tail that the least
# change of the policy would overflow its ratio, as in a restarted game's first batch.
NEGLIGIBLE = 1e-4


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: float | Tensor) -> Tensor:
    """The pessimistic objective (Schulman et al. 2017, eq. 7) for each row and head."""
    ratio, epsilon = log_ratio.exp(), torch.as_tensor(epsilon)
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


def overshoot(log_ratio: Tensor, epsilon: float | Tensor) -> Tensor:
    """A penalty on actions that have become far less likely than the clip allows.

    The clip only stops pushing, so Adam's momentum can overturn a confident policy in one update.
    Lagged steps cannot repair that, since they then weigh nothing. This pulls it back at once.
    """
    return (-(0.5 + epsilon) - log_ratio).relu()


def importance_weights(log_ratio: Tensor) -> Tensor:
    """[row, 1]: the product of the heads' ratios, each truncated at 1.

    Dozens of heads would leave every step weightless, so they count as two typical ones.
    """
    heads = log_ratio.shape[1]
    return (log_ratio.clamp(max=0).sum(1, keepdim=True) * min(2 / heads, 1)).exp()


def discounted_sums(terms: Tensor, carry: Tensor, longest: int) -> Tensor:
    """Solves `sum[t] = term[t] + carry[t] * sum[t + 1]`, where a zero carry ends each run.

    Each pass doubles the span that is summed, so runs of up to `longest` take log2 of that.
    """
    sums, carry, span = terms.clone(), carry.clone(), 1
    while span < min(longest, len(sums)):
        sums[:-span] += carry[:-span] * sums[span:]
        carry[:-span] = carry[:-span] * carry[span:]
        span *= 2
    return sums


def standardized(advantages: Tensor) -> Tensor:
    """A lone step keeps its advantage, since it would otherwise teach nothing."""
    if len(advantages) == 1:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-10)


class Targets(NamedTuple):
    """What a gradient step is to learn from each slot."""

    continuous: Tensor
    discrete: Tensor
    proximal: Tensor  # log-probabilities
    counts: Tensor
    advantages: Tensor
    returns: Tensor


class PPO(Algorithm):
    recordable = True  # its gradient step reads nothing but its arguments and the model
    model_type = ActorCritic
    model: ActorCritic

    def __init__(self, parts: AlgorithmInputs) -> None:
        super().__init__(parts)
        assert isinstance(parts.settings.hyperparameters, PPOHyperparameters)
        self.hyperparameters = parts.settings.hyperparameters
        separate = set(self.model.separate_critic_parameters())
        named = list(self.model.named_parameters())
        self.optimizer = Adam((name, p) for name, p in named if p not in separate)
        self.critic_optimizer = None
        if separate:
            self.critic_optimizer = Adam((name, p) for name, p in named if p in separate)
        self.update_size = self.hyperparameters.buffer_size
        self.steps_per_agent = max(8, sequence_length(parts.settings.network_settings))
        self._schedule = torch.zeros(3)  # learning rate, epsilon and beta
        self._step = CapturedStep(self._gradient_step, self.recordable)

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        self._schedule.copy_(torch.tensor(self._schedules(learned, metrics)))
        buffer = self.prepare(fragment)
        steps, squash = buffer.steps, self.model.policy.squash
        with torch.no_grad():
            proximal = buffer.to_slots(buffer.measure(lambda batch: self._log_probs(steps, batch)))
            weights = importance_weights(proximal - steps.log_probs)
            counts = (weights >= NEGLIGIBLE) & steps.real.unsqueeze(1)  # nor must padding overflow
            carry = self.hyperparameters.lambd * self.signals.gammas * buffer.traces(weights)
            rewards = torch.cat([self.signals.rewards(t) for t in buffer.transitions(squash)])

        for index, batch in enumerate(buffer.minibatches(self.hyperparameters.num_epoch)):
            if index % REESTIMATE_EVERY == 0:
                with torch.no_grad():
                    advantages, returns = self.estimate(buffer, rewards, carry, metrics)
                    advantages = buffer.to_slots(standardized(advantages.mean(1, True))) * weights
                taken = steps.continuous, steps.discrete
                columns = (*taken, proximal, counts, advantages, buffer.to_slots(returns))
            self._step(
                (batch, Targets(*(c.index_select(0, batch.slots) for c in columns))), metrics
            )
            if self.signals.learns:
                learnable = batch.slots if batch.real is None else batch.slots[batch.real]
                self.signals.learn(buffer.raw.transitions(learnable, squash), metrics)
            self.on_progress()
        self.train_cloning(learned, metrics)

    def _gradient_step(self, inputs: tuple[Minibatch, Targets], metrics: Metrics) -> None:
        (batch, targets), (learning_rate, epsilon, beta) = inputs, self._schedule
        distribution, value_loss = self.evaluate(batch, targets.returns, metrics)
        log_probs = distribution.log_probs(targets.continuous, targets.discrete)
        log_ratio = (log_probs - targets.proximal) * targets.counts
        surrogate = clipped_surrogate(log_ratio, targets.advantages, epsilon)
        objective = mean_over(surrogate - overshoot(log_ratio, epsilon), batch.real)
        entropy = mean_over(distribution.entropy(), batch.real)
        max_norm = self.hyperparameters.max_grad_norm
        self.optimizer.minimize(value_loss - objective - beta * entropy, learning_rate, max_norm)
        if self.critic_optimizer:
            critic_rate = learning_rate * self.model.critic_learning_rate_scale
            self.critic_optimizer.minimize(value_loss, critic_rate, max_norm)
        metrics.add("Losses/Policy Loss", objective.detach().abs())
        metrics.add("Policy/Entropy", entropy)

    def prepare(self, fragment: Fragment) -> RolloutBuffer:
        policy = self.model.policy
        raw = StepTable.of(fragment, sequence_length(policy.settings), policy.device)
        self.observe([values[: len(fragment)] for values in raw.observations])
        normalized = policy.normalizer(raw.observations)
        return RolloutBuffer(fragment, raw, normalized, self.settings, self.on_progress)

    def estimate(
        self, buffer: RolloutBuffer, rewards: Tensor, carry: Tensor, metrics: Metrics
    ) -> tuple[Tensor, Tensor]:
        """Advantages and returns, both [step, signal] (Schulman et al. 2016)."""
        values, next_values = buffer.measure_before_and_after(
            lambda batch: self.model.values(batch.observations, batch.memory)
        )
        self.signals.report(metrics, "Value Estimate", values)
        discounts = self.signals.discounts(buffer.steps.terminated[: buffer.count])
        errors = rewards + discounts * next_values - values
        advantages = discounted_sums(errors, carry, self.settings.time_horizon)
        return advantages, advantages + values

    def evaluate(
        self, batch: Minibatch, returns: Tensor, metrics: Metrics
    ) -> tuple[Distribution, Tensor]:
        """The policy's distribution, and the critic's share of the loss."""
        distribution, values = self.model(batch.observations, batch.memory, batch.allowed)
        value_loss = squared_error(values, returns, batch.real)
        metrics.add("Losses/Value Loss", value_loss)
        return distribution, 0.5 * value_loss

    def _log_probs(self, steps: StepTable, batch: Minibatch) -> Tensor:
        policy, slots = self.model.policy, batch.slots
        distribution: Distribution = policy(batch.observations, batch.memory, batch.allowed)
        return distribution.log_probs(steps.continuous[slots], steps.discrete[slots])

    def _schedules(self, learned: int, metrics: Metrics) -> tuple[float, float, float]:
        given = self.hyperparameters
        learning_rate = self.learning_rate(learned)
        epsilon = self.scheduled(given.epsilon_schedule, given.epsilon, 0.1, learned)
        beta = self.scheduled(given.beta_schedule, given.beta, 1e-5, learned)
        metrics.add("Policy/Learning Rate", learning_rate)
        metrics.add("Policy/Epsilon", epsilon)
        metrics.add("Policy/Beta", beta)
        return learning_rate, epsilon, beta
