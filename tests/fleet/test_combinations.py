"""Features drawn together. Each mix survives, ends exactly and exports, or is refused up front."""

import itertools
import os
import random
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from playfleet.policy.graph import open_session
from tests.engines.godot_support import faulty_game
from tests.engines.support import agent
from tests.engines.test_demonstrations import recording
from tests.fleet.harness import NO_BUDGET, kill
from tests.shared import standin

TESTS = Path(__file__).parents[1]
SEED, MIXES = int(os.environ.get("PLAYFLEET_TEST_SEED", "1")), 13  # one for each game
NETWORKS = {
    "plain": {},
    "normalized": {"normalize": True, "num_layers": 2, "vis_encode_type": "match3"},
    "memory": {"memory": {"sequence_length": 4, "memory_size": 8}},
}
GAMES = {  # the engine, --env, and the game's arguments
    "ball": ("unity", None, []),
    "grid": ("unity", None, ["--game=grid"]),
    "camera": ("unity", None, ["--game=grid", "--camera"]),
    "relay": ("unity", None, ["--game=relay"]),
    "duel": ("unity", None, ["--game=duel"]),
    "recall": ("unity", None, ["--game=recall"]),
    "cartpole": ("gym", "CartPole-v1", []),
    "pendulum": ("gym", "Pendulum-v1", []),
    "echo": ("gym", f"{TESTS / 'gym' / 'games.py'}:Echo", ["length=7"]),
    "chase": ("gym", f"{TESTS / 'gym' / 'games.py'}:Chase", []),
    "godot": ("godot", None, []),
    "schola": ("schola", sys.executable, [TESTS / "engines" / "schola_standin.py"]),
    "unreal": ("unreal", TESTS / "unreal" / "Game.sh", ["--ledger=ledgers"]),
}


class Mix(NamedTuple):
    game: str
    trainer: str
    network: str
    signal: str
    fault: str
    sequel: str

    @property
    def refusal(self):
        if self.game == "unreal" and (self.trainer, self.signal) != ("ppo", "extrinsic"):
            return "Learning Agents"
        if self.signal == "gail" and GAMES[self.game][0] != "unity":
            return "demonstrations"
        return None


def mixes():
    """Each column runs through its values in shuffled rounds, so that all of them appear."""
    rng = random.Random(SEED)
    columns = [
        list(GAMES),
        ["ppo", "sac", "poca"],
        list(NETWORKS),
        ["extrinsic", "extrinsic", "curiosity", "rnd", "gail"],
        ["engine", "worker", "learner", "none"],
        ["resume", "resume", "initialize"],
    ]

    def rounds(values):
        while True:
            yield from rng.sample(values, len(values))

    def has_a_recording(mix):
        return mix.signal != "gail" or mix.game == "ball" or mix.refusal

    drawn = filter(has_a_recording, map(Mix, *map(rounds, columns)))
    rarely_drawn = Mix("unreal", "ppo", "plain", "extrinsic", "worker", "resume")
    return [*itertools.islice(drawn, MIXES), rarely_drawn]


def config_of(mix, demonstration):
    network = {"hidden_units": 8, "num_layers": 1}
    signals = {"extrinsic": {}, mix.signal: {"network_settings": network}}
    if mix.signal == "gail":
        signals["gail"] |= {"demo_path": str(demonstration), "use_actions": True}
    tuning = {"steps_per_update": 32} if mix.trainer == "sac" else {"buffer_size": 512}
    behavior = {
        "trainer_type": mix.trainer,
        "hyperparameters": {"batch_size": 64, **tuning},
        "network_settings": network | NETWORKS[mix.network],
        "reward_signals": signals,
        "summary_freq": 500,
    }
    if mix.game == "duel":
        behavior["self_play"] = {"save_steps": 300, "swap_steps": 200, "team_change": 700}
    return {"default_settings": behavior, "fleet_settings": {"recovery_interval": 1}}


def strike(fleet, fault):
    """Returns the incidents that this is to cause."""
    (engine,), learner = fleet.summary["engines"], fleet.summary["learner_pid"]
    if fault == "none":
        return []
    if fault == "engine" and engine["pid"]:
        pid, kind = engine["pid"], "engine_crash"
    elif fault == "learner":
        pid, kind = learner, "learner_lost"
    else:
        pid, kind = engine["worker_pid"], "worker_lost"
    kill(pid)
    fleet.until(lambda: any(each["recovery_seconds"] for each in fleet.summary["incidents"]))
    return [kind]


@pytest.mark.slow
@pytest.mark.parametrize("mix", mixes(), ids="-".join)
def test_a_mix(fleet, mix):
    engine, env, arguments = GAMES[mix.game]
    env = env or (faulty_game(fleet.folder) if engine == "godot" else standin("player.x86_64"))
    config, demonstration = fleet.folder / "config.yaml", fleet.folder / "play.demo"
    config.write_text(yaml.safe_dump(config_of(mix, demonstration)))
    records = [(agent(0, [step / 40] * 8), [0.5, -0.5]) for step in range(40)]
    demonstration.write_bytes(recording(records, actions={"continuous": 2}))

    def launch(*flags):
        game = [f"--engine={engine}", "--no-graphics" * (mix.game != "camera"), "--env", env]
        game += ["--env-args", *arguments]
        fleet.launch("train", config, "--seed=1", *NO_BUDGET, *flags, *filter(None, game))

    launch("--run-id=run", "--max-steps=1e9")
    if mix.refusal:
        assert mix.refusal in fleet.wait(expect=2)
        assert not fleet.run.exists()
        return
    fleet.until(lambda: any(fleet.run.glob("checkpoints/*.json")) and fleet.summary["behaviors"])
    incidents = strike(fleet, mix.fault)
    fleet.press_ctrl_c()
    fleet.wait(expect=130)
    assert fleet.incidents == incidents

    limit, flags = 1003, ["--run-id=next", "--initialize-from=run"]
    if mix.sequel == "resume":
        limit += max(each["steps"] for each in fleet.summary["behaviors"].values())
        flags = ["--run-id=run", "--resume"]
    else:
        fleet.run = fleet.run.with_name("next")
    launch(*flags, f"--max-steps={limit}", "--num-envs=2")
    fleet.wait()
    assert fleet.incidents == incidents * (mix.sequel == "resume")
    assert {each["steps"] for each in fleet.summary["behaviors"].values()} == {limit}
    for name in fleet.summary["behaviors"]:
        fleet.assert_books_agree(name)
        if engine == "unreal":
            assert len(list(fleet.run.glob(f"{name}_*.bin"))) == 4
        else:
            assert open_session((fleet.run / f"{name}.onnx").read_bytes()).get_outputs()
