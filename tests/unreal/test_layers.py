"""Every layer type against a plain numpy twin, which goes through one row at a time."""

import struct

import numpy as np
import pytest
import torch

from playfleet.policy.unreal.layers import Node
from playfleet.policy.unreal.model import Networks
from playfleet.policy.unreal.numpy_layers import NumpyNode
from playfleet.policy.unreal.recurrence import Recurrence
from playfleet.policy.unreal.snapshot import BadSnapshot, parse
from tests.unreal.standin import networks as plain
from tests.unreal.standin.networks import Layer, Network, linear, noise, sigmoid, sizes


def by_row(kind, fields, formula):
    return Layer(kind, fields, lambda rows: np.array([formula(row) for row in rows]))


def attention(present, heads, a, v):
    """`present` has (query, key, value) for each element."""
    result = np.zeros((heads, v))
    for head in range(heads):
        scores = [q.reshape(heads, a)[head] @ k.reshape(heads, a)[head] for q, k, _ in present]
        scores = np.array(scores) / a**0.5
        shares = np.exp(scores - max([0, *scores]))
        for share, (_, _, value) in zip(shares, present, strict=True):
            result[head] += share / (1 + shares.sum()) * value.reshape(heads, v)[head]
    return result.ravel()


def every_layer():
    """Yields (layer, inputs, how many of those are flags)."""
    u, w, b = noise(3), noise(3), noise(2)
    yield plain.sequence(linear(3, 4), plain.elu(4), plain.denormalize(4, 0.3)), 3, 0
    yield by_row(2, [3, u, w], lambda x: (x - u) / w), 3, 0
    codes, scale = np.array([[0, 65535], [7, 9], [300, 1]], "<u2"), w / 65535
    weight = scale[:, None] * codes + u[:, None]
    yield by_row(5, [3, 2, u, scale, b, codes], lambda x: x @ weight + b), 3, 0
    bs, ws = noise(2, 4), noise(2, 3, 4)
    yield (
        by_row(6, [2, 3, 4, bs, ws], lambda x: np.r_[x[:3] @ ws[0], x[3:] @ ws[1]] + bs.flat),
        6,
        0,
    )
    yield by_row(7, [3], lambda x: np.maximum(x, 0)), 3, 0
    yield by_row(9, [3], np.tanh), 3, 0
    yield by_row(10, [3, u], lambda x: np.where(x > 0, x, u * x)), 3, 0
    yield plain.memory_cell(3, 4, 2), 5, 0
    yield plain.concat((2, 3, linear(2, 3)), (0, 0, plain.copy(0)), (1, 1, plain.copy(1))), 3, 0
    s, t = linear(2, 5), linear(3, 5)
    yield by_row(14, [3, 2, 5, s], lambda x: s(x.reshape(3, 2)).ravel()), 6, 0
    qkv = [[linear(5, n) for _ in range(2)] for n in (6, 6, 8)]

    def aggregate_set(x):
        elements = s(x[:6].reshape(3, 2))[x[6:] == 1]
        present = [[each[0](e) for each in qkv] for e in elements]
        return np.r_[attention(present, 2, 3, 4), len(present) / 3]

    yield by_row(15, [3, 2, 5, 4, 3, 2, s, *(each[0] for each in qkv)], aggregate_set), 9, 3
    encoders, widths = [linear(5, 4), linear(5, 4)], [sizes(2, 3), sizes(5, 5)]

    def or_exclusive(x):
        return np.r_[encoders[0](s(x[:2])) if x[3] else encoders[1](t(x[:3])), x[3:]]

    yield by_row(16, [2, 4, *widths, s, t, *encoders], or_exclusive), 5, "one"

    def or_inclusive(x):
        elements = s(x[:2]), t(x[2:5])
        present = [[each[i](elements[i]) for each in qkv] for i in range(2) if x[5 + i]]
        return np.r_[attention(present, 2, 3, 4), x[5:]]

    yield by_row(17, [2, 4, 3, 2, *widths, s, t, *qkv[0], *qkv[1], *qkv[2]], or_inclusive), 7, 2
    low, high = np.float32([-np.inf, 0, -1]), np.float32([0, np.inf, 1])
    yield by_row(18, [3, low, high], lambda x: np.clip(x, low, high)), 3, 0
    gate, experts = linear(3, 4), [linear(3, 2) for _ in range(4)]

    def mixture(x):
        shares = {i: np.exp(gate(x)[i]) for i in np.argsort(gate(x))[-2:]}
        return sum(share * experts[i](x) for i, share in shares.items()) / sum(shares.values())

    yield by_row(19, [3, 2, gate, 4, *experts], mixture), 3, 0
    yield by_row(20, [3], lambda x: x * sigmoid(1.702 * x)), 3, 0
    yield (
        by_row(21, [3, u, w, 0.25], lambda x: (x - x.mean()) / (x.var() + 0.25) ** 0.5 * w + u),
        3,
        0,
    )
    yield linear(3, 2, kind=22), 3, 0
    yield by_row(23, [3, 2], lambda x: np.r_[x, x]), 3, 0
    yield by_row(24, [2, 3, sizes(5, 4), t, gate], lambda x: np.r_[t(x), gate(x)]), 3, 0
    yield by_row(25, [5, 1, 3], lambda x: x[1:4]), 5, 0
    inner, film, last = linear(3, 3), linear(2, 10), encoders[0]
    yield by_row(26, [3, inner], lambda x: x + inner(x)), 3, 0

    def modulated(x):
        return last(t(x[:3]) * film(x[3:])[:5] + film(x[3:])[5:])

    yield by_row(27, [3, 5, 2, 10, 5, 4, t, film, last], modulated), 5, 0
    reset, update, candidate = (linear(5, 2) for _ in range(3))

    def gru(z):
        fresh, share = candidate(np.r_[z[:3], sigmoid(reset(z)) * z[3:]]), sigmoid(update(z))
        return np.tile((1 - share) * z[3:] + share * np.tanh(fresh), 2)

    yield by_row(28, [3, 2, reset, update, candidate], gru), 5, 0
    line, square, front = noise(2, 3, 3), noise(2, 3, 2, 2), plain.elu(12)
    for mode, padding in enumerate(["constant", "wrap"]):

        def conv1d(x, padding=padding):
            x = np.pad(front(x).reshape(3, 4), [(0, 0), (1, 1)], padding)
            return [(line[f] * x[:, i : i + 3]).sum() + b[f] for f in range(2) for i in range(4)]

        yield by_row(29, [4, 3, 2, 3, 1, mode, line, b, front], conv1d), 12, 0

    def conv2d(x):
        x = np.pad(x.reshape(3, 2, 4), [(0, 0), (1, 1), (1, 1)])
        places = [(f, i, j) for f in range(2) for i in (0, 2) for j in (0, 2, 4)]
        return [(square[f] * x[:, i : i + 2, j : j + 2]).sum() + b[f] for f, i, j in places]

    yield by_row(30, [2, 4, 3, 2, 2, 2, 1, 0, square, b, plain.copy(24)], conv2d), 24, 0
    yield by_row(31, [3], lambda x: np.exp(x) / np.exp(x).sum()), 3, 0


