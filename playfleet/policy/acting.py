"""Chooses actions from Weights, with onnxruntime and numpy. It runs once in every exchange."""

import math
from dataclasses import dataclass

import numpy as np

from playfleet.core.arrays import Bools, Floats, Ints, Observations
from playfleet.core.engine import Actions
from playfleet.core.policy import Weights
from playfleet.policy import graph

_LOG_SQRT_TAU = np.float32(0.5 * math.log(math.tau))
_FORBIDDEN = np.float32(graph.FORBIDDEN)
_ONE, _TAME = np.float32(1), 1e6


@dataclass(slots=True)
class Decisions:
    continuous: Floats  # [agent, size]; as sampled
    discrete: Ints  # [agent, branch]
    log_probs: Floats  # [agent, head]; continuous heads first
    memory: Floats  # [agent, memory size]; for the next decision
    actions: Actions  # for the game


class Actor:
    """Everything it returns is finite, whatever finite observations do to the network."""

    def __init__(self, weights: Weights, rng: np.random.Generator) -> None:
        self.weights = weights
        self._rng = rng
        images = any(len(sensor.shape) == 3 for sensor in weights.spec.sensors)
        self._session = graph.open_session(weights.graph, images)
        self._inputs = [graph.observation_name(i) for i in range(len(weights.spec.sensors))]
        self._outputs = [output.name for output in self._session.get_outputs()]
        columns, real = graph.branch_grid(weights.spec.actions.branches)
        self._columns = np.array(columns, np.int64)
        self._padding = np.where(real, 0, -np.inf).astype(np.float32)
        self._even = len(set(weights.spec.actions.branches)) == 1

    def act(self, observations: Observations, allowed: Bools | None, memory: Floats) -> Decisions:
        feed = {
            name: np.divide(values, 255, dtype=np.float32) if values.dtype == np.uint8 else values
            for name, values in zip(self._inputs, observations, strict=True)
        }
        if self.weights.memory_size:
            feed[graph.MEMORY] = memory
        results = dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
        if self.weights.memory_size:
            memory = _tame(results[graph.NEXT_MEMORY])

        if graph.MEAN in results:
            continuous, log_probs = self._sample(results[graph.MEAN], results[graph.LOG_STD])
            squashed = self._squash(continuous)
        else:
            continuous = squashed = log_probs = np.empty((len(memory), 0), np.float32)
        if graph.LOGITS in results:
            discrete, chosen = self._choose(_tame(results[graph.LOGITS]), allowed)
            log_probs = np.concatenate((log_probs, chosen), axis=1) if log_probs.size else chosen
        else:
            discrete = np.empty((len(memory), 0), np.int64)
        return Decisions(continuous, discrete, log_probs, memory, Actions(squashed, discrete))

    def _sample(self, mean: Floats, log_std: Floats) -> tuple[Floats, Floats]:
        if self.weights.deterministic:
            noise = np.zeros_like(mean)
        else:
            noise = self._rng.standard_normal(mean.shape, np.float32)
        log_std = np.fmin(log_std, 20)  # keeps exp finite, and replaces NaN
        sample: Floats = np.add(_tame(mean), np.exp(log_std) * noise)
        log_probs: Floats = np.square(noise)
        log_probs *= -0.5
        log_probs -= log_std + _LOG_SQRT_TAU
        return sample, log_probs

    def _squash(self, sample: Floats) -> Floats:
        if self.weights.squash == "tanh":
            return np.tanh(sample)
        scaled = sample / np.float32(graph.CLIP_RANGE)
        clipped: Floats = np.maximum(np.minimum(scaled, _ONE), -_ONE)  # a third of `clip`'s cost
        return clipped

    def _choose(self, logits: Floats, allowed: Bools | None) -> tuple[Ints, Floats]:
        """Gumbel-max over all branches at once. A branch that is wholly masked is uniform."""
        if allowed is not None:
            logits = np.where(allowed, logits, _FORBIDDEN)
        if self._even:
            grid = logits.reshape(len(logits), *self._columns.shape)
        else:
            grid = logits[:, self._columns] + self._padding
        grid = grid - np.maximum.reduce(grid, axis=2, keepdims=True)
        scores = grid if self.weights.deterministic else grid + self._rng.gumbel(size=grid.shape)
        choices = scores.argmax(axis=2)
        starts = np.arange(0, grid.size, grid.shape[2]).reshape(choices.shape)
        return choices, grid.take(starts + choices) - np.logaddexp.reduce(grid, axis=2)


def _tame(values: Floats) -> Floats:
    """The values, or finite stand-ins if any is not finite or is beyond about 1e19."""
    if math.isfinite(np.vdot(values, values)):
        return values
    return np.nan_to_num(values).clip(-_TAME, _TAME)
