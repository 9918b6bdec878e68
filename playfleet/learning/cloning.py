"""Behavioral cloning: supervised training on demonstrations, between an algorithm's updates."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from playfleet.core.learning import Demonstrations
from playfleet.core.policy import Squash
from playfleet.learning.backend.adam import Adam
from playfleet.learning.backend.capture import CapturedStep
from playfleet.learning.data.demonstrations import demonstrated_steps
from playfleet.learning.data.steps import masked_mean
from playfleet.learning.metrics import Metrics
from playfleet.policy.body import memory_size, sequence_length
from playfleet.policy.distributions import Distribution, one_hot
from playfleet.policy.graph import CLIP_RANGE
from playfleet.policy.network import Policy
from playfleet.settings.behavior import BehaviorSettings


def cloning_losses(
    distribution: Distribution, squash: Squash, continuous: Tensor, discrete: Tensor
) -> Tensor:
    """Compute the loss [row]: a sampled action's mean squared error, plus the mean cross-entropy.

    Continuous actions are compared in the game's units.
    """
    losses = continuous.new_zeros(len(continuous))
    if distribution.gaussian:
        sample = distribution.gaussian.sample()
        # Unclipped, since a sample beyond the clip would have no gradient to bring it back.
        played = sample.tanh() if squash == "tanh" else sample / CLIP_RANGE
        losses = losses + (played - continuous).square().mean(1)
    if distribution.categorical:
        losses = losses - distribution.categorical.log_probs(discrete).mean(1)
    return losses


class BehavioralCloning(nn.Module):
    """Trains the policy to repeat the demonstrated actions, with an optimizer of its own.

    It runs after each PPO or POCA update, and after each of SAC's gradient steps. The policy is
    not a submodule, or it would be saved twice. Demonstrations hold no LSTM memory, so each
    sequence starts from the memory with which the one before it last ended.
    """

    memory: Tensor | None  # before each sequence, and a spare row after the last

    def __init__(
        self, policy: Policy, settings: BehaviorSettings, demonstrations: Demonstrations
    ) -> None:
        super().__init__()
        assert settings.behavioral_cloning is not None
        self._config = config = settings.behavioral_cloning
        self._first_rate = settings.hyperparameters.learning_rate * config.strength
        self._learning_rate = torch.zeros(())
        self._run_gradient_step = CapturedStep(partial(self._gradient_step, policy))
        self.optimizer = Adam(policy.named_parameters())
        if policy.spec.actions.continuous and isinstance(policy.log_std, nn.Parameter):
            nn.init.zeros_(policy.log_std)  # with demonstrations it needs less exploration

        length = sequence_length(policy.settings)
        self._steps = steps = demonstrated_steps(
            policy.spec, demonstrations[config.demo_path], length
        )
        # A player can press what the mask forbids, and that would make the loss 1e30.
        self._action_mask = steps.action_mask | one_hot(steps.discrete, policy.spec.actions).bool()
        self._sequences = steps.sequences(steps.sequence_start.nonzero().squeeze(1), length)
        self._continued = steps.valid[steps.next_index[self._sequences[:, -1:]]]
        count, size = len(self._sequences), memory_size(policy.settings)
        self.register_buffer("memory", torch.zeros(count + 1, size) if size else None)
        self._per_epoch = (
            max(config.samples_per_update // length, 1) if config.samples_per_update else count
        )
        batch_size = config.batch_size or settings.hyperparameters.batch_size
        self._per_batch = max(batch_size // length, 1)

    def learn(self, learned: int, metrics: Metrics, on_progress: Callable[[], None]) -> None:
        """Make `num_epoch` passes over the demonstrations, at a rate that decays over `steps`."""
        fading = 1 - learned / self._config.steps if self._config.steps else 1
        learning_rate = self._first_rate * fading
        if learning_rate <= 0:
            return
        self._learning_rate.fill_(learning_rate)
        count, device = len(self._sequences), self._sequences.device
        for _ in range(self._config.num_epoch or 3):
            drawn = torch.randperm(count, device=device)[: self._per_epoch]
            for batch in drawn.tensor_split(max(len(drawn) // self._per_batch, 1)):
                self._run_gradient_step(batch, metrics)
                on_progress()

    def _gradient_step(self, policy: Policy, batch: Tensor, metrics: Metrics) -> None:
        steps, indices = self._steps, self._sequences[batch].flatten()
        before = None if self.memory is None else self.memory[batch]
        features, after = policy.body(policy.normalizer(steps.observations_at(indices)), before)
        if self.memory is not None:
            self.memory[batch + 1] = after.detach() * self._continued[batch]
        distribution = policy.distribution(features, self._action_mask[indices])
        losses = cloning_losses(
            distribution, policy.squash, steps.continuous[indices], steps.discrete[indices]
        )
        loss = masked_mean(losses, steps.valid[indices])
        self.optimizer.minimize(loss, self._learning_rate)
        metrics.add("Losses/Pretraining Loss", loss)
