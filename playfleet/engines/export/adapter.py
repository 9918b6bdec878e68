"""Wraps a policy's ONNX graph in a game's own inputs and outputs, and checks the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto
from pydantic import BaseModel

from playfleet.core.arrays import Floats, Ints
from playfleet.core.engine import Actions
from playfleet.core.errors import PlayfleetError
from playfleet.core.policy import ReferenceOutputs, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.engines.spaces import (
    MASK_NAMES,
    Box,
    Choices,
    Flags,
    Head,
    Leaf,
    Spaces,
    image_shape,
    shape_of,
)
from playfleet.policy import graph
from playfleet.policy.acting import OnnxPolicy
from playfleet.policy.writer import BATCH, GraphWriter

TOLERANCE = 1e-4
STATE_IN, STATE_OUT = "state_in", "state_out"
MASK = "action_mask"
LABEL_VERSION = 1
INNER = "policy/"  # keeps the policy's tensors apart from whatever a game calls its own

_TYPES = {Box: TensorProto.FLOAT, Choices: TensorProto.INT64, Flags: TensorProto.BOOL}


class AnyLabel(BaseModel):
    """The part of a Label that every release can read."""

    format_version: int


class Label(AnyLabel):
    """What is needed to run the policy inside a model. It is stored as the model's doc string."""

    spec: BehaviorSpec
    squash: Literal["clip", "tanh"]
    memory_size: int
    inputs: list[str]
    outputs: list[str]


class Adapter:
    """Builds a model: declare its inputs, `attach` the policy, add outputs, and `finish`."""

    def __init__(self, weights: Weights) -> None:
        self.weights, self.spaces = weights, Spaces.of(weights.spec)
        self._model = onnx.load_from_string(weights.graph)
        self._policy = onnx.compose.add_prefix_graph(self._model.graph, INNER)
        self._model.graph.CopyFrom(onnx.GraphProto(name=self._model.graph.name))
        self.writer = GraphWriter(self._model.graph)

    def attach(self, inputs: Sequence[str], memory: str | None = None) -> None:
        """Insert the policy's graph, fed by one tensor for each observed leaf, flat or not."""
        sources = list(map(self._encode, self.spaces.observed, inputs))
        if memory:
            sources.append(memory)
        for source, target in zip(sources, self._policy.input, strict=True):
            self.writer.graph.node.append(
                onnx.helper.make_node("Identity", [source], [target.name])
            )
        self.writer.graph.node.extend(self._policy.node)
        self.writer.graph.initializer.extend(self._policy.initializer)

    def means(self, head: Head) -> str:
        """Add nodes for a Box's deterministic action, flat and within its bounds."""
        writer, columns = self.writer, head.columns
        means = writer.slice(INNER + graph.MEAN, 1, columns.start, columns.stop)
        best = squash(writer, self.weights, means)
        if head.scale is not None:
            best = writer.node("Mul", best, writer.constant(head.scale))
            best = writer.node("Add", best, writer.constant(head.offset))
        if head.whole:
            best = writer.node("Floor", writer.node("Add", best, writer.constant(0.5)))
        if head.bounds is not None:
            low, high = map(writer.constant, head.bounds)
            best = writer.node("Min", writer.node("Max", best, low), high)
        return best

    def logits(self, head: Head, mask: str | None = None) -> list[str]:
        """Add nodes for each branch's logits. `mask` has a float 0 or 1 for every choice."""
        writer, branches = self.writer, []
        spans = list(pairwise([0, *accumulate(self.weights.spec.actions.branches)]))
        for span in spans[head.columns]:
            logits = writer.slice(INNER + graph.LOGITS, 1, *span)
            if mask:
                allowed = writer.slice(mask, 1, *span)
                # As in training, a branch that allows nothing is left open.
                has_choice = writer.node("ReduceMax", allowed, axes=[1], keepdims=1)
                forbidden = writer.node("Sub", has_choice, allowed)
                penalty = writer.node("Mul", forbidden, writer.constant(graph.FORBIDDEN))
                logits = writer.node("Add", logits, penalty)
            branches.append(logits)
        return branches

    def finish(self, metadata: Mapping[str, str]) -> bytes:
        """Add the label and the metadata, and serialize the model."""
        weights, policy = self.weights, self._policy
        self.writer.graph.value_info.extend([*policy.input, *policy.output])
        self._model.doc_string = Label(
            format_version=LABEL_VERSION,
            spec=weights.spec,
            squash=weights.squash,
            memory_size=weights.memory_size,
            inputs=[value.name for value in policy.input],
            outputs=[value.name for value in policy.output],
        ).model_dump_json()
        onnx.helper.set_model_props(self._model, dict(metadata))
        return bytes(self._model.SerializeToString())

    def _encode(self, leaf: Leaf, source: str) -> str:
        """Add nodes that encode an observation as `Spaces.observations` does."""
        writer = self.writer
        if isinstance(leaf, Choices):
            whole = writer.node("Cast", source, to=TensorProto.INT64)
            owners = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
            choices = np.concatenate([np.arange(size) for size in leaf.sizes])
            choices += np.array(leaf.starts)[owners] if leaf.starts else 0
            rows = writer.reshape(whole, [-1, len(leaf.sizes)])
            spread = writer.node("Gather", rows, writer.constant(owners, np.int64), axis=1)
            source = writer.node("Equal", spread, writer.constant(choices, np.int64))
        if not isinstance(leaf, Box):
            floats = writer.node("Cast", source, to=TensorProto.FLOAT)
            is_grid = isinstance(leaf, Flags) and leaf.shape
            return writer.reshape(floats, [-1, math.prod(leaf.shape)]) if is_grid else floats
        if (shape := image_shape(leaf)) is None:
            return writer.reshape(source, [-1, math.prod(leaf.shape)])
        if leaf.channels_last:
            frames = writer.reshape(source, [-1, *leaf.shape[-3:]])
            source = writer.node("Transpose", frames, perm=[0, 3, 1, 2])
        image = writer.reshape(source, [-1, *shape])
        return writer.node("Div", image, writer.constant(255)) if leaf.pixels else image


