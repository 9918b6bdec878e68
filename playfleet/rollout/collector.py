"""Turns leases into fragments, by driving one engine after another."""

import math
from collections.abc import Mapping
from time import perf_counter

import numpy as np

from playfleet.core.engine import (
    Answer,
    Engine,
    EngineGone,
    EngineState,
    EngineStatus,
    Exchange,
    NeedsRestart,
)
from playfleet.core.fragment import Fragment
from playfleet.core.lease import EnvConfig, Lease, RolloutResult
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.rollout.behavior_rollout import BehaviorRollout, Request, TeamPolicy
from playfleet.rollout.model_file import InferencePolicy, actor_for
from playfleet.rollout.nan_filter import NanFilter

NUMBERS_FOR_EACH_WORKER = 2**40


class EngineCollector:
    """The Driver of a worker's engine. `serial` is distinct for every worker of a fleet."""

    def __init__(self, index: int, serial: int, rng: np.random.Generator) -> None:
        self._index = index
        self._numbers_from = serial * NUMBERS_FOR_EACH_WORKER
        self._rng = rng
        self._engine: Engine | None = None
        self._screen = NanFilter(index)
        self._lesson = EnvConfig()
        self._specs: dict[tuple[str, int], BehaviorSpec] = {}
        self._recorders: dict[str, BehaviorRollout] = {}
        self._actors: dict[int, tuple[Weights, InferencePolicy]] = {}
        self._requests: list[Request] = []
        self._exchanges = self._exchanges_before_lease = 0
        self._lease: Lease[Weights] = Lease(0, {}, {}, 0)
        self._receipt = RolloutResult(EngineStatus(EngineState.DOWN))
        self._idle_since = perf_counter()

    def attach(self, engine: Engine, lesson: EnvConfig) -> None:
        """Take over an engine that has just been started with `lesson`."""
        self._engine, self._lesson, self._screen = engine, lesson, NanFilter(self._index)

    def close(self) -> None:
        """End the engine. No step spans two engines; complete ones wait for the next lease."""
        if self._engine:
            self._engine.close()
        self._engine = None
        self._forget_agents()

    def collect(self, lease: Lease[Weights]) -> tuple[RolloutResult, dict[str, Fragment]]:
        started = perf_counter()
        if lease.id != self._lease.id:
            self._exchanges_before_lease = self._exchanges
        self._lease, self._receipt = lease, RolloutResult(EngineStatus(EngineState.DOWN))
        self._load_actors()
        for name in lease.episodes.keys() & self._recorders.keys():
            self._recorders[name].owe(lease.episodes[name])
        if self._engine:
            self._play(self._engine)
        receipt, fragments = self._receipt, {}
        receipt.unfinished = bool(lease.exchanges and self._engine and self._may_play())
        for name, quota in lease.quotas.items():
            if name in self._recorders and not receipt.unfinished:
                recorder, epoch = self._recorders[name], self._lesson.epoch
                receipt.fragment_infos[name], fragment = recorder.deliver(quota, epoch)
                if fragment:
                    fragments[name] = fragment
        for _, actor in self._actors.values():
            receipt.engine.notices.extend(actor.notices)
        receipt.engine_ended = self._engine is None
        receipt.incidents, self._screen.incidents = self._screen.incidents, []
        receipt.discarded = dict(self._screen.discarded)
        self._screen.discarded.clear()
        receipt.times.waiting, self._idle_since = started - self._idle_since, perf_counter()
        receipt.times.acting = self._idle_since - started - receipt.times.game
        return receipt, fragments

    def observe(self, exchange: Exchange) -> bool:
        started = perf_counter()
        self._exchanges += 1
        self._requests = []
        if exchange.after_gap:
            self._forget_agents()
        for reports in exchange.reports:
            recorder = self._recorder(reports.spec, reports.team)
            if request := recorder.observe(*self._screen.check(reports)):
                self._requests.append(request)
                if exchange.after_gap:
                    recorder.cut(request)
        for statistic in exchange.statistics:
            if math.isfinite(statistic.value):
                key = statistic.key, statistic.aggregation
                self._receipt.statistics.setdefault(key, []).append(statistic.value)
        self._receipt.times.game -= perf_counter() - started
        return self._may_play()

    def act(self) -> Answer:
        started = perf_counter()
        before, self._lesson = self._lesson, self._lease.env_config
        answer = Answer([], reset=self._lesson.resets != before.resets)
        if self._lesson.parameters != before.parameters:
            answer.parameters = self._lesson.parameters
        if answer.reset:
            self._forget_agents()
        for request in self._requests:
            name = request.reports.spec.name
            seat = self._seat(name, request.reports.team)
            answer.actions.append(self._recorders[name].act(request, seat, self._exchanges))
        if self._lesson.epoch != before.epoch and not answer.reset:
            for recorder in self._recorders.values():
                recorder.change_lesson()
        self._receipt.times.game -= perf_counter() - started
        return answer

    def _play(self, engine: Engine) -> None:
        started = perf_counter()
        try:
            if self._may_play():
                engine.play(self, self._lease.seconds)
            self._receipt.engine = engine.status()
        except (EngineGone, NeedsRestart) as end:
            if isinstance(end, EngineGone):
                self._receipt.fatal_incident = end.incident
            else:
                self._receipt.restart_reason = str(end)
            self._receipt.engine = EngineStatus(EngineState.DOWN, notices=engine.status().notices)
            self.close()
        self._receipt.times.game += perf_counter() - started

    def _may_play(self) -> bool:
        """Not with a behavior that the coordinator has yet to hear of, nor with a full quota."""
        lease = self._lease
        if lease.exchanges and self._exchanges - self._exchanges_before_lease >= lease.exchanges:
            return False
        return not self._receipt.new_behaviors and all(
            name in lease.weights
            and recorder.steps < lease.quotas.get(name, math.inf)
            and (name not in lease.episodes or recorder.episodes_owed)
            for name, recorder in self._recorders.items()
        )

    def _recorder(self, spec: BehaviorSpec, team: int) -> BehaviorRollout:
        known = self._specs.get((spec.name, team))
        if known is not spec:
            self._specs[spec.name, team] = spec
            if known != spec:
                self._receipt.new_behaviors.append((spec, team))
            if known is not None and not known.stacks_with(spec):
                del self._recorders[spec.name]  # a changed build; the coordinator will say so
        if spec.name not in self._recorders:
            self._recorders[spec.name] = BehaviorRollout(self._numbers_from)
        return self._recorders[spec.name]

    def _seat(self, name: str, team: int) -> TeamPolicy:
        lease = self._lease
        opposing = name in lease.opponents and team != lease.learning_team
        weights = lease.opponents[name] if opposing else lease.weights[name]
        counted = name in lease.quotas and not opposing
        return TeamPolicy(
            self._actors[id(weights)][1], weights.version, weights.memory_size, counted
        )

    def _load_actors(self) -> None:
        """An actor is kept for as long as leases name the very same weights."""
        tables: list[Mapping[str, Weights]] = [self._lease.weights, self._lease.opponents]
        self._actors = {
            id(weights): self._actors.get(id(weights)) or (weights, actor_for(weights, self._rng))
            for table in tables
            for weights in table.values()
        }

    def _forget_agents(self) -> None:
        self._requests = []
        for recorder in self._recorders.values():
            recorder.forget_agents()
