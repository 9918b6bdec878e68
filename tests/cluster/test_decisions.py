"""Lease sizing, restart budgets, lessons and self-play: pure, and worked out by hand."""

from collections import defaultdict
from random import Random

import pytest

from playfleet.core.engine import Sampler
from playfleet.core.lease import Episode, FragmentInfo
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.settings.behavior import SelfPlaySettings
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting.scoring import Scoreboard
from playfleet_cluster.training.curriculum import Curriculum
from playfleet_cluster.training.self_play import League, elo_change
from playfleet_cluster.workers.restarts import GiveUp, Restart, RestartPolicy
from playfleet_cluster.workers.scheduler import Throughput, plan


def pace(rate, **keys):
    return Throughput({"a"}, {"a": rate}, {"a": 10}, **keys)


def test_leases_follow_speed_and_idle_workers_come_first():
    paces = [pace(1000, leases=1), pace(100, last_lease=5), pace(100, leases=2)]
    granted = list(plan(paces, {"a": 460}, {"a": 1920}))  # four leases of 0.4 s for everyone
    assert granted == [(1, {"a": 40}), (0, {"a": 400}), (1, {"a": 20})]


@pytest.mark.parametrize(("update", "quotas"), [(200, [150, 50]), (960, [360, 120])])
def test_one_or_more_leases_for_everyone_make_exactly_one_update(update, quotas):
    paces = [pace(900, leases=1), pace(300, leases=1), Throughput({"b"}, leases=2)]
    assert [each["a"] for _, each in plan(paces, {"a": update}, {"a": update})] == quotas


def test_a_worker_that_was_idle_does_not_take_another_s_share_as_its_second_lease():
    paces = [pace(100), pace(100, leases=1, last_lease=7)]
    assert list(plan(paces, {"a": 80}, {"a": 80})) == [(0, {"a": 40}), (1, {"a": 40})]


def test_no_worker_takes_more_than_its_share_of_an_update():
    assert list(plan([pace(1e6, leases=1)] * 2, {"a": 102}, {"a": 102})) == [
        (0, {"a": 51}),
        (1, {"a": 51}),
    ]
    uneven = plan([pace(1e6, leases=1)] * 2, {"a": 202}, {"a": 101})
    assert list(uneven) == [(0, {"a": 51}), (1, {"a": 50})]


def test_no_lease_lies_across_two_updates():
    assert list(plan([pace(1e6)], {"a": 130}, {"a": 100})) == [(0, {"a": 30}), (0, {"a": 100})]


def test_a_worker_waits_unless_all_its_unfinished_behaviors_have_room():
    paces = [
        Throughput({"a", "b"}, leases=1),
        Throughput({"a", "finished"}, leases=1),
        Throughput(leases=1),
    ]
    granted = list(plan(paces, {"a": 7, "b": 0}, {"a": 90, "b": 90}))
    assert granted == [(1, {"a": 7}), (2, {})]


def test_a_lease_filled_from_surplus_counts_with_the_next():
    worker = pace(100)
    worker.measure("a", steps=5, agents=0, seconds=1e-4)
    assert worker.rates["a"] == 100
    worker.measure("a", steps=45, agents=0, seconds=1 - 1e-4)
    assert worker.rates["a"] == pytest.approx(50)
    assert worker.agents["a"] == 10


def test_the_rate_limit_forgets_and_the_lifetime_limit_does_not():
    budget = RestartPolicy(lifetime=2, per_period=1, period=60)
    assert budget.decide(0, made_progress=True) == Restart(0)
    assert "--restarts-rate-limit-n" in budget.decide(59, made_progress=True).reason
    assert budget.decide(60, made_progress=True) == Restart(0)
    assert "--max-lifetime-restarts" in budget.decide(999, made_progress=True).reason


def test_lives_that_do_no_work_back_off_and_end_whatever_the_budget():
    budget = RestartPolicy()
    decisions = [budget.decide(0, fruitful) for fruitful in (False, True, False, False, False)]
    assert [decision.delay for decision in decisions] == [0.5, 0, 0.5, 1, 2]
    assert isinstance(budget.decide(0, made_progress=False), GiveUp)


