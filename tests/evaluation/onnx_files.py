"""Tiny model files, with the tensors that other trainers give theirs."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def model_file(folder, nodes, inputs, outputs, constants, producer="pytorch"):
    """`nodes` are (operator, inputs, outputs[, attributes]), and `inputs` map names to shapes."""
    graph = helper.make_graph(
        [helper.make_node(op, i.split(","), o.split(","), **dict(*a)) for op, i, o, *a in nodes],
        "tiny",
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 9)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=6, producer_name=producer)
    (path := folder / "Tiny.onnx").write_bytes(model.SerializeToString())
    return str(path)
