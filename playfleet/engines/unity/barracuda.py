"""Rewrites a policy's graph, without changing its results, for Barracuda's importer."""

from collections.abc import Sequence

import numpy as np

from playfleet.core.specs import SensorSpec
from playfleet.engines.unity.packages import VECTORS
from playfleet.policy import graph
from playfleet.policy.writer import GraphWriter


def state_width(writer: GraphWriter, sensors: Sequence[SensorSpec]) -> None:
    """Let the importer know how wide the sensors' encodings are together.

    Early importers misjudge the width of a Slice and of a Concat. They then take the dense layer
    that follows for one that reads an image, and shuffle its weights. A sum is as wide to them as
    its first term, so the encodings are added to zeros of a width that they do know.
    """
    if len(sensors) == 1:
        return
    nodes, count, constant = writer.graph.node, len(writer.graph.node), writer.constant
    joined = next(node for node in nodes if node.op_type == "Concat")
    place, dense = next((i, node) for i, node in enumerate(nodes) if joined.output[0] in node.input)
    if images := [joined.input[i] for i, sensor in enumerate(sensors) if len(sensor.shape) == 3]:
        units, width = next(t.dims for t in writer.graph.initializer if t.name == dense.input[1])
        weights, bias = constant(np.zeros((width, units))), constant(np.zeros(width))
        zeros = writer.node("Gemm", images[0], weights, bias, transB=1)
    else:
        zeros = writer.node("Mul", VECTORS, constant(0))
    dense.input[0] = writer.node("Add", zeros, joined.output[0])
    move_new_nodes(writer, count, place)


def drop_empty_sensors(writer: GraphWriter, sensors: Sequence[SensorSpec]) -> None:
    """Remove sensors of size 0. The importer takes 0 for unknown, and the model then fails."""
    empty = {graph.observation_name(i) for i, sensor in enumerate(sensors) if sensor.shape == (0,)}
    for node in writer.graph.node:
        if node.op_type == "Concat":
            node.input[:] = [name for name in node.input if name not in empty]
        elif node.input[0] in empty:  # the normalizer's
            empty.add(node.output[0])
    for place in reversed(range(len(writer.graph.node))):
        if writer.graph.node[place].output[0] in empty:
            del writer.graph.node[place]


def move_new_nodes(writer: GraphWriter, first: int, place: int) -> None:
    """Move the nodes from number `first` on to `place`. Importers read them in order."""
    nodes = writer.graph.node
    in_order = [*nodes[:place], *nodes[first:], *nodes[place:first]]
    del nodes[:]
    nodes.extend(in_order)
