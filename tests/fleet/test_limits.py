"""Exact step limits, judged by the player's own ledger."""

import os
import signal
from collections import defaultdict
from statistics import fmean

import onnx
import pytest

from tests.fleet.aging import age_run
from tests.fleet.harness import scalars
from tests.shared import standin

AGENTS = 12


@pytest.mark.parametrize("engines", [1, pytest.param(3, marks=pytest.mark.slow), 8])
def test_a_run_stops_at_exactly_its_limit(fleet, engines):
    config = standin("configs/ball_ppo.yaml")
    fleet.train(config, "--max-steps=10007", engines=engines, game=("--step-ms", 5))

    assert fleet.summary["status"] == "finished"
    assert fleet.steps() == 10007
    actions = sum(tally["actions"] for tally in fleet.tallies())
    assert 10007 <= actions <= 10007 + 3 * AGENTS * engines
    assert all(ledger["told_to_quit"] for ledger in fleet.ledgers() if ledger["exchanges"])
    assert len({ledger["port"] for ledger in fleet.ledgers()}) == len(fleet.ledgers())
    fleet.assert_books_agree()
    metadata = {p.key: p.value for p in onnx.load(fleet.run / "3DBall.onnx").metadata_props}
    assert (metadata["run_id"], metadata["step"]) == ("run", "10007")
    score = fleet.summary["behaviors"]["3DBall"]["mean_return"]
    assert metadata.get("mean_return") == (None if score is None else str(score))
    assert score or engines > 1  # a late engine's agents may have yet to finish an episode


def test_each_signal_saves_first_and_the_limit_holds_across_resumes(fleet):
    config, flags, stops = fleet.config(10007), ["--auto-resume"], []
    for name, code, engines in [("SIGINT", 130, 1), ("SIGTERM", 143, 3), ("SIGHUP", 129, 1)]:
        before = fleet.steps()
        fleet.start(config, *flags, engines=engines, game=("--step-ms", 25 * engines))
        fleet.until_steps(before + 1)
        os.killpg(fleet.process.pid, signal.Signals[name])  # the whole group, as a terminal does
        assert "--resume" in fleet.wait(code)
        assert fleet.summary["status"] == "interrupted"
        assert (fleet.run / "3DBall" / f"3DBall-{fleet.steps()}.onnx").exists()
        stops.append(fleet.steps())
    output = fleet.train(config, "--resume", engines=2)

    assert stops == sorted(set(stops))
    assert f"resumes at step {stops[-1]}" in output
    assert "num_envs: 1 -> 2" in output
    assert (fleet.steps(), fleet.incidents) == (10007, [])
    assert sum(tally["actions"] for tally in fleet.tallies()) <= 10007 + 3 * AGENTS * 7
    fleet.assert_books_agree()

    launched = len(fleet.ledgers())
    assert "reached its limit" in fleet.train(config, "--resume")
    assert (fleet.steps(), len(fleet.ledgers())) == (10007, launched)


@pytest.mark.parametrize("trainer", [pytest.param("ppo", marks=pytest.mark.slow), "sac"])
def test_a_summary_at_every_step_is_right_with_many_engines(fleet, trainer):
    sac = {"hyperparameters": {"batch_size": 32, "steps_per_update": 20}}
    keys = {"trainer_type": trainer, **(sac if trainer == "sac" else {})}
    fleet.train(fleet.config(6000, summary_freq=1, **keys), engines=4, game=("--step-ms", 10))

    episodes = fleet.table("episodes")
    by_tag = defaultdict(dict)
    for tag, step, value in scalars(fleet.run / "3DBall"):
        by_tag[tag][step] = value
    returns = {row["step"]: row["return"] for row in episodes}
    assert by_tag["Environment/Cumulative Reward"] == pytest.approx(returns, abs=1e-5)
    assert by_tag["Environment/Episode Length"] == {row["step"]: row["length"] for row in episodes}
    assert by_tag["Losses/Policy Loss"]
    played = [value for tally in fleet.tallies() for value in tally["last_returns"]]
    assert len(episodes) > 50
    assert len(episodes) == pytest.approx(sum(t["episodes"] for t in fleet.tallies()), abs=8)
    assert fmean(returns.values()) == pytest.approx(fmean(played), abs=0.15)
    assert all(r["return"] == pytest.approx(0.1 * r["length"] - 1.1, abs=1e-4) for r in episodes)
    fleet.assert_books_agree()


@pytest.mark.slow
def test_training_through_32_bit_boundaries_is_uneventful(fleet):
    fleet.train(fleet.config(1024))
    for boundary in (2**31, 2**32):
        age_run(fleet.run, "3DBall", boundary - 1500)
        fleet.train(fleet.config(boundary + 1501, checkpoint_interval=2**31), "--resume")

        assert (fleet.steps(), fleet.incidents) == (boundary + 1501, [])
        assert (fleet.run / "3DBall" / f"3DBall-{boundary + 1501}.pt").exists()
        assert (fleet.run / "3DBall" / f"3DBall-{boundary + 1501}.onnx").exists()
        points = scalars(fleet.run / "3DBall")
        rates = {step: value for tag, step, value in points if tag == "Policy/Learning Rate"}
        assert 0 < rates[boundary + 1501] < 1e-9
        assert fleet.table("episodes")[-1]["step"] > boundary
        fleet.assert_books_agree()
