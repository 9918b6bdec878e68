"""Against a player that shares no code with us, judged by its own ledger."""

import numpy as np
import psutil
import pytest

from playfleet.core.engine import Answer, EngineState, Sampler
from playfleet.core.specs import ActionSpec
from tests.engines.support import Player, is_gone, ledger_of, play
from tests.shared import WINDOWS

FAULTS = ("non_finite_actions", "out_of_range_actions", "masked_actions", "missing_actions")


@pytest.mark.parametrize(
    ("arguments", "behaviors"),
    [
        ("--game ball", {("3DBall", 0)}),
        ("--game ball --api-version 1.0.0", {("3DBall", 0)}),
        ("--game grid", {("Grid", 0)}),
        ("--game grid --api-version 1.0.0 --camera", {("Grid", 0)}),
        ("--game relay", {("Relay Runner", 0), ("Judge", 0)}),
        ("--game duel", {("Duel", 0), ("Duel", 1)}),
    ],
)
def test_every_request_gets_a_valid_action(standin, tmp_path, arguments, behaviors):
    engine = standin(arguments)
    player = play(engine, 400)
    status = engine.status()
    below = psutil.Process(status.pid).children(recursive=True)
    game_pids = [each.pid for each in below] if WINDOWS else [status.pid]  # player.cmd cannot exec
    engine.close()

    ledger = ledger_of(tmp_path)
    assert {(r.spec.name, r.team) for r in player.reports} == behaviors
    for name, team in behaviors:
        answered = [r for exchange in player.exchanges[:-1] for r in exchange.reports]
        asked = sum(
            len(r.ids) for r in answered if r.deciding and (r.spec.name, r.team) == (name, team)
        )
        tally = ledger["behaviors"][f"{name}?team={team}"]
        assert tally["actions"] == asked > 0
        assert [tally[fault] for fault in FAULTS] == [0, 0, 0, 0]
    for exchange in player.exchanges:
        deciding = [reports.deciding for reports in exchange.reports]
        assert deciding == sorted(deciding)
    assert (ledger["exit_reason"], ledger["told_to_quit"]) == ("quit", True)
    assert status.state == EngineState.PLAYING
    assert ledger["pid"] in game_pids
    assert status.memory > 1e6
    assert status.notices == []
    assert is_gone(status.pid)
    assert any(r.groups is not None for r in player.reports) == ("duel" in arguments)
    assert any(exchange.statistics for exchange in player.exchanges) == ("relay" in arguments)


def test_settings_parameters_and_resets_reach_the_game(standin, tmp_path):
    parameters = {
        "mass": 2.5,
        "uniform": Sampler("uniform", (3.0, 4.0), seed=2**31 + 1),
        "gaussian": Sampler("gaussian", (50.0, 0.01), seed=1),
        "ranges": Sampler("multirangeuniform", (10.0, 11.0, 12.0, 13.0), seed=1),
    }
    engine = standin(
        seed=2**40 + 5,
        parameters=parameters,
        env={"num_areas": 3},
        engine_settings={"width": 320, "height": 200, "time_scale": 7.5, "no_graphics": True},
    )
    player = play(engine, 3)
    player.next_answer = Answer([], {"mass": 4.0, "late": 1.0}, reset=True)
    play(engine, 3, player)
    engine.close()

    ledger = ledger_of(tmp_path)
    assert (ledger["seed"], ledger["num_areas"], ledger["resets"]) == (5, 3, 2)
    assert ledger["ignored_args"] == ["-nographics", "-batchmode"]
    assert ledger["engine"] == {
        "width": 320,
        "height": 200,
        "quality_level": 5,
        "time_scale": 7.5,
        "target_frame_rate": -1,
        "capture_frame_rate": 60,
    }
    drawn = ledger["parameters"]
    assert (drawn["mass"], drawn["late"]) == (4.0, 1.0)
    assert 3 < drawn["uniform"] < 4
    assert drawn["gaussian"] == pytest.approx(50, abs=0.1)
    assert 10 < drawn["ranges"] < 13
    assert player.reports[0].spec.actions == ActionSpec(continuous=2)


def test_the_drivers_calls_alternate_across_plays(standin):
    engine, player = standin(), Player()
    play(engine, 2, player)
    player.limit = None
    while len(player.exchanges) < 200:
        engine.play(player, 0.002)
        calls = len(player.calls)
        engine.status()
        assert len(player.calls) == calls
    assert set(player.calls[::2]) == {"observe"}
    assert set(player.calls[1::2]) == {"act"}


def test_the_drivers_exception_comes_out_of_play(standin):
    class Faulty(Player):
        def act(self):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        standin().play(Faulty(), 60)


def test_bad_numbers_pass_through(standin):
    player = play(standin("--nan-at 2 --inf-reward-at 3"), 3)
    assert np.isnan(player.exchanges[1].reports[0].observations[0][0, 0])
    assert np.isinf(player.exchanges[2].reports[0].rewards[0])


def test_both_image_layouts_give_the_same_frames(standin):
    first, last = (
        play(standin(f"--game grid --camera {layout}"), 1).reports[0]
        for layout in ("", "--channels-last")
    )
    assert first.spec == last.spec
    assert (first.spec.sensors[0].shape, first.spec.sensors[0].dtype) == ((3, 20, 20), "uint8")
    assert first.observations[0].any()
    np.testing.assert_array_equal(first.observations[0], last.observations[0])
