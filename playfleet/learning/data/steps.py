"""Steps as the algorithms see them: stitched, linked to what followed, and on the device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from playfleet.core.fragment import End, Fragment
from playfleet.core.policy import Squash
from playfleet.core.specs import BehaviorSpec
from playfleet.policy.distributions import squash


def stitch(fragments: Sequence[Fragment]) -> Fragment:
    """One fragment, in which a stream is a single piece except where steps of it were lost."""

    def joined(name: str) -> Any:
        return np.concatenate([getattr(fragment, name) for fragment in fragments])

    def by_sensor(name: str) -> Iterator[Sequence[NDArray[Any]]]:
        return zip(*(getattr(fragment, name) for fragment in fragments), strict=True)

    order = np.lexsort((joined("ages"), joined("streams")))
    special = ("observations", "successors", "successor_allowed")
    rows = {f.name: joined(f.name)[order] for f in fields(Fragment) if f.name not in special}
    ends = rows["ends"]
    continued = (np.diff(rows["streams"]) == 0) & (np.diff(rows["ages"]) == 1)
    ends[:-1][continued & (ends[:-1] == End.OPEN)] = End.NONE
    piece_of_row = np.cumsum(joined("ends") != End.NONE) - 1
    pieces = piece_of_row[order][ends != End.NONE]
    return Fragment(
        observations=[_reordered(parts, order) for parts in by_sensor("observations")],
        successors=[np.concatenate(parts)[pieces] for parts in by_sensor("successors")],
        successor_allowed=joined("successor_allowed")[pieces],
        **rows,
    )


def _reordered(parts: Sequence[NDArray[Any]], order: NDArray[Any]) -> NDArray[Any]:
    """`np.concatenate(parts)[order]` for a permutation, in one copy. A GPU waits for these."""
    rows, places = np.empty((len(order), *parts[0].shape[1:]), parts[0].dtype), np.argsort(order)
    for part in parts:
        rows[places[: len(part)]] = part
        places = places[len(part) :]
    return rows


@dataclass(frozen=True, slots=True)
class Transitions:
    """Single steps, for reward signals. Observations are raw, and images may be bytes."""

    observations: list[Tensor]
    next_observations: list[Tensor]
    continuous: Tensor  # [step, size]; in the game's units
    discrete: Tensor  # [step, branch]
    rewards: Tensor  # [step]; the game's
    terminated: Tensor  # [step]; a time limit is not a termination


@dataclass(frozen=True, slots=True)
class StepTable:
    """Columns over slots. A slot holds a step, or only the observation that followed one."""

    observations: list[Tensor]
    allowed: Tensor
    memory: Tensor
    continuous: Tensor  # as sampled
    discrete: Tensor
    log_probs: Tensor
    rewards: Tensor  # own and group
    terminated: Tensor
    real: Tensor  # the slot holds a step
    begins: Tensor  # a training sequence begins here
    following: Tensor  # the slot of the next observation; its own if it holds no step

    @staticmethod
    def of(fragment: Fragment, sequence_length: int, device: torch.device) -> "StepTable":
        """The fragment's rows take the first slots, in order, and its successors the rest."""
        count, last = len(fragment), np.flatnonzero(fragment.ends != End.NONE)
        first = np.concatenate([[0], last[:-1] + 1])
        place = np.arange(count) - np.repeat(first, last - first + 1)
        following = np.arange(count + len(last))
        following[:count] += 1
        following[last] = following[count:]

        def column(rows: NDArray[Any], successors: NDArray[Any] | None = None) -> Tensor:
            source = torch.from_numpy(rows)
            joined = source.new_zeros((len(following), *rows.shape[1:]), device=device)
            pinned = device.type == "cuda" and source.dtype == torch.uint8  # images
            joined[:count].copy_(source.pin_memory() if pinned else source, non_blocking=pinned)
            if successors is not None:
                joined[count:].copy_(torch.from_numpy(successors))
            return joined

        return StepTable(
            observations=list(map(column, fragment.observations, fragment.successors)),
            allowed=column(fragment.allowed, fragment.successor_allowed),
            memory=column(fragment.memory),
            continuous=column(fragment.continuous),
            discrete=column(fragment.discrete),
            log_probs=column(fragment.log_probs),
            rewards=column(fragment.rewards) + column(fragment.group_rewards),
            terminated=column(fragment.ends == End.TERMINATED),
            real=column(np.ones(count, bool)),
            begins=column(place % sequence_length == 0),
            following=torch.from_numpy(following).to(device),
        )

    @staticmethod
    def empty(spec: BehaviorSpec, memory_size: int, device: torch.device) -> "StepTable":
        def column(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.empty(0, *shape, dtype=dtype, device=device)

        actions, flag = spec.actions, column(dtype=torch.bool)
        return StepTable(
            observations=[column(*s.shape, dtype=getattr(torch, s.dtype)) for s in spec.sensors],
            allowed=column(sum(actions.branches), dtype=torch.bool),
            memory=column(memory_size),
            continuous=column(actions.continuous),
            discrete=column(len(actions.branches), dtype=torch.int64),
            log_probs=column(actions.heads),
            rewards=column(),
            terminated=flag,
            real=flag,
            begins=flag,
            following=column(dtype=torch.int64),
        )

    def columns(self) -> list[Tensor]:
        return [*self.observations, *(getattr(self, field.name) for field in fields(self)[1:])]

    def map(self, change: Callable[[Tensor], Tensor]) -> "StepTable":
        changed, sensors = [change(column) for column in self.columns()], len(self.observations)
        return StepTable(changed[:sensors], *changed[sensors:])

    def observe(self, slots: Tensor) -> list[Tensor]:
        return [values.index_select(0, slots) for values in self.observations]

    def sequences(self, starts: Tensor, length: int) -> Tensor:
        """[sequence, length] slots. One that ends early repeats the slot of its successor."""
        slots = [starts]
        for _ in range(length - 1):
            slots.append(self.following.index_select(0, slots[-1]))
        return torch.stack(slots, 1)

    def transitions(self, slots: Tensor, squashing: Squash) -> Transitions:
        columns = self.following, self.continuous, self.discrete, self.rewards, self.terminated
        following, continuous, *rest = (column.index_select(0, slots) for column in columns)
        seen = self.observe(slots), self.observe(following)
        return Transitions(*seen, squash(continuous, squashing), *rest)


def mean_over(values: Tensor, real: Tensor | None) -> Tensor:
    """The mean of [row, ...] over the rows that are not padding. None means that none is."""
    if real is None or len(values) == 1:
        return values.mean()
    return (values.reshape(len(real), -1).mean(1) * real).sum() / real.sum()


def squared_error(estimates: Tensor, targets: Tensor, real: Tensor | None) -> Tensor:
    if real is None:
        return functional.mse_loss(estimates, targets)
    return mean_over((estimates - targets).square(), real)