def curriculum(lessons=None, **criteria):
    last = {"sampler_type": "uniform", "sampler_parameters": {"max_value": 9, "seed": 3}}
    criteria = {"behavior": "a", "threshold": 0.5, "signal_smoothing": False, **criteria}
    course = [
        {"name": "first", "value": 1, "completion_criteria": criteria},
        {"name": "second", "value": 2, "completion_criteria": criteria},
        {"name": "last", "value": last, "completion_criteria": criteria},
    ]
    settings = RunSettings.model_validate({"environment_parameters": {"x": {"curriculum": course}}})
    return OneAgent(settings, lessons or {})


class OneAgent(Curriculum):
    """Takes the returns of one agent, and keeps a scoreboard as a run does."""

    def go_to(self, lessons):
        super().go_to(lessons)
        self.boards = defaultdict(Scoreboard)

    def observe(self, behavior, returns, progress):
        episodes = [Episode(1, total, 0.0, 1, False) for total in returns]
        self.boards[behavior].add(0, FragmentInfo(1, episodes, 1))
        return super().observe(behavior, self.boards[behavior], progress)


def test_a_lesson_ends_on_a_full_window_of_its_own_episodes():
    course = curriculum(min_lesson_length=3, require_reset=True)
    assert not course.observe("a", [1, 1], 0)
    assert not course.observe("b", [1, 1, 1], 0)
    assert not course.observe("a", [-0.5], 0)  # the mean is 0.5, and must be above it
    assert course.observe("a", [1.1], 0) == ["Parameter 'x' is now in lesson 'second'."]
    assert (course.parameters, course.resets) == ({"x": 2.0}, 1)
    assert not course.observe("a", [9, 9], 0)
    assert course.observe("a", [9], 0)
    assert not course.observe("a", [9, 9, 9], 0)
    assert course.parameters == {"x": Sampler("uniform", (0, 9), 3)}


def test_smoothing_delays_a_lesson_and_never_hastens_one():
    course = curriculum(signal_smoothing=True, threshold=-8)
    assert not course.observe("a", [-10], 0)
    assert not course.observe("a", [-7.5], 0)  # 0.25 x -10 + 0.75 x -7.5 = -8.125
    assert course.observe("a", [-7.5], 0)


def test_progress_needs_no_episodes_and_a_saved_lesson_may_be_gone():
    assert not curriculum(measure="progress").observe("a", [], 0.5)
    assert curriculum(measure="progress").observe("a", [], 0.51)
    assert curriculum({"x": 7, "dropped": 1}).lessons == {"x": 2}


def league(teams, checkpoint=None, **keys):
    made = League(checkpoint or Checkpoint(), Random(0))
    for name, team in teams:
        made.register(
            name, team, SelfPlaySettings(save_steps=10, team_change=30, swap_steps=5, **keys)
        )
    return made


def match(result):
    return Episode(1, 0.0, 0.0, 1, False, result)


def test_elo_by_hand():
    assert elo_change(1200, 1200, 1) == 0.5
    assert elo_change(1600, 1200, 0.5) == pytest.approx(0.5 - 10 / 11)


def test_beating_a_snapshot_counts_and_beating_oneself_does_not():
    games = league([("a", 0), ("a", 1)], play_against_latest_model_ratio=0)
    games.count_learner("a", 1, [match(1)], {"a": 0})
    assert games.pool("a").elo == 1200
    games.add_snapshot("a", b"old")
    games.count_opponent("a", 5)
    games.count_learner("a", 1, [match(1), match(None)], games.opponent_numbers())
    assert (games.pool("a").elo, games.pool("a").opponents[0].elo) == (1200.5, 1199.5)


