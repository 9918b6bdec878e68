"""Adapts the models of ML-Agents' earlier trainers, as Barracuda's importer does."""

from collections.abc import Callable
from typing import Any

from onnx import GraphProto, ModelProto, helper

from playfleet.engines.unity import packages

_CONSTANTS = packages.VERSION, packages.MEMORY_SIZE, packages.IS_CONTINUOUS, packages.ACTION_SIZE
_FIRST_MEMORY_IN = "memories"  # its name in the first PyTorch trainer


def upgrade(model: ModelProto) -> ModelProto:
    """Change a model in place to have the tensors that later models have, and return it."""
    graph = model.graph
    if model.producer_name == "tf2onnx":
        _rename(graph, lambda name: name.removesuffix(":0"))
        _take_channels_first(graph)
    if any(each.name == _FIRST_MEMORY_IN for each in graph.input):
        _rename(graph, lambda name: packages.MEMORY_IN if name == _FIRST_MEMORY_IN else name)

    outputs = {each.name for each in graph.output}
    lstm = next((node for node in graph.node if node.op_type == "LSTM"), None)
    if lstm and packages.MEMORY_OUT not in outputs:
        graph.node.append(
            helper.make_node("Concat", lstm.output[1:], [packages.MEMORY_OUT], axis=2)
        )
    tensors = {each.name for each in graph.initializer} | {node.output[0] for node in graph.node}
    for name in sorted(tensors.intersection([*_CONSTANTS, packages.MEMORY_OUT]) - outputs):
        graph.output.append(helper.make_empty_tensor_value_info(name))
    return model


def _rename(graph: GraphProto, renamed: Callable[[str], str]) -> None:
    tensors: list[Any] = [*graph.input, *graph.output, *graph.initializer, *graph.value_info]
    for tensor in tensors:
        tensor.name = renamed(tensor.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]


def _take_channels_first(graph: GraphProto) -> None:
    """Make the image inputs channels first. TensorFlow's are height, width and channels."""
    for image in (each for each in graph.input if each.name.startswith(packages.IMAGE)):
        sides, turned = image.type.tensor_type.shape.dim[1:], f"{image.name}/channels_last"
        height, width, channels = (side.dim_value for side in sides)
        sides[0].dim_value, sides[1].dim_value, sides[2].dim_value = channels, height, width
        for node in graph.node:
            node.input[:] = [turned if name == image.name else name for name in node.input]
        graph.node.insert(
            0, helper.make_node("Transpose", [image.name], [turned], perm=[0, 2, 3, 1])
        )
