"""Proximal policy optimization (Schulman et al. 2017), decoupled (Hilton et al. 2021).

Steps are collected while the previous update runs, so the weights that acted are a little old.
The clip is therefore centred on the policy at the start of the update, the proximal one, and
each step is weighted by how much likelier that policy finds its action.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from playfleet.core.fragment import End, Fragment
from playfleet.learning.adam import Adam
from playfleet.learning.algorithm import Algorithm, Parts
from playfleet.learning.metrics import Metrics
from playfleet.learning.steps import Steps, mean_over
from playfleet.policy.body import sequence_length
from playfleet.policy.distributions import Distribution
from playfleet.policy.models import ActorCritic
from playfleet.settings.behavior import PPOHyperparameters

MOST_WEIGHT = 2.0  # truncates the importance weights
_SWEEP_ROWS = 2048  # in each pass without gradients, unless the batch is larger


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """The pessimistic objective (Schulman et al. 2017, eq. 7) for each row and head."""
    ratio = log_ratio.exp()
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)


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


@dataclass(frozen=True, slots=True)
class Buffer:
    """The steps of one update."""

    raw: Steps
    steps: Steps  # with normalized observations
    count: int  # of real steps, which take the first slots
    sequences: Tensor  # [sequence, length + 1] slots; the last column is what followed
    traced: Tensor  # [step]; the next slot continues its trajectory within the time horizon


@dataclass(frozen=True, slots=True)
class Minibatch:
    slots: Tensor  # its sequences, end to end
    observations: list[Tensor]
    allowed: Tensor
    memory: Tensor | None  # before each sequence
    real: Tensor | None  # which slots are not padding; None without memory


Measure = Callable[[Minibatch], Tensor]


class PPO(Algorithm):
    model_type = ActorCritic
    model: ActorCritic

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts)
        assert isinstance(parts.settings.hyperparameters, PPOHyperparameters)
        self.hyperparameters = parts.settings.hyperparameters
        self.optimizer = Adam(self.model.named_parameters())
        self.recurrent = parts.settings.network_settings.memory is not None
        self.length = sequence_length(parts.settings.network_settings)
        self.update_size = self.hyperparameters.buffer_size
        self.steps_per_agent = max(8, self.length)
        self._sweep_rows = max(_SWEEP_ROWS, self.hyperparameters.batch_size)

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        given = self.hyperparameters
        learning_rate = self.learning_rate(learned)
        epsilon = self.scheduled(given.epsilon_schedule, given.epsilon, 0.1, learned)
        beta = self.scheduled(given.beta_schedule, given.beta, 1e-5, learned)
        metrics.add("Policy/Learning Rate", learning_rate)
        metrics.add("Policy/Epsilon", epsilon)
        metrics.add("Policy/Beta", beta)

        buffer = self.prepare(fragment)
        steps, squash = buffer.steps, self.model.policy.squash
        with torch.no_grad():
            proximal = self.measure_steps(buffer, lambda batch: self._log_probs(steps, batch))
            proximal = _to_slots(proximal, steps)
            weights = (proximal - steps.log_probs).exp().clamp(max=MOST_WEIGHT)
            rewards = self._rewards(buffer)
            advantages, returns = self.estimate(buffer, rewards, metrics)
            advantages = _to_slots(standardized(advantages.mean(1)).unsqueeze(1), steps) * weights
            returns = _to_slots(returns, steps)

        minibatches = max(len(buffer.sequences) // (given.batch_size // self.length), 1)
        for _ in range(given.num_epoch):
            shuffled = buffer.sequences[torch.randperm(len(buffer.sequences)), :-1]
            for sequences in shuffled.tensor_split(minibatches):
                batch = self.minibatch(steps, sequences)
                slots, real = batch.slots, batch.real
                distribution, value_loss = self.evaluate(buffer, batch, returns[slots], metrics)
                log_probs = distribution.log_probs(steps.continuous[slots], steps.discrete[slots])
                log_ratio = log_probs - proximal[slots]
                if real is not None:
                    log_ratio = log_ratio * real.unsqueeze(1)
                objective = mean_over(
                    clipped_surrogate(log_ratio, advantages[slots], epsilon), real
                )
                entropy = mean_over(distribution.entropy(), real)
                loss = value_loss.sub(objective).sub(entropy, alpha=beta)
                self.optimizer.minimize(loss, learning_rate)

                metrics.add("Losses/Policy Loss", objective.detach().abs())
                metrics.add("Policy/Entropy", entropy)
                if self.signals.learns:
                    learnable = slots if real is None else slots[real]
                    self.signals.learn(buffer.raw.transitions(learnable, squash), metrics)
                self.on_progress()
        self.train_auxiliaries(learned, metrics)

    def prepare(self, fragment: Fragment) -> Buffer:
        policy, count = self.model.policy, len(fragment)
        raw = Steps.of(fragment, self.length, policy.device)
        self.observe([values[:count] for values in raw.observations])
        traced = (fragment.ends == End.NONE) & (
            (fragment.ages + 1) % self.settings.time_horizon != 0
        )
        return Buffer(
            raw=raw,
            steps=replace(raw, observations=policy.normalizer(raw.observations)),
            count=count,
            sequences=raw.sequences(raw.begins.nonzero().squeeze(1), self.length + 1),
            traced=torch.from_numpy(traced).to(policy.device),
        )

    def estimate(self, buffer: Buffer, rewards: Tensor, metrics: Metrics) -> tuple[Tensor, Tensor]:
        """Advantages and returns, both [step, signal] (Schulman et al. 2016)."""
        values, next_values = self.values_before_and_after(
            buffer, lambda batch: self.model.values(batch.observations, batch.memory)
        )
        self.signals.report(metrics, "Value Estimate", values)
        discounts = self.signals.discounts(buffer.steps.terminated[: buffer.count])
        advantages = self.traced_sums(buffer, rewards + discounts * next_values - values)
        return advantages, advantages + values

    def evaluate(
        self, buffer: Buffer, batch: Minibatch, returns: Tensor, metrics: Metrics
    ) -> tuple[Distribution, Tensor]:
        """The policy's distribution, and the critic's share of the loss."""
        distribution, values = self.model(batch.observations, batch.memory, batch.allowed)
        value_loss = mean_over(functional.mse_loss(values, returns, reduction="none"), batch.real)
        metrics.add("Losses/Value Loss", value_loss)
        return distribution, 0.5 * value_loss

    def traced_sums(self, buffer: Buffer, errors: Tensor) -> Tensor:
        carry = self.hyperparameters.lambd * self.signals.gammas * buffer.traced.unsqueeze(1)
        return discounted_sums(errors, carry, self.settings.time_horizon)

    def minibatch(self, steps: Steps, sequences: Tensor) -> Minibatch:
        slots = sequences.flatten()
        return Minibatch(
            slots=slots,
            observations=steps.observe(slots),
            allowed=steps.allowed[slots],
            memory=steps.memory[sequences[:, 0]] if self.recurrent else None,
            real=steps.real[slots] if self.recurrent else None,
        )

    def sweep(self, steps: Steps, sequences: Tensor, measure: Measure) -> Tensor:
        """[sequence, length, ...]: `measure` of every slot, taken in parts to bound the memory."""
        parts = []
        for part in sequences.split(self._sweep_rows // self.length):
            parts.append(measure(self.minibatch(steps, part)))
            self.on_progress()
        return torch.unflatten(torch.cat(parts), 0, sequences.shape)

    def measure_steps(self, buffer: Buffer, measure: Measure) -> Tensor:
        """[step, ...]"""
        sequences = buffer.sequences[:, :-1]
        return self.sweep(buffer.steps, sequences, measure)[buffer.steps.real[sequences]]

    def values_before_and_after(self, buffer: Buffer, measure: Measure) -> tuple[Tensor, Tensor]:
        """[step, ...] twice: `measure` of each step's observation, and of what followed it."""
        steps = buffer.steps
        if self.recurrent:
            values = self.sweep(steps, buffer.sequences, measure)
            real = steps.real[buffer.sequences[:, :-1]]
            return values[:, :-1][real], values[:, 1:][real]
        every_slot = torch.arange(len(steps.real), device=steps.real.device).unsqueeze(1)
        values = self.sweep(steps, every_slot, measure).squeeze(1)
        return values[: buffer.count], values[steps.following[: buffer.count]]

    def _log_probs(self, steps: Steps, batch: Minibatch) -> Tensor:
        distribution: Distribution = self.model.policy(
            batch.observations, batch.memory, batch.allowed
        )
        return distribution.log_probs(steps.continuous[batch.slots], steps.discrete[batch.slots])

    def _rewards(self, buffer: Buffer) -> Tensor:
        """[step, signal]"""
        slots = torch.arange(buffer.count, device=buffer.traced.device).split(self._sweep_rows)
        squash = self.model.policy.squash
        return torch.cat([self.signals.rewards(buffer.raw.transitions(s, squash)) for s in slots])


def _to_slots(values: Tensor, steps: Steps) -> Tensor:
    """[step, column] to [slot, column], with zeros for the slots that hold no step."""
    return functional.pad(values, (0, 0, 0, len(steps.real) - len(values)))
