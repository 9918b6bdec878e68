"""The coordinator's state, through the events that change it."""

from unittest.mock import MagicMock

import pytest

from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.lease import Episode, FragmentInfo
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.runs.checkpoints.initial import InitialStates
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Checkpoint
from playfleet.runs.summary import Summary
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.training.actions import Save, Wait, next_action
from playfleet_cluster.training.preflight import RunPlan
from playfleet_cluster.training.state import PendingRollout, TrainingState
from tests.cluster.simulation import Game, Simulation, lucky_or_not


def begin(behaviors, checkpoint):
    settings = RunSettings.model_validate({"behaviors": behaviors})
    return TrainingState(
        RunPlan(settings, MagicMock(), {}, True, checkpoint, InitialStates({}, {})),
        RunLogger(MagicMock(), MagicMock(), Summary()),
    )


def meet(run, name, team, steps):
    run.register_behavior(BehaviorSpec(name, (), ActionSpec(1)), team, engine=0)
    run.on_behavior_added(name, BehaviorInfo(steps, update_size=100, steps_per_agent=0), "weights")


def test_the_summary_lists_a_behavior_before_its_first_step():
    run = begin({"a": {}}, Checkpoint())
    meet(run, "a", 0, 0)
    assert list(run.logger.published.behaviors) == ["a"]


def deliver(run, **steps):
    lease = run.lease(set(steps), steps)
    deliveries = {name: FragmentInfo(count, [], 1) for name, count in steps.items()}
    run.deliver(PendingRollout(lease, 0, deliveries, {}, f"fragments {lease.id}"))
    return lease.id


def collect(run, **steps):
    run.accept(deliver(run, **steps))


def test_a_resumed_team_with_nothing_left_to_learn_gives_up_its_turn():
    behaviors = {"done": {"max_steps": 5, "self_play": {}}, "more": {"self_play": {}}}
    saved = {"done": BehaviorCheckpoint(5, b""), "more": BehaviorCheckpoint(5, b"")}
    run = begin(behaviors, Checkpoint(saved, learning_team=0))
    meet(run, "done", team=0, steps=5)
    meet(run, "more", team=1, steps=5)
    assert run.league.learning_team == 1


def test_a_match_is_rated_against_the_opponent_that_its_lease_was_played_with():
    self_play = {"play_against_latest_model_ratio": 0, "swap_steps": 1, "window": 2}
    run = begin({"a": {"self_play": self_play}}, Checkpoint())
    for team in (0, 1):
        meet(run, "a", team, steps=0)
    run.league.add_snapshot("a", b"played")
    run.league.count_opponent("a", 1)
    lease = run.lease({"a"}, {"a": 1})
    run.league.add_snapshot("a", b"drawn meanwhile")
    member = run.league.members["a"]
    member.opponent = member.pool[1]
    won = FragmentInfo(1, [Episode(1, 1, 0, 1, False, result=1)], 1)
    run.deliver(PendingRollout(lease, 0, {"a": won}, {}, "fragments"))
    run.accept(lease.id)
    assert [each.elo for each in member.pool] == [1199.5, 1200]


def test_steps_that_never_reach_the_learner_end_the_run():
    def fetch(arrives):
        lease = deliver(run, a=1)
        run.on_fetched([lease], {lease: arrives}, now=0)

    run = begin({"a": {}}, Checkpoint())
    meet(run, "a", team=0, steps=0)
    for arrives in [False] * 9 + [True] + [False] * 9:
        fetch(arrives)
    assert not run.result
    fetch(False)
    assert "10 leases in a row were lost" in run.result.message


def test_a_new_learner_is_given_the_steps_that_the_last_had_not_learned():
    run = begin({"a": {}, "b": {}}, Checkpoint())
    for name in "ab":
        meet(run, name, team=0, steps=0)
    collect(run, a=100, b=7)
    run.on_updated("a", UpdateResult(100, {}), "newer weights")
    collect(run, a=3, b=4)

    run.roll_back()
    for name in "ab":
        meet(run, name, team=0, steps=0)
    again = [(rollout.fragments, *rollout.fragment_infos) for rollout in run.pending.values()]
    assert again == [("fragments 2", "a"), ("fragments 1", "b"), ("fragments 2", "b")]
    for lease in list(run.pending):
        run.accept(lease)
    assert [account.accepted for account in run.ledger.accounts.values()] == [3, 11]


@pytest.mark.parametrize(("limit", "enough"), [(1000, 100), (70, 70)])
def test_pending_fragments_are_awaited_once_they_complete_an_update_or_the_run(limit, enough):
    run = begin({"a": {"max_steps": limit}}, Checkpoint())
    meet(run, "a", team=0, steps=0)
    collect(run, a=30)
    deliver(run, a=enough - 31)
    assert not run.fetch_is_urgent()
    run.save_requested = True
    assert run.fetch_is_urgent()
    run.save_requested = False
    deliver(run, a=1)
    assert run.fetch_is_urgent()


def test_learning_waits_for_the_writer_only_when_a_save_cannot_be_put_off():
    simulation = Simulation(
        lambda engine, parameters: Game(4, lucky_or_not(engine, 2, 5), parameters),
        config={"behaviors": {"a": {"max_steps": 10**6, "checkpoint_interval": 1000}}},
    )
    simulation.update()
    assert next_action(simulation.run, 0.0) == Save()
    assert next_action(simulation.run, 0.0, writing=True) == Wait()
    simulation.update()  # which reaches a numbered checkpoint
    assert next_action(simulation.run, 0.0, writing=True) == Save()
