"""The score and the best policy, on games whose true means are known."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from playfleet.core.lease import Episode, FragmentInfo
from playfleet_cluster.reporting.scoring import PATIENCE, Scoreboard
from playfleet_cluster.training.best import MAX_CANDIDATES
from tests.cluster.simulation import Game, Simulation, course, lucky_or_not

NOISE = 4 * 0.5 / 100**0.5  # four standard errors of the smallest window

EVENTS = st.sampled_from(["save", "resume", "roll_back", "restart", "lesson", None, None])


def games(seats, draw, **keys):
    return lambda engine, parameters: Game(seats, draw, parameters, **keys)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 999),
    seats=st.sampled_from([1, 3, 12, 150, 400]),
    engines=st.integers(1, 3),
    lengths=st.tuples(st.integers(1, 25), st.integers(1, 25)),
    chance=st.sampled_from([0.2, 0.5, 0.8]),
    new_ids=st.booleans(),
    require_reset=st.booleans(),
    events=st.lists(st.tuples(EVENTS, st.integers(1, 6)), min_size=3, max_size=8),
)
def test_the_recorded_best_is_within_noise_of_the_truth(
    seed, seats, engines, lengths, chance, new_ids, require_reset, events
):
    """Each lesson pays 10 less, so one episode of an earlier one in 50 would show."""
    prizes = range(100, 0, -10)
    config = course(*prizes, measure="progress", threshold=1, require_reset=require_reset)
    make_game = games(seats, lucky_or_not(seed, *lengths, chance), new_ids=new_ids)
    sim = Simulation(make_game, engines, max(600, 3 * seats * engines), config=config)

    def update_and_check():
        sim.update()
        truth = chance + sim.run.curriculum.parameters["prize"]
        assert not sim.shown.best or sim.shown.best.score == approx(truth, abs=NOISE)

    for event, updates in events:
        if event == "lesson":
            lessons = sim.settings.environment_parameters["prize"].curriculum
            criteria = lessons[sim.run.curriculum.lessons["prize"]].completion_criteria
            criteria.threshold = 0
            update_and_check()
            criteria.threshold = 1
        elif event == "restart":
            sim.restart(seed % engines)
        elif event:
            getattr(sim, event)()
        for _ in range(updates):
            update_and_check()
    for _ in range(30):
        if not sim.shown.best:
            update_and_check()
    assert sim.shown.best


def test_there_is_no_score_until_the_long_episodes_have_ended():
    sim = Simulation(games(1000, lucky_or_not(0, 1, 10)), update_size=3000)
    for _ in range(3):
        sim.update()
        assert sim.shown.episodes > 500
        assert (sim.shown.score, sim.shown.best) == (None, None)
    sim.update()
    assert sim.shown.best.score == sim.shown.score == approx(0.5, abs=0.06)


@pytest.mark.parametrize("engines", [1, 2])
def test_agents_with_short_episodes_weigh_no_more_than_others(engines):
    def make_game(engine, parameters):
        return Game(4 // engines, lambda seat: [(1, 1.0), (20, 0.0)][(seat + engine) % 2], {})

    def by_engine(engine, parameters):
        return Game(2, lambda seat: [(20, 0.0), (1, 1.0)][engine], {})

    sim = Simulation(by_engine if engines == 2 else make_game, engines)
    for _ in range(10):
        sim.update()
    assert (sim.shown.score, sim.shown.best.score) == (0.5, 0.5)


def test_an_agent_that_never_finishes_holds_the_score_up_only_for_a_while():
    sim = Simulation(games(4, lambda seat: (10**9, 0.0) if seat == 0 else (1, 1.0)), 1, 240)
    sim.update()
    sim.update()
    assert sim.shown.score is None
    sim.update()
    assert sim.shown.best.score == 1


@pytest.mark.parametrize(("seats", "length"), [(4, 1), (4, 60), (200, 10)])
def test_the_best_weights_are_those_that_earned_the_score(seats, length):
    """The policy improves up to its 30th update, and the next one ruins it."""

    def skill(version):
        return version / 30 if version <= 30 else -1.0

    sim = Simulation(games(seats, lambda seat: (length, 0.0)), update_size=400, skill=skill)
    for _ in range(45):
        sim.update()
        assert len(sim.kept) <= MAX_CANDIDATES + 1
        if best := sim.shown.best:
            assert skill(sim.versions[best.step]) >= best.score - 0.02
    assert best.score > 0.7
    sim.save()


def test_a_lesson_retires_the_best_and_only_the_last_can_meet_a_target():
    config = course(9, 2, measure="progress", threshold=0.0011)
    config["fleet_settings"] = {"target_return": 1.5}
    sim = Simulation(games(10, lambda seat: (2, 0.0)), config=config)
    sim.update()
    sim.update()
    assert (sim.shown.best.step, sim.shown.best.score, sim.run.target_met) == (0, 9, None)
    sim.update()
    assert (sim.shown.score, sim.shown.best) == (None, None)
    sim.update()
    assert (sim.shown.best.step, sim.shown.best.score) == (1500, 2)
    assert (sim.run.target_met.limit, sim.run.result) == ("target_return", None)

    sim.save()
    assert (list(sim.models[-1].retired), list(sim.models[-1].best)) == ([("a", 0)], ["a"])
    sim.update()
    sim.save()
    assert not sim.models[-1].retired and not sim.models[-1].best


def test_a_threshold_is_for_the_own_return_of_all_agents():
    """Half of the pay is the group's: a true 0.5 is an own return of 0.25."""

    def lesson_after_a_while(threshold):
        config = course(0, 0, threshold=threshold, min_lesson_length=50)
        sim = Simulation(games(1000, lucky_or_not(0, 1, 10)), update_size=1000, config=config)
        for _ in range(15):
            sim.update()
        return sim.run.curriculum.lessons["prize"]

    assert (lesson_after_a_while(0.2), lesson_after_a_while(0.3)) == (1, 0)


