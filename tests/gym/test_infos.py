"""The numbers in an environment's `info`, as statistics of its episodes."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from playfleet.core.lease import EnvConfig, Lease
from playfleet.core.tags import SUCCESS
from playfleet.engines.support.infos import MAX_KEYS
from playfleet.policy.network import Policy
from playfleet.rollout.collector import EngineCollector
from playfleet.settings.behavior import NetworkSettings
from tests.engines.support import PATIENCE, play


class Counter(gymnasium.Env):
    """Counts its steps. A long episode succeeds, and the first step of any finds a key."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, length=3, keys=0):
        self.length, self.keys = length, keys

    def reset(self, seed=None, options=None):
        self.age = 0
        return np.float32([0]), {"age": 1000.0, "is_success": True}

    def step(self, action):
        self.age += 1
        info = {f"enemy{n}": n for n in range(self.keys)}
        info |= {"age": float(self.age), "name": "x", "image": np.zeros(5), "_private": 1}
        info |= {"broken": np.float32("nan"), "huge": 1e300}
        if self.age == 1:
            info["found"] = {"key": np.int64(7)}
        if over := self.age == self.length:
            info |= {"is_success": self.length == 3, "bonus": np.array([5.0])}
        return np.float32([self.age]), 0.0, over, False, info


def expected(length):
    counted = {"Info/age": length, "Info Mean/age": (length + 1) / 2, SUCCESS: length == 3}
    return counted | {"Info/found/key": 7, "Info Mean/found/key": 7, "Info/bonus": 5}


def statistics_by_agent(engine, exchanges=12):
    ends = (r for each in play(engine, exchanges).exchanges for r in each.reports if not r.deciding)
    return [pair for r in ends for pair in zip(r.ids, r.statistics, strict=True)]


def test_a_single_environment(engine_of):
    assert statistics_by_agent(engine_of(Counter)) == [(0, expected(3))] * 3


@pytest.mark.parametrize("wrap", [lambda env: env, DictInfoToList])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_environment_never_counts_the_info_of_a_reset(engine_of, mode, wrap):
    makers = [partial(Counter, length) for length in (2, 3)]
    found = statistics_by_agent(engine_of(lambda: wrap(SyncVectorEnv(makers, autoreset_mode=mode))))
    assert len(found) >= 7
    assert found == [(copy, expected(2 + copy)) for copy, _ in found]


class Pair:
    """A PettingZoo game of one step, which one of two agents wins."""

    agents = possible_agents = ("cat", "mouse")

    def observation_space(self, agent):
        return Counter.observation_space

    def action_space(self, agent):
        return Counter.action_space

    def reset(self, seed=None, options=None):
        return dict.fromkeys(self.agents, np.float32([0])), {}

    def step(self, actions):
        infos = {"cat": {"is_success": True, "team": 1}, "mouse": {"is_success": 0, "cheese": 2}}
        return self.reset()[0], {}, dict.fromkeys(self.agents, True), {}, infos

    def close(self):
        pass


def test_each_agent_of_a_pettingzoo_game_has_its_own(engine_of):
    found = statistics_by_agent(engine_of(Pair), 2)
    assert found == [(0, {SUCCESS: 1}), (1, {SUCCESS: 0, "Info/cheese": 2})]


def test_the_keys_are_bounded_with_a_notice_and_success_always_gets_in(start):
    with start(f"{__file__}:Counter", "keys=500") as engine:
        ((_, statistics),) = statistics_by_agent(engine, 4)
        assert sum(tag.startswith("Info/") for tag in statistics) == MAX_KEYS
        assert statistics[SUCCESS] == 1
        (notice,) = engine.status().notices
    assert f"more than {MAX_KEYS} numbers" in notice


def test_they_reach_the_episodes_of_a_fragment(engine_of):
    collector = EngineCollector(0, 0, np.random.default_rng(0))
    collector.attach(engine_of(Counter), EnvConfig())
    ((spec, _),) = collector.collect(Lease(1, {}, {}, PATIENCE))[0].new_behaviors
    weights = {spec.name: Policy(spec, NetworkSettings(), "clip").weights(0)}
    result, _ = collector.collect(Lease(2, weights, {spec.name: 7}, PATIENCE))
    assert [e.statistics for e in result.fragment_infos[spec.name].episodes] == [expected(3)] * 2
