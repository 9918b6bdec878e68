"""The rollout buffer of PPO and POCA: the steps of one on-policy update."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from playfleet.core.fragment import End, Fragment
from playfleet.core.policy import Squash
from playfleet.learning.data.steps import StepTable, Transitions
from playfleet.policy.body import sequence_length
from playfleet.settings.behavior import BehaviorSettings

_EVALUATION_CHUNK = 1024  # rows in a pass without gradients, or a batch if that is larger
_EVALUATION_VALUES = 2**21  # and fewer rows if they are large: an image takes 4 bytes a value there
_GPU_CHUNK_BATCHES = 4  # for vector observations, where launching kernels takes most of the time


class Group(NamedTuple):
    """The groupmates of some rows, each row's own agent first."""

    observations: list[Tensor]  # [row * member, ...]; normalized
    actions: Tensor  # [row * member, size]; in the game's units, and one-hot
    absent: Tensor  # [row, member]; 1 where a group is smaller than the largest


class Minibatch(NamedTuple):
    """The networks' inputs for some whole sequences."""

    indices: Tensor  # rows of the buffer: its sequences, end to end
    observations: list[Tensor]  # normalized
    action_mask: Tensor
    memory: Tensor | None  # before each sequence
    valid: Tensor | None  # which rows are not padding; None without memory
    group: Group | None = None  # for POCA's critic


BatchFunction = Callable[[Minibatch], Tensor]


class RolloutBuffer:
    """Serves one update's steps as shuffled minibatches, or in order.

    Step i of the fragment is row i of the tables. `raw` has the observations as they came, and
    `steps` has them normalized.
    """

    def __init__(
        self,
        fragment: Fragment,
        raw: StepTable,
        normalized: list[Tensor],
        settings: BehaviorSettings,
        on_progress: Callable[[], None],
    ) -> None:
        self.fragment, self.count = fragment, len(fragment)
        self.raw, self.steps = raw, replace(raw, observations=normalized)
        self._settings, self._on_progress = settings, on_progress
        self._recurrent = settings.network_settings.memory is not None
        self._length = sequence_length(settings.network_settings)
        self._indices = torch.arange(len(raw.valid), device=raw.valid.device)
        self._extended = raw.sequences(self._indices[raw.sequence_start], self._length + 1)
        self._sequences = self._extended[:, :-1]
        vectors = all(values.ndim == 2 for values in normalized)
        batches = _GPU_CHUNK_BATCHES if vectors and not raw.valid.is_cpu else 1
        fitting = _EVALUATION_VALUES // max(raw.observed_values(), 1)
        rows = min(_EVALUATION_CHUNK, fitting) if raw.valid.is_cpu else _EVALUATION_CHUNK
        self._chunk_rows = max(rows, batches * settings.hyperparameters.batch_size)
        self._per_batch = settings.hyperparameters.batch_size // self._length  # sequences
        self.minibatch_count = max(len(self._sequences) // self._per_batch, 1)  # in an epoch

    def minibatches(self, epochs: int) -> Iterator[Minibatch]:
        """Yield shuffled minibatches. Steps left over in an epoch join its last minibatch."""
        count, device = len(self._sequences), self._sequences.device
        boundaries = [self._per_batch * index for index in range(1, self.minibatch_count)]
        for _ in range(epochs):
            shuffled = self._sequences[torch.randperm(count, device=device)]
            yield from map(self._minibatch, shuffled.tensor_split(boundaries))

    def transitions(self, squash: Squash) -> Iterator[Transitions]:
        """Yield every step in order, in chunks, for the reward signals."""
        for indices in self._indices[: self.count].split(self._chunk_rows):
            yield self.raw.transitions(indices, squash)

    def traces(self, weights: Tensor) -> Tensor:
        """Return the next step's weight [step, 1], or 0 where a trajectory or a horizon ends."""
        within = (self.fragment.timesteps + 1) % self._settings.time_horizon != 0
        continues = torch.from_numpy(within & (self.fragment.ends == End.NONE)).to(weights.device)
        return weights[1 : self.count + 1] * continues.unsqueeze(1)

    def evaluate_all(self, function: BatchFunction) -> Tensor:
        """Apply `function` to every step, in chunks. Returns [step, ...]."""
        values = self._evaluate_in_chunks(self._sequences, function)
        return values[self.steps.valid[self._sequences]]

    def evaluate_with_next(self, function: BatchFunction) -> tuple[Tensor, Tensor]:
        """Apply `function` to each step's observation and to its next one. Both are [step, ...]."""
        if self._recurrent:
            values = self._evaluate_in_chunks(self._extended, function)
            valid = self.steps.valid[self._sequences]
            return values[:, :-1][valid], values[:, 1:][valid]
        values = self._evaluate_in_chunks(self._indices.unsqueeze(1), function).squeeze(1)
        return values[: self.count], values[self.steps.next_index[: self.count]]

    def pad_to_table(self, values: Tensor) -> Tensor:
        """Pad [step, column] to [row, column], with zeros for the rows that hold no step."""
        return functional.pad(values, (0, 0, 0, len(self._indices) - self.count))

    def _evaluate_in_chunks(self, sequences: Tensor, function: BatchFunction) -> Tensor:
        parts = []
        for part in sequences.split(self._chunk_rows // self._length):
            parts.append(function(self._minibatch(part)))
            self._on_progress()
        return torch.unflatten(torch.cat(parts), 0, sequences.shape)

    def _minibatch(self, sequences: Tensor) -> Minibatch:
        steps, indices = self.steps, sequences.flatten()
        return Minibatch(
            indices=indices,
            observations=steps.observations_at(indices),
            action_mask=steps.action_mask.index_select(0, indices),
            memory=steps.memory[sequences[:, 0]] if self._recurrent else None,
            valid=steps.valid[indices] if self._recurrent else None,
        )