def test_a_rollback_restores_the_checkpoints_best_and_takes_back_a_target():
    config = {"fleet_settings": {"target_return": 0.5}}
    sim = Simulation(games(10, lambda seat: (1, 0.0)), skill=lambda v: v / 2, config=config)
    sim.update()
    sim.save()
    sim.update()
    assert (sim.shown.best.score, bool(sim.run.target_met)) == (0.5, True)
    sim.roll_back()
    assert (sim.shown.best.score, sim.run.target_met) == (0, None)


def test_a_resume_goes_on_with_the_window():
    sim = Simulation(games(1, lambda seat: (10, 1.0)), update_size=600)
    sim.update()
    sim.save()
    sim.make_game = games(1, lambda seat: (10, 3.0))
    sim.resume()
    assert (sim.shown.score, sim.shown.best) == (1, None)
    sim.update()
    assert (sim.shown.best.step, sim.shown.best.score) == (600, approx(0.6 * 3 + 0.4 * 1))


def test_engines_that_run_an_old_build_add_nothing():
    sim = Simulation(games(10, lambda seat: (1, 5.0)))
    sim.update()
    sim.save()
    sim.run.game_changed()
    sim.update()
    assert (sim.shown.score, sim.shown.best) == (None, None)
    sim.roll_back()
    assert sim.shown.best is None


def test_an_engine_counts_however_much_another_delivers_until_it_falls_silent():
    def delivery(paid, episodes):
        return FragmentInfo(episodes, [Episode(1, paid, 0.0, 1, False)] * episodes, 1, playing=[0])

    board = Scoreboard()
    board.add(0, delivery(1.0, 1))
    board.add(1, delivery(3.0, 10_000))
    assert board.window.mean == approx(2)
    for _ in range(2 * PATIENCE):
        board.add(1, delivery(3.0, 1))
    assert board.window.mean == approx(3)
