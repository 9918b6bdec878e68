"""What must not be a finding, and how findings come and go."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

from playfleet.core.findings import Estimate, Finding
from playfleet.core.fragment import Fragment
from playfleet.core.learning import UpdateResult
from playfleet.core.lease import Episode
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.diagnosis.progress import Progress
from playfleet.diagnosis.step_monitor import StepMonitor
from playfleet.learning.algorithms.ppo import explained_variance
from playfleet.learning.backend.adam import Adam
from playfleet.runs.checkpoints.state import Best
from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet.settings.behavior import BehaviorSettings
from playfleet_cluster.reporting import view
from playfleet_cluster.reporting.findings import Findings
from playfleet_cluster.reporting.scoring import Sample, Window

STEPS = 20_000
NOISE = np.random.default_rng(0).normal(size=(STEPS, 4)).astype(np.float32)


class Run:
    """Feeds made-up steps and episodes to the findings of one behavior."""

    def __init__(self, width=4, initial=None, untrained=True, **settings):
        self.spec = BehaviorSpec("A", (SensorSpec("<eyes>", (width,)),), ActionSpec(0, (2,)))
        self.findings, self.steps = Findings(initial or Summary()), 0
        self.findings.open(self.spec, BehaviorSettings(max_steps=STEPS, **settings), untrained)
        self.monitor = StepMonitor(self.spec, "clip")

    def play(self, mean_return, seen=NOISE, rewards=NOISE[:, 0], best=None, truncated=False):
        """Returns the kinds of the findings that stand afterwards."""
        columns = dict.fromkeys(Fragment.__slots__, np.zeros(STEPS, np.float32))
        columns |= {"observations": [seen], "rewards": rewards, "timesteps": np.arange(STEPS) % 200}
        columns |= {"continuous": NOISE[:, :0], "discrete": (NOISE[:, :1] > 0).astype(int)}
        columns |= {
            "log_probs": np.full((STEPS, 1), -0.69),
            "action_mask": np.ones((STEPS, 2), bool),
        }
        self.steps += STEPS
        evidence = self.monitor.add(Fragment(**columns), self.steps, last=False)
        returns = (mean_return + NOISE[:100, 0]).tolist()
        self.findings.add_episodes("A", [Episode(0, total, 0, 200, truncated) for total in returns])
        window = Window(mean_return, [Sample(total) for total in returns], 100)
        peak = best and Best(1000, b"", best, {}, None)
        self.findings.add_update(
            "A", UpdateResult(self.steps, {}, evidence=evidence), 50, window, peak
        )
        return [finding.kind for finding in self.findings.current]


def test_flags_that_are_never_set_count_only_in_a_stall():
    flags = (NOISE > 0) * np.array([1, 1, 1, 0], np.float32)
    learning, stalled = Run(), Run()
    assert [learning.play(total, flags) for total in (0, 5)] == [[], []]
    assert [stalled.play(total, flags) for total in (0, 0)] == [[], ["constant_observation"]]


def test_large_values_are_fine_with_a_normalizer():
    assert Run().play(0, 1000 * NOISE) == ["unscaled_observation"]
    assert Run().play(0, 1e-5 * NOISE) == ["unscaled_observation"]
    assert Run(network_settings={"normalize": True}).play(0, 1000 * NOISE) == []


def test_imitation_needs_no_reward():
    gail = {"reward_signals": {"extrinsic": {}, "gail": {"demo_path": "a.demo"}}}
    assert Run().play(0, rewards=0 * NOISE[:, 0]) == ["no_reward"]
    assert Run(**gail).play(0, rewards=0 * NOISE[:, 0]) == []
    only_curious = {"reward_signals": {"extrinsic": {"strength": 0}, "curiosity": {}}}
    assert "no_reward" not in Run(**only_curious).play(0, rewards=0 * NOISE[:, 0])


@pytest.mark.parametrize(
    ("run", "kinds"), [({}, ["timeouts"]), ({"untrained": False}, []), ({"self_play": {}}, [])]
)
def test_a_flat_return_is_a_stall_unless_the_policy_was_trained_or_plays_itself(run, kinds):
    run = Run(**run)
    run.play(7, truncated=True)
    assert run.play(7, truncated=True) == kinds


def test_a_dip_is_no_collapse_and_neither_is_a_harder_lesson():
    run = Run()
    assert [run.play(total, best=best) for total, best in ((0, 0), (10, 10), (6, 10))] == [[]] * 3
    assert run.play(4, best=10) == ["collapse"]
    run.findings.begin_anew()
    assert run.play(1, best=1) == []


def test_a_finding_is_told_once_and_withdrawn_when_it_no_longer_holds(caplog):
    caplog.set_level(logging.INFO)
    run = Run()
    run.play(0, 0 * NOISE)
    run.play(5, 0 * NOISE)
    (finding,) = run.findings.current
    assert finding.step == STEPS
    assert "sensor 0 ('<eyes>') has been 0 in all 40,000 steps" in finding.message
    assert view.result_lines(Summary(findings=[finding])) == [f"Finding: {finding.message}"]
    assert run.play(9) == []
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


def test_a_resume_keeps_findings_until_it_can_judge_and_knows_the_untrained_return():
    entry = BehaviorSummary(steps=1, max_steps=1, untrained_return=Estimate(7, 0.1))
    old = Summary(behaviors={"A": entry}, findings=[Finding("no_reward", "A", 1, "A: none.")])
    run = Run(
        initial=Summary.model_validate_json(old.model_dump_json()).carried_over(), untrained=False
    )
    assert run.findings.current == old.findings
    assert run.play(7, truncated=True) == ["timeouts"]


def test_a_farmed_reward_is_one_finding_however_many_measures_fall_and_episodes_time_out():
    run = Run()
    for total, successes in ((0, [1, 0] * 50), (5, [0] * 100)):
        run.findings.add_statistics({(tag, None): successes for tag in ("Success", "Win/success")})
        kinds = run.play(total, truncated=total > 0)
    assert run.play(5, truncated=True) == kinds == ["reward_hacking"]


def resumed(run):
    """The next command, from the summary that this one leaves."""
    entry = BehaviorSummary(steps=run.steps, max_steps=run.steps)
    run.findings.add_baselines_to("A", entry)
    summary = Summary(behaviors={"A": entry}, findings=run.findings.current)
    initial = Summary.model_validate_json(summary.model_dump_json()).carried_over()
    return Run(initial=initial, untrained=False)


def test_a_resume_does_not_warn_of_a_finding_again(caplog):
    run = Run()
    run.play(0, 0 * NOISE)
    assert resumed(run).play(5, 0 * NOISE) == ["constant_observation"]
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def play_with(run, tag, total, values):
    run.findings.add_statistics({(tag, None): values})
    return run.play(total)


def test_a_farmed_reward_stands_after_a_resume_or_a_rollback_until_success_returns():
    run = Run()
    play_with(run, "Success", 0, [1, 0] * 50)
    assert play_with(run, "Success", 5, [0] * 100) == ["reward_hacking"]
    run = resumed(run)
    assert run.play(5) == play_with(run, "Success", 5, [0] * 100) == ["reward_hacking"]
    run.findings.open(run.spec, BehaviorSettings(max_steps=STEPS), untrained=False)
    assert play_with(run, "Success", 5, [0] * 100) == ["reward_hacking"]
    assert play_with(run, "Success", 5, [1] * 100) == []


def test_fewer_steps_to_success_are_no_loss_of_success():
    run = Run()
    play_with(run, "Info/steps_to_success", 0, [190, 210] * 50)
    assert play_with(run, "Info/steps_to_success", 5, [40, 60] * 50) == []


@pytest.mark.parametrize(
    ("tag", "kinds"), [("Prey/Success", []), ("A/Success", ["reward_hacking"])]
)
def test_of_several_behaviors_each_is_judged_only_by_its_own_success(tag, kinds):
    run = Run()
    run.findings.open(replace(run.spec, name="Prey"), BehaviorSettings(), untrained=True)
    play_with(run, tag, 0, [1, 0] * 50)
    assert play_with(run, tag, 5, [0] * 100) == kinds


@pytest.mark.parametrize(("new_lesson", "kinds"), [(False, ["drifting_observation"]), (True, [])])
def test_a_new_lesson_may_begin_its_episodes_elsewhere(new_lesson, kinds):
    run = Run()
    run.play(0)
    if new_lesson:
        run.findings.begin_anew()
    assert run.play(5, NOISE + np.float32([10, 0, 0, 0])) == kinds


def test_the_other_side_of_self_play_may_begin_its_episodes_elsewhere():
    run = Run(self_play={})
    run.play(0)
    assert run.play(0, NOISE + np.float32([10, 0, 0, 0])) == []


def test_in_self_play_a_sensor_is_constant_only_once_both_sides_have_learned():
    run, on_one_side = Run(self_play={"team_change": STEPS}), NOISE * np.float32([1, 1, 1, 0])
    assert run.play(0, on_one_side) == []
    assert run.play(0, on_one_side) == ["constant_observation"]


def test_what_one_agent_learns_within_its_first_episodes_is_not_the_untrained_return():
    progress = Progress(None, begins_untrained=True)
    progress.note_returns([-100, -200] * 4 + [-1100, -1300] * 4)
    assert progress.untrained.mean == -1200


def test_explained_variance_by_hand():
    returns = torch.tensor([0.0, 4.0])
    assert explained_variance(torch.tensor([-1.0, 1.0]), returns) == 0.75
    assert explained_variance(0 * returns, 0 * returns) == 0
    assert explained_variance(returns, 0 * returns) == -1


def test_the_gradient_norm_is_a_root_mean_square():
    weights = torch.nn.Parameter(torch.zeros(2))
    optimizer = Adam([("weights", weights)])
    for gradient in ([3.0, 4.0], [0.0, 0.0]):
        optimizer.minimize(weights @ torch.tensor(gradient), 0.1)
    assert optimizer.gradient_norm() == pytest.approx(12.5**0.5, rel=1e-3)
