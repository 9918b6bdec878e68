"""Soft actor-critic with learned temperatures (Haarnoja et al. 2018, arXiv 1812.05905).

Discrete branches use exact expectations (Christodoulou 2019), and have a temperature each.

Targets look three steps ahead, as in DrQ-v2 (Yarats et al. 2021). With one step, Q's own small
errors are multiplied by 1 / (1 - gamma), and a policy that has solved a game follows them over the
edge: on `ball` it did so in most runs, with ML-Agents' formulation too.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor, nn

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import Fragment
from playfleet.learning.algorithms.base import Algorithm, AlgorithmInputs
from playfleet.learning.backend.adam import Adam
from playfleet.learning.backend.capture import CapturedStep
from playfleet.learning.data.replay_buffer import ReplayBuffer
from playfleet.learning.data.steps import StepTable, mean_over
from playfleet.learning.metrics import Metrics
from playfleet.policy.body import memory_size, sequence_length
from playfleet.policy.distributions import Distribution
from playfleet.policy.graph import FORBIDDEN
from playfleet.policy.layers import join
from playfleet.policy.twin_q import SoftActorCritic, TwinQ
from playfleet.settings.behavior import SACHyperparameters

LOOKAHEAD = 3

_WORK_PER_CALL = 4e9  # rows times weights; about a second on one core


def soft_values(q: Tensor, entropies: Tensor, temperatures: Tensor) -> Tensor:
    """[row, signal] from Q [twin, row, signal] and entropies [row, temperature] (eq. 3)."""
    return torch.minimum(*q) + (entropies * temperatures).sum(1, keepdim=True)


def temperature_losses(log_temperatures: Tensor, entropies: Tensor, targets: Tensor) -> Tensor:
    """[row]. A temperature falls while its entropy is above the target (eq. 18)."""
    return (log_temperatures * (entropies - targets).detach()).sum(1)


def lookahead_returns(rewards: Tensor, discounts: Tensor, real: Tensor, last: Tensor) -> Tensor:
    """[row, signal] from [row, step, signal]. Steps that are not `real` follow an episode's end."""
    returns = last
    for step in reversed(range(rewards.shape[1])):
        returns = (
            rewards[:, step].addcmul(discounts[:, step], returns).where(real[:, step], returns)
        )
    return returns


