from types import SimpleNamespace

import pytest
import torch

from playfleet.core.specs import SensorSpec
from playfleet.learning.backend import cpu_matmul
from playfleet.learning.backend.threads import ThreadBudget
from playfleet.policy import torch_compat
from playfleet.settings.behavior import BehaviorSettings
from tests.learning import games
from tests.learning.harness import Player, algorithm_of, start


def updated(trainer):
    tuning = {"batch_size": 64} | ({"steps_per_update": 32} if trainer == "sac" else {})
    learner, _ = start(
        games.Aim.spec,
        trainer_type=trainer,
        hyperparameters=tuning,
        network_settings={"hidden_units": 256},
    )
    learner.accept("Game", Player(games.Aim()).play(learner.weights("Game"), 16))
    return learner.update("Game").metrics, algorithm_of(learner, games.Aim.spec)


@pytest.mark.parametrize("trainer", ["ppo", "sac"])
def test_quick_products_agree_with_plain_ones_and_leave_no_trace(trainer, monkeypatch):
    threads = torch.get_num_threads()
    monkeypatch.setattr(cpu_matmul, "_prefers_onednn", cpu_matmul._onednn_is_exact)
    quick, _ = updated(trainer)
    assert (torch.get_float32_matmul_precision(), torch.get_num_threads()) == ("highest", threads)
    monkeypatch.setattr(cpu_matmul, "MIN_WORK", 2**60)
    plain, _ = updated(trainer)
    assert "Losses/Policy Loss" in plain
    assert quick == pytest.approx(plain, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    ("processor", "rounds", "precision"),
    [
        ("AMD EPYC", False, "medium"),
        ("AMD EPYC", True, "highest"),
        ("Intel Xeon", False, "highest"),
    ],
)
def test_onednn_is_used_where_it_is_faster_and_exact(processor, rounds, precision, monkeypatch):
    def product(a, b):
        return torch.mm((a.bfloat16() if rounds else a).double(), b.double()).float()

    monkeypatch.setattr(torch.Tensor, "__matmul__", product)
    monkeypatch.setattr(cpu_matmul, "_prefers_onednn", cpu_matmul._prefers_onednn.__wrapped__)
    monkeypatch.setattr(torch_compat, "processor_name", lambda: processor)
    with cpu_matmul.CpuMatmul("cpu", None).accelerated(updated("ppo")[1].settings, ()):
        assert torch.get_float32_matmul_precision() == precision


def test_the_learner_takes_the_cores_that_others_leave():
    now = used = 0.0
    threads = ThreadBudget(2, 6, cores=8, clock=lambda: now, used=lambda: used)
    taken = [threads.available()]
    for seconds, load in [(1, 4.2), (0.05, 8), (1, 8), (1, 4.3), (1, 0)]:
        now, used = now + seconds, used + seconds * load
        taken.append(threads.available())
    assert taken == [2, 4, 4, 2, 3, 6]


def test_threads_follow_the_load_within_an_update_and_only_there():
    before, counts = torch.get_num_threads(), iter([3, 1, 4])
    large = cpu_matmul.CpuMatmul("cpu", SimpleNamespace(available=lambda: next(counts)))
    with large.accelerated(updated("ppo")[1].settings, ()):
        taken = [torch.get_num_threads()]
        for _ in range(2):
            large.follow_load()
            taken.append(torch.get_num_threads())
    large.follow_load()
    assert (taken, torch.get_num_threads()) == ([3, 1, 4], before)


@pytest.mark.parametrize(("shape", "takes_more"), [((3, 84, 84), True), ((8,), False)])
def test_a_camera_makes_a_small_network_worth_more_threads(shape, takes_more):
    small = {"hyperparameters": {"batch_size": 32}, "network_settings": {"hidden_units": 16}}
    more = torch.get_num_threads() + 1
    matmul = cpu_matmul.CpuMatmul("cpu", SimpleNamespace(available=lambda: more))
    with matmul.accelerated(BehaviorSettings.model_validate(small), [SensorSpec("", shape)]):
        assert (torch.get_num_threads() == more) == takes_more