class ExportCheck:
    """Checks an exported model: feed it `inputs`, and pass its outputs to `verify`.

    The probe's random observations are not valid choices or pixels. So the policy's graph is
    compared with the probe, and the model with that graph's outputs for the nearest observations
    that a game can send.
    """

    def __init__(self, weights: Weights, probe: ReferenceOutputs, mask: Leaf | None = None) -> None:
        """If `mask` is an observed leaf, its input allows every action, as the probe does."""
        self._weights, self._spaces = weights, Spaces.of(weights.spec)
        policy = OnnxPolicy(replace(weights, deterministic=True), np.random.default_rng(0))
        decisions = policy.act(list(probe.observations), None, probe.memory)
        self._compare(probe, decisions.actions, decisions.memory)
        self.inputs = [
            _as_sent(leaf, np.ones_like(encoded) if leaf == mask else encoded)
            for leaf, encoded in zip(self._spaces.observed, probe.observations, strict=True)
        ]
        encoded = [
            np.divide(values, 255 if values.dtype == np.uint8 else 1, dtype=np.float32)
            for values in self._spaces.observations(self.inputs)
        ]
        decisions = policy.act(encoded, None, probe.memory)
        best = decisions.actions
        self._probe = ReferenceOutputs(
            encoded, probe.memory, best.continuous, best.discrete, decisions.memory
        )

    def verify(self, answers: Sequence[NDArray[Any]], memory: Floats) -> None:
        """Raise PlayfleetError unless each head's actions and the memory match the policy's."""
        probe = self._probe
        actions = Actions(np.empty_like(probe.continuous), np.empty_like(probe.discrete))
        for head, values in zip(self._spaces.heads, answers, strict=True):
            values = values.reshape(len(values), -1)
            if isinstance(head.leaf, Box):
                values = _unscaled(head, values, probe.continuous[:, head.columns])
            elif isinstance(head.leaf, Choices) and head.leaf.starts:
                values = values - head.leaf.starts
            table = actions.continuous if isinstance(head.leaf, Box) else actions.discrete
            table[:, head.columns] = values
        self._compare(probe, actions, memory)

    def _compare(self, probe: ReferenceOutputs, actions: Actions, memory: Floats) -> None:
        errors = {
            "continuous action": actions.continuous - probe.continuous,
            "memory": memory - probe.next_memory,
        }
        if self._weights.spec.actions.branches:
            errors["discrete action"] = logit_error(self._weights, probe, actions.discrete)
        require_close(self._weights, errors)


