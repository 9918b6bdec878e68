"""Vector environments: their autoreset modes, and how parameters reach their episodes."""

from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from playfleet.core.engine import Answer, Sampler
from playfleet.core.errors import PlayfleetError
from tests.engines.support import play

MODES = ["NextStep", "SameStep", "Disabled"]


class Walk(gymnasium.Env):
    """Shows its age and its level. Its first step pays `first`, and each other step 1."""

    observation_space, action_space = spaces.Box(0, 99, (2,)), spaces.Discrete(2)

    def __init__(self, length, first=10.0, noisy=False):
        self.length, self.first, self.noisy = length, first, noisy

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.level = 0, (options or {}).get("level", self.noisy * self.np_random.random())
        return np.float32([0, self.level]), {}

    def step(self, action):
        self.age += 1
        over, reward = self.age == self.length, self.first if self.age == 1 else 1.0
        return np.float32([self.age, self.level]), reward, False, over, {}


def walks(kind, mode, **options):
    return kind([partial(Walk, length, **options) for length in (2, 3)], autoreset_mode=mode)


class Own(VectorEnv):
    """A vector environment of a user's own, which shows nothing of what is inside it."""

    num_envs = 2
    single_observation_space, single_action_space = Walk.observation_space, Walk.action_space

    def __init__(self, mode, declared=True, finals=True, **options):
        self._inner, self._finals = walks(SyncVectorEnv, mode, **options), finals
        self.metadata = {"autoreset_mode": mode} if declared else {}

    def reset(self, seed=None, options=None):
        return self._inner.reset(seed=seed, options=options)

    def step(self, actions):
        *results, info = self._inner.step(actions)
        return *results, info if self._finals else {}


def episodes_of(exchanges):
    """Whole episodes: the copy, the exchange that began it, its observations and its return."""
    whole, running = [], defaultdict(list)
    for number, exchange in enumerate(exchanges):
        for reports in exchange.reports:
            for copy, seen, reward in zip(
                reports.ids, reports.observations[0].tolist(), reports.rewards, strict=True
            ):
                running[copy].append((number, seen, reward))
                if not reports.deciding:
                    numbers, observations, rewards = zip(*running.pop(copy), strict=True)
                    whole.append((copy, numbers[0], observations, sum(rewards[1:])))
    return whole


def outlines(engine):
    episodes = episodes_of(play(engine, 13).exchanges)
    assert len(episodes) >= 6
    return {(copy, tuple(age for age, _ in seen), total) for copy, _, seen, total in episodes}


TRUTH = {(0, (0, 1, 2), 11), (1, (0, 1, 2, 3), 12)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "make", [partial(walks, SyncVectorEnv), partial(walks, AsyncVectorEnv), Own]
)
def test_every_declared_mode_gives_whole_episodes(engine_of, make, mode):
    assert outlines(engine_of(partial(make, mode))) == TRUTH


@pytest.mark.parametrize(
    ("mode", "options", "truth"),
    [
        ("SameStep", {}, TRUTH),  # by its final observations
        ("NextStep", {"noisy": True}, TRUTH),  # by first steps that pay
        ("NextStep", {"first": 0.0}, {(0, (0, 1, 2), 1), (1, (0, 1, 2, 3), 2)}),  # by its start
    ],
)
def test_an_undeclared_mode_is_read_where_the_steps_prove_it(engine_of, mode, options, truth):
    assert outlines(engine_of(partial(Own, mode, declared=False, **options))) == truth


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("SameStep", {}),
        ("SameStep", {"first": 0.0}),
        ("SameStep", {"first": 0.0, "noisy": True}),
        ("NextStep", {"first": 0.0, "noisy": True}),
    ],
)
def test_any_other_undeclared_mode_is_refused_with_the_setting(engine_of, mode, options):
    with pytest.raises(PlayfleetError, match=r"Set fleet_settings\.autoreset"):
        play(engine_of(partial(Own, mode, declared=False, finals=False, **options)), 13)


@pytest.mark.parametrize(
    ("mode", "setting", "truth"),
    [
        ("NextStep", "next_step", TRUTH),
        ("Disabled", "disabled", TRUTH),
        # With no final observation, the one before stands in for it.
        ("SameStep", "same_step", {(0, (0, 1, 1), 11), (1, (0, 1, 2, 2), 12)}),
    ],
)
def test_the_setting_decides_it(engine_of, mode, setting, truth):
    make = partial(Own, mode, declared=False, finals=False)
    assert outlines(engine_of(make, fleet={"autoreset": setting})) == truth


def test_a_reset_that_ignores_its_mask_is_refused(engine_of):
    class Careless(Own):
        def reset(self, seed=None, options=None):
            return super().reset(seed=seed)

    with pytest.raises(PlayfleetError, match="reset_mask"):
        play(engine_of(partial(Careless, "Disabled")), 13)


MAKERS = [
    lambda mode: Walk(3),
    partial(walks, SyncVectorEnv),
    lambda mode: VectorWrapper(walks(SyncVectorEnv, mode)),
    partial(walks, AsyncVectorEnv),
    lambda mode: VectorWrapper(walks(AsyncVectorEnv, mode)),
    Own,
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", MAKERS)
def test_each_episode_is_in_the_lesson_in_which_it_began(engine_of, make, mode):
    engine = engine_of(partial(make, mode), parameters={"level": 7.0})
    player = play(engine, 6)
    lesson = {"level": Sampler("uniform", (20.0, 30.0), 0)}
    player.next_answer = Answer(player.act().actions, lesson)
    episodes = episodes_of(play(engine, 14, player).exchanges)
    assert {total - len(seen) for _, _, seen, total in episodes} == {8}  # all are whole
    before = [seen[0][1] for _, began, seen, _ in episodes if began < 6]
    after = [seen[0][1] for copy, began, seen, _ in episodes if began >= 6 and copy == 0]
    assert len(before) >= 2 and set(before) == {7}
    assert len(set(after)) == len(after) >= 3
    assert all(20 <= seen[0][1] <= 30 for _, began, seen, _ in episodes if began >= 6)


def test_copies_that_are_in_reach_never_wait_for_each_other(engine_of):
    engine = engine_of(partial(walks, SyncVectorEnv, "SameStep"), parameters={"level": 7.0})
    assert [r.ids for r in play(engine, 9).reports if r.deciding] == [[0, 1]] * 9
