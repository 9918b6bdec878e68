"""Turns fragments into tensors on the device, with each step linked to its next observation."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from playfleet.core.arrays import Ints
from playfleet.core.fragment import End, Fragment
from playfleet.core.policy import Squash
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.data.joined_rows import JoinedRows
from playfleet.policy.distributions import squash

_IMAGE_BYTES = 4096  # smaller rows are gathered faster from one tensor, and take little memory
_PART_BYTES = 2**21


def bytes_of_a_row(column: Tensor | NDArray[Any]) -> int:
    """Return the size of one row of a column."""
    return math.prod(column.shape[1:]) * column.itemsize


def is_image(column: Tensor | NDArray[Any]) -> bool:
    """Whether a sensor's column is worth sharing. No normalizer changes such a one."""
    return column.ndim > 2 and bytes_of_a_row(column) >= _IMAGE_BYTES


def stitch(fragments: Sequence[Fragment], share_images: bool = False) -> Fragment:
    """Concatenate fragments, so that each agent's consecutive steps form one trajectory.

    A stream stays in several pieces only where some of its steps were lost. With
    `share_images`, each image column is a `JoinedRows` of the fragments' own, and not a copy.
    """

    def joined(name: str) -> Any:
        return np.concatenate([getattr(fragment, name) for fragment in fragments])

    def by_sensor(name: str) -> Iterator[Sequence[NDArray[Any]]]:
        return zip(*(getattr(fragment, name) for fragment in fragments), strict=True)

    order = stitched_order(fragments)
    special = ("observations", "bootstrap_observations", "bootstrap_action_mask")
    rows = {f.name: joined(f.name)[order] for f in fields(Fragment) if f.name not in special}
    ends = rows["ends"]
    continued = (np.diff(rows["streams"]) == 0) & (np.diff(rows["timesteps"]) == 1)
    ends[:-1][continued & (ends[:-1] == End.OPEN)] = End.NONE
    piece_of_row = np.cumsum(joined("ends") != End.NONE) - 1
    pieces = piece_of_row[order][ends != End.NONE]
    return Fragment(
        observations=[
            _reordered(parts, order, share_images) for parts in by_sensor("observations")
        ],
        bootstrap_observations=[
            np.concatenate(parts)[pieces] for parts in by_sensor("bootstrap_observations")
        ],
        bootstrap_action_mask=joined("bootstrap_action_mask")[pieces],
        **rows,
    )


def stitched_order(fragments: Sequence[Fragment]) -> Ints:
    """Return, for each row that `stitch` makes, its position in the fragments end to end."""
    timesteps = np.concatenate([fragment.timesteps for fragment in fragments])
    return np.lexsort((timesteps, np.concatenate([fragment.streams for fragment in fragments])))


def _reordered(parts: Sequence[NDArray[Any]], order: Ints, share_images: bool) -> Any:
    """Return `np.concatenate(parts)[order]` for a permutation, with one copy at most."""
    joined = JoinedRows(parts, order)
    if share_images and is_image(parts[0]):
        return joined
    rows = np.empty(joined.shape, joined.dtype)
    for places, part in joined.placed_parts():
        rows[places] = part
    return rows


class Transitions(NamedTuple):
    """A batch of single steps, for reward signals. Observations are raw; images may be bytes."""

    observations: list[Tensor]
    next_observations: list[Tensor]
    continuous: Tensor  # [step, size]; in the game's units
    discrete: Tensor  # [step, branch]
    rewards: Tensor  # [step]; the game's
    terminated: Tensor  # [step]; a time limit is not a termination


