"""Proximal policy optimization (Schulman et al. 2017), decoupled (Hilton et al. 2021).

Steps are collected while the previous update runs, so the behavior policy is slightly old. The clip
is therefore centered on the proximal policy, the one at the start of the update. Samples are
weighted by the truncated importance ratio min(1, proximal / behavior), both in the objective and in
the GAE recursion, as in V-trace (Espeholt et al. 2018). The same correction lets an update train
on the last few buffers, and not only the newest, as in GePPO (Queeney et al. 2021).
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from playfleet.core.fragment import Fragment
from playfleet.core.tags import EXPLAINED_VARIANCE
from playfleet.learning.algorithm import Algorithm, AlgorithmInputs
from playfleet.learning.backend.adam import Adam
from playfleet.learning.backend.capture import CapturedStep
from playfleet.learning.data.rollout_buffer import Minibatch, RolloutBuffer
from playfleet.learning.data.steps import (
    StepTable,
    masked_mean,
    squared_error,
    stitch,
    stitched_order,
)
from playfleet.learning.metrics import Metrics
from playfleet.policy.body import sequence_length
from playfleet.policy.distributions import Distribution
from playfleet.policy.graph import CLIP_RANGE
from playfleet.policy.models import ActorCritic
from playfleet.settings.behavior import PPOHyperparameters

# Advantages go stale as the critic learns (Andrychowicz et al. 2021). Counting in gradient steps
# spares large batches the extra passes: their critic moves little within one update.
REESTIMATE_EVERY = 100
MAX_ESTIMATES_PER_EPOCH = 2  # or their cost would grow as the square of the buffer
# A step with a lower importance weight is left out. Its action lies so far in a tail that any
# change of the policy would overflow its ratio, as in a restarted game's first batch.
MIN_IMPORTANCE_WEIGHT = 1e-4
# The clip moves on with each update, so steps that several updates train on would push the policy
# ever further, long after it has made up for them. A KL penalty ties it to the policy that took
# them. This is its weight for each of `buffers_per_update`.
KL_WEIGHT = 0.02
# Samples are divided by CLIP_RANGE on their way to the game, which slows their head by as much.
GAUSSIAN_RATE = CLIP_RANGE
MAX_DEVIATION = 1.0  # in the game's units; beyond it, more entropy is only more clipping

Rows = Tensor | slice
ALL_ROWS = slice(None)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: float | Tensor) -> Tensor:
    """Compute the clipped objective (Schulman et al. 2017, eq. 7) for each row and head."""
    ratio, epsilon = log_ratio.exp(), torch.as_tensor(epsilon)
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


def hinge_penalty(log_ratio: Tensor, epsilon: float | Tensor) -> Tensor:
    """Penalize a log ratio below -(0.5 + epsilon), in proportion to the excess.

    The clip only zeroes the gradient, so Adam's momentum can overturn a confident policy in one
    update. Lagged steps cannot repair that, since their importance weights are then near zero.
    """
    return (-(0.5 + epsilon) - log_ratio).relu()


def importance_weights(log_ratio: Tensor) -> Tensor:
    """Compute the product [row, 1] of the heads' importance ratios, each truncated at 1.

    With dozens of heads the product would be near zero for every step. So beyond two heads, it is
    the square of their geometric mean.
    """
    heads = log_ratio.shape[1]
    return (log_ratio.clamp(max=0).sum(1, keepdim=True) * min(2 / heads, 1)).exp()


def discounted_sums(terms: Tensor, decay: Tensor, max_length: int) -> Tensor:
    """Solve `sum[t] = term[t] + decay[t] * sum[t + 1]`, where a zero decay ends a trajectory.

    Each pass doubles the span that is summed, so it takes log2(`max_length`) passes.
    """
    sums, decay, span = terms.clone(), decay.clone(), 1
    while span < min(max_length, len(sums)):
        sums[:-span] += decay[:-span] * sums[span:]
        decay[:-span] = decay[:-span] * decay[span:]
        span *= 2
    return sums


def standardized(advantages: Tensor) -> Tensor:
    """Scale advantages to zero mean and unit variance. A single one is kept, not zeroed."""
    if len(advantages) == 1:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-10)


def explained_variance(errors: Tensor, returns: Tensor) -> Tensor:
    """Compute the share of the returns' variance that the critic predicts, from -1 to 1."""
    unexplained = errors.var(correction=0) / returns.var(correction=0)
    return (1 - unexplained).nan_to_num(0).clamp(min=-1)


def parameter_group(name: str) -> int:
    """Sort a parameter into the critic (0), the policy (1), or the policy's Gaussian head (2)."""
    return name.startswith("policy.") + name.startswith(("policy.mean.", "policy.log_std"))


class Targets(NamedTuple):
    """The columns of a minibatch that the loss needs, beside the networks' inputs."""

    continuous: Tensor
    discrete: Tensor
    proximal: Tensor  # log-probabilities at the start of the update
    behavior: Tensor  # and when the step was taken
    included: Tensor  # false for padding, and below MIN_IMPORTANCE_WEIGHT
    advantages: Tensor
    returns: Tensor


