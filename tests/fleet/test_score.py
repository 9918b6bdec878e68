"""The score, the best policy and the limits, in whole commands."""

import json

import pytest

from tests.fleet.harness import kill
from tests.fleet.test_evaluation import evaluate

GAME = """
import gymnasium, numpy as np

class Game(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.ones(1, np.float32), {{}}

    def step(self, action):
        return np.ones(1, np.float32), {pay}, True, False, {{}}
"""
SCENES = """
import gymnasium, os, contextlib

class Game:
    def __init__(self, one_engine=False):
        self.possible_agents = ["hero"]
        with contextlib.suppress(FileExistsError):
            os.makedirs("claimed", exist_ok=not one_engine)
            self.possible_agents = ["hero", "boss"]
        if not one_engine:
            os.rmdir("claimed")

    def observation_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        self.agents = []
        return actions, dict.fromkeys(actions, 1.0), dict.fromkeys(actions, True), {}, {}

    def close(self):
        pass
"""


def train(fleet, steps, *flags, expect=0):
    fleet.launch("train", fleet.config(steps, "a"), "--run-id=run", "--env=game.py:Game", *flags)
    return fleet.wait(expect), fleet.summary["behaviors"]["a"]


@pytest.mark.slow
def test_a_fixed_reward_starts_the_score_anew_and_keeps_the_old_best(fleet):
    (fleet.folder / "game.py").write_text(GAME.format(pay=9))
    old = train(fleet, 2000)[1]["best"]
    model, old_hash = (fleet.run / "a" / "best.onnx").read_bytes(), fleet.summary["build_hash"]
    assert old["score"] == old["mean_return"] == 9

    (fleet.folder / "game.py").write_text(GAME.format(pay=1))
    output, entry = train(fleet, 4000, "--resume", "--target-return=5")
    assert "the game has changed" in output and "has not reached its target of 5" in output
    assert fleet.summary["ended_by"] == "max_steps"
    assert (entry["score"], entry["best"]["score"], entry["best"]["step"]) == (1, 1, 2000)
    assert (fleet.run / "a" / f"a-{old['step']}.onnx").read_bytes() == model
    assert (fleet.run / "a" / "best.onnx").read_bytes() != model
    fleet.command("compare", "run", "--out=ranks.json")
    assert json.loads((fleet.folder / "ranks.json").read_bytes())[0]["iqm"] == 1
    assert entry["game_start"] == 2000
    assert fleet.summary["build_hash"] != old_hash


@pytest.mark.slow
def test_a_resume_that_gets_nowhere_leaves_the_best_as_it_was(fleet):
    (fleet.folder / "game.py").write_text(GAME.format(pay=9))
    before = train(fleet, 2000)[1]
    (fleet.folder / "game.py").write_text(GAME.format(pay="1 / 0"))
    after = train(fleet, 4000, "--resume", expect=1)[1]
    assert (after["score"], after["best"], after["game_start"]) == (9, before["best"], 0)
    (fleet.folder / "game.py").write_text(GAME.format(pay=9))
    assert train(fleet, 4000, "--resume", "--target-return=5")[1]["steps"] == 2000


@pytest.mark.slow
def test_a_gymnasium_policy_is_measured_by_its_best_action_unless_told(fleet):
    (fleet.folder / "game.py").write_text(GAME.format(pay="float(action)"))
    train(fleet, 1100)
    (best,) = evaluate(fleet, "run", "--episodes=200", "--min-return=0")
    (sampled,) = evaluate(fleet, "run", "--episodes=200", "--sampled")
    assert (best["actions"], best["score_std"]) == ("deterministic", 0)
    assert (sampled["actions"], sampled["score"]) == ("sampled", pytest.approx(0.5, abs=0.2))
    assert best["seed"] == 500_000 and len(best["build_hash"]) == 64


@pytest.mark.slow
def test_a_target_is_reported_only_from_a_checkpoint_that_has_it(fleet):
    """The learner dies as soon as the summary shows the target, whether or not it was saved."""
    slow = {"batch_size": 16, "buffer_size": 2048, "num_epoch": 30}
    fleet.start(fleet.config(10**9, hyperparameters=slow), "--target-return=-5")
    fleet.until(lambda: fleet.summary["behaviors"].get("3DBall", {}).get("best"))
    if learner := fleet.summary["learner_pid"]:
        kill(learner)
    fleet.wait()
    assert fleet.summary["ended_by"] == "target_return"
    manifest = json.loads(max((fleet.run / "checkpoints").glob("*.json")).read_bytes())
    best = fleet.summary["behaviors"]["3DBall"]["best"]
    assert manifest["behaviors"]["3DBall"]["best"]["steps"] == best["step"]
    assert (fleet.run / "3DBall" / "best.onnx").exists()


@pytest.mark.slow
def test_a_time_limit_that_leaves_no_model_is_a_failure(fleet):
    output = fleet.train(fleet.config(10**9), "--time-limit=0.5", expect=1)
    assert "before any step was learned" in output
    assert fleet.summary["ended_by"] is None


@pytest.mark.slow
def test_in_self_play_the_score_is_the_rating(fleet):
    self_play = {"save_steps": 500, "swap_steps": 300, "team_change": 4000}
    config = fleet.config(12_000, "Duel", trainer_type="poca", self_play=self_play)
    output = fleet.train(config, game=["--game=duel"])
    entry = fleet.summary["behaviors"]["Duel"]
    assert entry["score"] == entry["elo"] == pytest.approx(1200, abs=100)
    assert entry["best"]["score"] == entry["best"]["elo"] == pytest.approx(1200, abs=100)
    assert f"ELO {entry['elo']:.3f}. Best: " in output


@pytest.mark.slow
def test_self_play_with_one_team_is_named_and_shows_no_rating(fleet):
    output = fleet.train(fleet.config(2000, self_play={}))
    assert "self_play has no effect" in output and "ELO: " not in output
    assert fleet.summary["behaviors"]["3DBall"]["elo"] is None


@pytest.mark.slow
def test_an_evaluation_ends_though_one_engine_never_shows_a_behavior(fleet):
    (fleet.folder / "game.py").write_text(SCENES)
    config = fleet.folder / "config.yaml"
    config.write_text("default_settings: {max_steps: 100}")
    fleet.command("train", config, "--run-id=run", "--env=game.py:Game")
    flags = "--episodes=30", "--num-envs=2", "--num-areas=1", "--env-args", "one_engine=true"
    rows = evaluate(fleet, "run", *flags)
    assert [(row["behavior"], row["episodes"]) for row in rows] == [("boss", 30), ("hero", 30)]
    assert "shows no agent of boss" in fleet.output