def test_the_pool_is_a_ring_from_which_opponents_are_drawn():
    games = league([("a", 0), ("a", 1)], window=2, play_against_latest_model_ratio=0.25)
    assert games.snapshot_due("a", 0, 0)
    for graph in (b"1", b"2", b"3"):
        games.add_snapshot("a", graph)
    assert [games.snapshot_due("a", 11, steps) for steps in (19, 20)] == [False, True]
    drawn = []
    for _ in range(1000):
        games.count_opponent("a", 5)
        drawn.append(games.members["a"].opponent.graph)
    assert set(drawn) == {b"", b"2", b"3"}
    assert drawn.count(b"") == pytest.approx(250, abs=45)


def test_a_match_counts_for_the_opponent_of_its_lease():
    games = league([("a", 0), ("a", 1)], play_against_latest_model_ratio=1)
    for graph in (b"1", b"2"):
        games.add_snapshot("a", graph)
    games.count_learner("a", 1, [match(1)], {"a": 1})
    assert [each.elo for each in games.pool("a").opponents] == [1199.5, 1200]


def test_prioritized_opponents_span_the_run_and_the_hard_ones_are_drawn():
    games = league(
        [("a", 0), ("a", 1)], window=3, play_against_latest_model_ratio=0, prioritized=True
    )
    for number in range(1, 10):
        games.add_snapshot("a", b"%d" % number)
    first, middle, last = games.members["a"].pool
    assert (first.graph, last.graph) == (b"1", b"9")
    for opponent, results in ((first, [0] * 8), (middle, [1] * 8), (last, [0, 1] * 4)):
        games.count_learner("a", 1, list(map(match, results)), {"a": opponent.number})
    drawn = []
    for _ in range(1070):
        games.count_opponent("a", 5)
        drawn.append(games.members["a"].opponent)
    counts = [sum(each is opponent for each in drawn) for opponent in (first, middle, last)]
    assert counts == pytest.approx([810, 10, 250], abs=1)  # 0.9, 0.1 and 0.5, squared


def test_any_few_prioritized_draws_hold_each_opponents_share():
    games = league([("a", 0), ("a", 1)], play_against_latest_model_ratio=0.5, prioritized=True)
    for graph in (b"1", b"2"):
        games.add_snapshot("a", graph)
    drawn = []
    for _ in range(12):
        games.count_opponent("a", 5)
        drawn.append(games.members["a"].opponent.number)
    assert all(sorted(drawn[start : start + 4]) == [0, 0, 1, 2] for start in range(9))


@pytest.mark.parametrize(("as_second", "confirmed"), [(0.5, False), (1, True)])
def test_a_policy_that_loses_to_its_past_over_both_sides_is_not_confirmed(as_second, confirmed):
    games = league([("a", 0), ("a", 1)])
    games.add_snapshot("a", b"old")
    games.count_learner("a", 30, [match(0)] * 100, {"a": 1})
    assert games.is_confirmed("a")  # that side may just be the weaker one
    games.rotate({"a"})
    games.count_learner("a", 1, [match(as_second)] * 100, {"a": 1})
    assert games.is_confirmed("a") == confirmed


def test_teams_take_turns_and_a_finished_team_gives_up_its_own():
    games = league([("striker", 1), ("goalie", 0)])
    games.count_learner("striker", 29, [], {})
    assert not games.rotate({"striker", "goalie"})
    games.count_learner("striker", 1, [], {})
    assert games.rotate({"striker", "goalie"})
    assert (games.learning_team, games.resets) == (0, 1)
    assert games.rotate({"striker"})
    assert games.learning_team == 1


def test_a_checkpoint_restores_the_turn_the_rating_and_the_pool():
    games = league([("a", 0), ("a", 1)], initial_elo=5)
    games.add_snapshot("a", b"old")
    saved = Checkpoint(
        {"a": BehaviorCheckpoint(9, b"", pool=games.pool("a"))}, learning_team=1, team_steps=4
    )
    resumed = league([("a", 0), ("a", 1)], saved)
    games.add_snapshot("a", b"lost")
    games.roll_back(saved)
    for each in (resumed, games):
        assert (each.learning_team, each.team_steps) == (1, 4)
        assert each.pool("a") == saved.behaviors["a"].pool
