"""Appends nodes to an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, TensorProto, helper, numpy_helper

BATCH = "batch"


class GraphWriter:
    """Builds an ONNX graph. Its methods take and return the names of tensors."""

    def __init__(self, graph: GraphProto) -> None:
        self.graph = graph

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        name = f"{operator}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: DTypeLike = np.float32) -> str:
        """Add a constant, and return its name."""
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def reshape(self, source: str, shape: Sequence[int]) -> str:
        """Add a Reshape to a fixed shape, in which -1 stands for the batch."""
        return self.node("Reshape", source, self.constant(shape, np.int64))

    def slice(self, source: str, axis: int, start: int, end: int) -> str:
        """Add a Slice along one axis, in opset 9's form."""
        return self.node("Slice", source, axes=[axis], starts=[start], ends=[end])

    def input(self, name: str, shape: Sequence[int]) -> str:
        """Declare a float input of `shape` for each agent."""
        described = helper.make_tensor_value_info(name, TensorProto.FLOAT, [BATCH, *shape])
        self.graph.input.append(described)
        return name

    def output(
        self, name: str, source: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT
    ) -> None:
        """Declare `source` as an output of the graph, under `name`."""
        self.graph.node.append(helper.make_node("Identity", [source], [name], name))
        self.graph.output.append(helper.make_tensor_value_info(name, kind, shape))
