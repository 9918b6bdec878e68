"""Matches without Ray: the real collector, legs and results, on games with known odds."""

import itertools
import re
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from playfleet.comparison.ratings import MEAN_RATING
from playfleet.core.engine import EngineState, EngineStatus, Exchange, Reports
from playfleet.core.errors import PlayfleetError
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.engines import engine_kind
from playfleet.engines.launch import Launch
from playfleet.inference.policies import EvalPolicy, resolve, resolve_all
from playfleet.rollout.collector import EngineCollector
from playfleet.rollout.model_file import open_policy
from playfleet.settings.overrides import Override
from playfleet_cluster import match as matching
from playfleet_cluster import tiers
from playfleet_cluster.cli import main
from playfleet_cluster.cli.commands.match import exit_code_for
from playfleet_cluster.evaluation import match_runner
from playfleet_cluster.evaluation.matches import Match
from playfleet_cluster.evaluation.results import result_of
from playfleet_cluster.workers.phase import EnginePhase
from playfleet_cluster.workers.scheduler import Throughput
from playfleet_cluster.workers.workload import PendingRollout
from tests.evaluation.match_games import POINT
from tests.unreal.support import GAME as UNREAL_GAME

GAMES = Path(__file__).with_name("match_games.py")
RELEASED = Path(__file__).parents[1] / "released"
SPEC = BehaviorSpec("a", (SensorSpec("nothing", (1,)),), ActionSpec(0, (5,)))


@pytest.fixture(autouse=True)
def without_ray(monkeypatch, tmp_path):
    monkeypatch.setattr(match_runner, "put", lambda weights: weights)
    monkeypatch.chdir(tmp_path)


def play_leg(task, make_game=None):
    """Does the part of the coordinator and of one worker."""
    leg, seed = (
        match_runner.MatchLeg(task, MagicMock(incident_count=0)),
        task.settings.env_settings.seed,
    )
    managed = SimpleNamespace(index=0, phase=EnginePhase.PLAYING, throughput=Throughput())
    launch = Launch(task.settings, 0, seed, Path(), {})
    with closing(EngineCollector(0, 0, np.random.default_rng(seed))) as collector:
        game = make_game() if make_game else engine_kind("gym").start(launch)
        collector.attach(game, leg.env_config)
        while leases := leg.next_leases([managed]):
            result, _ = collector.collect(lease := leases[0][1])
            leg.deliver(PendingRollout(lease, 0, result.fragment_infos, {}, None))
            for spec, team in result.new_behaviors:
                leg.register_behavior(spec, team, 0)
                managed.throughput.register_behavior(spec)
    return result_of(leg, leg.result)


def play(scripts, games, *arguments, seed=1, make_game=None):
    names = [name if name == "random" else f"{GAMES}:{name}" for name in scripts]
    overrides = [
        Override("fleet_settings.in_process", True),
        Override("env_settings.env_args", list(arguments)),
        Override("env_settings.seed", seed),
    ]
    match = Match.plan(resolve_all(names), f"{GAMES}:Race", games, overrides)
    for task in match.legs:
        match.add(play_leg(task, make_game))
    return match


def test_scripted_players_are_rated_in_order_and_near_their_true_strengths():
    match = play(["Steady", "Fast", "Slow"], 601, "edge=1")
    ratings, speeds = match.standings().ratings, np.array([1, 3, 0])
    assert ratings.order == [1, 0, 2]
    assert ratings.values == pytest.approx(MEAN_RATING + POINT * (speeds - speeds.mean()), abs=30)
    rows = match.rows()
    assert [row["wins"] + row["draws"] + row["losses"] for row in rows] == [601] * 6
    assert [row["wins"] for row in rows[::2]] == [row["losses"] for row in rows[1::2]]
    assert len(match.games()) == 3 * 601
    assert exit_code_for(rows, 2, rows[0]["win_rate"]) == 0
    assert exit_code_for(rows, 2, 0.5) == 3


@pytest.mark.parametrize("script", ["Slow", "random"])
def test_a_policy_is_even_with_itself_although_the_first_side_has_the_edge(script):
    row, _ = play([script, script], 200, "edge=2").rows()
    assert (row["score"], row["within_noise"]) == (0.5, True)
    assert row["score_first_side"] > 0.65


def test_a_team_of_several_agents_plays_one_game():
    match = play(["Fast", "Slow"], 100, "size=3")
    assert {game["length"] for game in match.games()} == {3 + 2 + 1}
    assert match.rows()[0]["score"] == pytest.approx(8 / 9, abs=0.08)


def test_a_turn_based_game_is_played_from_both_sides():
    """Of five stones they take 1, 2, 1 and 1, or 2, 1 and 2. So Most wins on either side."""
    names = [f"{GAMES}:{name}" for name in ("Slow", "Most")]
    overrides = [Override("fleet_settings.in_process", True)]
    match = Match.plan(resolve_all(names), "tests.gym.turn_games:Nim", 20, overrides)
    for task in match.legs:
        match.add(play_leg(task))
    row, _ = match.rows()
    assert (row["score_first_side"], row["score_second_side"], row["games"]) == (0, 0, 20)
    assert {game["length"] for game in match.games()} == {2}