class PPO(Algorithm):
    """On-policy training with a clipped objective, GAE, and a correction for policy lag."""

    model_type = ActorCritic
    model: ActorCritic

    def __init__(self, inputs: AlgorithmInputs) -> None:
        super().__init__(inputs)
        assert isinstance(inputs.settings.hyperparameters, PPOHyperparameters)
        self.hyperparameters = inputs.settings.hyperparameters
        separate = set(self.model.separate_critic_parameters())
        named = list(self.model.named_parameters())
        self.optimizer = Adam([(n, p) for n, p in named if p not in separate], parameter_group)
        self.critic_optimizer = None
        if separate:
            self.critic_optimizer = Adam((name, p) for name, p in named if p in separate)
        self.update_size = self.hyperparameters.buffer_size
        self.steps_per_agent = max(8, sequence_length(inputs.settings.network_settings))
        self._window: deque[Fragment] = deque(maxlen=self.hyperparameters.buffers_per_update)
        self.shares_images = self._window.maxlen == 1  # kept buffers would fill Ray's object store
        self._log_std = [p for name, p in named if name == "policy.log_std"]  # if it has one
        self._learning_rates = torch.zeros(3)  # by `parameter_group`
        self._coefficients = torch.zeros(2)  # epsilon and beta
        self._run_gradient_step = CapturedStep(self._gradient_step)

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        """Run `num_epoch` epochs of gradient steps on the fragment, and on any kept buffers."""
        window, new = self._slide_window(fragment)
        buffer = self.prepare(window, new)
        steps, squash = buffer.steps, self.model.policy.squash
        with torch.no_grad():
            log_probs = buffer.evaluate_all(lambda batch: self._log_probs(steps, batch))
            proximal = buffer.pad_to_table(log_probs)
            weights = importance_weights(proximal - steps.log_probs)
            included = (weights >= MIN_IMPORTANCE_WEIGHT) & steps.valid.unsqueeze(1)
            decay = self.hyperparameters.lambd * self.signals.gammas * buffer.traces(weights)
            rewards = torch.cat([self.signals.rewards(t) for t in buffer.transitions(squash)])
            self.observe_rewards(rewards[new], steps.terminated[: buffer.count][new])
            rewards = rewards / self.signals.unit
        self._set_schedules(learned, metrics)

        stale_after = max(
            REESTIMATE_EVERY, math.ceil(buffer.minibatch_count / MAX_ESTIMATES_PER_EPOCH)
        )
        for index, batch in enumerate(buffer.minibatches(int(self.reuse))):
            if index % stale_after == 0:
                with torch.no_grad():
                    advantages, returns = self.compute_gae(buffer, rewards, decay, metrics)
                    if index == 0:  # before the critic has trained on these steps
                        explained = explained_variance(advantages[new], returns[new])
                        metrics.add(EXPLAINED_VARIANCE, explained)
                    advantages = standardized(advantages.mean(1, keepdim=True))  # over signals
                    advantages = buffer.pad_to_table(advantages) * weights
                taken = steps.continuous, steps.discrete
                columns = (
                    *taken,
                    proximal,
                    steps.log_probs,
                    included,
                    advantages,
                    buffer.pad_to_table(returns),
                )
            targets = Targets(*(column.index_select(0, batch.indices) for column in columns))
            self._run_gradient_step((self.with_critic_inputs(batch), targets), metrics)
            if self.signals.learns:
                rows = batch.indices
                learnable = rows if batch.valid is None else steps.without_padding(rows)
                self.signals.learn(buffer.raw.transitions(learnable, squash), metrics)
            self.on_progress()
        self._report_change(steps, batch, targets, metrics)
        self.train_cloning(learned, metrics)
        for log_std in self._log_std:
            log_std.detach().clamp_(max=math.log(MAX_DEVIATION * CLIP_RANGE))

    def evict(self) -> None:
        """Drop the kept buffers."""
        self._window.clear()

    def _slide_window(self, fragment: Fragment) -> tuple[Fragment, Rows]:
        """Join the fragment to the kept buffers. Also returns which of the rows are its own."""
        if self._window.maxlen == 1:
            self.is_warmed_up = True
            return fragment, ALL_ROWS
        self._window.append(fragment)
        self.is_warmed_up = len(self._window) == self._window.maxlen
        order = stitched_order(self._window)
        new = torch.from_numpy(np.flatnonzero(order >= len(order) - len(fragment)))
        return stitch(self._window, share_images=True), new.to(self.model.policy.device)

    def _gradient_step(self, inputs: tuple[Minibatch, Targets], metrics: Metrics) -> None:
        (batch, targets), (epsilon, beta) = inputs, self._coefficients
        distribution, value_loss = self.evaluate(batch, targets.returns, metrics)
        log_probs = distribution.log_probs(targets.continuous, targets.discrete)
        log_ratio = (log_probs - targets.proximal) * targets.included
        surrogate = clipped_surrogate(log_ratio, targets.advantages, epsilon)
        divergence = 0.5 * ((log_probs - targets.behavior) * targets.included).square()
        kl_weight = KL_WEIGHT * self.hyperparameters.buffers_per_update
        penalty = hinge_penalty(log_ratio, epsilon) + kl_weight * divergence
        objective = masked_mean(surrogate - penalty, batch.valid)
        entropy = masked_mean(distribution.entropy(), batch.valid)
        rates, max_norm = self._learning_rates, self.hyperparameters.max_grad_norm
        self.optimizer.minimize(value_loss - objective - beta * entropy, rates, max_norm)
        if self.critic_optimizer:
            critic_rate = rates[0] * self.model.critic_learning_rate_scale
            self.critic_optimizer.minimize(value_loss, critic_rate, max_norm)
        metrics.add("Losses/Policy Loss", objective.detach().abs())
        metrics.add("Policy/Entropy", entropy)

    def prepare(self, fragment: Fragment, new: Rows = ALL_ROWS) -> RolloutBuffer:
        """Move the fragment to the device, observe its `new` rows, and build the buffer."""
        policy = self.model.policy
        raw = StepTable.from_fragment(fragment, sequence_length(policy.settings), policy.device)
        for observations in raw.observations_in_parts(len(fragment), new):
            self.observe(observations)
        normalized = policy.normalizer(raw.observations)
        return RolloutBuffer(fragment, raw, normalized, self.settings, self.on_progress)

    def with_critic_inputs(self, batch: Minibatch) -> Minibatch:
        """Add what the critic needs of other rows, since a recorded step sees only its inputs."""
        return batch

    def compute_gae(
        self, buffer: RolloutBuffer, rewards: Tensor, decay: Tensor, metrics: Metrics
    ) -> tuple[Tensor, Tensor]:
        """Compute GAE advantages and returns, both [step, signal] (Schulman et al. 2016).

        `decay` is gamma * lambda * the next step's importance weight, and 0 where a trajectory
        ends.
        """
        values, next_values = buffer.evaluate_with_next(
            lambda batch: self.model.values(batch.observations, batch.memory)
        )
        self.signals.report(metrics, "Value Estimate", values)
        discounts = self.signals.discounts(buffer.steps.terminated[: buffer.count])
        td_errors = rewards + discounts * next_values - values
        advantages = discounted_sums(td_errors, decay, self.settings.time_horizon)
        return advantages, advantages + values

    def evaluate(
        self, batch: Minibatch, returns: Tensor, metrics: Metrics
    ) -> tuple[Distribution, Tensor]:
        """Return the policy's distribution, and the weighted value loss."""
        distribution, values = self.model(batch.observations, batch.memory, batch.action_mask)
        value_loss = squared_error(values, returns, batch.valid)
        self.signals.report_error(metrics, "Losses/Value Loss", value_loss)
        return distribution, 0.5 * value_loss

    def _log_probs(self, steps: StepTable, batch: Minibatch) -> Tensor:
        policy, indices = self.model.policy, batch.indices
        distribution: Distribution = policy(batch.observations, batch.memory, batch.action_mask)
        return distribution.log_probs(steps.continuous[indices], steps.discrete[indices])

    @torch.no_grad()
    def _report_change(
        self, steps: StepTable, batch: Minibatch, targets: Targets, metrics: Metrics
    ) -> None:
        """Report how far the update has moved the policy, as measured on one minibatch."""
        log_ratio = ((self._log_probs(steps, batch) - targets.proximal) * targets.included).clamp(
            -20, 20
        )
        change = log_ratio.expm1()
        divergence = (change - log_ratio).sum(1)  # Schulman's k3 estimator
        clipped = (change.abs() > self._coefficients[0]).float()
        metrics.add("Policy/Approximate KL", masked_mean(divergence, batch.valid))
        metrics.add("Policy/Clip Fraction", masked_mean(clipped, batch.valid))
        metrics.add("Policy/Gradient Norm", self.optimizer.gradient_norm())

    def _set_schedules(self, learned: int, metrics: Metrics) -> None:
        """Write this update's rates and coefficients into the tensors that a recording reads."""
        config, learning_rate, pace = (
            self.hyperparameters,
            self.learning_rate(learned),
            self.regret.pace(),
        )
        epsilon = self.scheduled(config.epsilon_schedule, config.epsilon, 0.1, learned)
        beta = self.scheduled(config.beta_schedule, config.beta, 1e-5, learned)
        self._learning_rates.copy_(learning_rate * torch.tensor([1, pace, pace * GAUSSIAN_RATE]))
        self._coefficients.copy_(torch.tensor([epsilon, beta]))
        metrics.add("Policy/Learning Rate", learning_rate)
        metrics.add("Policy/Pace", pace)
        metrics.add("Policy/Epsilon", epsilon)
        metrics.add("Policy/Beta", beta)
