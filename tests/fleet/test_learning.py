"""Whole runs that must learn, judged by the player's own ledger."""

import re
from statistics import fmean

import pytest

from tests.fleet.harness import scalars
from tests.shared import standin


def config(name):
    return standin(f"configs/{name}.yaml")


def score(fleet, key):
    fleet.assert_clean_actions(key)
    return fmean(tally["mean_return_last_100"] for tally in fleet.tallies(key))


def test_the_demo_learns(fleet):
    fleet.launch("demo")
    fleet.wait()
    fleet.run = fleet.run.with_name("playfleet-demo")

    returns = [row["return"] for row in fleet.table("episodes")]
    assert fmean(returns[:20]) < 30
    assert fmean(returns[-100:]) > 85
    assert (fleet.run / "Hover.onnx").exists()


@pytest.mark.parametrize(
    "game", [("--api-version", "1.0.0"), pytest.param(("--camera",), marks=pytest.mark.slow)]
)
def test_grid_is_learned_with_no_masked_action(fleet, game):
    fleet.train(config("grid"), game=("--game", "grid", *game))
    assert score(fleet, "Grid?team=0") > 0.98


@pytest.mark.slow
def test_relay_is_learned_by_two_behaviors_each_to_its_own_limit(fleet):
    fleet.train(config("relay"), "--time-scale=7", game=("--game", "relay"), engines=2)

    assert (fleet.steps("Relay Runner"), fleet.steps("Judge")) == (30000, 9000)
    assert score(fleet, "Relay Runner?team=0") > 1.8
    assert score(fleet, "Judge?team=0") > 0.97
    assert sum(t["actions"] for t in fleet.tallies("Relay Runner?team=0")) <= 30000 + 3 * 24
    for ledger in fleet.ledgers():
        assert (ledger["parameters"], ledger["engine"]["time_scale"]) == ({"prize": 2.0}, 7)
    points = scalars(fleet.run / "Relay Runner")
    errors = [value for tag, _, value in points if tag == "Relay/Aim Error"]
    assert errors[-1] < errors[0] / 2
    finishers = sum(value for tag, _, value in points if tag == "Relay/Finishers")
    episodes = fleet.summary["behaviors"]["Relay Runner"]["episodes"]
    assert finishers == pytest.approx(episodes, abs=24)
    assert (fleet.run / "Relay Runner.onnx").exists()
    fleet.assert_books_agree("Judge")


@pytest.mark.slow
def test_recall_is_learned_with_memory(fleet):
    fleet.train(config("recall"), game=("--game", "recall"))
    assert score(fleet, "Recall?team=0") > 0.95


@pytest.mark.slow
def test_duel_is_learned_by_self_play_across_a_resume(fleet):
    game = ("--game", "duel")
    fleet.train(config("duel"), "--max-steps=7000", game=game)
    output = fleet.train(config("duel"), "--resume", game=game)

    assert fleet.steps("Duel") == 15000
    assert re.findall(r"team (\d) learns now", output) == ["0"]
    last = fleet.ledgers()[-1]["behaviors"]
    assert min(last[f"Duel?team={team}"]["mean_return_last_100"] for team in (0, 1)) > 0.085
    ratings = [(step, v) for tag, step, v in scalars(fleet.run / "Duel") if tag == "Self-play/ELO"]
    assert all(rating > 1205 for step, rating in ratings if step >= 7000)
    counted = sum(tally["actions"] for t in (0, 1) for tally in fleet.tallies(f"Duel?team={t}"))
    assert counted > 1.5 * 15000  # the opponents' steps were played, and not counted


@pytest.mark.slow
def test_a_resume_and_an_initialized_run_go_on_as_well_as_the_first_ended(fleet):
    game = ("--game", "grid")
    fleet.train(config("grid"), "--max-steps=20000", game=game)
    stale = "--set=behaviors.Grid.init_path=gone.pt"
    output = fleet.train(config("grid"), "--resume", "--max-steps=24000", stale, game=game)

    def returns(low, high):
        return fmean(r["return"] for r in fleet.table("episodes") if low < r["step"] <= high)

    ended = returns(19000, 20000)
    assert "max_steps: 20000 -> 24000" in output
    assert returns(0, 1000) < 0.5 < 0.9 < ended
    assert returns(20000, 21000) > ended - 0.03
    assert returns(22000, 24000) > ended - 0.03

    fleet.run.rename(fleet.run.with_name("moved"))
    fleet.train(config("grid"), "--initialize-from=moved", "--max-steps=1000", game=game)
    assert fleet.steps("Grid") == 1000
    assert returns(0, 1000) > ended - 0.03


@pytest.mark.slow
def test_the_lesson_is_global_and_reaches_a_restarted_engine_and_a_resume(fleet):
    criteria = {"behavior": "Relay Runner", "measure": "progress", "threshold": 0.1}
    lessons = [
        {"name": "small", "value": 1.0, "completion_criteria": criteria | {"require_reset": True}},
        {"name": "large", "value": 5.0},
    ]
    top = {"environment_parameters": {"prize": {"curriculum": lessons}}, "default_settings": {}}
    path, game = fleet.config(9000, "Relay Runner", top), ("--game", "relay")
    judge = "--set=default_settings.max_steps=100"
    crash = ("--crash-at", 600, "--once", fleet.folder / "once", "--step-ms", 3)
    output = fleet.train(path, judge, game=(*game, *crash), engines=2)
    fleet.train(fleet.config(90000, "Relay Runner", top), "--resume", "--max-steps=9100", game=game)

    assert "is now in lesson 'large'" in output
    assert [ledger["parameters"] for ledger in fleet.ledgers()] == [{"prize": 5.0}] * 4
    assert sorted(ledger["resets"] for ledger in fleet.ledgers()) == [1, 1, 2, 2]
    lessons = [v for tag, _, v in scalars(fleet.run / "Relay Runner") if "Lesson Number" in tag]
    assert lessons == sorted(lessons)
    assert set(lessons) == {0, 1}
