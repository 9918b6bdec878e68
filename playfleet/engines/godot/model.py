"""The model file that the plugin's ONNX inference loads."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from playfleet.core.arrays import Floats
from playfleet.core.policy import Probe, Weights
from playfleet.engines.adapter import Adapter, Trial, plain_model
from playfleet.engines.godot.agents import is_image
from playfleet.engines.spaces import Box, Choices, Head, shape_of
from playfleet.policy import graph
from playfleet.policy.writer import BATCH

_OUTPUT, _STATE_IN, _STATE_OUT = "output", "state_ins", "state_outs"


def export_model(weights: Weights, probe: Probe, metadata: Mapping[str, str]) -> bytes:
    """The plugin feeds neither memory nor images, so such a policy becomes a plain model."""
    adapter = Adapter(weights)
    writer, observed, heads = adapter.writer, adapter.spaces.observed, adapter.spaces.heads
    if weights.memory_size or any(map(is_image, observed)):
        return plain_model(weights, probe, metadata)
    inputs = [writer.input(leaf.name, [math.prod(shape_of(leaf))]) for leaf in observed]
    writer.input(_STATE_IN, [])
    adapter.attach(inputs)

    # Beside a discrete head, the plugin skips as many values after each head's means.
    mixed, parts = bool(weights.spec.actions.branches), []
    for head in heads:
        if isinstance(head.leaf, Box):
            means = adapter.means(head)
            parts += [means, writer.node("Sub", means, means)] if mixed else [means]
        else:
            parts += adapter.logits(head)
    width = sum(_width(head, mixed) for head in heads)
    writer.output(_OUTPUT, writer.node("Concat", *parts, axis=1), [BATCH, width])
    writer.output(_STATE_OUT, _STATE_IN, [BATCH])
    content = adapter.finish(metadata)

    trial, rows = Trial(weights, probe), len(probe.memory)
    flat = [values.reshape(rows, -1).astype(np.float32) for values in trial.inputs]
    feed = dict(zip(inputs, flat, strict=True)) | {_STATE_IN: np.ones(rows, np.float32)}
    (output,) = graph.open_session(content).run([_OUTPUT], feed)
    trial.judge(_as_the_plugin_reads(output, heads, mixed), probe.memory)
    return content


def _width(head: Head, mixed: bool) -> int:
    if isinstance(head.leaf, Choices):
        return head.leaf.sizes[0]
    return shape_of(head.leaf)[0] * (2 if mixed else 1)


def _as_the_plugin_reads(output: Floats, heads: list[Head], mixed: bool) -> list[NDArray[Any]]:
    parts = np.split(output, np.cumsum([_width(head, mixed) for head in heads])[:-1], axis=1)
    return [
        part[:, : head.leaf.shape[0]] if isinstance(head.leaf, Box) else part.argmax(axis=1)
        for head, part in zip(heads, parts, strict=True)
    ]