@dataclass(frozen=True, slots=True)
class StepTable:
    """Steps as tensor columns. A row holds a step, or only an observation to bootstrap from."""

    observations: list[Tensor]
    action_mask: Tensor
    memory: Tensor
    continuous: Tensor  # as sampled
    discrete: Tensor
    log_probs: Tensor
    rewards: Tensor  # the agent's own plus its group's
    terminated: Tensor
    valid: Tensor  # the row holds a step
    sequence_start: Tensor  # a training sequence begins here
    next_index: Tensor  # the row of the next observation; its own row if it holds no step
    # By sensor: images that stay in their fragments. Their `observations` have no pixels, so read
    # them through `observations_at`.
    shared_images: Mapping[int, JoinedRows] = field(default_factory=dict)

    @staticmethod
    def from_fragment(
        fragment: Fragment, sequence_length: int, device: torch.device
    ) -> "StepTable":
        """Copy a fragment to the device: its steps in order, then its bootstrap observations.

        Images that `stitch` has shared are copied only to a GPU.
        """
        count, last = len(fragment), np.flatnonzero(fragment.ends != End.NONE)
        first = np.concatenate([[0], last[:-1] + 1])
        place = np.arange(count) - np.repeat(first, last - first + 1)
        next_index = np.arange(count + len(last))
        next_index[:count] += 1
        next_index[last] = next_index[count:]

        def column(rows: NDArray[Any], bootstrap: NDArray[Any] | None = None) -> Tensor:
            source = torch.from_numpy(rows)
            joined = source.new_zeros((len(next_index), *rows.shape[1:]), device=device)
            pinned = device.type == "cuda" and source.dtype == torch.uint8  # images
            joined[:count].copy_(source.pin_memory() if pinned else source, non_blocking=pinned)
            if bootstrap is not None:
                joined[count:].copy_(torch.from_numpy(bootstrap))
            return joined

        observations, shared = [], {}
        sensors: list[Any] = fragment.observations
        for index, (rows, bootstrap) in enumerate(
            zip(sensors, fragment.bootstrap_observations, strict=True)
        ):
            if not isinstance(rows, JoinedRows):
                observations.append(column(rows, bootstrap))
            elif device.type == "cpu":
                shared[index] = rows.followed_by(bootstrap)
                observations.append(torch.empty(len(next_index), 0, 0))
            else:
                observations.append(_copy_to(device, rows.followed_by(bootstrap)))

        return StepTable(
            observations=observations,
            shared_images=shared,
            action_mask=column(fragment.action_mask, fragment.bootstrap_action_mask),
            memory=column(fragment.memory),
            continuous=column(fragment.continuous),
            discrete=column(fragment.discrete),
            log_probs=column(fragment.log_probs),
            rewards=column(fragment.rewards) + column(fragment.group_rewards),
            terminated=column(fragment.ends == End.TERMINATED),
            valid=column(np.ones(count, bool)),
            sequence_start=column(place % sequence_length == 0),
            next_index=torch.from_numpy(next_index).to(device),
        )

    @staticmethod
    def empty(spec: BehaviorSpec, memory_size: int, device: torch.device) -> "StepTable":
        """Make a table without rows, which gives each column's shape and type."""

        def column(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.empty(0, *shape, dtype=dtype, device=device)

        actions, flag = spec.actions, column(dtype=torch.bool)
        return StepTable(
            observations=[column(*s.shape, dtype=getattr(torch, s.dtype)) for s in spec.sensors],
            action_mask=column(sum(actions.branches), dtype=torch.bool),
            memory=column(memory_size),
            continuous=column(actions.continuous),
            discrete=column(len(actions.branches), dtype=torch.int64),
            log_probs=column(actions.heads),
            rewards=column(),
            terminated=flag,
            valid=flag,
            sequence_start=flag,
            next_index=column(dtype=torch.int64),
        )

    def columns(self) -> list[Tensor]:
        """List every tensor, the sensors first. A saved replay buffer relies on this order."""
        assert not self.shared_images
        return [*self.observations, *(getattr(self, each.name) for each in fields(self)[1:-1])]

    def row_bytes(self) -> int:
        """Return the size of one row, over all columns."""
        return sum(map(bytes_of_a_row, self.columns()))

    def observed_values(self) -> int:
        """Count the numbers in one row's observations."""
        sensors: list[Tensor | JoinedRows] = [*self.observations, *self.shared_images.values()]
        return sum(math.prod(values.shape[1:]) for values in sensors)

    def map(self, change: Callable[[Tensor], Tensor]) -> "StepTable":
        """Return a table with `change` applied to every column."""
        changed, sensors = [change(column) for column in self.columns()], len(self.observations)
        names = [each.name for each in fields(self)[1:-1]]
        rest: dict[str, Any] = dict(zip(names, changed[sensors:], strict=True))
        return StepTable(changed[:sensors], **rest)

    def observations_at(self, indices: Tensor) -> list[Tensor]:
        """Gather each sensor's observations at these rows."""
        gathered = [values.index_select(0, indices) for values in self.observations]
        for sensor, images in self.shared_images.items():
            gathered[sensor] = torch.from_numpy(images[indices.numpy()])
        return gathered

    def observations_in_parts(self, count: int, rows: Tensor | slice) -> Iterator[list[Tensor]]:
        """Yield the observations at these of the first `count` rows, never many images at once."""
        if not (self.shared_images or any(map(is_image, self.observations))):
            yield [values[:count][rows] for values in self.observations]
            return
        indices = torch.arange(count, device=self.valid.device)[rows]
        yield from map(
            self.observations_at, indices.split(max(_PART_BYTES // self.observed_values(), 1))
        )

    def sequences(self, starts: Tensor, length: int) -> Tensor:
        """Follow `next_index` from each start, giving indices [sequence, length].

        A sequence that ends early is padded with the index of its bootstrap observation.
        """
        indices = [starts]
        for _ in range(length - 1):
            indices.append(self.next_index.index_select(0, indices[-1]))
        return torch.stack(indices, 1)

    def without_padding(self, indices: Tensor) -> Tensor:
        """Return as many rows, with steps repeated in place of the rows that hold none.

        A recorded gradient step needs batches of one size.
        """
        steps = indices[self.valid[indices]]
        return steps.repeat(-(-len(indices) // len(steps)))[: len(indices)]

    def transitions(self, indices: Tensor, squashing: Squash) -> Transitions:
        """Gather the steps at these rows, with their actions squashed to the game's units."""
        columns = self.next_index, self.continuous, self.discrete, self.rewards, self.terminated
        next_index, continuous, *rest = (column.index_select(0, indices) for column in columns)
        seen = self.observations_at(indices), self.observations_at(next_index)
        return Transitions(*seen, squash(continuous, squashing), *rest)


def _copy_to(device: torch.device, images: JoinedRows) -> Tensor:
    """Gather the images on a GPU, through pinned memory of a bounded size."""
    first = torch.from_numpy(images[np.arange(1)])
    column = first.new_empty(images.shape, device=device)
    for rows in torch.arange(len(images)).split(max(8 * _PART_BYTES // first.nbytes, 1)):
        part, pinned = torch.from_numpy(images[rows.numpy()]), device.type == "cuda"
        target = column.narrow(0, int(rows[0]), len(rows))
        target.copy_(part.pin_memory() if pinned else part, non_blocking=pinned)
    return column


def masked_mean(values: Tensor, valid: Tensor | None) -> Tensor:
    """Average [row, ...] over the valid rows. With None, every row is valid."""
    if valid is None or len(values) == 1:
        return values.mean()
    return (values.reshape(len(valid), -1).mean(1) * valid).sum() / valid.sum()


def squared_error(estimates: Tensor, targets: Tensor, valid: Tensor | None) -> Tensor:
    """Compute the mean squared error over the valid rows."""
    if valid is None:
        return functional.mse_loss(estimates, targets)
    return masked_mean((estimates - targets).square(), valid)
