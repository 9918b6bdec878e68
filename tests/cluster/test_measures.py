"""Statistics as the score, a target and a lesson's measure, on games with known true means."""

import pytest
from pytest import approx

from playfleet.core.engine import Aggregation
from playfleet.core.errors import UsageError
from playfleet.core.lease import Episode
from playfleet.core.measure import Measure
from playfleet.core.tags import ELO, SUCCESS
from playfleet.diagnosis.progress import Progress
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting.measuring import PATIENCE, EpisodeMeasurer
from playfleet_cluster.training.game_changes import reward_change
from playfleet_cluster.training.limits import check_targets
from tests.cluster.simulation import Game, Simulation, course, lucky_or_not


class Judged(Game):
    """An episode succeeds if it pays from 0.9 to 2.1, and says so only then."""

    def report(self, seats, rewards, truncated):
        reports = super().report(seats, rewards, truncated)
        if truncated is not None:
            reports.statistics = [{SUCCESS: 1.0} if 0.9 < 2 * r < 2.1 else None for r in rewards]
        return reports


def simulate(updates, seats=10, draw=lambda seat: (1, 0.0), **options):
    sim = Simulation(lambda engine, parameters: Judged(seats, draw, parameters), **options)
    for _ in range(updates):
        sim.update()
    return sim


def scoring(name, **fleet):
    return {"fleet_settings": {"score": name, **fleet}}


def test_the_best_policy_is_the_one_that_succeeds_though_a_later_one_is_paid_more():
    by_return, by_success = (
        simulate(6, skill=lambda version: version * 0.75, config=config)
        for config in ({}, scoring("is_success"))
    )
    assert by_return.shown.best.step == 2500
    best = by_success.shown.best
    assert (best.step, best.score, best.mean_return) == (1000, 1, 1.5)
    assert (by_success.shown.score, by_success.shown.mean_return) == (0, 3.75)


def test_a_success_rate_is_not_biased_by_successes_being_short():
    config = scoring("is_success")
    sim = simulate(6, 1000, lucky_or_not(0, 1, 10), update_size=3000, config=config)
    assert sim.shown.score == approx(0.5, abs=0.06)


def test_a_target_is_for_the_scored_statistic():
    config = scoring("is_success", target_return=0.9)
    assert not simulate(3, skill=lambda _: 5, config=config).run.target_met
    met = simulate(3, skill=lambda _: 1, config=config).run.target_met
    assert met.message.startswith("The target score is reached (a 1.000).")


@pytest.mark.parametrize(("name", "score"), [("group_reward", 2), ("-episode_length", -1)])
def test_our_own_figures_can_be_scored_too(name, score):
    assert simulate(2, skill=lambda _: 4, config=scoring(name)).shown.score == score


def test_a_resume_keeps_the_score_and_the_best(tmp_path):
    sim = simulate(3, skill=lambda _: 1.5, config=scoring("is_success"))
    sim.save()
    CheckpointStore(RunFolder(tmp_path)).save(sim.run.checkpoint, (), sim.settings)
    sim.skill, sim.update_size = lambda _: 0, 30
    sim.start(CheckpointStore(RunFolder(tmp_path)).load())
    assert (sim.shown.statistic, sim.shown.score, sim.shown.best.score) == ("is_success", 1, 1)
    sim.update()
    assert sim.shown.score == approx(1 - 30 / 153, abs=0.01)  # the window is a tenth of 1,530


def test_the_trend_goes_back_with_a_rollback():
    sim = simulate(2, skill=float)
    sim.save()
    sim.update()
    assert sim.shown.trend == [(500, 0), (1000, 1), (1500, 2)]
    sim.roll_back()
    assert sim.shown.trend == [(500, 0), (1000, 1)]


def test_another_statistic_is_scored_anew():
    before, now = (RunSettings.model_validate(each) for each in ({}, scoring("coins")))
    assert reward_change(before, now, "a") and not reward_change(now, now, "a")


@pytest.mark.parametrize(("threshold", "lesson"), [(0.4, 1), (0.6, 0)])
def test_a_lesson_ends_by_the_success_rate(threshold, lesson):
    config = course(0, 0, measure="is_success", threshold=threshold)
    sim = simulate(15, 1000, lucky_or_not(0, 1, 10), update_size=1000, config=config)
    assert sim.run.curriculum.lessons["prize"] == lesson


def test_the_success_rate_of_a_period_counts_episodes_that_say_nothing():
    sim = simulate(1, 4, lambda seat: (1, float(seat == 0)), update_size=40)
    (period,) = sim.run.logger.behaviors["a"].metrics.take(final=True)
    assert period.scalars[SUCCESS] == 0.25


def test_the_diagnosis_sees_the_same_success_rate():
    progress, lost = Progress(None, False), Episode(1, 0, 0, 1, False)
    progress.add_episodes([lost._replace(statistics={SUCCESS: 1.0}), lost, lost, lost] * 25)
    progress.close_stages(100)
    assert progress.successes[SUCCESS].stages[0].success.mean == approx(0.25)


def test_what_belongs_to_no_episode_is_shared_by_those_that_end_on_its_engine():
    goals, speed, elo, entropy = map(Measure, ("goals", "speed", "elo", "policy/entropy"))
    measurer, two = (
        EpisodeMeasurer("a", [goals, speed, elo, entropy]),
        [Episode(1, 0, 0, 1, False)] * 2,
    )
    recorded = {("Goals", Aggregation.SUM): [1, 2], ("Speed", Aggregation.MEAN): [4, 8]}
    assert measurer.measure(0, [], recorded, {}) == []
    assert measurer.measure(1, two, {}, {}) == [{}, {}]
    assert measurer.measure(0, two, recorded, {ELO: 1300}) == [{goals: 3, speed: 6, elo: 1300}] * 2
    measurer.note_update({"Policy/Entropy": 1.5})
    assert measurer.measure(0, two, {}, {}) == [{goals: 0, entropy: 1.5}] * 2


def test_a_statistic_that_never_comes_gives_no_score_and_one_warning(caplog):
    sim = simulate(4, skill=lambda _: 1, update_size=PATIENCE, config=scoring("is_sucess"))
    assert (sim.shown.score, sim.shown.best) == (None, None)
    assert caplog.text.count("Did you mean 'is_success'?") == 1


@pytest.mark.parametrize(
    ("fleet", "refusal"),
    [({"score": "ELO"}, "no self_play"), ({"scores": {"b": "x"}}, "names 'b'")],
)
def test_a_score_that_cannot_be_had_is_refused(fleet, refusal):
    with pytest.raises(UsageError, match=refusal):
        check_targets(RunSettings.model_validate({"behaviors": {"a": {}}, "fleet_settings": fleet}))


def test_a_misspelled_reward_is_not_taken_for_a_statistic():
    with pytest.raises(ValueError, match="Did you mean 'reward'"):
        RunSettings.model_validate(course(0, 0, measure="rewrad"))
