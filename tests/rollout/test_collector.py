"""The collector against a scripted game that keeps its own plain list of steps."""

from dataclasses import replace
from functools import cache

import numpy as np
import onnxruntime
import pytest

from playfleet.core.engine import EngineGone, EngineState, EngineStatus, Exchange, Reports
from playfleet.core.fragment import End
from playfleet.core.incident import Incident, Kind
from playfleet.core.lease import EnvConfig, Lease
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.policy import graph
from playfleet.policy.acting import OnnxPolicy
from playfleet.policy.network import Policy
from playfleet.rollout.behavior_rollout import BehaviorRollout, TeamPolicy
from playfleet.rollout.collector import EngineCollector
from playfleet.settings.behavior import NetworkSettings
from tests.policy.kinds import make_policy

SPEC = BehaviorSpec("a", (SensorSpec("clock", (2,)),), ActionSpec(1, (3,)))


@cache
def weights():
    network = NetworkSettings(hidden_units=4, memory={"memory_size": 4})
    return Policy(SPEC, network, "clip").weights(7)


class Game:
    """Agents decide, end and start again at random. Each observes (its id, the tick)."""

    def __init__(self, seed=0, agents=5, team=0, spoil=None, dies_at=None):
        self.rng, self.agents, self.team = np.random.default_rng(seed), agents, team
        self.spoil, self.dies_at = spoil or {}, dies_at
        self.tick, self.actions, self.answers = 0, 0, []
        self.open, self.steps, self.returns, self.episodes = {}, {}, {}, []
        self.asking = None

    def play(self, driver, seconds):
        for _ in range(int(seconds)):
            if self.asking is not None:
                self._apply(driver.act())
            if self.tick == self.dies_at:
                raise EngineGone(Incident(Kind.ENGINE_CRASH, "It died."))
            if not driver.observe(self._next()):
                return

    def status(self):
        return EngineStatus(EngineState.PLAYING)

    def close(self):
        pass

    def _next(self):
        self.tick += 1
        ending = [agent for agent in range(self.agents) if self.rng.random() < 0.15]
        self.asking = [agent for agent in range(self.agents) if self.rng.random() < 0.7] or [0]
        truncated = self.rng.random(len(ending)) < 0.5
        batches = [(ending, truncated), (self.asking, None)]
        return Exchange([self._report(ids, truncated) for ids, truncated in batches if ids])

    def _report(self, ids, truncated):
        tick = self.tick + (0.0 if truncated is None else -0.5)
        seen = np.array([(agent, tick) for agent in ids], np.float32)
        rewards = self.rng.integers(1, 9, len(ids)).astype(np.float32)
        for row, agent in enumerate(ids):
            end = End.NONE if truncated is None else End(3 - truncated[row])
            if began := self.open.pop(agent, None):
                self.steps[agent, began[0]] = (began[1], rewards[row], tick, end)
                self.returns.setdefault(agent, []).append(rewards[row])
            if end and (earned := self.returns.pop(agent, None)):
                self.episodes.append((sum(earned), len(earned)))
        if truncated is None and self.tick in self.spoil:
            {"observation": seen[:, 1], "reward": rewards}[self.spoil[self.tick]][0] = np.nan
        return Reports(SPEC, self.team, ids, [seen], rewards, truncated)

    def _apply(self, answer):
        self.answers.append(answer)
        if answer.reset:
            self.open, self.returns = {}, {}
        else:
            assert np.isfinite(answer.actions[0].continuous).all()
            for agent, choice in zip(self.asking, answer.actions[0].discrete[:, 0], strict=True):
                self.open[agent] = self.tick, choice
            self.actions += len(self.asking)
        self.asking = None


def start(game):
    collector = EngineCollector(0, 3, np.random.default_rng(0))
    collector.attach(game, EnvConfig())
    result, _ = collector.collect(Lease(0, {}, {}, 99))
    assert result.new_behaviors == [(SPEC, game.team)]
    assert game.actions == 0
    return collector


def lease(quota, seconds=999, **keys):
    return Lease(1, {"a": weights()}, {"a": quota} if quota else {}, seconds, **keys)


def rows_of(fragment):
    """(agent, tick) -> (choice, reward, next tick, end), as the game keeps them."""
    (seen,), successors, rows = fragment.observations, iter(fragment.bootstrap_observations[0]), {}
    for row, end in enumerate(fragment.ends):
        following = seen[row + 1] if end == End.NONE else next(successors)
        assert following[0] == seen[row, 0]
        end = End.NONE if end == End.OPEN else end
        rows[tuple(seen[row])] = fragment.discrete[row, 0], fragment.rewards[row], following[1], end
    assert next(successors, None) is None
    return rows


