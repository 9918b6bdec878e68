"""What cannot fit in memory, and running out of it."""

from collections import Counter

import pytest
import torch

from playfleet.core.errors import PlayfleetError
from playfleet.core.fragment import End
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.learning import memory
from playfleet.learning.memory import MemoryNeed, check_fits, explain_out_of_memory
from tests.learning.fragments import fragment
from tests.learning.games import spec_of
from tests.learning.harness import start

GB = 2**30
WIDE = BehaviorSpec("Game", (SensorSpec("wide", (2**18,)),), ActionSpec(1))  # 1 MB a step


@pytest.fixture(autouse=True)
def eight_gigabytes(monkeypatch):
    monkeypatch.setattr(memory, "capacity_of", lambda device: 8 * GB)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"trainer_type": "sac", "hyperparameters": {"buffer_size": 10240}},
            r"10,240 steps takes at least 10\.0 GB.*has 8\.0 GB\. Lower buffer_size",
        ),
        ({"hyperparameters": {"buffer_size": 4096}}, r"12\.0 GB.*Lower buffer_size"),
        (
            {"max_steps": 100, "network_settings": {"hidden_units": 1024, "num_layers": 1}},
            r"1 layers of 1,024 units takes at least 10\.0 GB.*Lower hidden_units",
        ),
    ],
)
def test_the_size_the_room_and_the_key_are_named(settings, message):
    with pytest.raises(PlayfleetError, match=message):
        start(WIDE, **{"max_steps": 10**6, "network_settings": {"hidden_units": 1}, **settings})


def test_a_buffer_that_many_agents_have_enlarged_is_refused_before_it_fills(monkeypatch):
    monkeypatch.setattr(memory, "capacity_of", lambda device: 2**20)
    tuning = {"buffer_size": 64, "batch_size": 64, "buffers_per_update": 12}
    spec = spec_of(ActionSpec(1), (1,))
    learner, _ = start(spec, hyperparameters=tuning, network_settings={"hidden_units": 4})
    learner.accept(spec.name, fragment((1, 0, 4000, End.OPEN)))
    with pytest.raises(PlayfleetError, match=r"48,000 steps.*Lower buffers_per_update or"):
        learner.update(spec.name)


def test_a_buffer_that_the_run_is_too_short_to_fill_is_accepted():
    given = {"hyperparameters": {"buffer_size": 10**9}, "network_settings": {"hidden_units": 1}}
    assert start(WIDE, max_steps=100, **given)[1].steps == 0


def test_behaviors_share_the_room():
    needs = [
        MemoryNeed(name, "buffer_size", Counter(cpu=n * GB)) for name, n in [("a", 4), ("b", 5)]
    ]
    check_fits(needs[1:])
    with pytest.raises(PlayfleetError, match=r"b takes at least 5\.0 GB.*9\.0 GB with all"):
        check_fits(needs)


def test_running_out_later_is_a_message():
    with (
        pytest.raises(PlayfleetError, match="Game: the learner ran out"),
        explain_out_of_memory("Game"),
    ):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), explain_out_of_memory("Game"):
        torch.ones(2) + torch.ones(3)
