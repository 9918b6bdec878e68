"""The distribution from which the engine samples, for every action type and modifier."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from playfleet.policy.distributions import Branches, Categorical, Gaussian
from playfleet.policy.unreal.actions import ActionHead, Heads

_LOG_STD_RANGE = -20.0, 10.0  # the upper one is the engine's; the lower keeps densities finite


class Columns(nn.Module):
    """The column indices of all heads of one kind, as tensors."""

    parameter: Tensor
    log_std: Tensor
    action: Tensor
    mask: Tensor
    needs: Tensor  # [action column, head]

    def __init__(self, heads: list[ActionHead], actions: int) -> None:
        super().__init__()
        self.count = len(heads)
        for name, columns in {
            "parameter": [column for head in heads for column in head.parameters],
            "log_std": [head.log_std for head in heads],
            "action": [column for head in heads for column in head.actions],
            "mask": [column for head in heads for column in head.masks],
        }.items():
            self.register_buffer(name, torch.tensor(columns, dtype=torch.int64), persistent=False)
        needs = torch.zeros(actions, len(heads))
        for index, head in enumerate(heads):
            needs[list(head.needs), index] = 1
        self.register_buffer("needs", needs, persistent=False)

    def free(self, modifiers: Tensor) -> Tensor:
        """Return which columns are not masked by the action modifiers."""
        return modifiers[:, self.mask] < 0.5

    def reached(self, actions: Tensor) -> Tensor:
        """Return [row, head]: whether every Or above the head chose the branch that holds it."""
        return (actions < 0.5).float() @ self.needs == 0


class ActionSpace(nn.Module):
    """Interprets the decoder's output as a distribution, by the game's action schema."""

    def __init__(self, heads: Heads) -> None:
        super().__init__()
        self._modifiers, actions = heads.widths.modifier, heads.widths.action
        self.normal = Columns(heads.normal, actions)
        self.switches = Columns(heads.switches, actions)
        self.choices = Columns(heads.choices, actions)
        if heads.choices:
            self.branches = Branches(tuple(len(head.actions) for head in heads.choices))

    def forward(self, parameters: Tensor, modifiers: Tensor) -> "UnrealDistribution":
        """Return the distribution for these parameters and action modifiers."""
        missing = self._modifiers - modifiers.shape[1]  # 5.5 has none
        return UnrealDistribution(self, parameters, functional.pad(modifiers, (0, missing)))


@dataclass(frozen=True, slots=True)
class UnrealDistribution:
    """A batch of action distributions, with the methods of `Distribution` that PPO uses."""

    space: ActionSpace
    parameters: Tensor
    modifiers: Tensor

    def log_probs(self, actions: Tensor, _discrete: Tensor | None = None) -> Tensor:
        """Return log-probabilities [row, head] of action vectors; 0 for an unsampled head."""
        normal, switches, choices = self.space.normal, self.space.switches, self.space.choices
        both = [
            (normal, self._gaussian().log_probs(actions[:, normal.action])),
            (switches, self._switch_log_probs(actions[:, switches.action])),
        ]
        heads = [
            values.where(kind.free(self.modifiers) & kind.reached(actions), 0)
            for kind, values in both
        ]
        if choices.count:
            chosen = self.space.branches.grid(actions[:, choices.action]).argmax(2)
            heads.append(self._categorical().log_probs(chosen).where(choices.reached(actions), 0))
        return torch.cat(heads, 1)

    def entropy(self) -> Tensor:
        """Return [row]: the mean over normal heads plus the sum of the rest, as for our own."""
        switches = self.space.switches
        probs = self.parameters[:, switches.parameter].sigmoid()
        total = -(self._switch_log_probs(probs) * switches.free(self.modifiers)).sum(1)
        if self.space.normal.count:
            total = total + self._gaussian().entropy()
        if self.space.choices.count:
            total = total + self._categorical().entropies().sum(1)
        return total

    def _gaussian(self) -> Gaussian:
        normal = self.space.normal
        log_std = self.parameters[:, normal.log_std].clamp(*_LOG_STD_RANGE)
        return Gaussian(self.parameters[:, normal.parameter], log_std)

    def _switch_log_probs(self, on: Tensor) -> Tensor:
        logits = self.parameters[:, self.space.switches.parameter]
        return on * logits - functional.softplus(logits)

    def _categorical(self) -> Categorical:
        choices = self.space.choices
        logits = self.parameters[:, choices.parameter]
        return self.space.branches.categorical(logits, choices.free(self.modifiers))
