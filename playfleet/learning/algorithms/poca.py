"""Posthumous credit assignment (Cohen et al. 2022): PPO with one critic for a whole group."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from playfleet.core.arrays import Ints
from playfleet.core.fragment import End, Fragment
from playfleet.learning.algorithms.ppo import ALL_ROWS, PPO, Rows, discounted_sums
from playfleet.learning.data.rollout_buffer import Group, Minibatch, RolloutBuffer
from playfleet.learning.data.steps import squared_error
from playfleet.learning.metrics import Metrics
from playfleet.policy.distributions import Distribution, one_hot, squash
from playfleet.policy.group_critic import GroupActorCritic

NO_MEMBER = -1


def group_members(fragment: Fragment) -> Ints:
    """Index each step's group, as [step, member].

    A row holds the step itself, then its groupmates' steps of the same exchange, then NO_MEMBER.
    """
    rows = np.arange(len(fragment))
    groups = np.where(fragment.groups > 0, fragment.groups, -1 - rows)
    keys = np.stack([groups, fragment.teams, fragment.exchanges])
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.concatenate([[True], np.diff(keys[:, order]).any(0)]))
    sizes = np.diff(starts, append=len(rows))
    start, size = (np.repeat(values, sizes)[:, None] for values in (starts, sizes))
    offset = np.arange(sizes.max())
    members = np.empty((len(rows), len(offset)), np.int64)
    members[order] = np.where(
        offset < size, order[start + (rows[:, None] - start + offset) % size], NO_MEMBER
    )
    return members


class POCA(PPO):
    """PPO with a centralized critic and a counterfactual baseline for each member of a group."""

    model_type = GroupActorCritic  # type: ignore[assignment]
    model: GroupActorCritic  # type: ignore[assignment]

    def prepare(self, fragment: Fragment, new: Rows = ALL_ROWS) -> RolloutBuffer:
        """Build the buffer, with each group's rewards summed over its members.

        An agent that terminates while a groupmate lives on counts as truncated, so its value is
        bootstrapped from the survivors.
        """
        members = group_members(fragment)
        present, terminated = members != NO_MEMBER, fragment.ends == End.TERMINATED
        surviving = present & ~terminated[members]
        shared = replace(
            fragment,
            rewards=np.where(present, fragment.rewards[members], 0).sum(1, np.float32),
            ends=np.where(terminated & surviving.any(1), np.uint8(End.TRUNCATED), fragment.ends),
        )
        buffer = super().prepare(shared, new)
        self._steps = buffer.steps

        # A bootstrap row's group is the survivors' next observations: the posthumous credit.
        last, next_index = fragment.ends != End.NONE, buffer.steps.next_index.numpy(force=True)
        survivors = np.where(surviving[last], next_index[members[last]], NO_MEMBER)
        self._members = torch.from_numpy(np.concatenate([members, survivors]))
        self._members = self._members.to(self.model.policy.device)
        self.model.group_critic.largest.clamp_(min=members.shape[1])
        return buffer

    def with_critic_inputs(self, batch: Minibatch) -> Minibatch:
        """Add each row's group."""
        steps, policy, members = self._steps, self.model.policy, self._members[batch.indices]
        absent = members == NO_MEMBER
        indices = torch.where(absent, batch.indices.unsqueeze(1), members).flatten()
        continuous = squash(steps.continuous[indices], policy.squash)
        actions = torch.cat([continuous, one_hot(steps.discrete[indices], policy.spec.actions)], 1)
        return batch._replace(group=Group(steps.observations_at(indices), actions, absent.float()))

    def compute_gae(
        self, buffer: RolloutBuffer, rewards: Tensor, decay: Tensor, metrics: Metrics
    ) -> tuple[Tensor, Tensor]:
        """Return advantages and TD(lambda) returns. An advantage is return minus baseline."""
        now, after = buffer.evaluate_with_next(
            lambda batch: self._critic(self.with_critic_inputs(batch))
        )
        values, baselines = now.unbind(1)
        self.signals.report(metrics, "Value Estimate", values)
        self.signals.report(metrics, "Baseline Estimate", baselines)
        discounts = self.signals.discounts(buffer.steps.terminated[: buffer.count])
        td_errors = rewards + discounts * after[:, 0] - values
        returns = values + discounted_sums(td_errors, decay, self.settings.time_horizon)
        return returns - baselines, returns

    def evaluate(
        self, batch: Minibatch, returns: Tensor, metrics: Metrics
    ) -> tuple[Distribution, Tensor]:
        """Return the policy's distribution, and the weighted value and baseline losses."""
        values, baselines = self._critic(batch).unbind(1)
        value_loss = squared_error(values, returns, batch.valid)
        baseline_loss = squared_error(baselines, returns, batch.valid)
        self.signals.report_error(metrics, "Losses/Value Loss", value_loss)
        self.signals.report_error(metrics, "Losses/Baseline Loss", baseline_loss)
        distribution = self.model.policy(batch.observations, batch.memory, batch.action_mask)
        return distribution, 0.5 * (value_loss + 0.5 * baseline_loss)

    def _critic(self, batch: Minibatch) -> Tensor:
        assert batch.group
        estimates: Tensor = self.model.group_critic(*batch.group, batch.memory)
        return estimates
