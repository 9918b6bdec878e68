"""Log-probabilities worked out by hand, for every action type and modifier."""

import json
from math import log, tau

import numpy as np
import pytest
import torch

from playfleet.core.policy import Weights
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.policy.unreal.acting import UnrealInference
from playfleet.policy.unreal.actions import Heads
from playfleet.policy.unreal.distribution import ActionSpace
from tests.unreal.standin.networks import Network, copy

PEAK = -0.5 * log(tau)  # a unit normal's log-density at its mean


def leaf(kind, size):
    return {"Type": kind, "VectorSize": size}


def group(kind, size, *children):
    elements = {f"E{i}": child | {"Index": i} for i, child in reversed(list(enumerate(children)))}
    return leaf(kind, size) | {"Elements": elements}


MOVE, PICK, KEYS = leaf("Continuous", 1), leaf("DiscreteExclusive", 3), leaf("DiscreteInclusive", 2)
PAIR = leaf("Array", 2) | {"Num": 2, "Element": leaf("Encoding", 1) | {"Element": MOVE}}
EITHER = group("OrExclusive", 6, MOVE, PICK, leaf("Null", 0))
EITHERS = [0, 0, 0, log(2), log(5), 0, log(3), log(4)]  # picks 1:2:5, and branches 1:3:4
SOME = group("OrInclusive", 5, MOVE, KEYS)
SOMES = [0, 0, log(3), 0, log(4), log(1 / 2)]


def distribution(schema, parameters, modifiers=()):
    heads = Heads.of(schema)
    assert heads.widths.parameter == len(parameters)
    assert len(modifiers) in (0, heads.widths.modifier)
    rows = (torch.tensor([values], dtype=torch.float32) for values in (parameters, modifiers))
    return ActionSpace(heads)(*rows)


@pytest.mark.parametrize(
    ("schema", "parameters", "modifiers", "action", "expected"),
    [
        (MOVE, [1, log(2)], [], [5], PEAK - log(2) - 2),
        (MOVE, [0, 50], [], [0], PEAK - 10),
        (leaf("Continuous", 2), [0, 0, 0, 0], [1, 1, 0, 7, 0], [7, 1], PEAK - 0.5),
        (PICK, [0, log(2), log(5)], [], [0, 1, 0], log(2 / 8)),
        (leaf("NamedDiscreteExclusive", 3), [0, log(2), 9], [1, 0, 0, 1], [0, 1, 0], log(2 / 3)),
        (KEYS, [log(3), log(4)], [], [1, 0], log(3 / 4 * 1 / 5)),
        (leaf("NamedDiscreteInclusive", 2), [log(3), 9], [1, 0, 1], [1, 0], log(3 / 4)),
        (PAIR, [0, 0, 3, 0], [1, 1, 1, 1, 9, 0, 0, 0, 0], [9, 4], PEAK - 0.5),
        (EITHER, EITHERS, [], [2, 0, 0, 1, 0, 0], log(1 / 8) + PEAK - 2),
        (EITHER, EITHERS, [], [0, 0, 1, 0, 1, 0], log(3 / 8 * 5 / 8)),
        (EITHER, EITHERS, [], [0, 0, 0, 0, 0, 1], log(4 / 8)),
        (EITHER, EITHERS, [1, 0, 0, 1, 0, 0, 0, 1, 1, 0, 0, 0], [0, 0, 1, 0, 1, 0], log(15 / 28)),
        (SOME, SOMES, [], [0, 1, 0, 0, 1], log(1 / 5 * 1 / 3 * 3 / 4 * 1 / 2)),
        (SOME, SOMES, [1, 0, 1, *[0] * 6], [1, 0, 0, 1, 0], log(4 / 5) + PEAK - 0.5),
        (  # the inner Or's flag shares its column with the second key
            group("OrExclusive", 4, group("OrInclusive", 2, MOVE), KEYS),
            [0, 0, 5, 0, 0, 0, 0],
            [],
            [1, 1, 0, 1],
            log(1 / 8),
        ),
        (group("And", 4, PICK, MOVE), [0, 0, 0, 1, 0], [], [1, 0, 0, 1], log(1 / 3) + PEAK),
    ],
)
def test_log_probability(schema, parameters, modifiers, action, expected):
    heads = distribution(schema, parameters, modifiers).log_probs(torch.tensor([action]).float())
    assert heads.sum().item() == pytest.approx(expected, abs=1e-5)


def test_entropy_leaves_out_what_is_forbidden():
    modifiers = [1, 0, 0, 0, 1, 0, 0, 1, 1, 1, 0]
    entropy = distribution(group("And", 6, MOVE, PICK, KEYS), [0.0] * 7, modifiers).entropy()
    assert entropy.item() == pytest.approx(0.5 - PEAK + 2 * log(2))


def test_an_unknown_type_is_named():
    with pytest.raises(ValueError, match="'Spiral' is unknown"):
        Heads.of(group("And", 1, leaf("Spiral", 1)))


def act(schema, parameters, modifiers=(), rows=1, deterministic=True):
    """The networks hand their input on, so the observation is the distribution's parameters."""
    networks = 4 * bytes(Network(len(parameters), copy(len(parameters))).save())
    spec = BehaviorSpec("A", (), ActionSpec(), json.dumps(schema))
    weights = Weights(spec, 0, networks, "clip", 0, deterministic)
    seen = [np.tile(np.float32(values), (rows, 1)) for values in (parameters, modifiers)]
    policy = UnrealInference(weights, np.random.default_rng(0))
    return policy.act(seen, None, np.zeros((rows, 0), np.float32)).continuous


@pytest.mark.parametrize(
    ("schema", "parameters", "modifiers", "best"),
    [
        (leaf("Continuous", 2), [1, 2, 0, 0], [1, 1, 0, 7, 0], [7, 2]),
        (KEYS, [3, 9], [1, 0, 1], [1, 0]),
        (EITHER, EITHERS, [], [0, 0, 0, 0, 0, 1]),
        (EITHER, EITHERS, [1, 0, 0, 1, 0, 0, 0, 1, 0, 0, 1, 0], [0, 1, 0, 0, 1, 0]),
        (SOME, [6, *SOMES[1:]], [], [6, 0, 0, 1, 0]),
    ],
)
def test_the_best_action_without_torch(schema, parameters, modifiers, best):
    assert act(schema, parameters, modifiers).tolist() == [best]


def test_actions_are_sampled_at_the_distributions_rates():
    rates = act(SOME, [6, *SOMES[1:]], rows=20_000, deterministic=False).mean(0)
    assert rates == pytest.approx([6 * 4 / 5, 3 / 4 / 3, 1 / 2 / 3, 4 / 5, 1 / 3], rel=0.04)
