"""Chooses actions from `Weights`, with onnxruntime and numpy.

It runs once in every exchange, on a few rows, so the number of numpy calls sets its cost. Noise and
all else that does not depend on the observations is therefore computed for many exchanges at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from playfleet.core.arrays import Bools, Floats, Ints, Observations
from playfleet.core.engine import Actions
from playfleet.core.policy import Weights
from playfleet.policy import graph

_LOG_SQRT_TAU = np.float32(0.5 * math.log(math.tau))
_FORBIDDEN = np.float32(graph.FORBIDDEN)
_CLIP_RANGE, _ONE, _MINUS_ONE = np.float32(graph.CLIP_RANGE), np.float32(1), np.float32(-1)
_SANITIZED_LIMIT = 1e6
_NOISE_CHUNK = 2048
_NO_GPU = (
    "a worker acts on the CPU, because onnxruntime-gpu could not use a GPU there. It needs CUDA's "
    'libraries (pip install "onnxruntime-gpu[cuda,cudnn]"), and on a cluster engine_gpus above 0.'
)


@dataclass(slots=True)
class Decisions:
    """The policy's outputs for a batch of agents."""

    continuous: Floats  # [agent, size]; as sampled
    discrete: Ints  # [agent, branch]
    log_probs: Floats  # [agent, head]; continuous heads first
    memory: Floats  # [agent, memory size]; for the next decision
    actions: Actions  # for the game


class OnnxPolicy:
    """Runs a policy's ONNX graph and samples actions. Its outputs are always finite."""

    def __init__(self, weights: Weights, rng: np.random.Generator) -> None:
        self.weights = weights
        spec, noisy = weights.spec, None if weights.deterministic else rng
        gpu = any(len(sensor.shape) == 3 for sensor in spec.sensors) and graph.has_gpu_build()
        self._session = graph.open_session(weights.graph, gpu)
        fell_back = gpu and graph.GPU not in self._session.get_providers()
        self.notices = [f"{spec.name}: {_NO_GPU}"] if fell_back else []
        self._inputs = [graph.observation_name(i) for i in range(len(spec.sensors))]
        shapes = {output.name: output.shape for output in self._session.get_outputs()}
        self._outputs = list(shapes)
        self._gaussian = self._branches = None
        if spec.actions.continuous:
            self._gaussian = _Gaussian(shapes[graph.LOG_STD][0] == 1, noisy)
        if spec.actions.branches:
            self._branches = _Branches(spec.actions.branches, noisy)

    def act(
        self, observations: Observations, action_mask: Bools | None, memory: Floats
    ) -> Decisions:
        """Choose an action for each agent. An `action_mask` of None allows every action."""
        feed = {
            name: np.divide(values, 255, dtype=np.float32) if values.itemsize == 1 else values
            for name, values in zip(self._inputs, observations, strict=True)
        }
        if self.weights.memory_size:
            feed[graph.MEMORY] = memory
        results = dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
        if self.weights.memory_size:
            memory = _sanitize(results[graph.NEXT_MEMORY])

        if self._gaussian:
            continuous, log_probs = self._gaussian.sample(
                _sanitize(results[graph.MEAN]), results[graph.LOG_STD]
            )
            squashed = self._squash(continuous)
        else:
            continuous = squashed = log_probs = np.empty((len(memory), 0), np.float32)
        if self._branches:
            discrete, chosen = self._branches.choose(_sanitize(results[graph.LOGITS]), action_mask)
            log_probs = np.concatenate((log_probs, chosen), axis=1) if self._gaussian else chosen
        else:
            discrete = np.empty((len(memory), 0), np.int64)
        return Decisions(continuous, discrete, log_probs, memory, Actions(squashed, discrete))

    def _squash(self, sample: Floats) -> Floats:
        if self.weights.squash == "tanh":
            return np.tanh(sample)
        clipped: Floats = np.maximum(np.minimum(sample / _CLIP_RANGE, _ONE), _MINUS_ONE)
        return clipped  # for a third of `clip`'s cost


class _Gaussian:
    """Samples continuous actions, from noise that is drawn in advance."""

    def __init__(self, fixed: bool, rng: np.random.Generator | None) -> None:
        """Noise is drawn ahead only if the deviation is `fixed`. Without `rng` there is none."""
        self._fixed, self._rng = fixed, rng
        self._offsets = self._log_probs = np.empty(0, np.float32)

    def sample(self, mean: Floats, log_std: Floats) -> tuple[Floats, Floats]:
        rows, size = mean.shape
        if len(self._offsets) < rows:
            ahead = _NOISE_CHUNK // size if self._fixed else 0
            self._draw((max(rows, ahead), size), log_std)
        offsets, self._offsets = self._offsets[:rows], self._offsets[rows:]
        log_probs, self._log_probs = self._log_probs[:rows], self._log_probs[rows:]
        return mean + offsets, log_probs

    def _draw(self, shape: tuple[int, int], log_std: Floats) -> None:
        rng = self._rng
        noise = rng.standard_normal(shape, np.float32) if rng else np.zeros(shape, np.float32)
        log_std = np.fmin(log_std, 20)  # keeps exp finite, and replaces NaN
        self._offsets = np.exp(log_std) * noise
        self._log_probs = np.float32(-0.5) * np.square(noise) - (log_std + _LOG_SQRT_TAU)


class _Branches:
    """Gumbel-max over all branches at once. A branch that is wholly masked is uniform."""

    def __init__(self, sizes: tuple[int, ...], rng: np.random.Generator | None) -> None:
        columns, valid = graph.branch_grid(sizes)
        self._columns = np.array(columns, np.int64)
        self._padding = np.where(valid, 0, -np.inf).astype(np.float32)
        self._even, self._rng = len(set(sizes)) == 1, rng
        self._noise: Floats = np.empty(0, np.float32)
        self._starts: Ints = np.empty(0, np.int64)  # of each row's branches, in a flat grid

    def choose(self, logits: Floats, action_mask: Bools | None) -> tuple[Ints, Floats]:
        rows = len(logits)
        if len(self._noise) < rows:
            self._draw(max(rows, _NOISE_CHUNK // self._columns.size))
        noise, self._noise = self._noise[:rows], self._noise[rows:]
        grid = self._grid(
            logits if action_mask is None else np.where(action_mask, logits, _FORBIDDEN)
        )
        if action_mask is not None:  # or FORBIDDEN would swallow the noise
            grid = grid - np.maximum.reduce(grid, axis=2, keepdims=True)
        choices = (grid + noise).argmax(2)
        return choices, grid.take(self._starts[:rows] + choices) - np.logaddexp.reduce(grid, 2)

    def _grid(self, logits: Floats) -> Floats:
        """Arrange the logits as [row, branch, choice]."""
        if self._even:
            return logits.reshape(len(logits), *self._columns.shape)
        padded: Floats = logits[:, self._columns] + self._padding
        return padded

    def _draw(self, rows: int) -> None:
        shape = rows, *self._columns.shape
        noise = self._rng.gumbel(size=shape) if self._rng else np.zeros(shape)
        self._noise = noise.astype(np.float32)
        self._starts = np.arange(0, noise.size, shape[2]).reshape(shape[:2])


def _sanitize(values: Floats) -> Floats:
    """Return the values, clipped to a safe range if any is not finite or is beyond about 1e19."""
    if math.isfinite(np.vdot(values, values)):
        return values
    return np.nan_to_num(values).clip(-_SANITIZED_LIMIT, _SANITIZED_LIMIT)
