"""Curiosity (Pathak et al. 2017): rewards steps whose outcome is hard to predict.

The inverse model guesses the action from two encodings. That keeps in the encoding what the
agent can change, and the forward model's error in predicting it is the reward.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from playfleet.core.learning import Demonstrations
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.learning.backend.adam import Adam
from playfleet.learning.data.steps import Transitions
from playfleet.learning.metrics import Metrics
from playfleet.learning.signals.learned import LearnedSignal
from playfleet.policy.graph import CLIP_RANGE
from playfleet.policy.layers import Dense
from playfleet.settings.behavior import CuriositySettings

UNITS = 256
FORWARD_WEIGHT, INVERSE_WEIGHT = 2.0, 8.0


def forward_errors(predicted: Tensor, encoding: Tensor) -> Tensor:
    """Compute half the squared error [step] of the predicted next encoding (eq. 5)."""
    return 0.5 * (predicted - encoding).square().sum(1)


def inverse_errors(guess: Tensor, taken: Tensor, actions: ActionSpec) -> Tensor:
    """Compute the error [step] of the guessed action: squared error plus cross-entropy.

    Discrete branches are logits in `guess`, and one-hot in `taken`.
    """
    widths = [actions.continuous, *actions.branches]
    (continuous, *logits), (wanted, *choices) = guess.split(widths, 1), taken.split(widths, 1)
    errors: Tensor = (continuous - wanted).square().sum(1)
    for branch, choice in zip(logits, choices, strict=True):
        errors = errors - (branch.log_softmax(1) * choice).sum(1)
    return errors


class Curiosity(LearnedSignal):
    """The intrinsic curiosity module (ICM): an encoder, a forward and an inverse model."""

    episodic = False

    def __init__(
        self, spec: BehaviorSpec, settings: CuriositySettings, demonstrations: Demonstrations
    ) -> None:
        super().__init__(spec, settings, demonstrations)
        self.body = self.new_body(spec.sensors)
        size, actions = self.body.size, self.action_width
        self.inverse_hidden, self.inverse_out = Dense(2 * size, UNITS), Dense(UNITS, actions)
        self.forward_hidden, self.forward_out = Dense(size + actions, UNITS), Dense(UNITS, size)
        self.optimizer = Adam(self.named_parameters())
        self._max_reward = 1 / abs(self.strength) if self.strength else math.inf

    def observe(self, observations: list[Tensor]) -> None:
        """Update the encoder's normalizer."""
        self.normalizer.update(observations)

    def rewards(self, transitions: Transitions) -> Tensor:
        """Return the forward model's error: at most 1 after `strength`, and 0 while untrained."""
        errors = self._prediction_errors(*self._encode(transitions))
        return errors.clamp(max=self._max_reward) * (self.optimizer.steps > 0)

    def learn(self, transitions: Transitions, metrics: Metrics) -> None:
        """Train the encoder and both models on one minibatch."""
        before, taken, after = self._encode(transitions)
        errors = self._prediction_errors(before, taken, after)
        hidden = functional.silu(self.inverse_hidden(torch.cat([before, after], 1)))
        inverse_loss = inverse_errors(self.inverse_out(hidden), taken, self.actions).mean()
        forward_loss = errors.mean()
        self.optimizer.minimize(
            FORWARD_WEIGHT * forward_loss + INVERSE_WEIGHT * inverse_loss, self.learning_rate
        )
        metrics.add("Losses/Curiosity Forward Loss", forward_loss)
        metrics.add("Losses/Curiosity Inverse Loss", inverse_loss)
        metrics.add(
            "Policy/Curiosity Reward", errors.clamp(max=self._max_reward).mean() * self.strength
        )

    def _encode(self, transitions: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """The encoding before, the action, and the encoding after."""
        before, after = (
            self.body(self.normalizer(observations))[0]
            for observations in (transitions.observations, transitions.next_observations)
        )
        # The actions' scale sets the encoding's, and so the reward's. This is the scale of PPO's
        # samples, on which users have tuned `strength`.
        continuous = CLIP_RANGE * transitions.continuous
        return before, self.action_columns(continuous, transitions.discrete), after

    def _prediction_errors(self, before: Tensor, taken: Tensor, after: Tensor) -> Tensor:
        hidden = functional.silu(self.forward_hidden(torch.cat([before, taken], 1)))
        return forward_errors(self.forward_out(hidden), after)
