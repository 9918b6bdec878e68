"""The model file that Unity loads: the policy's graph, and an adapter to model version 3."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np
import onnx
from onnx import TensorProto

from playfleet.core.arrays import Floats
from playfleet.core.policy import Probe, Weights
from playfleet.engines.adapter import regret, require_close, squash
from playfleet.policy import graph
from playfleet.policy.writer import BATCH, GraphWriter

MODEL_VERSION = 3

_MASKS = "action_masks"  # 1 where an action is allowed
_MEMORY_IN, _MEMORY_OUT = "recurrent_in", "recurrent_out"
_BEST_CONTINUOUS = "deterministic_continuous_actions"
_BEST_DISCRETE = "deterministic_discrete_actions"


def export_model(weights: Weights, probe: Probe, metadata: Mapping[str, str]) -> bytes:
    """The file's content. Raises PlayfleetError unless it answers the probe as the policy did."""
    model = onnx.load_from_string(weights.graph)
    writer = GraphWriter(model.graph)
    del model.graph.output[:]
    _add_constant(writer, "version_number", [MODEL_VERSION])
    _add_constant(writer, "memory_size", [weights.memory_size])
    if weights.memory_size:
        del model.graph.input[-1]  # the memory, which Unity shapes differently
    if weights.spec.actions.continuous:
        _add_continuous(writer, weights)
    if weights.spec.actions.branches:
        _add_discrete(writer, weights.spec.actions.branches)
    if weights.memory_size:
        _add_memory(writer, weights.memory_size)
    onnx.helper.set_model_props(model, dict(metadata))
    content = bytes(model.SerializeToString())
    _verify(content, weights, probe)
    return content


def _add_constant(writer: GraphWriter, name: str, value: list[int] | list[list[int]]) -> None:
    writer.output(name, writer.constant(value), np.shape(value))


def _add_continuous(writer: GraphWriter, weights: Weights) -> None:
    size = weights.spec.actions.continuous
    noise = writer.node("RandomNormalLike", graph.MEAN, dtype=TensorProto.FLOAT)
    spread = writer.node("Mul", noise, writer.node("Exp", graph.LOG_STD))
    writer.output(
        "continuous_actions",
        squash(writer, weights, writer.node("Add", graph.MEAN, spread)),
        [BATCH, size],
    )
    _add_constant(writer, "continuous_action_output_shape", [size])
    writer.output(_BEST_CONTINUOUS, squash(writer, weights, graph.MEAN), [BATCH, size])


def _add_discrete(writer: GraphWriter, branches: tuple[int, ...]) -> None:
    node, shape = writer.node, (BATCH, len(branches))
    allowed = writer.input(_MASKS, [sum(branches)])
    forbidden = node("Sub", writer.constant(1), allowed)
    penalty = node("Mul", forbidden, writer.constant(graph.FORBIDDEN))
    masked = node("Add", node("Mul", graph.LOGITS, allowed), penalty)
    sampled, best = [], []
    for start, end in pairwise([0, *accumulate(branches)]):
        logits = writer.slice(masked, 1, start, end)
        log_probs = node("Log", node("Softmax", logits, axis=1))
        sampled.append(node("Multinomial", log_probs, dtype=TensorProto.INT64, sample_size=1))
        best.append(node("ArgMax", logits, axis=1, keepdims=1))
    writer.output("discrete_actions", node("Concat", *sampled, axis=1), shape, TensorProto.INT64)
    _add_constant(writer, "discrete_action_output_shape", [list(branches)])
    writer.output(_BEST_DISCRETE, node("Concat", *best, axis=1), shape, TensorProto.INT64)


def _add_memory(writer: GraphWriter, size: int) -> None:
    writer.input(_MEMORY_IN, [1, size])
    for node in writer.graph.node:
        if graph.MEMORY in node.input:  # a Reshape, which takes Unity's shape as well
            node.input[0] = _MEMORY_IN
    writer.output(_MEMORY_OUT, writer.reshape(graph.NEXT_MEMORY, [-1, 1, size]), [BATCH, 1, size])


def _verify(content: bytes, weights: Weights, probe: Probe) -> None:
    actions = weights.spec.actions
    feed = {graph.observation_name(i): values for i, values in enumerate(probe.observations)}
    if actions.branches:
        feed[_MASKS] = np.ones((len(probe.memory), sum(actions.branches)), np.float32)
    if weights.memory_size:
        feed[_MEMORY_IN] = probe.memory[:, None]
    session = graph.open_session(content)
    names = [output.name for output in session.get_outputs()]
    results = dict(zip(names, session.run(names, feed), strict=True))

    errors: dict[str, Floats] = {}
    if actions.continuous:
        errors[_BEST_CONTINUOUS] = results[_BEST_CONTINUOUS] - probe.continuous
    if weights.memory_size:
        errors[_MEMORY_OUT] = results[_MEMORY_OUT][:, 0] - probe.next_memory
    if actions.branches:
        errors[_BEST_DISCRETE] = regret(weights, probe, results[_BEST_DISCRETE])
    require_close(weights, errors)
