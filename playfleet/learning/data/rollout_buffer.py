"""The steps of one on-policy update, and the ways to go through them."""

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

_SWEEP_ROWS = 1024  # at a time without gradients, unless the batch is larger; bounds the memory
_GPU_SWEEP_BATCHES = 4  # of vectors, which are small: the time goes to launching kernels


class Minibatch(NamedTuple):
    slots: Tensor  # its sequences, end to end
    observations: list[Tensor]  # normalized
    allowed: Tensor
    memory: Tensor | None  # before each sequence
    real: Tensor | None  # which slots are not padding; None without memory


Measure = Callable[[Minibatch], Tensor]


class RolloutBuffer:
    """Step i of the fragment is in slot i."""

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
        self._slots = torch.arange(len(raw.real), device=raw.real.device)
        self._extended = raw.sequences(self._slots[raw.begins], self._length + 1)
        self._sequences = self._extended[:, :-1]
        vectors = all(values.ndim == 2 for values in normalized)
        batches = _GPU_SWEEP_BATCHES if vectors and not raw.real.is_cpu else 1
        self._sweep_rows = max(_SWEEP_ROWS, batches * settings.hyperparameters.batch_size)

    def minibatches(self, epochs: int) -> Iterator[Minibatch]:
        """Each epoch holds every step: those left over join its last minibatch."""
        each = self._settings.hyperparameters.batch_size // self._length
        count, device = len(self._sequences), self._sequences.device
        cuts = list(range(each, count - each + 1, each))
        for _ in range(epochs):
            shuffled = self._sequences[torch.randperm(count, device=device)]
            yield from map(self._minibatch, shuffled.tensor_split(cuts))

    def transitions(self, squash: Squash) -> Iterator[Transitions]:
        """Every step, in order."""
        for slots in self._slots[: self.count].split(self._sweep_rows):
            yield self.raw.transitions(slots, squash)

    def traces(self, weights: Tensor) -> Tensor:
        """[step, 1]: the next step's weight, or 0 where a trajectory or a horizon ends."""
        within = (self.fragment.ages + 1) % self._settings.time_horizon != 0
        continues = torch.from_numpy(within & (self.fragment.ends == End.NONE)).to(weights.device)
        return weights[1 : self.count + 1] * continues.unsqueeze(1)

    def measure(self, measure: Measure) -> Tensor:
        """[step, ...]"""
        return self._sweep(self._sequences, measure)[self.steps.real[self._sequences]]

    def measure_before_and_after(self, measure: Measure) -> tuple[Tensor, Tensor]:
        """[step, ...] twice: of each step's observation, and of the one that followed it."""
        if self._recurrent:
            values, real = self._sweep(self._extended, measure), self.steps.real[self._sequences]
            return values[:, :-1][real], values[:, 1:][real]
        values = self._sweep(self._slots.unsqueeze(1), measure).squeeze(1)
        return values[: self.count], values[self.steps.following[: self.count]]

    def to_slots(self, values: Tensor) -> Tensor:
        """[step, column] to [slot, column], with zeros where a slot holds no step."""
        return functional.pad(values, (0, 0, 0, len(self._slots) - self.count))

    def _sweep(self, sequences: Tensor, measure: Measure) -> Tensor:
        parts = []
        for part in sequences.split(self._sweep_rows // self._length):
            parts.append(measure(self._minibatch(part)))
            self._on_progress()
        return torch.unflatten(torch.cat(parts), 0, sequences.shape)

    def _minibatch(self, sequences: Tensor) -> Minibatch:
        steps, slots = self.steps, sequences.flatten()
        return Minibatch(
            slots=slots,
            observations=steps.observe(slots),
            allowed=steps.allowed.index_select(0, slots),
            memory=steps.memory[sequences[:, 0]] if self._recurrent else None,
            real=steps.real[slots] if self._recurrent else None,
        )
