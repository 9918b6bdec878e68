"""The model file that Unity loads: the policy's graph, adapted to the game's ML-Agents package."""

from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np
import onnx
from onnx import TensorProto

from playfleet.core.arrays import Floats
from playfleet.core.policy import ReferenceOutputs, Weights
from playfleet.core.specs import ActionSpec, SensorSpec
from playfleet.engines.export.adapter import logit_error, require_close, squash
from playfleet.engines.unity import barracuda, packages
from playfleet.engines.unity.packages import BEST, CONTINUOUS, DISCRETE, Package
from playfleet.policy import graph
from playfleet.policy.writer import BATCH, GraphWriter

_MIN_PROBABILITY = 1e-30  # keeps a masked action's logarithm finite


def export_model(weights: Weights, probe: ReferenceOutputs, metadata: Mapping[str, str]) -> bytes:
    """Return the model file. Raises PlayfleetError unless it reproduces the probe's outputs."""
    package = Package.to_export_for(weights.spec)
    sensors, actions = weights.spec.sensors, weights.spec.actions
    model = onnx.load_from_string(weights.graph)
    writer = GraphWriter(model.graph)
    del model.graph.input[:], model.graph.output[:]
    if package.guesses_widths:
        barracuda.state_width(writer, sensors)
    if package.uses_barracuda:
        barracuda.drop_empty_sensors(writer, sensors)
    _add_observations(writer, package, sensors)
    _add_constant(writer, packages.VERSION, [package.model_version])
    _add_constant(writer, packages.MEMORY_SIZE, [weights.memory_size])
    if actions.continuous:
        _add_continuous(writer, weights)
    if actions.branches:
        add = _add_log_probabilities if package.model_version == 2 else _add_choices
        add(writer, actions.branches)
    if package.model_version == 2 and not (actions.continuous and actions.branches):
        _add_single_action(writer, actions)
    if weights.memory_size:
        _add_memory(writer, weights.memory_size)
    onnx.helper.set_model_props(model, dict(metadata))
    content = bytes(model.SerializeToString())
    _verify(content, package, weights, probe)
    return content


def _add_constant(writer: GraphWriter, name: str, value: list[int] | list[list[int]]) -> None:
    writer.output(name, writer.constant(value), np.shape(value))


def _add_observations(
    writer: GraphWriter, package: Package, sensors: tuple[SensorSpec, ...]
) -> None:
    """Declare the inputs that the package fills, and turn them into those of the policy."""
    nodes, policy_nodes = writer.graph.node, len(writer.graph.node)
    names = packages.input_names(package.model_version, [len(s.shape) for s in sensors])
    joined = sum(sensor.shape[0] for sensor in sensors if len(sensor.shape) == 1)
    sources, start = {}, 0
    for index, (name, sensor) in enumerate(zip(names, sensors, strict=True)):
        if package.uses_barracuda and sensor.shape == (0,):
            continue
        shape = (joined,) if name == packages.VECTORS else sensor.shape
        declared = any(each.name == name for each in writer.graph.input)
        source = name if declared else writer.input(name, shape)
        if shape != sensor.shape:
            source = writer.slice(name, 1, start, start := start + sensor.shape[0])
        elif len(shape) == 2 and package.uses_barracuda:
            source = writer.reshape(writer.node("Transpose", name, perm=[0, 2, 1]), [-1, *shape])
        sources[graph.observation_name(index)] = source
    for node in nodes[:policy_nodes]:
        node.input[:] = [sources.get(name, name) for name in node.input]
    barracuda.move_new_nodes(writer, policy_nodes, 0)


def _add_continuous(writer: GraphWriter, weights: Weights) -> None:
    size = weights.spec.actions.continuous
    noise = writer.node("RandomNormalLike", graph.MEAN, dtype=TensorProto.FLOAT)
    spread = writer.node("Mul", noise, writer.node("Exp", graph.LOG_STD))
    sampled = squash(writer, weights, writer.node("Add", graph.MEAN, spread))
    writer.output(CONTINUOUS, sampled, [BATCH, size])
    _add_constant(writer, packages.CONTINUOUS_SIZE, [size])
    writer.output(BEST + CONTINUOUS, squash(writer, weights, graph.MEAN), [BATCH, size])


