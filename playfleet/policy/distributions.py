"""Action distributions in plain math. `torch.distributions` costs more than a small network."""

import math
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.policy import Squash
from playfleet.core.specs import ActionSpec
from playfleet.policy.graph import CLIP_RANGE, FORBIDDEN, branch_grid
from playfleet.policy.layers import join

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


def squash(sample: Tensor, kind: Squash) -> Tensor:
    """A sampled action in the game's units, from -1 to 1."""
    return sample.tanh() if kind == "tanh" else sample.clamp(-CLIP_RANGE, CLIP_RANGE) / CLIP_RANGE


def one_hot(discrete: Tensor, actions: ActionSpec) -> Tensor:
    """[row, branch] to [row, sum of branches]."""
    starts = discrete.new_tensor([0, *accumulate(actions.branches)][:-1])
    zeros = discrete.new_zeros(len(discrete), sum(actions.branches), dtype=torch.float32)
    return zeros.scatter_(1, discrete + starts, 1.0)


@dataclass(frozen=True, slots=True)
class Gaussian:
    mean: Tensor  # [row, size]
    log_std: Tensor  # [row or 1, size]

    def log_probs(self, sample: Tensor) -> Tensor:
        noise = (sample - self.mean) / self.log_std.exp()
        return torch.addcmul(-_LOG_SQRT_TAU - self.log_std, noise, noise, value=-0.5)

    def entropy(self) -> Tensor:
        """[row or 1]: the mean over dimensions, which is what `beta` is tuned for."""
        return self.log_std.mean(1) + (0.5 + _LOG_SQRT_TAU)

    def sample(self) -> Tensor:
        return torch.addcmul(self.mean, self.log_std.exp(), torch.randn_like(self.mean))

    def sample_tanh(self) -> tuple[Tensor, Tensor]:
        """A squashed sample and its joint log-density (Haarnoja et al. 2018, appendix C)."""
        noise = torch.randn_like(self.mean)
        sample = torch.addcmul(self.mean, self.log_std.exp(), noise)
        # log(1 - tanh(x)^2) is 2 (log 2 + x - softplus(2x)), which does not underflow.
        log_slope = sample - functional.softplus(2 * sample)
        constant = -0.5 * noise.square() - (_LOG_SQRT_TAU + 2 * math.log(2))
        return sample.tanh(), (constant - self.log_std.add(log_slope, alpha=2)).sum(1)


@dataclass(frozen=True, slots=True)
class Categorical:
    table: Tensor  # [row, branch, choice]: log-probabilities, hugely negative where forbidden

    def log_probs(self, choices: Tensor) -> Tensor:
        return self.table.gather(2, choices.unsqueeze(2)).squeeze(2)

    def entropies(self) -> Tensor:
        """[row, branch]"""
        return -(self.table.exp() * self.table).sum(2)


@dataclass(frozen=True, slots=True)
class Distribution:
    """Independent heads: each continuous dimension, and then each branch."""

    gaussian: Gaussian | None
    categorical: Categorical | None

    def log_probs(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        """[row, head]"""
        heads = [self.gaussian.log_probs(continuous)] if self.gaussian else []
        return join([*heads, self.categorical.log_probs(discrete)] if self.categorical else heads)

    def entropy(self) -> Tensor:
        """[row or 1]: the mean over continuous dimensions, plus the sum over branches."""
        parts = [self.gaussian.entropy()] if self.gaussian else []
        if self.categorical:
            parts.append(self.categorical.entropies().sum(1))
        return sum(parts[1:], parts[0])


class Branches(nn.Module):
    """Treats discrete branches of any sizes as one [branch, choice] grid."""

    columns: Tensor
    padding: Tensor

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        columns, real = branch_grid(sizes)
        self._even = len(set(sizes)) == 1
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64), persistent=False)
        self.register_buffer("padding", ~torch.tensor(real, dtype=torch.bool), persistent=False)

    def grid(self, joined: Tensor) -> Tensor:
        """[..., sum of branches] to [..., branch, choice]; padding repeats a real value."""
        return joined.unflatten(-1, self.columns.shape) if self._even else joined[..., self.columns]

    def categorical(self, logits: Tensor, allowed: Tensor) -> Categorical:
        grid = self.grid(logits.where(allowed, FORBIDDEN))
        if not self._even:
            grid = grid.masked_fill(self.padding, 2 * FORBIDDEN)  # below even a masked action
        return Categorical(grid.log_softmax(2))
