"""The state of a run, and what each event does to it. Nothing here waits."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

import ray

from playfleet.core.errors import PlayfleetError
from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.lease import EnvConfig, FragmentInfo, Lease, Statistics
from playfleet.core.policy import Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.core.tags import ELO, LESSON
from playfleet.runs.checkpoints.state import NOT_FETCHED, Best, Checkpoint, ReturnWindow
from playfleet.runs.names import check_length, file_name
from playfleet.settings.behavior import BehaviorSettings
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.reporting.scoring import MIN_WINDOW
from playfleet_cluster.termination import RunResult
from playfleet_cluster.training import limits
from playfleet_cluster.training.best import Candidate, Candidates, version_behind
from playfleet_cluster.training.curriculum import Curriculum
from playfleet_cluster.training.ledger import Ledger
from playfleet_cluster.training.preflight import BEST_IS_KEPT, RunPlan
from playfleet_cluster.training.self_play import League, Rated
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.workload import Workload

log = logging.getLogger(__name__)


@dataclass(slots=True)
class BehaviorState:
    """One that a game has announced."""

    spec: BehaviorSpec
    settings: BehaviorSettings
    teams: set[int] = field(default_factory=set)
    weights: Any = None  # a reference; None while the learner does not have this behavior
    update_size: int = 1
    steps_per_agent: int = 0
    held: list["PendingRollout"] = field(default_factory=list)  # what a new learner is given again
    lag: float = 0.0  # in its last update
    numbered_at: int = 0  # the steps of its last numbered checkpoint, or at the start
    template: Weights | None = None  # self-play: what an opponent's graph is put into
    opponent: tuple[Rated, Any] | None = None  # self-play: the one drawn, and its reference
    version: int = 0  # of its weights
    candidates: Candidates = field(default_factory=Candidates)
    best: Best | None = None
    best_turn: int = 0  # self-play: the turn in which the best was rated
    retired: tuple[Best, ...] = ()  # bests of other lessons or games, until the next save


@dataclass(slots=True)
class PendingRollout:
    """Fragments that a worker has delivered and the learner has yet to accept."""

    lease: Lease[Any]
    engine: int
    fragment_infos: Mapping[str, FragmentInfo]
    statistics: Statistics
    fragments: Any  # a reference
    last_attempt: bool = False  # its node may be gone, so it gets one try
    revision: int = 0  # of the build that played it
    seconds: float = 0.0  # of play, once the game had started


class TrainingState(Workload):
    def __init__(self, run_plan: RunPlan, books: RunLogger) -> None:
        super().__init__(run_plan.settings, books)
        self.run_plan = run_plan
        self.checkpoint = run_plan.checkpoint  # the newest, which a lost learner comes back from
        self.ledger = Ledger()
        self.behaviors: dict[str, BehaviorState] = {}
        self.pending: dict[int, PendingRollout] = {}
        self.curriculum = Curriculum(self.settings, self.checkpoint.lessons)
        self.league = League(self.checkpoint, Random(self.settings.env_settings.seed))
        self.interactive = False  # by a game that acts by itself, and that only its user can stop
        self._epoch = self._revision = 0
        self._was_stopped = False  # by hand, so the next Play may be of an edited game

    @property
    def awaited(self) -> set[str]:
        """Unfinished behaviors that the ledger has no account for yet."""
        return (self.run_plan.unfinished | self.behaviors.keys()) - self.ledger.accounts.keys()

    @property
    def finished(self) -> bool:
        accounts = self.ledger.accounts.values()
        return bool(accounts) and not self.awaited and all(a.finished for a in accounts)

    @property
    def wants_play(self) -> bool:
        """An attended game plays on after the limit, uncounted, with the final weights."""
        lingering = self.interactive and self.finished
        return bool(self.available_steps() or self.awaited or not self.behaviors or lingering)

    @property
    def final_weights(self) -> Mapping[str, Any]:
        return {name: b.weights for name, b in self.behaviors.items() if self.finished}

    def game_stopped(self) -> None:
        if not (self.interactive and not self.available_steps()):
            log.info("The game was stopped. Saving; press Play to go on, or Ctrl-C to end.")
        self.interactive, self.save_wanted, self._was_stopped = False, True, True
        self.changed()

    def game_changed(self) -> None:
        """Scores begin anew, and engines that still run the old build no longer add to them."""
        self._revision += 1
        self._leave_game("The build has changed")

    @property
    def lesson(self) -> EnvConfig:
        resets = self.curriculum.resets + self.league.resets
        return EnvConfig(self.curriculum.parameters, resets, self._epoch)

    @property
    def target_met(self) -> RunResult | None:
        """By the best policies in memory. The run ends by it once they are on disk."""
        joined = {name: b.best for name, b in self.behaviors.items() if b.weights is not None}
        bests = dict.fromkeys(self.behaviors) | self.run_plan.bests_in(self.checkpoint) | joined
        return limits.at_target(self.settings, bests)

    def available_steps(self) -> dict[str, int]:
        """How many more steps may be leased now, for each behavior that still wants any."""
        buffers = 1 + self.settings.fleet_settings.max_lag
        return {
            name: account.available_steps(buffers * self.behaviors[name].update_size)
            for name, account in self.ledger.accounts.items()
            if not account.collected
        }

    def can_play(self, pace: scheduler.Throughput) -> bool:
        return all(self.behaviors[name].weights is not None for name in pace.behaviors)

    def plan(
        self, paces: Sequence[scheduler.Throughput], everyone: bool
    ) -> list[tuple[int, dict[str, int]]]:
        """The leases to grant now. `everyone`: no engine that will play is missing from `paces`."""
        return list(scheduler.plan(paces, *self.demand(paces))) if self.wants_play else []

    def demand(
        self, paces: Sequence[scheduler.Throughput]
    ) -> tuple[dict[str, int], dict[str, int]]:
        """The room, and the size of an update, of each behavior that still wants steps."""
        for name in self.available_steps():
            self._fit_update_to(name, sum(pace.agents.get(name, 0) for pace in paces))
        available_steps = self.available_steps()
        return available_steps, {name: self.behaviors[name].update_size for name in available_steps}

    def update_due(self, partial: bool) -> str | None:
        for name, account in self.ledger.accounts.items():
            full = account.buffered >= self.behaviors[name].update_size
            if account.buffered and (full or account.collected or partial):
                return name
        return None

    def arrivals_awaited(self) -> bool:
        """Whether an update, or the run's end, waits for steps that have arrived."""
        if self.result or self.save_wanted:
            return True
        arrived: Counter[str] = Counter()
        for rollout in self.pending.values():
            arrived.update(
                {name: delivery.steps for name, delivery in rollout.fragment_infos.items()}
            )
        return any(
            account.accepted + arrived[name]
            >= min(account.learned + self.behaviors[name].update_size, account.limit)
            for name, account in self.ledger.accounts.items()
            if arrived[name]
        )

    def prepare_update(self, name: str) -> set[int]:
        """Make the present weights a candidate. Returns the steps of all that must be kept.

        A best policy stays with the learner until the next save: while a policy improves, nearly
        every update brings a new one.
        """
        behavior, learned = self.behaviors[name], self.ledger.accounts[name].learned
        window = self.logger.behaviors[name].board.window
        behavior.candidates.add(Candidate(behavior.version, learned), window)
        bests = filter(None, (behavior.best, *behavior.retired))
        return behavior.candidates.steps | {b.steps for b in bests if b.state == NOT_FETCHED}

    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        if spec.name not in self.behaviors:
            self._check_name(spec.name)
            self.behaviors[spec.name] = BehaviorState(spec, self.settings.behavior_for(spec))
            log.info("%s: %s.", spec.name, spec.describe())
            self._name_unused_settings(self.behaviors[spec.name])
            if spec.own:
                self.logger.warn_once(spec.own.notice)
                self.logger.writer.configuration(spec.name, self.behaviors[spec.name].settings)
        self.interactive = spec.own is not None and not self.settings.env_settings.env_path
        behavior = self.behaviors[spec.name]
        if not behavior.spec.stacks_with(spec):
            raise PlayfleetError(
                f"{spec.name}: engine {engine} sends {spec.describe()} for team {team}, but this "
                f"run trains on {behavior.spec.describe()}. Give agents that differ behavior "
                "names of their own, and do not change sensors or actions during a run."
            )
        behavior.teams.add(team)
        if behavior.settings.self_play:
            self.league.meet(spec.name, team, behavior.settings.self_play)
        elif len(behavior.teams) > 1:
            self.logger.warn_once(f"{spec.name} has several teams and no self_play: all learn.")

    def on_behavior_added(self, name: str, joined: BehaviorInfo, weights: Any) -> None:
        behavior, saved = self.behaviors[name], self.checkpoint.behaviors.get(name)
        behavior.weights, behavior.numbered_at = weights, joined.steps
        behavior.update_size = max(behavior.update_size, joined.update_size)
        behavior.steps_per_agent = joined.steps_per_agent
        behavior.version, behavior.candidates = joined.version, Candidates()
        behavior.best, behavior.retired = (saved.best, saved.retired) if saved else (None, ())
        self.ledger.open(name, behavior.settings.max_steps, joined.steps)
        score, keep = (
            saved.score if saved else ReturnWindow(),
            self.curriculum.watched().get(name, 0),
        )
        self.logger.open(name, joined.steps, score, behavior.settings, keep)
        held, behavior.held = behavior.held, []
        for rollout in held:  # a slow game may have taken an hour over these
            delivery = rollout.fragment_infos[name]
            lease = replace(rollout.lease, id=self.ledger.grant({name: delivery.steps}))
            self.deliver(
                PendingRollout(lease, rollout.engine, {name: delivery}, {}, rollout.fragments, True)
            )
        self._pass_turn()

    def _fit_update_to(self, name: str, agents: int) -> None:
        """An update that held only a step or two of each agent would hardly see any future."""
        behavior = self.behaviors[name]
        if agents * behavior.steps_per_agent > behavior.update_size:
            behavior.update_size = agents * behavior.steps_per_agent
            log.warning(
                "%s: buffer_size is raised to %d, to hold %d steps of each of %d agents.",
                *(name, behavior.update_size, behavior.steps_per_agent, agents),
            )

    def lease(self, behaviors: set[str], quotas: Mapping[str, int]) -> Lease[Any]:
        reserved = {name: n for name, n in quotas.items() if not self.behaviors[name].spec.own}
        return Lease(
            id=self.ledger.grant(reserved),
            weights={name: self.behaviors[name].weights for name in behaviors},
            quotas=quotas,
            seconds=scheduler.deadline(self.settings.env_settings.num_envs),
            env_config=self.lesson,
            opponents={
                name: self._opponent(name) for name in behaviors & self.league.members.keys()
            },
            learning_team=self.league.learning_team,
        )

    def deliver(self, rollout: PendingRollout) -> None:
        if self._was_stopped and any(each.steps for each in rollout.fragment_infos.values()):
            self._was_stopped = False
            self._leave_game("The game may have been edited since it was stopped")
        rollout.fragment_infos = {
            name: self._fit(name, delivery, rollout.lease.id)
            for name, delivery in rollout.fragment_infos.items()
        }
        steps = {name: delivery.steps for name, delivery in rollout.fragment_infos.items()}
        if self.ledger.deliver(rollout.lease.id, steps):
            self.pending[rollout.lease.id] = rollout
        for name in rollout.fragment_infos.keys() & self.league.members.keys():
            self.league.count_opponent(name, rollout.fragment_infos[name].opponent_steps)

    def accept(self, lease: int) -> None:
        rollout = self.pending.pop(lease)
        for name, before in self.ledger.accept(lease).items():
            delivery, account = rollout.fragment_infos[name], self.ledger.accounts[name]
            self.behaviors[name].held.append(rollout)
            latest: dict[str, float] = {
                LESSON + parameter: lesson for parameter, lesson in self.curriculum.lessons.items()
            }
            if name in self.league.members:
                latest |= self._rate(name, rollout)
            board = self.logger.behaviors[name].board
            if (delivery.epoch, rollout.revision) == (self._epoch, self._revision):
                board.add(rollout.engine, delivery)
            self.logger.accept(name, before, rollout.engine, delivery, latest)
            if lines := self.curriculum.observe(name, board, account.accepted / account.limit):
                for line in lines:
                    log.info("%s", line)
                self._score_anew()
        self.logger.game_statistics(rollout.statistics)
        self._pass_turn()

    def learn(self, name: str, updated: UpdateResult, weights: Any) -> None:
        behavior = self.behaviors[name]
        self.ledger.learn(name, updated.steps)
        behavior.weights, behavior.held, behavior.version = weights, [], behavior.version + 1
        behavior.lag = updated.metrics.get("Policy/Lag", 0.0)
        self.logger.updated(name, updated.metrics)
        self._update_best(name)

    def retired_are_on_disk(self, written: Checkpoint) -> None:
        """Let go of the retired policies that this checkpoint has given their own files."""
        for name, saved in written.behaviors.items():
            if behavior := self.behaviors.get(name):
                behavior.retired = tuple(b for b in behavior.retired if b not in saved.retired)
            left = self.checkpoint.behaviors[name]
            retired = tuple(best for best in left.retired if best not in saved.retired)
            self.checkpoint.behaviors[name] = replace(left, retired=retired)

    def cancel_lease(self, lease: int) -> None:
        self.ledger.void(lease)
        self.pending.pop(lease, None)

    def mark_node_lost(self, engine: int) -> None:
        """They get one more try, since the learner may be taking them at this very moment."""
        for rollout in self.pending.values():
            rollout.last_attempt |= rollout.engine == engine

    def roll_back(self) -> None:
        """Go back to the checkpoint. No lease is granted until the learner is there too."""
        self.ledger.roll_back(self.checkpoint.steps)
        self.pending.clear()
        self._epoch += 1  # the episodes under way were played by weights that are gone
        self.logger.restore(self.checkpoint)
        self.curriculum.go_to(self.checkpoint.lessons)
        self.league.roll_back(self.checkpoint)
        for behavior in self.behaviors.values():
            behavior.weights = None

    def _rate(self, name: str, rollout: PendingRollout) -> dict[str, float]:
        """Count a self-play behavior's matches. Returns any rating, as a statistic."""
        delivery = rollout.fragment_infos[name]
        if rollout.lease.learning_team == self.league.learning_team:
            self.league.count_learner(name, delivery.steps, delivery.episodes)
        if (rating := self.league.rating(name)) is not None:
            return {ELO: rating}
        self.logger.warn_once(
            f"{name}: self_play has no effect, and there is no ELO, while the game shows only one "
            "team. Give its opponents another team id, and self_play too."
        )
        return {}

    def _update_best(self, name: str) -> None:
        """If the score is the highest so far, the weights that earned it become the best."""
        behavior, window = self.behaviors[name], self.logger.behaviors[name].board.window
        rating = self.league.rating(name)
        if not (window and window.full):
            return
        if rating is not None and self.league.members[name].matches < MIN_WINDOW:
            return
        if not (weights := behavior.candidates.nearest(version_behind(window, rating is not None))):
            return
        old = behavior.best
        new = Best(weights.steps, NOT_FETCHED, window.mean, self.curriculum.lessons, rating)
        # Where the sides differ, a rating falls as the other side learns, and as the game favors
        # it. It then tells strength only within a turn, against opponents that stand still.
        one_sided = rating is not None and len(behavior.teams) == 1
        new_turn = one_sided and behavior.best_turn != self.league.resets and not self.result
        if old and not old.compares_with(new):
            behavior.retired += (old,)
        elif old and new.score <= old.score and not new_turn:
            return
        behavior.best, behavior.best_turn = new, self.league.resets
        self.logger.update_best(name, new)

    def _leave_game(self, why: str) -> None:
        """A rollback, too, stays in the new game. An end that was reached in the old one stands."""
        if not self.result:
            log.info("%s, so scores start anew. %s", why, BEST_IS_KEPT)
            self.checkpoint = self.checkpoint.unscored(self.checkpoint.behaviors)
            self._score_anew()

    def _score_anew(self) -> None:
        """For another lesson or game. Each best policy is retired, and kept under its step."""
        self._epoch += 1
        self.logger.score_anew()
        joined = {name: b for name, b in self.behaviors.items() if b.weights is not None}
        for behavior in joined.values():
            behavior.retired += (behavior.best,) if behavior.best else ()
            behavior.best, behavior.candidates = None, Candidates()
        for member in self.league.members.values():
            member.matches = 0
        self.checkpoint = self.checkpoint.unscored(self.checkpoint.behaviors.keys() - joined.keys())

    def _fit(self, name: str, delivery: FragmentInfo, lease: int) -> FragmentInfo:
        """A whole batch is cut to the limit. One that the game ended early counts as a full one."""
        behavior = self.behaviors[name]
        if not (own := behavior.spec.own):
            return delivery
        wanted = behavior.settings.hyperparameters.buffer_size
        behavior.update_size = -(-wanted * delivery.steps // own.batch_steps)
        return delivery.head(self.ledger.extend(lease, name, delivery.steps))

    def _pass_turn(self) -> None:
        if self.league.rotate({*self.available_steps(), *self.awaited}):
            log.info("Self-play: team %d learns now.", self.league.learning_team)

    def _opponent(self, name: str) -> Any:
        behavior, member = self.behaviors[name], self.league.members[name]
        if member.opponent is member.latest or behavior.template is None:
            return behavior.weights
        if not behavior.opponent or behavior.opponent[0] is not member.opponent:
            weights = replace(behavior.template, graph=member.opponent.graph)
            behavior.opponent = member.opponent, ray.put(weights)
        return behavior.opponent[1]

    def _name_unused_settings(self, behavior: BehaviorState) -> None:
        """mlagents-learn takes these for any game, so they are not refused."""
        name, network = behavior.spec.name, behavior.settings.network_settings
        ranks = {len(sensor.shape) for sensor in behavior.spec.sensors}
        if network.vis_encode_type != "simple" and 3 not in ranks:
            self.logger.warn_once(f"{name}: vis_encode_type has no effect, as it sees no image.")
        if network.normalize and 1 not in ranks:
            self.logger.warn_once(f"{name}: normalize has no effect, as it sees no vector.")

    def _check_name(self, name: str) -> None:
        check_length(self.logger.folder.path, [name])
        for other in self.behaviors:
            if file_name(other).casefold() == file_name(name).casefold():
                raise PlayfleetError(
                    f"The game has the behaviors '{other}' and '{name}', which would share a "
                    "folder on Windows and macOS. Rename one in the game."
                )