def _add_choices(writer: GraphWriter, branches: tuple[int, ...]) -> None:
    node, shape = writer.node, (BATCH, len(branches))
    sampled, best = [], []
    for logits in _masked_logits(writer, branches):
        log_probs = node("Log", node("Softmax", logits, axis=1))
        sampled.append(node("Multinomial", log_probs, dtype=TensorProto.INT64, sample_size=1))
        best.append(node("ArgMax", logits, axis=1, keepdims=1))
    writer.output(DISCRETE, node("Concat", *sampled, axis=1), shape, TensorProto.INT64)
    _add_constant(writer, packages.DISCRETE_SIZES, [list(branches)])
    writer.output(BEST + DISCRETE, node("Concat", *best, axis=1), shape, TensorProto.INT64)


def _add_log_probabilities(writer: GraphWriter, branches: tuple[int, ...]) -> None:
    """Output log-probabilities, since model version 2 leaves the sampling to the game."""
    node = writer.node
    parts = [node("Softmax", logits, axis=1) for logits in _masked_logits(writer, branches)]
    joined = node("Concat", *parts, axis=1)
    log_probs = node("Log", node("Add", joined, writer.constant(_MIN_PROBABILITY)))
    writer.output(DISCRETE, log_probs, [BATCH, sum(branches)])
    _add_constant(writer, packages.DISCRETE_SIZES, [sum(branches)])


def _add_single_action(writer: GraphWriter, actions: ActionSpec) -> None:
    """Repeat the action outputs under the names that packages before 1.7 know."""
    size = actions.continuous or sum(actions.branches)
    writer.output(packages.ACTION, CONTINUOUS if actions.continuous else DISCRETE, [BATCH, size])
    _add_constant(writer, packages.ACTION_SIZE, [size])
    _add_constant(writer, packages.IS_CONTINUOUS, [int(actions.continuous > 0)])


def _masked_logits(writer: GraphWriter, branches: tuple[int, ...]) -> list[str]:
    """Add nodes for each branch's masked logits. As in training, an all-masked one is open."""
    node, constant = writer.node, writer.constant
    masks = writer.input(packages.MASKS, [sum(branches)])
    members = np.repeat(np.eye(len(branches)), branches, axis=1)  # [branch, choice]
    lacking = node("Gemm", masks, constant(-members), constant(np.ones(len(branches))), transB=1)
    closed = node("Clip", lacking, min=0.0, max=1.0)  # [agent, branch]
    opened = node("Gemm", closed, constant(members.T), constant(np.zeros(sum(branches))), transB=1)
    allowed = node("Add", masks, opened)
    # Barracuda 1.1 gets the sign of `1 - allowed` wrong.
    penalty = node("Mul", node("Sub", allowed, constant(1)), constant(-graph.FORBIDDEN))
    masked = node("Add", node("Mul", graph.LOGITS, allowed), penalty)
    return [writer.slice(masked, 1, *span) for span in pairwise([0, *accumulate(branches)])]


def _add_memory(writer: GraphWriter, size: int) -> None:
    writer.input(packages.MEMORY_IN, [1, size])
    for node in writer.graph.node:
        if graph.MEMORY in node.input:  # a Reshape, which takes Unity's shape as well
            node.input[0] = packages.MEMORY_IN
    after = writer.reshape(graph.NEXT_MEMORY, [-1, 1, size])
    writer.output(packages.MEMORY_OUT, after, [BATCH, 1, size])


def _verify(content: bytes, package: Package, weights: Weights, probe: ReferenceOutputs) -> None:
    actions = weights.spec.actions
    feed = package.feed(package.model_version, probe.observations)
    if actions.branches:
        feed[packages.MASKS] = np.ones((len(probe.memory), sum(actions.branches)), np.float32)
    if weights.memory_size:
        feed[packages.MEMORY_IN] = probe.memory[:, None]
    session = graph.open_session(content)
    feed = {each.name: feed[each.name] for each in session.get_inputs()}
    names = [output.name for output in session.get_outputs()]
    results = dict(zip(names, session.run(names, feed), strict=True))

    errors: dict[str, Floats] = {}
    if actions.continuous:
        errors[BEST + CONTINUOUS] = results[BEST + CONTINUOUS] - probe.continuous
    if weights.memory_size:
        errors[packages.MEMORY_OUT] = results[packages.MEMORY_OUT][:, 0] - probe.next_memory
    if actions.branches and package.model_version == 2:
        parts = np.split(results[DISCRETE], np.cumsum(actions.branches)[:-1], axis=1)
        errors[DISCRETE] = logit_error(
            weights, probe, np.stack([p.argmax(1) for p in parts], axis=1)
        )
    elif actions.branches:
        errors[BEST + DISCRETE] = logit_error(weights, probe, results[BEST + DISCRETE])
    require_close(weights, errors)
