"""The model file that the plugin's ONNX inference loads."""

import math
from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from playfleet.core.policy import ReferenceOutputs, Weights
from playfleet.engines.export.adapter import Adapter, ExportCheck, plain_model
from playfleet.engines.godot.agents import is_image
from playfleet.engines.godot.outputs import OUTPUT, STATE_IN, STATE_OUT, OutputReader, size_of
from playfleet.engines.godot.plugins import OLD
from playfleet.engines.spaces import Box, shape_of
from playfleet.policy import graph
from playfleet.policy.writer import BATCH, GraphWriter


def export_model(weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]) -> bytes:
    """Export a policy with the inputs and the single output that the plugin expects.

    The plugin can feed neither memory nor images, so a policy with those becomes a plain model.
    """
    adapter = Adapter(weights)
    writer, observed, heads = adapter.writer, adapter.spaces.observed, adapter.spaces.heads
    if weights.memory_size or any(map(is_image, observed)):
        return plain_model(weights, probe, metadata)
    inputs = [writer.input(leaf.name, [math.prod(shape_of(leaf))]) for leaf in observed]
    writer.input(STATE_IN, [])
    adapter.attach(inputs)

    plugin, parts = weights.spec.plugin, []
    with_log_std = plugin != OLD and bool(weights.spec.actions.branches)
    for head in heads:
        if isinstance(head.leaf, Box):
            means = adapter.means(head)
            parts += [means, writer.node("Sub", means, means)] if with_log_std else [means]
        else:
            (logits,) = adapter.logits(head)
            size = size_of(head.leaf)
            parts.append(
                _best_choice(writer, logits, size)
                if plugin == OLD
                else _shifted_logits(writer, logits)
            )
    reader = OutputReader(heads, plugin, with_log_std)
    writer.output(OUTPUT, writer.node("Concat", *parts, axis=1), [BATCH, reader.width])
    writer.output(STATE_OUT, STATE_IN, [BATCH])
    content = adapter.finish(metadata)

    check, rows = ExportCheck(weights, probe), len(probe.memory)
    flat = [values.reshape(rows, -1).astype(np.float32) for values in check.inputs]
    feed = dict(zip(inputs, flat, strict=True)) | {STATE_IN: np.ones(rows, np.float32)}
    (output,) = graph.open_session(content).run([OUTPUT], feed)
    check.verify(reader.read(output), probe.memory)
    return content


def _best_choice(writer: GraphWriter, logits: str, size: int) -> str:
    """Add nodes that repeat the best choice `size` times. An old plugin reads the first."""
    best = writer.node("ArgMax", logits, axis=1, keepdims=1)
    as_float = writer.node("Cast", best, to=TensorProto.FLOAT)
    return writer.node("Mul", as_float, writer.constant(np.ones((1, size))))


def _shifted_logits(writer: GraphWriter, logits: str) -> str:
    """Shift logits so the largest is 1. Until May 2025 the plugin chose 0 if none was positive."""
    largest = writer.node("ReduceMax", logits, axes=[1], keepdims=1)
    return writer.node("Add", writer.node("Sub", logits, largest), writer.constant(1))
