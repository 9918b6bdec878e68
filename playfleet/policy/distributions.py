"""Action distributions in plain math. `torch.distributions` costs more than a small network."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.core.policy import Squash
from playfleet.core.specs import ActionSpec
from playfleet.policy.graph import CLIP_RANGE, FORBIDDEN, branch_grid
from playfleet.policy.layers import join

_LOG_SQRT_TAU = 0.5 * math.log(math.tau)


def squash(sample: Tensor, kind: Squash) -> Tensor:
    """Map a sampled action to the game's units, from -1 to 1."""
    return sample.tanh() if kind == "tanh" else sample.clamp(-CLIP_RANGE, CLIP_RANGE) / CLIP_RANGE


def one_hot(discrete: Tensor, actions: ActionSpec) -> Tensor:
    """Encode choices [row, branch] as one-hot columns [row, sum of branches]."""
    columns = [
        discrete[:, branch, None] == torch.arange(size, device=discrete.device)
        for branch, size in enumerate(actions.branches)
    ]
    return (join(columns) if columns else discrete).float()


@dataclass(frozen=True, slots=True)
class Gaussian:
    """A diagonal normal distribution over continuous actions."""

    mean: Tensor  # [row, size]
    log_std: Tensor  # [row or 1, size]

    def log_probs(self, sample: Tensor) -> Tensor:
        """Return the log-density [row, size] of each dimension."""
        noise = (sample - self.mean) / self.log_std.exp()
        return torch.addcmul(-_LOG_SQRT_TAU - self.log_std, noise, noise, value=-0.5)

    def entropy(self) -> Tensor:
        """Return the entropy [row or 1] as a mean over dimensions, which `beta` is tuned for."""
        return self.log_std.mean(1) + (0.5 + _LOG_SQRT_TAU)

    def sample(self) -> Tensor:
        """Draw a reparameterized sample, through which gradients flow."""
        return torch.addcmul(self.mean, self.log_std.exp(), torch.randn_like(self.mean))

    def sample_tanh(self) -> tuple[Tensor, Tensor]:
        """Draw a squashed sample with its joint log-density (Haarnoja et al. 2018, appendix C)."""
        noise = torch.randn_like(self.mean)
        sample = torch.addcmul(self.mean, self.log_std.exp(), noise)
        # log(1 - tanh(x)^2) is 2 (log 2 + x - softplus(2x)), which does not underflow.
        log_slope = sample - functional.softplus(2 * sample)
        constant = -0.5 * noise.square() - (_LOG_SQRT_TAU + 2 * math.log(2))
        return sample.tanh(), (constant - self.log_std.add(log_slope, alpha=2)).sum(1)


@dataclass(frozen=True, slots=True)
class Categorical:
    """Independent categorical distributions, one for each discrete branch."""

    table: Tensor  # [row, branch, choice]: log-probabilities, hugely negative where masked

    def log_probs(self, choices: Tensor) -> Tensor:
        """Return the log-probability [row, branch] of each choice."""
        return self.table.gather(2, choices.unsqueeze(2)).squeeze(2)

    def entropies(self) -> Tensor:
        """Return the entropy [row, branch] of each branch."""
        return -(self.table.exp() * self.table).sum(2)


@dataclass(frozen=True, slots=True)
class Distribution:
    """An action distribution with independent heads: continuous dimensions, then branches."""

    gaussian: Gaussian | None
    categorical: Categorical | None

    def log_probs(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        """Return the log-probability [row, head] of each part of an action."""
        heads = [self.gaussian.log_probs(continuous)] if self.gaussian else []
        return join([*heads, self.categorical.log_probs(discrete)] if self.categorical else heads)

    def entropy(self) -> Tensor:
        """Return [row or 1]: the mean over continuous dimensions, plus the sum over branches."""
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
        columns, valid = branch_grid(sizes)
        self._even = len(set(sizes)) == 1
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.int64), persistent=False)
        self.register_buffer("padding", ~torch.tensor(valid, dtype=torch.bool), persistent=False)

    def grid(self, joined: Tensor) -> Tensor:
        """Reshape [..., sum of branches] to [..., branch, choice]. Padding repeats a value."""
        return joined.unflatten(-1, self.columns.shape) if self._even else joined[..., self.columns]

    def categorical(self, logits: Tensor, action_mask: Tensor) -> Categorical:
        """Apply the action mask to the logits, and normalize each branch."""
        grid = self.grid(logits.where(action_mask, FORBIDDEN))
        if not self._even:
            grid = grid.masked_fill(self.padding, 2 * FORBIDDEN)  # below even a masked action
        return Categorical(grid.log_softmax(2))
