"""The base class of reward signals, and the set of signals that an algorithm works with."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from playfleet.core.learning import Demonstrations
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.backend.capture import CapturedStep
from playfleet.learning.data.steps import Transitions
from playfleet.learning.metrics import Metrics
from playfleet.learning.reward_statistics import RewardMoments
from playfleet.settings.behavior import RewardSignalSettings


class RewardSignal(nn.Module):
    """One source of reward, with a value head and a discount of its own.

    It is built with the learner's device as torch's default. Whatever is in its `state_dict`, an
    `Adam` included, is saved, resumed and rolled back for it.
    """

    episodic = True  # if not, its value is bootstrapped across terminations
    learns = False

    def __init__(
        self, spec: BehaviorSpec, settings: RewardSignalSettings, demonstrations: Demonstrations
    ) -> None:
        super().__init__()
        self.gamma, self.strength = settings.gamma, settings.strength

    def observe(self, observations: list[Tensor]) -> None:
        """Update any normalizer. Called once with each new step, before its reward is computed."""

    def rewards(self, transitions: Transitions) -> Tensor:
        """Compute rewards [step], not yet multiplied by `strength`. Called without gradients."""
        raise NotImplementedError

    def learn(self, transitions: Transitions, metrics: Metrics) -> None:
        """Take one gradient step on a minibatch of the policy's steps. Needs `learns = True`."""


class Signals(nn.Module):
    """A behavior's signals, in the order of its value heads.

    The critics learn in a `unit` of their own. All signals share it, so `strength` still weighs
    them against each other.
    """

    gammas: Tensor
    episodic: Tensor
    unit: Tensor  # the game's reward that counts as 1 for the critics

    def __init__(self, signals: Mapping[str, RewardSignal]) -> None:
        super().__init__()
        self._signals = list(signals.values())
        self.titles = [name.capitalize() for name in signals]  # as TensorBoard tags spell them
        self.learns = any(signal.learns for signal in self._signals)
        for name, signal in signals.items():
            self.add_module(name, signal)
        gammas, episodic = zip(*((s.gamma, s.episodic) for s in self._signals), strict=True)
        self.register_buffer("gammas", torch.tensor(gammas), persistent=False)
        self.register_buffer("episodic", torch.tensor(episodic), persistent=False)
        self.register_buffer("unit", torch.ones(()))
        self.moments = nn.ModuleDict({name: RewardMoments() for name in signals})
        self._run_gradient_steps = CapturedStep(self._gradient_steps)

    def observe(self, observations: list[Tensor]) -> None:
        """Pass new raw observations to every signal."""
        for signal in self._signals:
            signal.observe(observations)

    @torch.no_grad()
    def rewards(self, transitions: Transitions) -> Tensor:
        """Compute rewards [step, signal] in the game's units, each times its `strength`."""
        return torch.stack([s.rewards(transitions) * s.strength for s in self._signals], 1)

    def discounts(self, terminated: Tensor) -> Tensor:
        """Return discounts [step, signal]: gamma, or 0 where an episodic signal terminates."""
        return self.gammas * ~(terminated.unsqueeze(1) & self.episodic)

    def measure(self, rewards: Tensor, terminated: Tensor) -> tuple[float, float]:
        """Count new steps' rewards [step, signal]. Returns a typical reward, and a typical return.

        Both are root mean squares, over all signals and all steps so far, in the game's units.
        """
        squares, discounts = [], self.discounts(terminated)
        for index, moments in enumerate(self.moments.values()):
            assert isinstance(moments, RewardMoments)
            moments.update(rewards[:, index], discounts[:, index])
            squares.append(moments.mean_squares())
        reward, discounted_return = torch.stack(squares).sum(0).sqrt().tolist()
        return reward, discounted_return

    def learn(self, transitions: Transitions, metrics: Metrics) -> None:
        """Take one gradient step for each signal that learns."""
        self._run_gradient_steps(transitions, metrics)

    def report_error(self, metrics: Metrics, tag: str, squared_error: Tensor) -> None:
        """Record a critic's squared error, in the game's units."""
        metrics.add(tag, squared_error.detach() * self.unit.square())

    def report(self, metrics: Metrics, quantity: str, values: Tensor) -> None:
        """Record the critics' `values` [step, signal] as `Policy/SIGNAL QUANTITY`.

        Each is a mean, in the game's units.
        """
        for title, mean in zip(self.titles, values.mean(0) * self.unit, strict=True):
            metrics.add(f"Policy/{title} {quantity}", mean)

    def _gradient_steps(self, transitions: Transitions, metrics: Metrics) -> None:
        for signal in self._signals:
            if signal.learns:
                signal.learn(transitions, metrics)
