"""Posthumous credit assignment (Cohen et al. 2022): PPO with one critic for a whole group."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from playfleet.core.arrays import Ints
from playfleet.core.fragment import End, Fragment
from playfleet.learning.algorithms.ppo import PPO, discounted_sums
from playfleet.learning.data.rollout_buffer import Minibatch, RolloutBuffer
from playfleet.learning.data.steps import squared_error
from playfleet.learning.metrics import Metrics
from playfleet.policy.distributions import Distribution, one_hot, squash
from playfleet.policy.group_critic import GroupActorCritic

NOBODY = -1


def members_of(fragment: Fragment) -> Ints:
    """[step, member]: each step, then its groupmates' steps of the same exchange, then NOBODY."""
    rows = np.arange(len(fragment))
    groups = np.where(fragment.groups > 0, fragment.groups, -1 - rows)
    keys = np.stack([groups, fragment.teams, fragment.exchanges])
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.concatenate([[True], np.diff(keys[:, order]).any(0)]))
    sizes = np.diff(starts, append=len(rows))
    start, size = (np.repeat(values, sizes)[:, None] for values in (starts, sizes))
    turn = np.arange(sizes.max())
    members = np.empty((len(rows), len(turn)), np.int64)
    members[order] = np.where(
        turn < size, order[start + (rows[:, None] - start + turn) % size], NOBODY
    )
    return members


class POCA(PPO):
    recordable = False  # its critic looks up groupmates in each update's own steps
    model_type = GroupActorCritic  # type: ignore[assignment]
    model: GroupActorCritic  # type: ignore[assignment]

    def prepare(self, fragment: Fragment) -> RolloutBuffer:
        """Groupmates share their rewards, and only the last one's termination is final."""
        members = members_of(fragment)
        present, terminated = members != NOBODY, fragment.ends == End.TERMINATED
        surviving = present & ~terminated[members]
        shared = replace(
            fragment,
            rewards=np.where(present, fragment.rewards[members], 0).sum(1, np.float32),
            ends=np.where(terminated & surviving.any(1), np.uint8(End.TRUNCATED), fragment.ends),
        )
        buffer = super().prepare(shared)
        self._steps = buffer.steps

        # A successor's group is what followed each survivor, so the dead share in what comes after.
        last, following = fragment.ends != End.NONE, buffer.steps.following.numpy(force=True)
        survivors = np.where(surviving[last], following[members[last]], NOBODY)
        self._members = torch.from_numpy(np.concatenate([members, survivors]))
        self._members = self._members.to(self.model.policy.device)
        self.model.group_critic.largest.clamp_(min=members.shape[1])
        return buffer

    def estimate(
        self, buffer: RolloutBuffer, rewards: Tensor, carry: Tensor, metrics: Metrics
    ) -> tuple[Tensor, Tensor]:
        """The advantage is the TD(lambda) return less the counterfactual baseline."""
        now, after = buffer.measure_before_and_after(self._critic)
        values, baselines = now.unbind(1)
        self.signals.report(metrics, "Value Estimate", values)
        self.signals.report(metrics, "Baseline Estimate", baselines)
        discounts = self.signals.discounts(buffer.steps.terminated[: buffer.count])
        errors = rewards + discounts * after[:, 0] - values
        returns = values + discounted_sums(errors, carry, self.settings.time_horizon)
        return returns - baselines, returns

    def evaluate(
        self, batch: Minibatch, returns: Tensor, metrics: Metrics
    ) -> tuple[Distribution, Tensor]:
        values, baselines = self._critic(batch).unbind(1)
        value_loss = squared_error(values, returns, batch.real)
        baseline_loss = squared_error(baselines, returns, batch.real)
        metrics.add("Losses/Value Loss", value_loss)
        metrics.add("Losses/Baseline Loss", baseline_loss)
        distribution = self.model.policy(batch.observations, batch.memory, batch.allowed)
        return distribution, 0.5 * (value_loss + 0.5 * baseline_loss)

    def _critic(self, batch: Minibatch) -> Tensor:
        steps, policy, members = self._steps, self.model.policy, self._members[batch.slots]
        absent = members == NOBODY
        slots = torch.where(absent, batch.slots.unsqueeze(1), members).flatten()
        continuous = squash(steps.continuous[slots], policy.squash)
        actions = torch.cat([continuous, one_hot(steps.discrete[slots], policy.spec.actions)], 1)
        estimates: Tensor = self.model.group_critic(
            steps.observe(slots), actions, absent.float(), batch.memory
        )
        return estimates
