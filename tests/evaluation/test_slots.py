"""Which episodes count, with the real collector on games whose true mean is known."""

import itertools
from functools import cache

import numpy as np
import pytest

from playfleet.core.engine import EngineState, EngineStatus, Exchange, Reports
from playfleet.core.lease import EnvConfig, Episode, FragmentInfo, Lease
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.policy.network import Policy
from playfleet.rollout.collector import EngineCollector
from playfleet.rollout.slots import Slots
from playfleet.settings.behavior import NetworkSettings
from playfleet_cluster.evaluation.quota import UNLIMITED, EvalQuota
from playfleet_cluster.evaluation.results import estimate, slot_weights

SPEC = BehaviorSpec("a", (SensorSpec("nothing", (1,)),), ActionSpec(1))
SHORT, LONG = 1, 9


@cache
def weights():
    return Policy(SPEC, NetworkSettings(hidden_units=2, num_layers=1), "clip").weights(0)


class Game:
    """A step earns 1, so a return is a length. `length(seat)` draws one, or 0 to leave for good."""

    def __init__(self, seats, length, new_ids=False, nan_at=None, gap_at=None):
        self.length, self.new_ids, self.nan_at, self.gap_at = length, new_ids, nan_at, gap_at
        self.fresh = itertools.count()
        self.ids = [next(self.fresh) for _ in range(seats)]
        self.lengths = [length(seat) for seat in range(seats)]
        self.left, self.tick, self.finished = list(self.lengths), 0, []

    def play(self, driver, seconds):
        for _ in range(int(seconds)):
            if self.tick:
                driver.act()
            if not driver.observe(self._next()):
                return

    def status(self):
        return EngineStatus(EngineState.PLAYING)

    def _next(self):
        self.left = [left - bool(self.tick) for left in self.left]
        self.tick += 1
        ending = [seat for seat, left in enumerate(self.left) if left == 0]
        reports = [self._report(ending, np.zeros(len(ending), bool))] if ending else []
        for seat in ending:
            self.finished.append(self.lengths[seat])
            self.left[seat] = self.lengths[seat] = self.length(seat)
            self.ids[seat] = next(self.fresh) if self.new_ids else self.ids[seat]
        reports.append(self._report([s for s, left in enumerate(self.left) if left > 0], None))
        if self.tick == self.nan_at:
            reports[-1].rewards[-1] = np.nan
        return Exchange(reports, after_gap=self.tick == self.gap_at)

    def _report(self, seats, truncated):
        ones = np.ones((len(seats), 1), np.float32)
        return Reports(SPEC, 0, [self.ids[s] for s in seats], [ones], ones[:, 0].copy(), truncated)


def evaluate(game, limit, in_episodes=True):
    """As a trial does, in leases of five exchanges."""
    tally, collector = (
        EvalQuota(limit, in_episodes, 1),
        EngineCollector(0, 0, np.random.default_rng(0)),
    )
    collector.attach(game, EnvConfig())
    collector.collect(Lease(0, {}, {}, 5))
    while not tally.finished:
        assert game.tick < 5000
        owed = {"a": tally.remaining[0]}
        quotas, episodes = ({"a": UNLIMITED}, owed) if in_episodes else (owed, {})
        lease = Lease(1, {"a": weights()}, quotas, 5, episodes=episodes)
        tally.count(0, collector.collect(lease)[0].fragment_infos["a"])
    return tally, [episode.total for _, episode in tally.episodes]


def coin(seed):
    rng = np.random.default_rng(seed)
    return lambda seat: (SHORT, LONG)[rng.integers(2)]


@pytest.mark.parametrize("new_ids", [False, True])
def test_the_mean_is_unbiased_where_the_first_to_finish_are_not(new_ids):
    ours, first = [], []
    for seed in range(60):
        game = Game(12, coin(seed), new_ids)
        _, returns = evaluate(game, 15)
        assert len(returns) == 15
        ours += returns
        first += game.finished[:15]
    assert np.mean(ours) == pytest.approx(5, abs=0.4)  # three standard errors
    assert np.mean(first) < 5 - 3 * 0.4


def test_a_fault_that_cuts_the_long_episodes_leaves_no_short_ones_behind():
    returns = [r for seed in range(60) for r in evaluate(Game(12, coin(seed), gap_at=5), 12)[1]]
    assert np.mean(returns) == pytest.approx(5, abs=0.45)


def test_within_a_number_of_steps_the_mean_over_slots_is_unbiased():
    ours, plain = [], []
    for seed in range(60):
        tally, returns = evaluate(Game(12, coin(seed)), 12 * LONG, in_episodes=False)
        assert (tally.steps, tally.silent_slots) == (12 * LONG, 0)
        ours.append(estimate(returns, slot_weights([e.start.slot for _, e in tally.episodes])).mean)
        plain.append(np.mean(returns))
    assert np.mean(ours) == pytest.approx(5, abs=0.45)
    assert np.mean(plain) < 5 - 0.45


def test_too_few_steps_for_the_long_episodes_are_noticed():
    tally, returns = evaluate(Game(2, [SHORT, LONG].__getitem__), 8, in_episodes=False)
    assert (returns, tally.silent_slots) == ([SHORT] * 4, 1)


@pytest.mark.parametrize("trouble", [{}, {"new_ids": True}, {"nan_at": 3}, {"gap_at": 2}])
def test_an_agent_with_short_episodes_gets_only_its_share(trouble):
    game = Game(2, [2, LONG].__getitem__, **trouble)
    tally, returns = evaluate(game, 6)
    assert sorted(returns) == [2] * 3 + [LONG] * 3
    assert tally.steps == 3 * 2 + 3 * LONG
    assert game.finished.count(LONG) == 3 + ("nan_at" in trouble or "gap_at" in trouble)


def test_an_episode_that_was_set_up_before_a_new_lesson_belongs_to_the_old_one():
    slots = Slots(generation=0)
    slots.begin("a", whole=True, exchange=1)
    slots.end("a", whole=True)
    slots.begin_generation()
    starts = []
    for exchange in (5, 6):
        slots.begin("a", whole=True, exchange=exchange)
        starts.append(slots.end("a", whole=True))
    assert [start.generation for start in starts] == [0, 1]


def test_the_share_of_an_agent_that_has_left_for_good_goes_to_another():
    lengths = [itertools.repeat(2), iter([3, 0])]
    assert sorted(evaluate(Game(2, lambda seat: next(lengths[seat])), 6)[1]) == [2] * 5 + [3]


def test_engines_owe_fixed_shares_and_a_surplus_is_cut_off():
    tally = EvalQuota(50, True, 3)
    assert tally.remaining == [17, 17, 16]
    tally.count(2, FragmentInfo(99, [Episode(2 * n, 1.0, 0.0, 2, False) for n in range(20)], 1))
    assert (tally.remaining, len(tally.episodes), tally.steps) == ([17, 17, 0], 16, 32)
    tally.reassign(0, [1, 2])
    assert tally.remaining == [0, 26, 8]
