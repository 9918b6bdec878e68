"""How often a step is learned from: kept buffers, and `auto`."""

from dataclasses import replace

import numpy as np
import pytest

from playfleet.core.incident import Kind
from playfleet.core.learning import PlaySpeed
from playfleet.learning.learner import Learner
from playfleet.learning.reuse import settle
from tests.learning import games
from tests.learning.harness import Player, algorithm_of, run_settings
from tests.learning.test_learner import SPEC, learn, origin_of, played, small, tensors

SLOW_GAME, FAST_GAME = PlaySpeed(1e-3, 100), PlaySpeed(1e9, 100)


@pytest.mark.parametrize(
    ("key", "steps_per_second", "agents", "settled"),
    [
        ("num_epoch", 100, 1, 12),
        ("num_epoch", 600, 1, 6),  # 6 epochs take 60% of the games' time, and 12 would take 120%
        ("num_epoch", 800, 1, 3),
        ("num_epoch", 1e6, 1, 1),
        ("steps_per_update", 100, 12, 0.25),
        ("steps_per_update", 600, 12, 1),
        ("steps_per_update", 1e6, 500, 4),
        ("steps_per_update", 1e6, 12, 2),
        ("steps_per_update", 1e6, 8, 1),
    ],
)
def test_the_most_reuse_that_the_games_leave_time_for(key, steps_per_second, agents, settled):
    assert settle(key, 0.001, PlaySpeed(steps_per_second, agents)) == settled


def answers(learner, play, updates=5):
    for _ in range(updates):
        learner.accept("Game", played(learner))
        yield learner.update("Game", play=play).reuse


@pytest.mark.parametrize(
    ("trainer", "key", "value"), [("ppo", "num_epoch", 12), ("sac", "steps_per_update", 0.25)]
)
def test_auto_is_settled_once_and_a_resume_keeps_it(trainer, key, value):
    learner, joined = small(trainer, given={key: "auto"})
    assert joined.reuse is None
    assert [each for each in answers(learner, SLOW_GAME) if each] == [value]

    resumed, joined = small(trainer, origin_of(learner), given={key: "auto"})
    assert (joined.reuse, set(answers(resumed, FAST_GAME))) == (value, {None})
    assert algorithm_of(resumed, SPEC).reuse == value

    edited, joined = small(trainer, origin_of(learner), given={key: 2})
    assert (joined.reuse, algorithm_of(edited, SPEC).reuse) == (None, 2)


def test_sacs_updates_take_the_size_that_the_settled_number_would_give():
    auto = {"steps_per_update": "auto"}
    learner, first = small("sac", given=auto)
    player, sizes = Player(games.Aim()), []
    for _ in range(6):
        learner.accept("Game", player.play(learner.weights("Game"), 2))
        sizes.append(learner.update("Game", play=FAST_GAME).update_size)
    _, resumed = small("sac", origin_of(learner), given=auto)
    _, written = small("sac", given={"steps_per_update": 4})
    assert max(sizes) == resumed.update_size == written.update_size == 4 * first.update_size


def test_updates_are_timed_only_once_they_hold_all_of_their_buffers():
    learner, _ = small(given={"num_epoch": "auto", "buffers_per_update": 3})
    player, settled = Player(games.Aim()), []
    for _ in range(5):
        learner.accept("Game", player.play(learner.weights("Game"), 2))
        settled.append(learner.update("Game", play=SLOW_GAME).reuse)
    assert settled == [None, None, None, None, 12]


def test_a_resume_that_changes_a_number_to_auto_measures():
    _, joined = small(initial=origin_of(small()[0]), given={"num_epoch": "auto"})
    assert joined.reuse is None


def test_no_timing_decides_it_in_a_reproducible_run():
    settings = run_settings(hyperparameters={"num_epoch": "auto"})
    settings.fleet_settings.reproducible = True
    learner = Learner(settings, "cpu", lambda: None)
    assert learner.add(SPEC, None, {}).reuse == 6
    assert set(answers(learner, SLOW_GAME)) == {None}


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_an_update_trains_on_the_last_buffers_and_counts_each_step_once(trainer):
    learner, _ = small(trainer, given={"buffers_per_update": 3, "num_epoch": 1})
    player, totals = Player(games.Aim()), []
    for _ in range(4):  # of 48 steps, which are 3 batches, and end within an episode
        learn(learner, player.play(learner.weights("Game"), 3))
        totals.append(tensors(learner)["optimizer.steps"].item())
    assert np.diff([0, *totals]).tolist() == [3, 6, 9, 9]
    assert tensors(learner)["signals.moments.extrinsic.count"] == 4 * 48
    assert tensors(learner)["model.policy.normalizer.sensors.0.count"] == 1 + 4 * 48


def test_a_buffer_that_was_not_finite_is_not_kept():
    learner, _ = small(given={"buffers_per_update": 3})
    player = Player(games.Aim())
    steps = player.play(learner.weights("Game"), 4)
    absurd = replace(steps, rewards=np.full_like(steps.rewards, 1e38))
    assert learn(learner, absurd).rejected.kind is Kind.BAD_UPDATE
    assert learn(learner, player.play(learner.weights("Game"), 4)).rejected is None