@pytest.mark.parametrize("seed", range(8))
def test_fragments_hold_exactly_the_steps_that_the_game_took(seed):
    game, rows, episodes, ages = Game(seed), {}, [], {}
    collector, rng = start(game), np.random.default_rng(seed)
    for quota in rng.integers(1, 25, 40).tolist():
        seconds = rng.choice([1, 999])
        result, fragments = collector.collect(lease(quota, seconds))
        info = result.fragment_infos["a"]
        assert info.steps == quota or (seconds == 1 and info.steps < quota)
        episodes += [(episode.total, episode.length) for episode in info.episodes]
        assert all(0 < episode.step <= info.steps for episode in info.episodes)
        if fragment := fragments.get("a"):
            assert not rows.keys() & rows_of(fragment).keys()
            rows |= rows_of(fragment)
            assert (fragment.memory.any(axis=1) == (fragment.timesteps > 0)).all()
            assert (fragment.exchanges == fragment.observations[0][:, 1]).all()
            assert set(fragment.versions) == {7}
            for stream, age in zip(fragment.streams, fragment.timesteps, strict=True):
                ages.setdefault(stream, []).append(age)
        assert game.actions <= len(rows) + 2 * game.agents

    assert rows == dict(list(game.steps.items())[: len(rows)])
    assert episodes == game.episodes[: len(episodes)]
    assert len(episodes) == sum(end != End.NONE for *_, end in rows.values()) > 10
    assert all(seen == list(range(len(seen))) for seen in ages.values())
    assert {stream // 2**40 for stream in ages} == {3}


@pytest.mark.parametrize("what", ["observation", "reward"])
def test_a_bad_number_reaches_no_row_memory_or_return(what):
    game = Game(agents=1, spoil={7: what, 8: what})
    result, fragments = start(game).collect(lease(40))
    fragment, rows = fragments["a"], rows_of(fragments["a"])

    assert rows.items() <= game.steps.items()
    assert not {7, 8} & {following for _, _, following, _ in rows.values()}
    assert ((0, 8) in rows) == (what == "reward")
    first_after = fragment.observations[0][:, 1] == (8 if what == "reward" else 9)
    assert fragment.timesteps[first_after].tolist() == [0]
    assert not fragment.memory[first_after].any()
    assert [incident.kind for incident in result.incidents] == [Kind(f"bad_{what}")]
    assert result.discarded == {Kind(f"bad_{what}"): 2}
    told = [(episode.total, episode.length) for episode in result.fragment_infos["a"].episodes]
    assert set(told) < set(game.episodes)


def test_no_stream_spans_a_death():
    first = Game(dies_at=9)
    collector = start(first)
    result, before = collector.collect(lease(999))
    collector.attach(Game(seed=1), EnvConfig())
    _, after = collector.collect(lease(50))

    assert result.engine_ended
    assert result.fatal_incident.message == "It died."
    assert rows_of(before["a"]) == first.steps
    assert not set(before["a"].streams) & set(after["a"].streams)


def test_a_new_lesson_is_sent_once_and_its_reset_ends_every_stream():
    game = Game()
    collector = start(game)
    collector.collect(lease(999, seconds=5))
    _, fragments = collector.collect(
        lease(999, seconds=9, env_config=EnvConfig({"x": 1.0}, resets=1))
    )

    changes = [(n, a.parameters) for n, a in enumerate(game.answers) if a.reset or a.parameters]
    assert changes == [(5, {"x": 1.0})]
    assert rows_of(fragments["a"]).items() <= game.steps.items()
    assert fragments["a"].observations[0][:, 1].min() > 6


def test_finished_behaviors_and_opponents_act_uncounted():
    game = Game(team=1)
    collector = start(game)
    assert collector.collect(lease(0, seconds=20))[1] == {}
    opposed = lease(5, seconds=20, opponents={"a": replace(weights(), version=1)}, learning_team=0)
    result, fragments = collector.collect(opposed)

    assert fragments == {}
    assert result.fragment_infos["a"].opponent_steps == game.actions > 100


def test_masks_groups_and_returns_that_only_some_reports_have_cross_a_lease():
    def report(ids, rewards, **more):
        seen = np.array([(agent, 0) for agent in ids], np.float32)
        return Reports(SPEC, 0, ids, [seen], np.array(rewards, np.float32), **more)

    mask, shared = np.array([[True, False, False]]), np.array([0.5], np.float32)
    rollout = BehaviorRollout(first_id=100)
    team_policy = TeamPolicy(OnnxPolicy(weights(), np.random.default_rng(0)), 7, 4)
    script = [
        report([1, 2], [9, 9]),
        report([2], [1], allowed=mask, groups=np.array([5]), group_rewards=shared),
        report([1], [2]),
        report([2], [4], truncated=np.array([True]), allowed=mask, group_rewards=shared),
        report([1], [8], truncated=np.array([False])),
    ]
    for exchange, reports in enumerate(script):
        if request := rollout.observe(reports, None):
            rollout.act(request, team_policy, exchange)
    (first, opening), (second, closing) = rollout.take_fragment(1, 0), rollout.take_fragment(9, 0)

    assert (first.episodes, opening.bootstrap_action_mask.tolist()) == ([], mask.tolist())
    assert second.episodes == [
        (2, 5, 1, 2, True, None, 7, (1, 100, 0), None),
        (3, 10, 0, 2, False, 1, 7, (0, 100, 0), None),
    ]
    assert closing.streams.tolist() == [100, 100, 101]
    assert closing.timesteps.tolist() == [0, 1, 1]
    assert closing.exchanges.tolist() == [0, 2, 1]
    assert closing.ends.tolist() == [End.NONE, End.TERMINATED, End.TRUNCATED]
    assert closing.groups.tolist() == [0, 0, 105]
    assert closing.group_rewards.tolist() == [0, 0, 0.5]
    assert closing.action_mask.sum(1).tolist() == [3, 3, 1]
    assert closing.bootstrap_action_mask.all()


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(graph.GPU in onnxruntime.get_available_providers(), reason="a GPU would act")
@pytest.mark.parametrize(("kind", "told"), [("simple", 1), ("continuous", 0)])
def test_a_camera_policy_that_cannot_have_its_gpu_says_so(kind, told, monkeypatch):
    monkeypatch.setattr(graph, "has_gpu_build", lambda: True)
    other = make_policy(kind).weights(0)
    result, _ = start(Game()).collect(Lease(1, {"a": weights(), "Kind": other}, {"a": 5}, 9))
    assert [n[:31] for n in result.engine.notices] == ["Kind: a worker acts on the CPU,"] * told
