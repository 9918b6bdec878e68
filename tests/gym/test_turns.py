"""Games in which only some agents are observed at a step: PettingZoo's AEC API, and parallel."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from playfleet.core.errors import PlayfleetError
from playfleet.engines.gym import copies
from tests.engines.support import play
from tests.gym.turn_games import Nim

SELF_PLAY = {"default_settings": {"self_play": {}}}


class Scripted:
    """A parallel game. Each step is the agents that it observes, its rewards, and who ends how."""

    def __init__(self, *steps, lingers=False, teams=None):
        self.possible_agents, self.steps = ["p_0", "p_1"], steps
        self.lingers, self.teams = lingers, teams or {}

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.age = list(self.possible_agents), 0
        return self._observe(), self._infos()

    def step(self, actions):
        asked, _, ended = self.steps[self.age]
        assert set(actions) == {f"p_{n}" for n in asked if n not in ended}
        self.age += 1
        _, rewards, ends = self.steps[self.age]
        if not self.lingers:
            self.agents = [a for a in self.agents if int(a[-1]) not in ends]
            self.agents *= self.age < len(self.steps) - 1
        flags = [{f"p_{n}": how == kind for n, how in ends.items()} for kind in ("over", "cut")]
        return self._observe(), {f"p_{n}": r for n, r in rewards.items()}, *flags, self._infos()

    def close(self):
        pass

    def _observe(self):
        return {f"p_{n}": np.float32([self.age]) for n in self.steps[self.age][0]}

    def _infos(self):
        return {agent: {"team": self.teams.get(agent)} for agent in self._observe()}


def story(exchanges):
    """For each exchange, each agent's id, observation and reward, and what happens to it."""

    def told(reports, row):
        how = "asked" if reports.deciding else "cut" if reports.truncated[row] else "over"
        result = () if reports.results is None else (reports.results[row],)
        return reports.ids[row], reports.observations[0][row, 0], reports.rewards[row], how, *result

    return [[told(r, n) for r in each.reports for n in range(len(r.ids))] for each in exchanges]


def test_an_aec_game_asks_in_turn_and_pays_what_came_on_the_others_turn(engine_of):
    exchanges = play(engine_of(Nim, **SELF_PLAY), 5).exchanges
    assert story(exchanges) == [
        [(0, 5, 0, "asked")],
        [(1, 3, 0, "asked")],  # its -0.5 waits for its first action
        [(0, 1, -0.5, "asked")],
        [(0, 0, 1, "over", 1), (1, 0, -0.5 - 1.25, "over", 0), (0, 5, 0, "asked")],
        [(1, 3, 0, "asked")],
    ]
    requests = [each.reports[-1] for each in exchanges[:3]]
    assert [each.team for each in requests] == [0, 1, 0]
    assert [each.allowed.tolist() for each in requests] == [[[1, 1]], [[1, 1]], [[1, 0]]]


def test_a_game_that_ends_before_the_others_turn_is_still_won(engine_of):
    exchanges = play(engine_of(partial(Nim, 2), **SELF_PLAY), 2).exchanges
    assert story(exchanges)[1] == [(0, 0, 1, "over", 1), (0, 2, 0, "asked")]


def test_a_behavior_that_moves_later_is_masked_too(engine_of):
    reports = play(engine_of(partial(Nim, names=("cat", "mouse")), copies=2), 2).reports
    assert [(r.spec.name, r.spec.masked, r.ids) for r in reports] == [
        ("cat", True, [0, 2]),
        ("mouse", True, [1, 3]),
    ]


def test_a_watched_game_has_one_picture_for_each_turn(engine_of):
    exchanges = play(engine_of(Nim, watched=True), 4).exchanges
    assert [[p.pixels[0, 0, 0] for p in each.pictures] for each in exchanges] == [
        [5],
        [3],
        [1],
        [0, 5],
    ]


@pytest.mark.parametrize(("in_rounds", "rate"), [(False, 10), (True, 20)])
def test_a_game_whose_agents_move_at_once_is_shown_at_its_rate_of_rounds(
    engine_of, in_rounds, rate
):
    class Timed(Nim):
        def __init__(self, **keywords):
            super().__init__(**keywords)
            self.metadata = {"render_fps": 10, "is_parallelizable": in_rounds}

    (exchange,) = play(engine_of(Timed, watched=True), 1).exchanges
    assert [picture.rate for picture in exchange.pictures] == [rate]


@pytest.mark.parametrize(("teams", "first"), [(("foxes", "hens"), 0), (("hens", "foxes"), 1)])
def test_a_named_teams_number_does_not_depend_on_who_begins(engine_of, teams, first):
    class Named(Nim):
        def _mask(self):
            super()._mask()
            for agent, team in zip(self.agents, teams, strict=True):
                self.infos[agent]["team"] = team

    exchanges = play(engine_of(Named, **SELF_PLAY), 2).exchanges
    assert [each.reports[-1].team for each in exchanges] == [first, 1 - first]


def test_rewards_add_up_over_steps_that_observe_nobody(engine_of):
    steps = [
        ([], {}, {}),
        ([0, 1], {}, {}),
        ([], {0: 1, 1: 2}, {}),
        ([1], {0: 4, 1: 8}, {}),
        ([0], {0: 16, 1: 32}, {}),
        ([0], {0: 64}, {0: "over"}),
    ]
    assert story(play(engine_of(partial(Scripted, *steps), **SELF_PLAY), 4).exchanges) == [
        [(0, 1, 0, "asked"), (1, 1, 0, "asked")],
        [(1, 3, 10, "asked")],
        [(0, 4, 21, "asked")],
        [(0, 5, 64, "over", 1), (1, 3, 32, "over", 0), (0, 1, 0, "asked"), (1, 1, 0, "asked")],
    ]


def test_a_time_limit_cuts_the_waiting_agent_too(engine_of):
    steps = ([0], {}, {}), ([1], {}, {}), ([1], {0: 3}, {1: "cut"})
    ends = story(play(engine_of(partial(Scripted, *steps)), 3).exchanges)[2]
    assert ends == [(0, 0, 3, "cut"), (1, 2, 0, "cut"), (0, 0, 0, "asked")]


@pytest.mark.parametrize("lingers", [False, True])
def test_a_game_goes_on_for_a_waiting_agent_and_not_for_one_that_has_ended(engine_of, lingers):
    steps = ([0, 1], {}, {}), ([], {0: 1}, {0: "over"}), ([1], {}, {}), ([], {1: 2}, {1: "over"})
    assert story(play(engine_of(partial(Scripted, *steps, lingers=lingers)), 3).exchanges)[1:] == [
        [(0, 0, 1, "over"), (1, 2, 0, "asked")],
        [(1, 2, 2, "over"), (0, 0, 0, "asked"), (1, 0, 0, "asked")],
    ]


def test_players_who_join_one_team_in_turn_are_refused(engine_of):
    make = partial(Scripted, ([0], {}, {}), ([1], {}, {}), ([], {}, {}), teams={"p_0": 4, "p_1": 4})
    with pytest.raises(PlayfleetError, match="all in one team"):
        play(engine_of(make, **SELF_PLAY), 2)


def test_a_game_that_never_observes_an_agent_is_refused(engine_of, monkeypatch):
    monkeypatch.setattr(copies, "MAX_STEPS_UNOBSERVED", 7)
    with pytest.raises(PlayfleetError, match="observed none of its agents in 7 steps"):
        play(engine_of(partial(Scripted, ([], {}, {}), ([], {}, {}))), 1)
