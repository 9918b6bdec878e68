"""A whole run without Ray: the real collector, state and checkpointer, with made-up games.

A policy is one number, its skill, which it plays as its action. So every true mean is known.
"""

import asyncio
import itertools
from concurrent.futures import Future
from dataclasses import dataclass
from random import Random
from unittest.mock import MagicMock

import numpy as np

from playfleet.core.engine import Actions, EngineState, EngineStatus, Exchange, Reports
from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.policy import Snapshot
from playfleet.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from playfleet.policy.acting import Decisions
from playfleet.rollout.collector import EngineCollector
from playfleet.rollout.model_file import ModelFile
from playfleet.runs.checkpoints.initial import InitialStates
from playfleet.runs.checkpoints.state import BuildId, Checkpoint
from playfleet.runs.summary import Summary
from playfleet.settings.schema import RunSettings
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.training.checkpointer import Checkpointer
from playfleet_cluster.training.preflight import RunPlan
from playfleet_cluster.training.state import PendingRollout, TrainingState

SPEC = BehaviorSpec("a", (SensorSpec("nothing", (1,)),), ActionSpec(1))


@dataclass(frozen=True, slots=True)
class Skill(ModelFile):
    skill: float = 0.0

    def open_policy(self, rng):
        return Skilled(self.skill)


class Skilled:
    def __init__(self, skill):
        self.skill, self.notices = skill, []

    def act(self, observations, allowed, memory):
        played = np.full((len(memory), 1), self.skill, np.float32)
        none = np.zeros((len(memory), 0), np.int64)
        return Decisions(played, none, played, memory, Actions(played, none))


class Game:
    """`draw(seat)` gives an episode's length and luck. It pays luck + prize + the mean skill.

    The prize is the parameter as it was when the episode began. Half of all is the group's.
    """

    def __init__(self, seats, draw, parameters, new_ids=False):
        self.draw, self.new_ids, self.prize = draw, new_ids, parameters.get("prize", 0.0)
        self.fresh = itertools.count(seats)
        self.ids, self.asking = list(range(seats)), False
        self.length, self.left, self.pay = np.zeros((3, seats))
        self.begin(range(seats))

    def begin(self, seats):
        for seat in seats:
            self.length[seat], luck = self.draw(seat)
            self.left[seat], self.pay[seat] = self.length[seat], luck + self.prize
            self.ids[seat] = next(self.fresh) if self.new_ids else seat

    def play(self, driver, seconds):
        while driver.observe(self.step(driver.act()) if self.asking else self.ask([])):
            pass

    def step(self, answer):
        if answer.parameters is not None:
            self.prize = answer.parameters["prize"]
        if answer.reset:
            self.begin(range(len(self.ids)))
            return self.ask([])
        self.pay += answer.actions[0].continuous[:, 0] / self.length
        self.left -= 1
        over = np.flatnonzero(self.left == 0)
        ends = [self.report(over, self.pay[over] / 2, np.zeros(len(over), bool))] * bool(len(over))
        self.begin(over)
        return self.ask(ends)

    def ask(self, ends):
        self.asking, seats = True, range(len(self.ids))
        return Exchange([*ends, self.report(seats, np.zeros(len(seats)), None)])

    def report(self, seats, rewards, truncated):
        ids, rewards = [self.ids[seat] for seat in seats], rewards.astype(np.float32)
        seen = [np.zeros((len(ids), 1), np.float32)]
        return Reports(SPEC, 0, ids, seen, rewards, truncated, group_rewards=rewards)

    def status(self):
        return EngineStatus(EngineState.PLAYING)

    def close(self):
        pass


class Simulation:
    """`skill(version)` is the policy after that many updates. `make_game(engine, parameters)`."""

    def __init__(self, make_game, engines=1, update_size=500, skill=lambda _: 0.0, config=None):
        behaviors = {"behaviors": {"a": {"max_steps": 10**6}}}
        self.settings = RunSettings.model_validate(behaviors | (config or {}))
        self.make_game, self.engines = make_game, engines
        self.update_size, self.skill = update_size, skill
        self.serials, self.versions, self.models = itertools.count(), {0: 0}, []
        self.start(Checkpoint())

    def start(self, checkpoint):
        """A command begins, or resumes."""
        writer, build = MagicMock(), MagicMock(id=BuildId())
        writer.checkpoint = self.write
        logger = RunLogger(MagicMock(), writer, Summary())
        logger.restore(checkpoint)
        self.run = TrainingState(
            RunPlan(self.settings, build, {}, True, checkpoint, InitialStates({}, {})), logger
        )
        self.run.register_behavior(SPEC, 0, 0)
        self.checkpointer = Checkpointer(self.run, self.take, self.take_past)
        self.collectors = [None] * self.engines
        self.join()
        for engine in range(self.engines):
            self.restart(engine)

    def restart(self, engine):
        self.collectors[engine] = collector = EngineCollector(engine, next(self.serials), None)
        collector.attach(
            self.make_game(engine, self.run.env_config.parameters), self.run.env_config
        )
        collector.collect(self.run.lease(set(), {}))

    def join(self):
        steps, self.kept = self.run.checkpoint.steps.get("a", 0), set()
        version = self.versions[steps]
        self.run.on_behavior_added(
            "a", BehaviorInfo(steps, self.update_size, 0, [], version), self.weights(version)
        )
        for lease in list(self.run.pending):
            self.run.accept(lease)

    def update(self):
        run, account = self.run, self.run.ledger.accounts["a"]
        for engine, collector in enumerate(self.collectors):
            lease = run.lease({"a"}, {"a": self.update_size // self.engines})
            run.deliver(
                PendingRollout(lease, engine, collector.collect(lease)[0].fragment_infos, {}, None)
            )
            run.accept(lease.id)
        self.kept = run.add_best_candidate("a") & {*self.kept, account.learned}
        version = self.versions[account.accepted] = run.behaviors["a"].version + 1
        run.on_updated("a", UpdateResult(account.accepted, {}), self.weights(version))

    def save(self):
        async def save():
            await self.checkpointer.save()
            await self.checkpointer.wait_until_written()

        asyncio.run(save())

    def resume(self):
        self.start(self.run.checkpoint)

    def roll_back(self):
        self.run.roll_back()
        self.join()

    @property
    def shown(self):
        return self.run.logger.summary().behaviors["a"]

    def weights(self, version):
        return Skill(SPEC, version, b"", "clip", 0, False, self.skill(version))

    def write(self, checkpoint, models):
        self.models.append(models)
        done = Future()
        done.set_result(None)
        return done

    async def take(self, name, with_replay):
        return Snapshot(self.run.ledger.accounts[name].learned, b"latest", None, None)

    async def take_past(self, name, best):
        assert best.state or best.steps in self.kept
        return Snapshot(best.steps, b"at %d" % best.steps, None, None)


def lucky_or_not(seed, short, long, chance=0.5):
    """A short episode's luck is 1 and a long one's 0, so the true mean is `chance`."""
    rng = Random(seed)
    return lambda seat: (short, 1.0) if rng.random() < chance else (long, 0.0)


def course(*prizes, **criteria):
    criteria = {"behavior": "a", "signal_smoothing": False, **criteria}
    lessons = [{"name": str(p), "value": p, "completion_criteria": criteria} for p in prizes]
    return {"environment_parameters": {"prize": {"curriculum": lessons}}}
