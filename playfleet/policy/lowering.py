"""Lowers a torch forward pass to ONNX, by running it once and translating each call it makes.

A network may use the calls in `_OperatorTracer`, with -1 for the batch wherever it reshapes. Any
other call is an error here, so no operator that Unity lacks can reach a model file.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx import GraphProto, TensorProto, helper
from torch import Tensor
from torch.overrides import TorchFunctionMode

from playfleet.policy.graph import IR_VERSION, OPSET
from playfleet.policy.writer import BATCH, GraphWriter

EXAMPLE_ROWS = 2  # not 1, which would look like an axis that broadcasts

_ELEMENTWISE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "lt": "Less",
    "matmul": "MatMul",
    "relu": "Relu",
}


class LoweredGraph:
    """A network's ONNX graph, which is traced once and then refilled with current weights.

    It keeps references to the network's tensors, so those must be changed in place.
    """

    def __init__(
        self, forward: Callable[[], Mapping[str, Tensor]], inputs: Mapping[str, Tensor]
    ) -> None:
        self._model = helper.make_model(
            GraphProto(name="policy"),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="playfleet",
        )
        writer = GraphWriter(self._model.graph)
        tracer = _OperatorTracer(writer)
        for name, example in inputs.items():
            tracer.names[example] = writer.input(name, example.shape[1:])
        with torch.no_grad(), tracer:
            outputs = forward()
        for name, result in outputs.items():
            rows = BATCH if len(result) == EXAMPLE_ROWS else len(result)
            writer.output(name, tracer.name(result), [rows, *result.shape[1:]])
        self._sources = tracer.sources

    def serialize(self) -> bytes:
        """Return the ONNX model, with the network's current weights."""
        for initializer in self._model.graph.initializer:
            if source := self._sources.get(initializer.name):
                initializer.raw_data = source().numpy(force=True).tobytes()
        return bytes(self._model.SerializeToString())


class _OperatorTracer(TorchFunctionMode):
    """Translates torch calls. `lower_NAME` takes NAME's arguments and returns the ONNX name."""

    def __init__(self, writer: GraphWriter) -> None:
        super().__init__()
        self.writer = writer
        self.names: dict[Tensor, str] = {}
        self.sources: dict[str, Callable[[], Tensor]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        call = func.__name__.strip("_")
        if call == "lstm":
            self.names.update(zip(result, self.lower_lstm(*args), strict=True))
        elif call in ("sub", "div") and not result.numel():  # onnxruntime 1.23 cannot load these
            self.names[result] = self.name(args[0])
        elif call in _ELEMENTWISE:
            self.names[result] = self.writer.node(_ELEMENTWISE[call], *map(self.name, args))
        elif isinstance(result, Tensor):
            self.names[result] = getattr(self, f"lower_{call}")(*args, **(kwargs or {}))
        return result

    def name(self, value: Tensor | float) -> str:
        """Return a value's name in the graph. A tensor that no traced call made is a weight."""
        if not isinstance(value, Tensor):
            return self.writer.constant(value)
        if value not in self.names:
            self.names[value] = self._weight(lambda: value)
        return self.names[value]

    def _weight(self, source: Callable[[], Tensor]) -> str:
        name = self.writer.constant(np.zeros(source().shape))
        self.sources[name] = source
        return name

    def _apply(self, operator: str, *inputs: Tensor, **attributes: Any) -> str:
        return self.writer.node(operator, *map(self.name, inputs), **attributes)

    def lower_linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> str:
        if x.ndim == 2:
            return self._apply("Gemm", x, weight, bias, transB=1)
        rows = self.lower_reshape(x, -1, x.shape[-1])
        product = self.writer.node("Gemm", rows, self.name(weight), self.name(bias), transB=1)
        return self.writer.reshape(product, [-1, *x.shape[1:-1], len(weight)])

    def lower_conv2d(
        self, x: Tensor, weight: Tensor, bias: Tensor, stride: Any, padding: Any, *_: Any
    ) -> str:
        window = {"kernel_shape": weight.shape[2:], "strides": stride, "pads": 2 * padding}
        return self._apply("Conv", x, weight, bias, dilations=[1, 1], group=1, **window)

    def lower_max_pool2d(self, x: Tensor, size: int, stride: int, **_: Any) -> str:
        return self._apply(
            "MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2, pads=[0] * 4
        )

    def lower_silu(self, x: Tensor, inplace: bool) -> str:
        return self.writer.node("Mul", self.name(x), self._apply("Sigmoid", x))

    def lower_leaky_relu(self, x: Tensor, negative_slope: float, inplace: bool) -> str:
        return self._apply("LeakyRelu", x, alpha=negative_slope)

    def lower_clamp(self, x: Tensor, minimum: float, maximum: float) -> str:
        return self._apply("Clip", x, min=float(minimum), max=float(maximum))

    def lower_softmax(self, x: Tensor, axis: int) -> str:
        assert axis % x.ndim == x.ndim - 1, "opset 9 would join the later axes"
        return self._apply("Softmax", x, axis=x.ndim - 1)

    def lower_layer_norm(self, x: Tensor, shape: Any, eps: float, **_: Any) -> str:
        node, last = self.writer.node, [x.ndim - 1]
        centered = node("Sub", self.name(x), self._apply("ReduceMean", x, axes=last))
        variance = node("ReduceMean", node("Mul", centered, centered), axes=last)
        return node("Div", centered, node("Sqrt", node("Add", variance, self.name(eps))))

    def lower_sum(self, x: Tensor, axis: int, keepdim: bool = False) -> str:
        return self._apply("ReduceSum", x, axes=[axis], keepdims=int(keepdim))

    def lower_float(self, x: Tensor) -> str:
        return self._apply("Cast", x, to=TensorProto.FLOAT)

    def lower_rsub(self, x: Tensor, minuend: float) -> str:
        return self.writer.node("Sub", self.name(minuend), self.name(x))

    def lower_cat(self, parts: Sequence[Tensor], axis: int) -> str:
        return self._apply("Concat", *parts, axis=axis)

    def lower_reshape(self, x: Tensor, *shape: int) -> str:
        return self.writer.reshape(self.name(x), shape)

    def lower_narrow(self, x: Tensor, axis: int, start: int, length: int) -> str:
        return self.writer.slice(self.name(x), axis, start, start + length)

    def lower_contiguous(self, x: Tensor) -> str:
        return self.name(x)

    def lower_transpose(self, x: Tensor, first: int, second: int) -> str:
        order = list(range(x.ndim))
        order[first], order[second] = second, first
        return self._apply("Transpose", x, perm=order)

    def lower_lstm(
        self, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], *_: Any
    ) -> list[str]:
        def gates(*parts: Tensor) -> str:
            """Torch orders them input, forget, cell, output; ONNX input, output, forget, cell."""
            return self._weight(
                lambda: torch.cat([p.chunk(4)[gate] for p in parts for gate in (0, 3, 1, 2)])[None]
            )

        inputs = [self.name(x), gates(weights[0]), gates(weights[1]), gates(*weights[2:]), ""]
        size = state[0].shape[2]
        steps = self.writer.node("LSTM", *inputs, *map(self.name, state), hidden_size=size)
        final = [f"{steps}_hidden", f"{steps}_cell"]
        self.writer.graph.node[-1].output.extend(final)
        return [self.writer.node("Squeeze", steps, axes=[1]), *final]
