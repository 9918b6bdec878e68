"""Behavioral cloning: supervised steps towards recorded play, between the algorithm's own."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from playfleet.core.learning import Demonstrations
from playfleet.core.policy import Squash
from playfleet.learning.backend.adam import Adam
from playfleet.learning.data.demonstrations import demonstrated_steps
from playfleet.learning.data.steps import mean_over
from playfleet.learning.metrics import Metrics
from playfleet.policy.body import memory_size, sequence_length
from playfleet.policy.distributions import Distribution, one_hot
from playfleet.policy.graph import CLIP_RANGE
from playfleet.policy.network import Policy
from playfleet.settings.behavior import BehaviorSettings


def cloning_losses(
    distribution: Distribution, squash: Squash, continuous: Tensor, discrete: Tensor
) -> Tensor:
    """[row]: a sample's mean squared error in the game's units, plus the mean cross-entropy."""
    losses = continuous.new_zeros(len(continuous))
    if distribution.gaussian:
        sample = distribution.gaussian.sample()
        # Unclipped, since a sample beyond the clip would have no gradient to bring it back.
        played = sample.tanh() if squash == "tanh" else sample / CLIP_RANGE
        losses = losses + (played - continuous).square().mean(1)
    if distribution.categorical:
        losses = losses - distribution.categorical.log_probs(discrete).mean(1)
    return losses


class Cloning(nn.Module):
    """Recordings hold no memory, so a sequence starts from what its forerunner last ended with."""

    memory: Tensor | None  # before each sequence, and a spare row after the last

    def __init__(
        self, policy: Policy, settings: BehaviorSettings, demonstrations: Demonstrations
    ) -> None:
        super().__init__()
        assert settings.behavioral_cloning is not None
        self._given = given = settings.behavioral_cloning
        self._learning_rate = settings.hyperparameters.learning_rate * given.strength
        self.optimizer = Adam(policy.named_parameters())

        length = sequence_length(policy.settings)
        self._steps = steps = demonstrated_steps(
            policy.spec, demonstrations[given.demo_path], length
        )
        # A player can press what the mask forbids, and that would make the loss 1e30.
        self._allowed = steps.allowed | one_hot(steps.discrete, policy.spec.actions).bool()
        self._sequences = steps.sequences(steps.begins.nonzero().squeeze(1), length)
        self._continued = steps.real[steps.following[self._sequences[:, -1:]]]
        count, size = len(self._sequences), memory_size(policy.settings)
        self.register_buffer("memory", torch.zeros(count + 1, size) if size else None)
        self._per_epoch = (
            max(given.samples_per_update // length, 1) if given.samples_per_update else count
        )
        batch_size = given.batch_size or settings.hyperparameters.batch_size
        self._per_batch = max(batch_size // length, 1)

    def learn(
        self, policy: Policy, learned: int, metrics: Metrics, on_progress: Callable[[], None]
    ) -> None:
        fading = 1 - learned / self._given.steps if self._given.steps else 1
        learning_rate = self._learning_rate * fading
        if learning_rate <= 0:
            return
        for _ in range(self._given.num_epoch or 3):
            drawn = torch.randperm(len(self._sequences), device=policy.device)[: self._per_epoch]
            for batch in drawn.tensor_split(max(len(drawn) // self._per_batch, 1)):
                loss = self._loss(policy, batch)
                self.optimizer.minimize(loss, learning_rate)
                metrics.add("Losses/Pretraining Loss", loss)
                on_progress()

    def _loss(self, policy: Policy, batch: Tensor) -> Tensor:
        steps, slots = self._steps, self._sequences[batch].flatten()
        before = None if self.memory is None else self.memory[batch]
        features, after = policy.body(policy.normalizer(steps.observe(slots)), before)
        if self.memory is not None:
            self.memory[batch + 1] = after.detach() * self._continued[batch]
        distribution = policy.distribution(features, self._allowed[slots])
        losses = cloning_losses(
            distribution, policy.squash, steps.continuous[slots], steps.discrete[slots]
        )
        return mean_over(losses, steps.real[slots])