def test_tiers_and_the_python_function_warn_of_two_games_that_repeat(monkeypatch, caplog):
    monkeypatch.setattr(EvalPolicy, "has_weights", True)
    monkeypatch.setattr(matching, "run_tasks", lambda legs: (play_leg(leg) for leg in legs))
    names, nim = [f"{GAMES}:{name}" for name in ("Slow", "Most")], "tests.gym.turn_games:Nim"
    overrides = [Override("fleet_settings.in_process", True)]
    matching.match.__wrapped__(names, nim, episodes=6, settings=overrides)
    assert caplog.text.count("two games repeated") == 1
    how = tiers.Measurement("matches", 6, nim, overrides)
    tiers._measure(how, "player", resolve_all(names), confirmation=1)
    assert caplog.text.count("two games repeated") == 2


class Turns:
    """The teams move in turn, and the higher move wins. Each exchange holds only one of them."""

    def __init__(self, teams=(7, 3), nan_every=0):
        self.exchanges, self.answer = self.script(teams, nan_every), None

    def script(self, teams, nan_every):
        for game in itertools.count(1):
            moves = []
            for team in teams:
                yield Exchange([self.report(team)])
                moves.append(self.answer.actions[0].discrete[0, 0])
            lead = np.nan if nan_every and game % nan_every == 0 else moves[0] - moves[-1]
            for team, reward in zip(teams, (lead, -lead), strict=False):
                yield Exchange([self.report(team, reward, np.zeros(1, bool))])

    def report(self, team, reward=0, truncated=None):
        seen = [np.zeros((1, 1), np.float32)]
        return Reports(SPEC, team, [0], seen, np.float32([reward]), truncated)

    def play(self, handler, seconds):
        while True:
            self.answer = self.answer is not None and handler.act()
            if not handler.observe(next(self.exchanges)):
                return

    def status(self):
        return EngineStatus(EngineState.PLAYING)

    def close(self):
        pass


@pytest.mark.parametrize("nan_every", [0, 3])
def test_teams_may_act_in_different_exchanges_and_a_spoiled_game_is_replaced(nan_every):
    match = play(["Slow", "Fast"], 21, make_game=lambda: Turns(nan_every=nan_every))
    assert [(row["wins"], row["draws"], row["losses"]) for row in match.rows()] == [
        (0, 0, 21),
        (21, 0, 0),
    ]


def test_a_game_with_one_team_is_refused():
    with pytest.raises(PlayfleetError, match="needs two teams"):
        play(["Slow", "Fast"], 4, make_game=lambda: Turns(teams=[0]))


def test_a_script_keeps_its_state_for_one_episode_and_its_mistakes_are_named():
    policy = open_policy(resolve(f"{GAMES}:Counting").weights(SPEC, True), None)
    seen, memory = [np.zeros((2, 1), np.float32)], np.zeros((2, 1), np.float32)
    memory = policy.act(seen, None, memory).memory
    memory[1] = 0  # as at the end of an episode
    assert policy.act(seen, None, memory).discrete.tolist() == [[1], [0]]
    with pytest.raises(PlayfleetError, match="the action mask forbids"):
        policy.act(seen, np.zeros((2, 5), bool), memory)
    with pytest.raises(PlayfleetError, match="Cheat gave hare_0 the action 5, which does not fit"):
        play(["Cheat", "Slow"], 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("match random --episodes=4", "needs two policies"),
        ("match random random --episodes=1", "from 2 up"),
        ("match random random --episodes=4 --min-win-rate=60", "no share from 0 to 1"),
        ("match random random --episodes=4 --report=mine.html", "did not write it"),
        ("match random absent.py:Bot --episodes=4", "there is no file"),
        ("match random GAMES:Race --episodes=4", "no method act"),
        ("match random RELEASED/0.3.0/unreal --episodes=4 --env=GAME", "has no teams"),
        ("export RELEASED/0.3.0/ppo --tiers=9 --out=tiers", "cannot give 9 tiers"),
        ("export RELEASED/0.3.0/ppo --tiers=2", "needs a run and a folder"),
        ("export RELEASED/0.3.0/ppo --episodes=9", "Give --tiers"),
        ("export RELEASED/0.3.0/ppo --tiers=2 --out=.", "no --tiers of this run has written"),
    ],
)
def test_bad_usage_starts_nothing(line, message, capsys, tmp_path):
    for name in ("mine.html", "CartPole-tier2.onnx"):
        (tmp_path / name).write_bytes(b"Notes on playfleet match")
    places = {"GAMES": GAMES, "RELEASED": RELEASED, "GAME": UNREAL_GAME}
    words = [re.sub("|".join(places), lambda m: str(places[m[0]]), word) for word in line.split()]
    assert main(words) == 2
    assert message in capsys.readouterr().err
    assert len(list(tmp_path.iterdir())) == 2
