"""Adversarial imitation (Ho and Ermon 2016): rewards steps that pass for recorded ones.

`use_vail` limits what the discriminator can know of a step (Peng et al. 2019).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.learning import Demonstrations
from playfleet.core.specs import BehaviorSpec, SensorSpec
from playfleet.learning.backend.adam import Adam
from playfleet.learning.data.demonstrations import demonstrated_steps
from playfleet.learning.data.steps import StepTable, Transitions
from playfleet.learning.metrics import Metrics
from playfleet.learning.signals.learned import LearnedSignal
from playfleet.policy.layers import Dense, as_floats
from playfleet.settings.behavior import GAILSettings

PENALTY_WEIGHT = 10.0
LATENTS, DIVERGENCE_TARGET, BETA_STEP = 128, 0.5, 5e-4
MAX_REWARD = -math.log(1e-7)


def imitation_rewards(logits: Tensor) -> Tensor:
    """Compute -log(1 - D), where D = sigmoid(logit) is the chance that a step is the expert's."""
    return functional.softplus(logits).clamp(max=MAX_REWARD)


def discriminator_loss(policy_logits: Tensor, expert_logits: Tensor) -> Tensor:
    """Compute the binary cross-entropy, -log(1 - D(policy)) - log D(expert)."""
    return functional.softplus(policy_logits).mean() + functional.softplus(-expert_logits).mean()


def gradient_penalty(estimates: Tensor, inputs: list[Tensor]) -> Tensor:
    """Compute a one-sided penalty on input gradients with a norm above 1 (Petzka et al. 2018).

    A two-sided penalty would steepen the discriminator's first random guess, right or wrong.
    """
    gradients = torch.autograd.grad(estimates.sum(), inputs, create_graph=True)
    squares = torch.stack([gradient.flatten(1).square().sum(1) for gradient in gradients]).sum(0)
    return ((squares + 1e-7).sqrt() - 1).relu().square().mean()


def divergence(means: Tensor, deviation: Tensor) -> Tensor:
    """Compute twice the mean KL divergence from the unit normal, which ML-Agents holds at 0.5."""
    variance = deviation.square()
    return (means.square() + variance - variance.log() - 1).sum(1).mean()


class VariationalBottleneck(nn.Module):
    """VAIL's variational bottleneck: a noisy latent layer whose KL divergence is constrained."""

    beta: Tensor  # the divergence's weight, which rises while that is above its target

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = Dense(inputs, LATENTS, gain=0.1)
        self.deviation = nn.Parameter(torch.ones(LATENTS))
        self.register_buffer("beta", torch.zeros(()))

    def constrain(self, means: Tensor, metrics: Metrics) -> Tensor:
        """Update beta by one step, and return the constraint's term of the loss."""
        measured = divergence(means, self.deviation)
        excess = measured - DIVERGENCE_TARGET
        beta = (self.beta + BETA_STEP * excess.detach()).clamp(min=0)
        self.beta.copy_(beta)
        metrics.add("Losses/GAIL KL Loss", measured)
        metrics.add("Policy/GAIL Beta", beta)
        return beta * excess


class GAIL(LearnedSignal):
    """A discriminator between the policy's steps and the demonstrations, used as a reward."""

    def __init__(
        self, spec: BehaviorSpec, settings: GAILSettings, demonstrations: Demonstrations
    ) -> None:
        super().__init__(spec, settings, demonstrations)
        self._use_actions = settings.use_actions
        self._expert: StepTable = demonstrated_steps(spec, demonstrations[settings.demo_path])
        self._expert_count = int(self._expert.valid.sum())
        # The expert's moments, unlike the policy's, hold still while the discriminator learns.
        self.normalizer.update([part[: self._expert_count] for part in self._expert.observations])

        sensors = list(spec.sensors)
        if settings.use_actions:
            sensors.append(SensorSpec("action", (self.action_width + 1,)))  # and the end flag
        self.body = self.new_body(sensors)
        self.bottleneck = VariationalBottleneck(self.body.size) if settings.use_vail else None
        self.head = Dense(LATENTS if settings.use_vail else self.body.size, 1, gain=0.28)
        self.optimizer = Adam(self.named_parameters())

    def rewards(self, transitions: Transitions) -> Tensor:
        """Reward each step by how much the discriminator takes it for the expert's."""
        return imitation_rewards(self.head(self._encode(self._inputs(transitions))).squeeze(1))

    def learn(self, transitions: Transitions, metrics: Metrics) -> None:
        """Train the discriminator on the minibatch and as many sampled expert steps."""
        played = self._inputs(transitions)
        recorded = self._draw_expert(len(transitions.rewards))
        encodings = self._encode([torch.cat(pair) for pair in zip(played, recorded, strict=True)])
        policy_logits, expert_logits = self._noisy_logits(encodings).chunk(2)
        classification_loss = discriminator_loss(policy_logits, expert_logits)
        penalty = PENALTY_WEIGHT * self._penalty_between(played, recorded)
        loss = classification_loss + penalty
        if self.bottleneck is not None:
            loss = loss + self.bottleneck.constrain(encodings, metrics)
        self.optimizer.minimize(loss, self.learning_rate)

        metrics.add("Losses/GAIL Loss", classification_loss)
        metrics.add("Policy/GAIL Grad Mag Loss", penalty)
        metrics.add("Policy/GAIL Policy Estimate", policy_logits.sigmoid().mean())
        metrics.add("Policy/GAIL Expert Estimate", expert_logits.sigmoid().mean())
        metrics.add("Policy/Gail Reward", imitation_rewards(policy_logits).mean() * self.strength)

    def _draw_expert(self, count: int) -> list[Tensor]:
        expert = self._expert
        indices = torch.randint(self._expert_count, (count,), device=expert.valid.device)
        return self._inputs(
            Transitions(
                observations=expert.observations_at(indices),
                next_observations=[],
                continuous=expert.continuous[indices],
                discrete=expert.discrete[indices],
                rewards=expert.rewards[indices],
                terminated=expert.terminated[indices],
            )
        )

    def _inputs(self, transitions: Transitions) -> list[Tensor]:
        inputs = [as_floats(values) for values in self.normalizer(transitions.observations)]
        if self._use_actions:
            taken = self.action_columns(transitions.continuous, transitions.discrete)
            inputs.append(torch.cat([taken, transitions.terminated.unsqueeze(1)], 1))
        return inputs

    def _encode(self, inputs: list[Tensor]) -> Tensor:
        features: Tensor = self.body(inputs)[0]
        return features if self.bottleneck is None else self.bottleneck.mean(features)

    def _noisy_logits(self, encodings: Tensor) -> Tensor:
        if self.bottleneck is not None:
            encodings = encodings + self.bottleneck.deviation * torch.randn_like(encodings)
        logits: Tensor = self.head(encodings)
        return logits.squeeze(1)

    def _penalty_between(self, played: list[Tensor], recorded: list[Tensor]) -> Tensor:
        share = torch.rand(len(played[0]), device=played[0].device)
        mixed = [
            ours.lerp(theirs, share.reshape(-1, *[1] * (ours.ndim - 1))).requires_grad_()
            for ours, theirs in zip(played, recorded, strict=True)
        ]
        return gradient_penalty(self._noisy_logits(self._encode(mixed)).sigmoid(), mixed)
