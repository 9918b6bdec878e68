"""Self-play in PettingZoo games."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from playfleet.core.errors import PlayfleetError
from playfleet.engines.diagnostics.replay import replay
from tests.engines.support import incident_of, play

SELF_PLAY = {"default_settings": {"self_play": {}}}


class Scripted:
    """Pays each agent its list of rewards. An agent's episode is truncated when they run out."""

    def __init__(self, teams=None, **rewards):
        self.possible_agents, self.rewards, self.teams = list(rewards), rewards, teams or {}

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.age = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {a: {"team": t} for a, t in self.teams.items()}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        rewards = {agent: self.rewards[agent][self.age] for agent in actions}
        self.age += 1
        over = {agent: self.age == len(self.rewards[agent]) for agent in actions}
        self.agents = [agent for agent in actions if not over[agent]]
        return dict.fromkeys(actions, 1), rewards, {}, over, {}

    def close(self):
        pass


def seats(exchange):
    return [(r.spec.name, r.team, r.ids) for r in exchange.reports if r.deciding]


def results(exchange):
    ends = [r for r in exchange.reports if not r.deciding]
    return {i: result for r in ends for i, result in zip(r.ids, r.results.tolist(), strict=True)}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [([5, -1], [0, 1], [1, 0]), ([0, 1], [3, 0], [0, 1]), ([0.1, 0.2], [0.3, 0], [0.5, 0.5])],
)
def test_two_agents_are_two_teams_and_the_higher_total_wins(engine_of, first, second, expected):
    engine = engine_of(partial(Scripted, player_0=first, player_1=second), copies=2, **SELF_PLAY)
    exchanges = play(engine, 5).exchanges
    assert seats(exchanges[0]) == [("player", 0, [0, 2]), ("player", 1, [1, 3])]
    assert results(exchanges[2]) == results(exchanges[4]) == dict(enumerate(expected * 2))


def test_two_behaviors_are_two_teams_too(engine_of):
    engine = engine_of(partial(Scripted, cat=[1], mouse=[0]), **SELF_PLAY)
    assert seats(play(engine, 1).exchanges[0]) == [("cat", 0, [0]), ("mouse", 1, [1])]


@pytest.mark.parametrize(
    ("in_info", "configured"),
    [
        ({}, {"red": 1, "blue": 0}),
        ({}, {"red_0": 1, "red_1": 1, "blue_0": 0, "blue_1": 0}),
        ({"red_0": 1, "red_1": np.int64(1), "blue_0": 0, "blue_1": 0}, {}),
        ({"red_0": "red", "red_1": "red", "blue_0": "blue", "blue_1": "blue"}, {}),
    ],
)
def test_an_agent_that_falls_early_shares_its_teams_result(engine_of, in_info, configured):
    rewards = {"red_0": [-2], "red_1": [0, 0, 5], "blue_0": [1, 0, 0], "blue_1": [1, 0, 0]}
    make = partial(Scripted, in_info, **rewards)
    exchanges = play(engine_of(make, fleet={"teams": configured}, **SELF_PLAY), 4).exchanges
    assert seats(exchanges[0]) == [("red", 1, [0, 1]), ("blue", 0, [2, 3])]
    assert list(map(results, exchanges)) == [{}, {}, {}, {0: 1, 1: 1, 2: 0, 3: 0}]
    assert exchanges[3].reports[0].rewards.tolist() == [-2, 5]


def test_without_self_play_there_are_no_teams_and_no_results(engine_of):
    engine = engine_of(partial(Scripted, {"p_0": 0, "p_1": 1}, p_0=[1], p_1=[0, 0]))
    reports = play(engine, 3).reports
    assert [(r.ids, r.deciding) for r in reports[:3]] == [([0, 1], True), ([0], False), ([1], True)]
    assert all(r.team == 0 and r.results is None for r in reports)
    assert not engine.status().notices


THREE = partial(Scripted, p_0=[0], p_1=[0], p_2=[0])
ONE_SIDED = {"behaviors": {"cat": {"self_play": {}}, "mouse": {}}}


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (partial(gymnasium.make, "CartPole-v1"), SELF_PLAY, "single agent. Remove self_play"),
        (partial(gymnasium.make_vec, "CartPole-v1"), SELF_PLAY, "single agent. Remove self_play"),
        (THREE, SELF_PLAY, "no team is given for p_0, p_1, p_2.*teams: {p_0: 0, p_2: 1}"),
        (THREE, SELF_PLAY | {"fleet": {"teams": {"p": 1}}}, "all in one team"),
        (THREE, SELF_PLAY | {"fleet": {"teams": {"q_0": 1}}}, "names 'q_0'"),
        (partial(Scripted, cat=[0], mouse=[0]), ONE_SIDED, "Give self_play to mouse too"),
    ],
)
def test_a_game_that_cannot_have_two_teams_is_refused(engine_of, make, options, words):
    with pytest.raises(PlayfleetError, match=words):
        play(engine_of(make, **options), 1)


def test_an_incident_in_self_play_is_replayed_with_its_teams(engine_of, tmp_path, monkeypatch):
    make = partial(Scripted, p_0=[0, 0, "nothing"], p_1=[0, 0, 0])
    incident = incident_of(engine_of(make, fleet={"engine": "gym"}, **SELF_PLAY))
    (tmp_path / "replay.bin").write_bytes(incident.evidence["replay.bin"])
    monkeypatch.setattr("playfleet.engines.gym.naming.find_spec", bool)
    said = []
    assert replay(tmp_path, env_path=None, editor=False, say=said.append)
    assert "at the same exchange" in "".join(said)