def updates_between(start: int, end: int, steps_per_update: float) -> int:
    """Exact at any count, and the same however the steps are split into calls."""
    ratio = Fraction(steps_per_update)
    return max(end // ratio - start // ratio, 0)


@dataclass(frozen=True, slots=True)
class _Appraisal:
    values: Tensor  # [row, signal]; soft
    entropies: Tensor  # [row, temperature]
    targets: Tensor  # for those


class SAC(Algorithm):
    model_type = SoftActorCritic
    model: SoftActorCritic
    steps_per_agent = 0

    def __init__(self, parts: AlgorithmInputs) -> None:
        super().__init__(parts)
        assert isinstance(parts.settings.hyperparameters, SACHyperparameters)
        self.hyperparameters = given = parts.settings.hyperparameters
        policy = self.model.policy
        self._actions, self._length = policy.spec.actions, sequence_length(policy.settings)

        # Q is the mean over branches, so their entropies count as a mean too.
        branches = len(self._actions.branches)
        shares = [1.0] * bool(self._actions.continuous) + [1 / max(branches, 1)] * branches
        self._shares = torch.tensor(shares)
        start = math.log(max(given.init_entcoef, 1e-10))
        self.log_temperatures = nn.Parameter(torch.full_like(self._shares, start))
        self.critic_optimizer = Adam(self.model.q.named_parameters())
        self.policy_optimizer = Adam(
            [*policy.named_parameters(), ("log_temperatures", self.log_temperatures)]
        )
        layout = StepTable.empty(policy.spec, memory_size(policy.settings), policy.device)
        self.replay = ReplayBuffer(layout, given.buffer_size, self._length)
        self._warm_up = max(given.batch_size, given.buffer_init_steps)
        self.update_size = self._chunk()
        self._learning_rate = torch.zeros(())
        self._step = CapturedStep(self._gradient_step, not self.signals.learns)

    def update(self, fragment: Fragment, learned: int, metrics: Metrics) -> None:
        given, policy = self.hyperparameters, self.model.policy
        new = StepTable.of(fragment, self._length, policy.device)
        self.observe([values[: len(fragment)] for values in new.observations])
        self.replay.add(fragment, new)
        starts, end = self.replay.starts(), learned + len(fragment)
        last = end >= self.settings.max_steps  # a run's last steps move the weights too
        if (self.replay.added < self._warm_up and not last) or not len(starts):
            return
        begin = max(learned, end - (self.replay.added - self._warm_up))
        learning_rate = self.learning_rate(learned)
        self._learning_rate.fill_(learning_rate)
        metrics.add("Policy/Learning Rate", learning_rate)

        def draw(batches: int) -> Tensor:
            """[batch, sequence]: first slots."""
            size = batches, given.batch_size // self._length
            return starts[torch.randint(len(starts), size, device=starts.device)]

        if self.signals.learns:
            steps = self.replay.steps
            for firsts in draw(updates_between(begin, end, given.reward_signal_steps_per_update)):
                slots = steps.sequences(firsts, self._length).flatten()
                self.signals.learn(steps.transitions(slots[steps.real[slots]], "tanh"), metrics)
                self.on_progress()
        for firsts in draw(max(updates_between(begin, end, given.steps_per_update), int(last))):
            self._step(firsts, metrics)
            self.on_progress()
            self.train_cloning(learned, metrics)
        self._report_temperatures(metrics)

    def evict(self) -> None:
        self.replay.evict()

    def save_replay(self) -> bytes | None:
        return self.replay.to_bytes() if self.hyperparameters.save_replay_buffer else None

    def resume(self, learned: int, replay: bytes | None) -> list[str]:
        """A trained critic would overfit a nearly empty buffer, so a part is refilled first."""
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

    def _gradient_step(self, firsts: Tensor, metrics: Metrics) -> None:
        model, steps, learning_rate = self.model, self.replay.steps, self._learning_rate
        slots = steps.sequences(firsts, self._length).flatten()
        recurrent = model.policy.settings.memory is not None
        memory, real = (steps.memory[firsts], steps.real[slots]) if recurrent else (None, None)
        observations = model.policy.normalizer(steps.observe(slots))
        temperatures = self.log_temperatures.detach().exp() * self._shares
        with torch.no_grad():
            targets = self._targets(firsts, memory, temperatures)

        features = model.q.encode(observations, memory)
        q = self._taken(model.q(features, steps.continuous[slots].tanh()), steps.discrete[slots])
        q1_loss, q2_loss = (0.5 * mean_over(errors, real) for errors in (q - targets).square())
        self.critic_optimizer.minimize(q1_loss + q2_loss, learning_rate)

        distribution = model.policy(observations, memory, steps.allowed[slots])
        now = self._appraise(model.q, features.detach(), distribution, temperatures)
        policy_loss = -mean_over(now.values, real)
        tuning = temperature_losses(self.log_temperatures, now.entropies, now.targets)
        self.policy_optimizer.minimize(policy_loss + mean_over(tuning, real), learning_rate)
        model.move_target(self.hyperparameters.tau)

        metrics.add("Losses/Q1 Loss", q1_loss)
        metrics.add("Losses/Q2 Loss", q2_loss)
        metrics.add("Losses/Policy Loss", policy_loss)
        with torch.no_grad():
            metrics.add("Policy/Entropy", mean_over(distribution.entropy(), real))
            self.signals.report(metrics, "Value", now.values)

    def _targets(self, firsts: Tensor, memory: Tensor | None, temperatures: Tensor) -> Tensor:
        """[row, signal]. An LSTM must pass a sequence's steps in order, and looks one ahead."""
        steps = self.replay.steps
        if memory is None:
            paths = steps.sequences(firsts, LOOKAHEAD + 1)
            taken, last = paths[:, :-1], self._values(paths[:, -1], None, temperatures)
        else:
            paths = steps.sequences(firsts, self._length + 1)
            values = self._values(paths.flatten(), memory, temperatures).unflatten(0, paths.shape)
            taken, last = paths[:, :-1].reshape(-1, 1), values[:, 1:].flatten(0, 1)
        transitions = steps.transitions(taken.flatten(), "tanh")
        rewards = self.signals.rewards(transitions).unflatten(0, taken.shape)
        discounts = self.signals.discounts(transitions.terminated).unflatten(0, taken.shape)
        return lookahead_returns(rewards, discounts, steps.real[taken].unsqueeze(2), last)

    def _values(self, slots: Tensor, memory: Tensor | None, temperatures: Tensor) -> Tensor:
        """[row, signal]: the soft values by the target networks."""
        policy, target, steps = self.model.policy, self.model.target, self.replay.steps
        observations = policy.normalizer(steps.observe(slots))
        distribution = policy(observations, memory, steps.allowed[slots])
        features = target.encode(observations, memory)
        return self._appraise(target, features, distribution, temperatures).values

    def _appraise(
        self, critic: TwinQ, features: Tensor, distribution: Distribution, temperatures: Tensor
    ) -> _Appraisal:
        """Samples the continuous actions, and takes the expectation over the discrete ones."""
        continuous, entropies, targets = features[:, :0], [], []
        if gaussian := distribution.gaussian:
            continuous, log_density = gaussian.sample_tanh()
            entropies.append(-log_density.unsqueeze(1))
            targets.append(torch.full_like(entropies[0], -self._actions.continuous))
        q = critic(features, continuous)
        if categorical := distribution.categorical:
            chances = categorical.table.exp().unsqueeze(1)
            q = (self.model.policy.branches.grid(q) * chances).sum(4)
            entropies.append(categorical.entropies())
            # Counting only allowed actions keeps the target within reach under any mask.
            targets.append(0.2 * (categorical.table > FORBIDDEN / 2).sum(2).log())
        entropy = join(entropies)
        return _Appraisal(soft_values(q.mean(3), entropy, temperatures), entropy, join(targets))

    def _taken(self, q: Tensor, discrete: Tensor) -> Tensor:
        """[twin, row, signal]: Q of the actions that were taken."""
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

    def _chunk(self) -> int:
        """Enough steps to make a call worth its cost, and few enough to keep the policy fresh."""
        given, sensors = self.hyperparameters, self.model.policy.spec.sensors
        reused = sum(math.prod(s.shape) for s in sensors if len(s.shape) > 1)  # pixels, entities
        work = given.batch_size * (sum(p.numel() for p in self.model.parameters()) + 300 * reused)
        gradient_steps = min(max(_WORK_PER_CALL / work, 8), 64)
        return max(min(round(gradient_steps * given.steps_per_update), given.buffer_size // 2), 1)