CASES = list(every_layer())


@pytest.mark.parametrize(("layer", "inputs", "flags"), CASES, ids=[c[0].kind for c in CASES])
def test_a_layer_computes_trains_and_is_written_back(layer, inputs, flags):
    rng = np.random.default_rng(0)
    x = 2 * rng.standard_normal((40, inputs), np.float32)
    if flags == "one":
        x[:, -2:] = np.eye(2)[rng.integers(2, size=40)]
    elif flags:
        x[:, -flags:] = np.arange(flags) < rng.integers(flags + 1, size=(40, 1))
    snapshot = Network(inputs, layer).save()
    node, given = Node(parse(snapshot).root, snapshot), torch.tensor(x, requires_grad=True)
    np.testing.assert_allclose(node(given).detach(), layer(x), atol=2e-5, rtol=1e-4)
    np.testing.assert_allclose(NumpyNode(parse(snapshot).root, snapshot)(x), layer(x), 1e-4, 2e-5)
    node(given).square().sum().backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in [given, *node.parameters()])
    assert all(tensor.isfinite().all() for tensor in node.state_dict().values())
    blank = bytearray(snapshot)
    for span in node.spans.values():
        span.of(blank)[...] = 0
    node.write(blank)
    assert blank == snapshot


def test_those_cases_hold_every_type():
    def kinds(layer):
        nested = [kinds(field) for field in layer.fields if isinstance(field, Layer)]
        return {layer.kind}.union(*nested)

    assert set().union(*(kinds(layer) for layer, _, _ in CASES)) == set(range(1, 32))


