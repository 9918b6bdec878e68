"""Model files for Godot, ours and godot-rl's, against each plugin's rule for reading them."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from playfleet.core.errors import PlayfleetError
from playfleet.engines import engine_kind
from playfleet.engines.godot.plugins import NEW, OLD
from playfleet.engines.spaces import Box, Choices, Spaces
from playfleet.inference.policies import resolve
from playfleet.policy.graph import open_session
from playfleet.rollout.model_file import open_policy
from tests.engines.test_spaces import export
from tests.evaluation.onnx_files import model_file

TURN, AIM = Box("turn", (1,)), Box("aim", (2,))
GEAR, JUMP = Choices("gear", (3,), True), Choices("jump", (2,), True)
SEEN = np.random.default_rng(0).normal(0, 3, (200, 3)).astype(np.float32)


def game(heads, plugin, size=3):
    return replace(Spaces("A", [Box("obs", (size,))], heads).spec, plugin=plugin)


def ours(folder, heads, plugin):
    """The file, and its policy's best actions for SEEN. All of its logits are negative."""
    policy = export("godot", Spaces("A", [Box("obs", (3,))], heads))[0]
    if policy.spec.actions.branches:
        with torch.no_grad():
            policy.logits.bias -= 50
    weights = replace(policy.weights(0), spec=game(heads, plugin), deterministic=True)
    (path := folder / "A.onnx").write_bytes(
        engine_kind("godot").export_model(weights, policy.reference_outputs(), {})
    )
    return path, decide(weights, SEEN)


def decide(weights, seen):
    actor = open_policy(weights, np.random.default_rng(0))
    return actor.act([np.float32(seen)], None, np.zeros((len(seen), 0), np.float32)).actions


def output_of(path):
    feed = {"obs": SEEN, "state_ins": np.ones(len(SEEN), np.float32)}
    return open_session(path.read_bytes()).run(["output"], feed)[0]


def test_an_old_plugin_finds_each_choice_in_its_heads_first_place(tmp_path):
    path, best = ours(tmp_path, [TURN, GEAR, AIM, JUMP], OLD)
    output = output_of(path)
    assert output.shape[1] == 1 + 3 + 2 + 2
    assert output[:, [0, 4, 5]] == pytest.approx(best.continuous, abs=1e-5)
    assert output[:, [1, 6]].tolist() == best.discrete.tolist()
    assert best.discrete.any()


def test_a_plugin_that_wants_a_positive_logit_finds_the_best_choice(tmp_path):
    path, best = ours(tmp_path, [GEAR, JUMP], NEW)
    for logits, choices in zip(np.hsplit(output_of(path), [3]), best.discrete.T, strict=True):
        assert (logits.max(axis=1) > 0).all()
        assert logits.argmax(axis=1).tolist() == choices.tolist()


@pytest.mark.parametrize(
    ("heads", "written", "played", "words"),
    [
        ([TURN, GEAR], OLD, OLD, None),
        ([TURN, GEAR], "", NEW, None),
        ([TURN, AIM], NEW, OLD, None),
        ([TURN, GEAR], NEW, OLD, f"--plugin {OLD}"),
        ([TURN, GEAR], "", OLD, f"--plugin {OLD}"),
        ([TURN, GEAR], OLD, NEW, f"--plugin {NEW}"),
    ],
)
def test_our_file_is_refused_where_it_would_be_misread(tmp_path, heads, written, played, words):
    path, best = ours(tmp_path, heads, written)
    if words:
        with pytest.raises(PlayfleetError, match=words):
            resolve(str(path)).weights(game(heads, played), True)
    else:
        actions = decide(resolve(str(path)).weights(game(heads, played), True), SEEN)
        assert actions.continuous.tolist() == best.continuous.tolist()
        assert actions.discrete.tolist() == best.discrete.tolist()


def test_so_is_one_whose_heads_the_game_declares_in_another_order(tmp_path):
    path, _ = ours(tmp_path, [AIM, TURN], OLD)
    with pytest.raises(PlayfleetError, match="list them as aim, turn"):
        resolve(str(path)).weights(game([TURN, AIM], OLD), True)


def theirs(folder, width):
    """A file of godot-rl's kind, for one agent at a time, whose output is what it sees."""
    nodes = [("Identity", "obs", "output"), ("Identity", "state_ins", "state_outs")]
    inputs = {"obs": [1, width], "state_ins": [1]}
    return resolve(model_file(folder, nodes, inputs, ["output", "state_outs"], {}))


@pytest.mark.parametrize(
    ("heads", "plugin", "output", "continuous", "discrete"),
    [
        ([TURN, AIM], NEW, [0.5, -2, 0.25], [0.5, -1, 0.25], []),
        ([TURN, AIM], NEW, [0.5, 9, -2, 0.25, 9, 9], [0.5, -1, 0.25], []),
        ([GEAR, JUMP], NEW, [-3, -2, -1, 5, 4], [], [2, 0]),
        ([TURN, GEAR], NEW, [0.5, 9, 0, 1, 0], [0.5], [1]),
        ([TURN, AIM], OLD, [0.5, -2, 0.25], [0.5, -2, 0.25], []),
        ([GEAR, JUMP], OLD, [1.6, 9, 0, 0.5, 9], [], [2, 1]),
        ([AIM, JUMP], OLD, [0.5, 0.25, 0.7], [0.5, 0.25], [1]),
    ],
)
def test_their_file_is_read_by_the_plugins_rule(
    tmp_path, heads, plugin, output, continuous, discrete
):
    weights = theirs(tmp_path, len(output)).weights(game(heads, plugin, len(output)), True)
    actions = decide(weights, [output] * 2)
    assert actions.continuous.tolist() == [continuous] * 2
    assert actions.discrete.tolist() == [discrete] * 2


def test_logits_and_deviations_can_be_sampled(tmp_path):
    weights = theirs(tmp_path, 4).weights(game([TURN, JUMP], NEW, 4), False)
    actions = decide(weights, [[0.2, np.log(0.1), np.log(1), np.log(3)]] * 2000)
    drawn = actions.continuous.mean(), actions.continuous.std(), actions.discrete.mean()
    assert drawn == pytest.approx((0.2, 0.1, 0.75), abs=0.02)


@pytest.mark.parametrize(
    ("spec", "deterministic", "words"),
    [
        (game([TURN, AIM], NEW), False, "cannot be sampled"),
        (game([GEAR], OLD), False, "cannot be sampled"),
        (game([AIM, JUMP], NEW), True, "reads 6 values from a model, and .* gives 3"),
        (game([TURN], NEW), True, "gives 3"),
        (game([GEAR], NEW, size=4), True, r"observations \[4\].*observations \[3\]"),
        (game([GEAR], "3.0.0"), True, "Use the build that it was trained with"),
    ],
)
def test_what_their_file_cannot_do_is_refused(tmp_path, spec, deterministic, words):
    with pytest.raises(PlayfleetError, match=words):
        theirs(tmp_path, 3).weights(spec, deterministic)