def plain_model(
    weights: Weights,
    probe: ReferenceOutputs,
    metadata: Mapping[str, str],
    *,
    optional_mask: bool = False,
) -> bytes:
    """Export a model with an input for each observed leaf and an output for each head.

    Observed Boxes are float32, choices int64 and flags bool. Memory goes through STATE_IN and
    STATE_OUT. The model of a masked behavior takes MASK. With `optional_mask` any model takes it,
    and allows everything if it is left out.
    """
    adapter = Adapter(weights)
    writer, observed = adapter.writer, adapter.spaces.observed
    inputs = [_declare(writer, leaf) for leaf in observed]
    takes_mask = weights.spec.actions.branches and (weights.spec.masked or optional_mask)
    mask = _mask_leaf(adapter.spaces) if takes_mask else None
    allowed = _read_mask(adapter, mask, not weights.spec.masked) if mask else None
    state = writer.input(STATE_IN, [weights.memory_size]) if weights.memory_size else None
    adapter.attach(inputs, state)
    for head in adapter.spaces.heads:
        taken = [value.name for value in writer.graph.input]
        name = f"{head.leaf.name}_out" if head.leaf.name in taken else head.leaf.name
        best = _best(adapter, head, allowed)
        writer.output(name, best, [BATCH, *shape_of(head.leaf)], _output_type(head))
    if state:
        writer.output(STATE_OUT, INNER + graph.NEXT_MEMORY, [BATCH, weights.memory_size])
    content = adapter.finish(metadata)

    check = ExportCheck(weights, probe, mask)
    feed = dict(zip(inputs, check.inputs, strict=True)) | ({state: probe.memory} if state else {})
    if mask and mask.name not in feed:
        feed[mask.name] = np.ones((len(probe.memory), *shape_of(mask)), bool)
    answers = graph.open_session(content).run(None, feed)
    memory = answers.pop() if state else probe.memory
    check.verify(answers, memory)
    return content


def squash(writer: GraphWriter, weights: Weights, action: str) -> str:
    """Add nodes that bring a continuous action into [-1, 1], as in training."""
    if weights.squash == "tanh":
        return writer.node("Tanh", action)
    clipped = writer.node("Clip", action, min=-graph.CLIP_RANGE, max=graph.CLIP_RANGE)
    return writer.node("Div", clipped, writer.constant(graph.CLIP_RANGE))


def logit_error(weights: Weights, probe: ReferenceOutputs, choices: Ints) -> Floats:
    """Return how far the logits of `choices` are from those of the probe's choices.

    Logits are compared, and not choices, because rounding may break a tie either way.
    """
    feed = {graph.observation_name(i): values for i, values in enumerate(probe.observations)}
    if weights.memory_size:
        feed[graph.MEMORY] = probe.memory
    (logits,) = graph.open_session(weights.graph).run([graph.LOGITS], feed)
    starts = np.cumsum([0, *weights.spec.actions.branches[:-1]])
    given, expected = (np.take_along_axis(logits, starts + c, 1) for c in (choices, probe.discrete))
    difference: Floats = given - expected
    return difference


def require_close(weights: Weights, errors: Mapping[str, Floats]) -> None:
    """Raise PlayfleetError if any of the named errors is above TOLERANCE, or is NaN."""
    for name, error in errors.items():
        if not (worst := np.abs(error).max(initial=0)) <= TOLERANCE:
            raise PlayfleetError(
                f"{weights.spec.name}: the exported model's {name} is {worst:.2g} away from the "
                f"policy's, and {TOLERANCE:g} is allowed. The checkpoint is unharmed. Try "
                "`playfleet export` with another release of onnxruntime, and report this."
            )


