"""What is measured on a behavior's rewards: their size, and whether any are still missed."""

import torch
from torch import Tensor, nn

MAX_DISCOUNT = 0.999  # with a gamma of 1, the estimate of a return would be infinite
OUTLIER_RATIO = 30  # a lone reward counts as at most this many times the largest other one
MAX_REWARD = 1e9  # counting a larger one would turn all ordinary rewards into nothing

REGRET_STEPS = 2000  # older steps fade with this time constant
FULL_PACE_REGRET = 0.05


class RewardMoments(nn.Module):
    """One signal's running moments of single steps, over the whole run.

    Returns are estimated from these as if steps were independent. That needs no whole episodes,
    and keeps no state for each agent.
    """

    count: Tensor
    sums: Tensor  # of rewards, of their squares, and of discounts
    largest: Tensor  # the greatest magnitude that was counted

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("sums", torch.zeros(3, dtype=torch.float64))
        self.register_buffer("largest", torch.zeros((), dtype=torch.float64))

    def update(self, rewards: Tensor, discounts: Tensor) -> None:
        """Count new steps."""
        rewards = rewards.double()
        runner_up = torch.cat([rewards.abs(), self.largest.unsqueeze(0)]).topk(2).values[1]
        limit = OUTLIER_RATIO * torch.maximum(runner_up, self.largest)
        limit = limit.where(limit > 0, MAX_REWARD).clamp(max=MAX_REWARD)
        rewards = rewards.clamp(-limit, limit)
        self.largest.copy_(torch.maximum(self.largest, rewards.abs().max()))
        self.count += len(rewards)
        self.sums += torch.stack([rewards, rewards.square(), discounts.double()]).sum(1)

    def clear(self) -> None:
        """Forget all steps."""
        for moments in self.buffers():
            moments.zero_()

    def mean_squares(self) -> Tensor:
        """Return the mean square of one step's reward, and an estimate of a discounted return's."""
        mean, square, discount = self.sums / self.count
        discount = discount.clamp(max=MAX_DISCOUNT)
        variance = (square - mean.square()).clamp(min=0)
        of_returns = (mean / (1 - discount)).square() + variance / (1 - discount.square())
        return torch.stack([square, of_returns])


class Regret(nn.Module):
    """The share of recent steps that missed the largest reward so far, or were lost to an ending.

    In a game of survival a policy can miss none. Values are then the same wherever it goes, so
    their slope is only the critic's error, and a policy that follows it drifts until it fails.
    """

    best: Tensor
    recent: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("best", torch.zeros(()))
        self.register_buffer("recent", torch.ones(()))

    def update(self, rewards: Tensor, terminated: Tensor, gamma: Tensor) -> None:
        """Count new steps. A termination loses as many as the discount looks ahead."""
        self.best.copy_(torch.maximum(self.best, rewards.max()))
        if self.best > 0:  # otherwise the best may be to end the episode
            below = rewards < self.best * (1 - 1e-4)  # beyond rounding
            missed = (1 - rewards / self.best).clamp(min=1) * below  # a penalty counts in full
            missed = missed + terminated / (1 - gamma.clamp(max=MAX_DISCOUNT))
            self.recent.lerp_(missed.mean().clamp(max=1), min(len(rewards) / REGRET_STEPS, 1))

    def clear(self) -> None:
        """Forget all steps."""
        self.best.zero_()
        self.recent.fill_(1)

    def pace(self) -> float:
        """Return the factor on the policy's learning rate: 1, unless it misses next to nothing."""
        return min(float(self.recent) / FULL_PACE_REGRET, 1)
