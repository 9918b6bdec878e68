"""Training gives the same numbers when any private API of torch is missing."""

import re
import sys
from functools import cache
from pathlib import Path

import pytest
import torch

import playfleet
from playfleet.core.specs import BehaviorSpec
from playfleet.learning.backend import capture
from playfleet.learning.backend.adam import Adam
from playfleet.policy import torch_compat
from tests.learning.harness import Player, algorithm_of, start
from tests.learning.test_capture import Noise
from tests.policy.kinds import KINDS

KERNELS = ["_fused_adam_", "_foreach_norm", "_foreach_div", "_foreach_lerp_", "_foreach_copy_"]


class Without:
    """An object less one attribute. torch itself keeps the whole one, which it needs."""

    def __init__(self, whole, name):
        self.whole, self.name = whole, name

    def __getattr__(self, name):
        if name == self.name:
            raise AttributeError(name)
        return getattr(self.whole, name)

    def __call__(self, *args, **kwargs):
        return self.whole(*args, **kwargs)


def train(trainer):
    """The state and metrics after two updates, and whether a recording was repeated."""
    sensors, actions, network, _ = KINDS["continuous"]
    spec = BehaviorSpec("Kind", tuple(sensors), actions)
    own = {"steps_per_update": 8} if trainer == "sac" else {"num_epoch": 1, "max_grad_norm": 0.1}
    learner, _ = start(
        spec,
        device="cpu",
        trainer_type=trainer,
        hyperparameters={"batch_size": 8, "buffer_size": 64, **own},
        network_settings={"hidden_units": 8, **network},
    )
    player, weights = Player(Noise(spec)), learner.weights(spec.name)
    repeats, repeat = [], capture._KernelRecorder.repeat
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capture._KernelRecorder, "repeat", lambda self: repeats.append(repeat(self)))
        for _ in range(2):
            learner.accept(spec.name, player.play(weights, 16))
            updated = learner.update(spec.name)
            assert not updated.rejected
    return (algorithm_of(learner, spec).state_dict(), updated.metrics), bool(repeats)


train_once = cache(train)


@pytest.fixture(params=["ppo", "sac"])
def check(request):
    """Trains again, and compares with the numbers from before anything was removed."""
    expected, was_recorded = train_once(request.param)
    assert was_recorded

    def compare(recorded):
        numbers, repeated = train(request.param)
        assert repeated == recorded
        torch.testing.assert_close(numbers, expected, rtol=1e-4, atol=1e-6)

    return compare


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_missing_kernel_is_replaced_by_plain_arithmetic(kernel, check, monkeypatch):
    monkeypatch.delattr(torch, kernel)
    check(recorded=True)


def test_kernels_with_other_arguments_are_replaced_too(check, monkeypatch):
    for kernel in KERNELS:
        monkeypatch.setattr(torch, kernel, lambda: None)
    check(recorded=True)


def test_without_the_c_functions_steps_are_still_recorded(check, monkeypatch):
    monkeypatch.setattr(torch_compat, "torch", Without(torch, "_C"))
    check(recorded=True)


def test_without_the_dispatch_mode_steps_run_as_written(check, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils._python_dispatch", None)
    check(recorded=False)


@pytest.mark.parametrize("attribute", ["_schema", "overloadpacket"])
def test_without_facts_about_operators_steps_run_as_written(attribute, check, monkeypatch):
    intercept = torch_compat.intercept_operators

    def hiding(handler):
        return intercept(lambda func, *rest: handler(Without(func, attribute), *rest))

    monkeypatch.setattr(torch_compat, "intercept_operators", hiding)
    check(recorded=False)


@pytest.mark.parametrize("fused", [True, False])
def test_adam_agrees_with_that_of_torch(fused, monkeypatch):
    ours, theirs = (torch.tensor([1.0, -2.0, 0.0], requires_grad=True) for _ in range(2))
    adam, reference = Adam([("x", ours)]), torch.optim.Adam([theirs], 0.1)
    if not fused:
        monkeypatch.setattr(torch_compat, "torch", Without(torch, "_fused_adam_"))
    for _ in range(20):
        adam.minimize(ours.pow(4).sum(), 0.1)
        reference.zero_grad()
        theirs.pow(4).sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_no_other_module_uses_a_private_api_of_torch():
    private = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|(?<!self)\._schema\b|\.overloadpacket")
    sources = Path(playfleet.__file__).parent.rglob("*.py")
    found = [path.name for path in sources if private.search(path.read_text(encoding="utf-8"))]
    assert found == ["torch_compat.py"]