def _declare(writer: GraphWriter, leaf: Leaf, rows: str = BATCH) -> str:
    shape: list[int | str] = [rows, *shape_of(leaf)]
    described = onnx.helper.make_tensor_value_info(leaf.name, _TYPES[type(leaf)], shape)
    writer.graph.input.append(described)
    return leaf.name


def _mask_leaf(spaces: Spaces) -> Leaf:
    """Return the observed leaf that holds the whole action mask, or else a new leaf for it."""
    choices = sum(spaces.spec.actions.branches)
    for leaf in spaces.observed:
        fits = not isinstance(leaf, Choices) and math.prod(shape_of(leaf)) == choices
        if leaf.name in MASK_NAMES and fits:
            return leaf
    is_taken = any(leaf.name == MASK for leaf in spaces.observed)
    return Flags(f"{MASK}_in" if is_taken else MASK, choices)


def _read_mask(adapter: Adapter, leaf: Leaf, optional: bool) -> str:
    """Declare the mask's input, unless it is observed, and return its values as floats."""
    writer, choices = adapter.writer, math.prod(shape_of(leaf))
    if leaf not in adapter.spaces.observed:
        _declare(writer, leaf, f"{BATCH}_or_1" if optional else BATCH)
        if optional:  # in ONNX, an initializer with an input's name is that input's default
            everything = np.ones((1, choices), bool)
            writer.graph.initializer.append(onnx.numpy_helper.from_array(everything, leaf.name))
    return writer.reshape(writer.node("Cast", leaf.name, to=TensorProto.FLOAT), [-1, choices])


def _best(adapter: Adapter, head: Head, mask: str | None) -> str:
    """Add nodes for a head's deterministic action, in the form that `Head.values` gives."""
    writer, leaf = adapter.writer, head.leaf
    if isinstance(leaf, Box):
        best = adapter.means(head)
    else:
        branches = adapter.logits(head, mask)
        choices = [writer.node("ArgMax", logits, axis=1, keepdims=1) for logits in branches]
        best = writer.node("Concat", *choices, axis=1)
    if isinstance(leaf, Choices) and leaf.starts:
        best = writer.node("Add", best, writer.constant(leaf.starts, np.int64))
    return writer.node("Cast", writer.reshape(best, [-1, *shape_of(leaf)]), to=_output_type(head))


def _output_type(head: Head) -> int:
    """Return the ONNX type of a head's output: the action's own, with float32 for float64."""
    dtype = np.dtype(np.float32) if head.dtype == np.float64 else head.dtype
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


def _unscaled(head: Head, values: NDArray[Any], expected: Floats) -> NDArray[Any]:
    """Map a Box's actions back to [-1, 1], as `expected` plus any error beyond rounding."""
    scale, offset = (
        (1.0, 0.0) if head.scale is None or head.offset is None else (head.scale, head.offset)
    )
    exact = expected * scale + offset
    rounding = 0.5 if head.whole else np.abs(exact) * np.finfo(head.dtype).eps
    error = np.maximum(np.abs(values - exact) - rounding, 0)
    # Equal bounds, or narrow ones far from 0, must not magnify float32's rounding.
    unscaled: NDArray[Any] = expected + error / np.maximum(scale + np.abs(offset), 1)
    return unscaled


def _as_sent(leaf: Leaf, encoded: Floats) -> NDArray[Any]:
    """Return the nearest observation that a game could send, in the game's own form."""
    if isinstance(leaf, Flags):
        return (encoded > 0).reshape(len(encoded), *shape_of(leaf))
    if isinstance(leaf, Choices):
        parts = np.split(encoded, np.cumsum(leaf.sizes)[:-1], axis=1)
        encoded = np.stack([part.argmax(axis=1) for part in parts], axis=1) + (leaf.starts or 0)
    elif image_shape(leaf):
        if leaf.channels_last:
            encoded = encoded.reshape(-1, leaf.shape[-1], *leaf.shape[-3:-1]).transpose(0, 2, 3, 1)
        encoded = (encoded.clip(0, 1) * 255).round() if leaf.pixels else encoded
    return encoded.reshape(-1, *shape_of(leaf))
