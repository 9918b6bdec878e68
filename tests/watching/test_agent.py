import numpy as np

from playfleet.core.engine import Exchange, Reports
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.watching.agent import EpisodeEnd, WatchedAgent


def reports(rewards, ended=False, behavior="A", group=None):
    """`rewards` are by the agents' ids."""
    values = np.array([*rewards.values()], np.float32)
    spec, truncated = BehaviorSpec(behavior, (), ActionSpec()), values < 0 if ended else None
    shared = None if group is None else np.full_like(values, group)
    return Reports(spec, 0, list(rewards), [], values, truncated, group_rewards=shared)


def ends(agent, *exchanges):
    return [end for each in exchanges if (end := agent.observe(Exchange(each)))]


def test_an_agent_that_keeps_its_id_is_waited_for():
    assert ends(
        WatchedAgent(),
        [reports({0: 9, 1: 0})],
        [reports({0: 1}, ended=True, group=0.5), reports({1: 7}, ended=True)],
        [reports({1: 0})],
        [reports({0: 0, 1: 7})],
        [reports({1: 7}, ended=True), reports({0: 2})],
        [reports({0: 3}, ended=True)],
    ) == [EpisodeEnd("A", 1.5, 1), EpisodeEnd("A", 5, 2)]


def test_a_new_id_succeeds_it_and_no_agent_in_mid_episode_does():
    assert ends(
        WatchedAgent("B"),
        [reports({5: 0}), reports({0: 0, 1: 0}, behavior="B")],
        [reports({0: 1}, True, "B"), reports({6: 0}), reports({1: 7, 2: 0}, behavior="B")],
        [reports({1: 7, 2: 4}, True, "B")],
    ) == [EpisodeEnd("B", 1, 1), EpisodeEnd("B", 4, 1)]
