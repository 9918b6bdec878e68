"""The real coordinator, through seeded random orders of deliveries, saves, stops and losses."""

import asyncio
import pickle
import re
import sys
import time
from itertools import pairwise
from random import Random
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from playfleet.runs.checkpoints.state import BuildId, Checkpoint
from playfleet.runs.summary import Summary
from playfleet.settings.schema import RunSettings
from playfleet_cluster.coordinator import Coordinator
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.termination import RunResult
from playfleet_cluster.training.behavior import BehaviorState
from playfleet_cluster.training.lockstep import LockstepState
from playfleet_cluster.training.preflight import RunPlan
from playfleet_cluster.training.state import TrainingState
from playfleet_cluster.workers import pool
from playfleet_cluster.workers.workload import Workload
from tests.cluster.fake_fleet import Clock, FakeBuildSync, FakeFleet

LIMITS = {"a": 4001, "b": 2503}
LONGEST_SECONDS = 3000
SURVIVABLE = "No checkpoint can be written|The learner .*4 times in a row|No engine is left"


class Command:
    """One `playfleet train --auto-resume`, which gets Ctrl-C after `seconds`."""

    def __init__(self, fleet, state_type, seconds, engines=3):
        behaviors = {n: {"max_steps": s, "checkpoint_interval": 1000} for n, s in LIMITS.items()}
        restarts = {"max_lifetime_restarts": -1, "restarts_rate_limit_n": -1}
        settings = RunSettings.model_validate(
            {
                "behaviors": behaviors,
                "env_settings": {"env_path": "game", "num_envs": engines, **restarts},
                "fleet_settings": {"recovery_interval": 2},
            }
        )
        checkpoint, initial = fleet.on_disk or Checkpoint(), MagicMock(find=lambda *_: None)
        logger = RunLogger(MagicMock(), fleet.writer, Summary())
        logger.folder.incidents.__truediv__().relative_to().as_posix.return_value = "incident"
        logger.restore(checkpoint)
        plan = RunPlan(settings, MagicMock(id=BuildId()), {}, True, checkpoint, initial)
        self.fleet, self.state, self.seconds = fleet, state_type(plan, logger), seconds

    def run(self, monkeypatch):
        clock = Clock()
        monkeypatch.setattr(time, "monotonic", lambda: clock.now)
        loop = asyncio.SelectorEventLoop(clock)
        loop.set_exception_handler(lambda _, context: errors.append(context))
        errors = []
        try:
            coordinator = Coordinator(self.state, lambda: self.check(clock.now), self.fleet)
            result = loop.run_until_complete(asyncio.wait_for(coordinator.run(), LONGEST_SECONDS))
        finally:
            loop.close()
        assert not errors
        assert not self.fleet.running, "An actor has outlived the run."
        self.summary = self.state.logger.summary()
        return result

    def check(self, now):
        """Ten times a second. An assertion that fails here fails the run."""
        for account in self.state.ledger.accounts.values():
            assert account.learned <= account.accepted <= account.limit - account.in_flight
        for name, account in self.state.ledger.accounts.items():
            infos = (each.fragment_infos for each in self.state.pending.values())
            assert account.delivered == sum(each[name].steps for each in infos if name in each)
        return RunResult.by_signal("SIGINT") if now > self.seconds else None


@pytest.fixture(autouse=True)
def _only_the_state_changes_itself(monkeypatch):
    def guarded(self, name, value):
        writer = sys._getframe(1).f_locals.get("self")
        assert isinstance(writer, Workload) or writer is self, f"{writer} sets {name}."
        object.__setattr__(self, name, value)

    for state_type in (TrainingState, BehaviorState):
        monkeypatch.setattr(state_type, "__setattr__", guarded)
    monkeypatch.setattr(pool, "BuildSync", FakeBuildSync)


def train_to_the_limit(seed, state_type, monkeypatch):
    """Repeat the command until it finishes. Returns each command, with its result."""
    fleet, history = FakeFleet(Random(seed), faulty=True), []
    while not fleet.on_disk or fleet.on_disk.steps != LIMITS:
        assert len(history) < 100
        before = fleet.on_disk.steps if fleet.on_disk else {}
        command = Command(fleet, state_type, seconds=fleet.rng.choice([2, 5, 15, 10**6]))
        result = command.run(monkeypatch)
        history.append((command, result))

        saved = fleet.on_disk.behaviors if fleet.on_disk else {}
        for name, each in saved.items():
            assert before.get(name, 0) <= each.steps == sum(pickle.loads(each.state).values())
        if result.status == "failed":
            if not re.match(SURVIVABLE, result.message):
                raise result.error
            continue
        shown = {name: each.steps for name, each in command.summary.behaviors.items() if each.steps}
        assert shown == {name: each.steps for name, each in saved.items() if each.steps}
        assert result.status == "interrupted" or shown == LIMITS
    return history


@pytest.mark.parametrize("state_type", [TrainingState, LockstepState])
def test_every_history_ends_at_exactly_the_limits_with_no_step_twice(state_type, monkeypatch):
    commands = [
        each for seed in range(25) for each in train_to_the_limit(seed, state_type, monkeypatch)
    ]
    assert {result.status for _, result in commands} == {"finished", "interrupted", "failed"}
    assert {incident.kind for command, _ in commands for incident in command.summary.incidents} == {
        *("engine_start", "engine_crash", "worker_lost", "learner_lost")
    }


def test_the_coordinator_does_not_spin_on_a_clock_as_coarse_as_that_of_windows(monkeypatch):
    monkeypatch.setattr(time, "get_clock_info", lambda _: SimpleNamespace(resolution=1 / 64))
    command = Command(FakeFleet(Random(0), faulty=False), TrainingState, seconds=10**6)
    assert command.run(monkeypatch).exit_code == 0


def test_a_large_fleet_is_planned_by_the_clock_and_not_after_each_lease(monkeypatch):
    command = Command(FakeFleet(Random(0), faulty=False), TrainingState, 10**6, engines=200)
    planned, next_leases = [], TrainingState.next_leases

    def noted(state, engines):
        planned.append(time.monotonic())
        return next_leases(state, engines)

    monkeypatch.setattr(TrainingState, "next_leases", noted)
    assert command.run(monkeypatch).exit_code == 0
    assert command.fleet.on_disk.steps == LIMITS
    assert min(later - before for before, later in pairwise(planned)) > 0.0399


def test_without_faults_nothing_is_restarted_and_a_stop_loses_no_step(monkeypatch):
    fleet = FakeFleet(Random(0), faulty=False)
    stopped = Command(fleet, TrainingState, seconds=5)
    assert stopped.run(monkeypatch).exit_code == 130
    assert stopped.state.ledger.settled
    accepted = {name: account.accepted for name, account in stopped.state.ledger.accounts.items()}
    assert fleet.on_disk.steps == accepted != LIMITS

    resumed = Command(fleet, TrainingState, seconds=10**6)
    assert resumed.run(monkeypatch).exit_code == 0
    assert (fleet.on_disk.steps, resumed.summary.incident_count) == (LIMITS, 0)