def test_default_networks_have_the_sizes_that_unreal_5_7_reported_and_unroll_as_they_step():
    policy, _, encoder, decoder = four = plain.four_networks([4])
    assert [len(network.save()) for network in four] == [468_528, 103_192, 420, 168]
    seen, memory, expected = noise(3, 5, 6), noise(3, 64), []
    networks = Networks(b"".join(network.save() for network in four))
    with torch.no_grad():
        encoded = networks.encoder(torch.tensor(seen).flatten(0, 1))
        found = torch.cat(networks.unroll(encoded, torch.tensor(memory)), 1)
    for step in range(5):
        output = policy.root(np.hstack([encoder.root(seen[:, step]), memory]))
        expected.append(np.hstack([decoder.root(output[:, :4]), memory]))
        memory = output[:, 4:]
    np.testing.assert_allclose(found, np.stack(expected, 1).reshape(15, -1), atol=1e-5)


def test_snapshots_that_cannot_be_read_say_why():
    good, deep = Network(3, linear(3, 2)).save(), plain.copy(1)
    for _ in range(101):
        deep = plain.sequence(deep)
    for snapshot, reason in [
        (b"PK\3\4" * 20, "not one of Learning Agents"),
        (good[:-4], "bytes, and says"),
        (good[:32] + struct.pack("<I", 32) + good[36:], "layer of type 32"),
        (good[:36] + b"\xff" * 8 + good[44:], "ends within a layer"),
        (Network(1, deep).save(), "more than 100 deep"),
    ]:
        with pytest.raises(BadSnapshot, match=reason):
            parse(snapshot)


@pytest.mark.parametrize("default", [True, False], ids=["Make Policy's", "another"])
def test_unrolled_sequences_agree_with_the_policy_taken_step_by_step(default):
    policy = plain.four_networks([4, 3], hidden=8, memory=5)[0].root
    snapshot = Network(11, policy if default else plain.sequence(plain.copy(11), policy)).save()
    node = Node(parse(snapshot).root, snapshot).double()
    seen, start = torch.randn(3, 4, 6).double(), torch.randn(3, 5).double()
    outputs, memories = [], [start]
    for step in seen.unbind(1):
        output, memory = node(torch.cat([step, memories[-1]], 1)).split([7, 5], 1)
        outputs, memories = [*outputs, output], [*memories, memory]
    expected = [torch.stack(column, 1).flatten(0, 1) for column in (outputs, memories[:-1])]

    def with_slopes(results):
        return [*results, *torch.autograd.grad(results[0].square().sum(), [*node.parameters()])]

    recurrence, rows = Recurrence(node, 5), seen.flatten(0, 1)
    torch.testing.assert_close(with_slopes(recurrence.unroll(rows, start)), with_slopes(expected))
    torch.testing.assert_close(recurrence.memories(rows, start), expected[1])


def test_the_slope_of_an_elu_is_that_of_its_values():
    snapshot = Network(4, plain.elu(4)).save()
    given = torch.tensor([[-3, -0.1, 0.1, 90]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(Node(parse(snapshot).root, snapshot), given)
