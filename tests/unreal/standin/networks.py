"""Layers as the engine has them: a type, fields in stored order, and a formula in numpy."""

import struct

import numpy as np

rng = np.random.default_rng(1234)


class Layer:
    def __init__(self, kind, fields, formula):
        self.kind, self.fields, self.formula = kind, fields, formula

    def __call__(self, x):
        return self.formula(x)

    def walk(self, place=0):
        """Yields (offset, value) for everything stored, and returns the offset after it."""
        for value in (self.kind, *self.fields):
            if isinstance(value, Layer):
                place = yield from value.walk(place)
                continue
            is_array = isinstance(value, np.ndarray)
            place += -place % (64 if is_array else 4)
            stored = value if is_array else np.array(value, "<f4" if value % 1 else "<u4")
            yield place, stored
            place += stored.nbytes
        return place


class Network:
    def __init__(self, inputs, root):
        self.inputs, self.root = inputs, root
        self.outputs = root(np.zeros((1, inputs), np.float32)).shape[1]

    def save(self):
        model = bytearray(struct.pack("<II", 0x0BA51C01, 1))
        for place, value in self.root.walk(8):
            model += bytes(place - len(model)) + value.tobytes()
        header = 0x1E9B0C80, 1, self.inputs, self.outputs, 0xC0FFEE, len(model)
        return struct.pack("<6I", *header) + model

    def load(self, snapshot):
        for place, value in self.root.walk(8):
            if value.ndim and value.dtype == np.float32:
                value.flat = np.frombuffer(snapshot, "<f4", value.size, 24 + place)
        assert self.save() == bytes(snapshot), "more than the weights has changed"


def noise(*shape, scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def sizes(*numbers):
    return np.array(numbers, "<u4")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def linear(inputs, outputs, kind=4):
    bias, weight = noise(outputs, scale=0.01), noise(inputs, outputs, scale=inputs**-0.5)
    return Layer(kind, [inputs, outputs, bias, weight], lambda x: x @ weight + bias)


def elu(n):
    return Layer(8, [n], lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))))


def copy(n):
    return Layer(12, [n], lambda x: x)


def denormalize(n, deviation=1.0):
    mean, std = np.zeros(n, np.float32), np.full(n, deviation, np.float32)
    return Layer(3, [n, mean, std], lambda x: x * std + mean)


def sequence(*layers):
    def formula(x):
        for layer in layers:
            x = layer(x)
        return x

    return Layer(1, [len(layers), *layers], formula)


def concat(*parts):
    """Of (inputs, outputs, layer)."""
    ins, outs, layers = zip(*parts, strict=True)

    def formula(x):
        slices = np.split(x, np.cumsum(ins)[:-1], 1)
        return np.hstack([layer(each) for layer, each in zip(layers, slices, strict=True)])

    return Layer(13, [len(parts), sizes(*ins), sizes(*outs), *layers], formula)


def memory_cell(inputs, outputs, memory):
    r, p, u, i = (linear(inputs + memory, n) for n in (memory, outputs, memory, outputs))
    m = linear(memory, outputs)

    def formula(z):
        new = (1 - sigmoid(r(z))) * z[:, inputs:] + sigmoid(r(z)) * np.tanh(u(z))
        y = (1 - sigmoid(p(z))) * np.tanh(m(new)) + sigmoid(p(z)) * np.tanh(i(z))
        return np.hstack([y, new])

    return Layer(11, [inputs, outputs, memory, r, p, u, i, m], formula)


def four_networks(action_sizes, hidden=128, memory=64):
    """Policy, critic, encoder and decoder as Make Policy builds them, for two leaves of 3."""
    h, actions = hidden, sum(action_sizes)
    policy = front = sequence(linear(6, h), elu(h), linear(h, h), elu(h))
    back = sequence(sequence(linear(h, h), elu(h), linear(h, actions)), denormalize(actions, 0.1))
    policy = sequence(front, back)
    if memory:
        past = memory, memory, copy(memory)
        cell = memory_cell(h, h, memory)
        policy = sequence(concat((6, h, front), past), cell, concat((h, actions, back), past))
    critic = sequence(linear(6 + memory, h), elu(h), linear(h, h), elu(h), linear(h, 1))
    encoder = concat(*[(3, 3, denormalize(3)) for _ in range(2)])
    leaves = [(n, n, denormalize(n)) for n in action_sizes]
    decoder = concat(*leaves) if len(leaves) > 1 else leaves[0][2]
    inputs = 6 + memory, 6 + memory, 6, actions
    return list(map(Network, inputs, (policy, critic, encoder, decoder)))
