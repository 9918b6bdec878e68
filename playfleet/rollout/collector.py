"""The rollout loop of a worker: steps an engine for each lease, and returns the fragments."""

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
from playfleet.core.lease import MATCH, EnvConfig, Lease, RolloutResult
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.rollout.behavior_rollout import BehaviorRollout, Request, TeamPolicy
from playfleet.rollout.model_file import InferencePolicy, open_policy
from playfleet.rollout.nan_filter import NanFilter
from playfleet.rollout.referee import Referee

IDS_PER_WORKER = 2**40


class EngineCollector:
    """Collects fragments from a worker's engine, and from those that replace it.

    `collect` calls `Engine.play`, which calls back `observe` and `act` for each exchange. `serial`
    is distinct for every worker of a fleet.
    """

    def __init__(self, index: int, serial: int, rng: np.random.Generator) -> None:
        self._index = index
        self._first_id = serial * IDS_PER_WORKER
        self._rng = rng
        self._engine: Engine | None = None
        self._nan_filter = NanFilter(index)
        self._env_config = EnvConfig()
        self._specs: dict[tuple[str, int], BehaviorSpec] = {}
        self._rollouts: dict[str, BehaviorRollout] = {}
        self._referee = Referee(self._first_id)
        self._policies: dict[int, tuple[Weights, InferencePolicy]] = {}
        self._requests: list[Request] = []
        self._exchanges = self._exchanges_before_lease = 0
        self._lease: Lease[Weights] = Lease(0, {}, {}, 0)
        self._result = RolloutResult(EngineStatus(EngineState.DOWN))
        self._idle_since = perf_counter()

    def attach(self, engine: Engine, env_config: EnvConfig) -> None:
        """Take over an engine that has just been started with `env_config`."""
        self._engine, self._env_config = engine, env_config
        self._nan_filter = NanFilter(self._index)

    def close(self) -> None:
        """End the engine. Unfinished steps are dropped; complete ones wait for the next lease."""
        if self._engine:
            self._engine.close()
        self._engine = None
        self._forget_agents()

    def collect(self, lease: Lease[Weights]) -> tuple[RolloutResult, dict[str, Fragment]]:
        """Play until a quota is full or time is up. Returns the result, and fragments by name."""
        started = perf_counter()
        if lease.id != self._lease.id:
            self._exchanges_before_lease = self._exchanges
        self._lease, self._result = lease, RolloutResult(EngineStatus(EngineState.DOWN))
        self._load_policies()
        for name in lease.episodes.keys() & self._rollouts.keys():
            self._rollouts[name].set_episode_quota(lease.episodes[name])
        self._referee.set_quota(lease.games)
        if self._engine:
            self._play(self._engine)
        result, fragments = self._result, {}
        result.unfinished = bool(lease.exchanges and self._engine and self._should_continue())
        for name, quota in lease.quotas.items():
            if name in self._rollouts and not result.unfinished:
                rollout, epoch = self._rollouts[name], self._env_config.epoch
                result.fragment_infos[name], fragment = rollout.take_fragment(quota, epoch)
                if fragment:
                    fragments[name] = fragment
        if lease.games:
            result.fragment_infos[MATCH] = self._referee.take()
        for _, policy in self._policies.values():
            result.engine.notices.extend(policy.notices)
        result.engine_ended = self._engine is None
        result.incidents, self._nan_filter.incidents = self._nan_filter.incidents, []
        result.discarded = dict(self._nan_filter.discarded)
        self._nan_filter.discarded.clear()
        result.times.waiting, self._idle_since = started - self._idle_since, perf_counter()
        result.times.acting = self._idle_since - started - result.times.game
        return result, fragments

    def observe(self, exchange: Exchange) -> bool:
        """Record an exchange's rewards and observations. Returns whether to keep playing."""
        started = perf_counter()
        self._exchanges += 1
        self._requests = []
        if exchange.after_gap:
            self._forget_agents()
        for reports in exchange.reports:
            rollout = self._rollout_for(reports.spec, reports.team)
            checked = self._nan_filter.check(reports)
            if request := rollout.observe(*checked):
                self._requests.append(request)
                if exchange.after_gap:
                    rollout.end_streams(request)
            elif self._lease.games:
                self._referee.on_ends(*checked)
        self._referee.settle()
        for statistic in exchange.statistics:
            if math.isfinite(statistic.value):
                key = statistic.key, statistic.aggregation
                self._result.statistics.setdefault(key, []).append(statistic.value)
        self._result.times.game -= perf_counter() - started
        return self._should_continue()

    def act(self) -> Answer:
        """Choose actions for the last exchange, and pass on any new parameters or reset."""
        started = perf_counter()
        before, self._env_config = self._env_config, self._lease.env_config
        answer = Answer([], reset=self._env_config.resets != before.resets)
        if self._env_config.parameters != before.parameters:
            answer.parameters = self._env_config.parameters
        if answer.reset:
            self._forget_agents()
        for request in self._requests:
            name = request.reports.spec.name
            team_policy = self._team_policy(name, request.reports.team)
            answer.actions.append(self._rollouts[name].act(request, team_policy, self._exchanges))
            if self._lease.games and self._is_followed(request):
                self._referee.on_decision(request.reports, request.non_finite, self._exchanges)
        if self._env_config.epoch != before.epoch and not answer.reset:
            for rollout in self._rollouts.values():
                rollout.begin_generation()
        self._result.times.game -= perf_counter() - started
        return answer

    def _play(self, engine: Engine) -> None:
        started = perf_counter()
        try:
            if self._should_continue():
                engine.play(self, self._lease.seconds)
            self._result.engine = engine.status()
        except (EngineGone, NeedsRestart) as end:
            if isinstance(end, EngineGone):
                self._result.fatal_incident = end.incident
            else:
                self._result.restart_reason = str(end)
            self._result.engine = EngineStatus(EngineState.DOWN, notices=engine.status().notices)
            self.close()
        self._result.times.game += perf_counter() - started

    def _should_continue(self) -> bool:
        """Return False once a limit is reached, or a behavior has no weights yet."""
        lease = self._lease
        if lease.exchanges and self._exchanges - self._exchanges_before_lease >= lease.exchanges:
            return False
        if lease.games and not self._referee.remaining:
            return False
        return not self._result.new_behaviors and all(
            name in lease.weights
            and rollout.steps < lease.quotas.get(name, math.inf)
            and (name not in lease.episodes or rollout.episodes_remaining)
            for name, rollout in self._rollouts.items()
        )

    def _is_followed(self, request: Request) -> bool:
        """Whether these agents are of the team whose games a match counts."""
        lease, reports = self._lease, request.reports
        return reports.spec.name in lease.opponents and reports.team == lease.learning_team

    def _rollout_for(self, spec: BehaviorSpec, team: int) -> BehaviorRollout:
        known = self._specs.get((spec.name, team))
        if known is not spec:
            self._specs[spec.name, team] = spec
            if known != spec:
                self._result.new_behaviors.append((spec, team))
            if known is not None and not known.stacks_with(spec):
                del self._rollouts[spec.name]  # a changed build; the coordinator will say so
        if spec.name not in self._rollouts:
            self._rollouts[spec.name] = BehaviorRollout(self._first_id)
        return self._rollouts[spec.name]

    def _team_policy(self, name: str, team: int) -> TeamPolicy:
        lease = self._lease
        opposing = name in lease.opponents and team != lease.learning_team
        weights = lease.opponents[name] if opposing else lease.weights[name]
        counted = name in lease.quotas and not opposing
        return TeamPolicy(
            self._policies[id(weights)][1], weights.version, weights.memory_size, counted
        )

    def _load_policies(self) -> None:
        """Open a policy for each of the lease's weights, reusing those that are unchanged."""
        tables: list[Mapping[str, Weights]] = [self._lease.weights, self._lease.opponents]
        self._policies = {
            id(weights): self._policies.get(id(weights))
            or (weights, open_policy(weights, self._rng))
            for table in tables
            for weights in table.values()
        }

    def _forget_agents(self) -> None:
        self._requests = []
        self._referee.forget_games()
        for rollout in self._rollouts.values():
            rollout.forget_agents()
