"""The state of a training run, and what each event does to it."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.learning import BehaviorInfo, PlaySpeed, UpdateResult
from playfleet.core.lease import EnvConfig, FragmentInfo, Lease
from playfleet.core.policy import Snapshot, Weights
from playfleet.core.specs import BehaviorSpec
from playfleet.core.tags import ELO, LESSON
from playfleet.runs.checkpoints.state import BehaviorCheckpoint, Best, Checkpoint
from playfleet.runs.names import check_length
from playfleet_cluster.reporting.behavior_stats import Judging
from playfleet_cluster.reporting.run_logger import RunLogger
from playfleet_cluster.reporting.scoring import MIN_WINDOW
from playfleet_cluster.runtime.connect import put
from playfleet_cluster.termination import RunResult
from playfleet_cluster.training import limits
from playfleet_cluster.training.behavior import (
    BehaviorState,
    check_distinct_folder,
    check_same_spec,
    unused_network_settings,
)
from playfleet_cluster.training.best import BestTracker, Candidate
from playfleet_cluster.training.curriculum import Curriculum
from playfleet_cluster.training.ledger import Ledger
from playfleet_cluster.training.preflight import BEST_IS_KEPT, RunPlan
from playfleet_cluster.training.self_play import League
from playfleet_cluster.workers import scheduler
from playfleet_cluster.workers.phase import EnginePhase
from playfleet_cluster.workers.scheduler import Throughput
from playfleet_cluster.workers.workload import ManagedEngine, PendingRollout, Workload

log = logging.getLogger(__name__)

FETCH_INTERVAL_SECONDS = 0.25  # fragments that no update waits for share a call to the learner
MAX_REJECTED_UPDATES = 10  # in a row
MAX_LOST_PER_ENGINE = 10  # leases in a row; a lost node takes only a few of each engine with it
REMINDER_SECONDS = 60
TURNS_ANNOUNCED = 4  # in self-play; short turns would otherwise fill the screen


class TrainingState(Workload):
    """Everything that the driver knows about a training run.

    The managers read it and report events to it. Only its own methods change it, and none waits.
    """

    lockstep = False  # see `LockstepState`

    def __init__(self, run_plan: RunPlan, logger: RunLogger) -> None:
        super().__init__(run_plan.settings, run_plan.build, logger)
        self.run_plan = run_plan
        self.checkpoint = run_plan.checkpoint  # the newest, which a lost learner comes back from
        self.ledger = Ledger()
        self.behaviors: dict[str, BehaviorState] = {}
        self.pending: dict[int, PendingRollout] = {}  # by lease, in the order of their arrival
        self.curriculum = Curriculum(self.settings, self.checkpoint.lessons)
        self.league = League(self.checkpoint, Random(self.settings.env_settings.seed))
        self.interactive = False  # an editor runs the policy itself, and only its user can stop it
        self.save_requested = False  # because the editor has stopped or paused
        self.next_fetch_at = -math.inf
        self._saved_at = -math.inf  # so that the first update is saved at once
        self._score_epoch = self._build_revision = self._seconds = 0
        self._editor_was_stopped = False
        self._lost_in_a_row = 0  # leases whose fragments the learner could not fetch
        self._throughputs: list[Throughput] = []  # of the engines in service

    # Questions. None of these changes anything.

    @property
    def on_learner(self) -> set[str]:
        """The behaviors that the learner has."""
        return {name for name, each in self.behaviors.items() if each.weights is not None}

    @property
    def new_behaviors(self) -> list[str]:
        """The behaviors that a game has announced and the learner does not have."""
        return [name for name, each in self.behaviors.items() if each.weights is None]

    @property
    def not_yet_added(self) -> set[str]:
        """The unfinished behaviors that the learner has yet to add, announced or not."""
        return (self.run_plan.unfinished | self.behaviors.keys()) - self.ledger.accounts.keys()

    @property
    def finished(self) -> bool:
        """Whether every behavior has learned from exactly its `max_steps`."""
        accounts = self.ledger.accounts.values()
        return bool(accounts) and not self.not_yet_added and all(each.finished for each in accounts)

    @property
    def wants_play(self) -> bool:
        """Whether the games should go on. An interactive one plays past the limit, uncounted."""
        plays_on = self.interactive and self.finished
        return bool(self.available_steps() or self.not_yet_added or not self.behaviors or plays_on)

    @property
    def target_met(self) -> RunResult | None:
        """The run's result if the best policies meet the target, be they on disk or not."""
        bests = dict.fromkeys(self.behaviors) | self.run_plan.bests_in(self.checkpoint)
        bests |= {name: self.behaviors[name].bests.best for name in self.on_learner}
        return limits.at_target(self.settings, bests)

    @property
    def env_config(self) -> EnvConfig:
        """The present lessons' parameters, and the counters that order a reset."""
        resets = self.curriculum.resets + self.league.resets
        return EnvConfig(self.curriculum.parameters, resets, self._score_epoch)

    @property
    def seed_suffix(self) -> Sequence[int]:
        """The steps at the start, so that a resumed run does not repeat its first samples."""
        return list(self.run_plan.checkpoint.steps.values())

    @property
    def final_weights(self) -> Mapping[str, Any]:
        """Each behavior's weights, once the run has finished."""
        return {name: each.weights for name, each in self.behaviors.items() if self.finished}

    def available_steps(self) -> dict[str, int]:
        """How many more steps may be leased now, for each behavior that still wants any."""
        buffers = 1 + self.settings.fleet_settings.max_lag
        return {
            name: account.available_steps(buffers * self.behaviors[name].update_size)
            for name, account in self.ledger.accounts.items()
            if not account.collected
        }

    def play_speed(self, name: str) -> PlaySpeed | None:
        """How fast the games play, once that is measured.

        Every behavior's steps count, since they share the learner.
        """
        playing = [each for each in self._throughputs if name in each.rates]
        rates = [rate for each in playing for rate in each.rates.values()]
        if not sum(rates):
            return None
        steps_per_second = sum(rates) * len(self._throughputs) / len(playing)  # some start late
        return PlaySpeed(steps_per_second, sum(each.agents.get(name, 1) for each in playing))

    def update_due(self, partial: bool) -> str | None:
        """A behavior whose buffer is full, or holds its last steps. If `partial`, any will do."""
        for name, account in self.ledger.accounts.items():
            full = account.buffered >= self.behaviors[name].update_size
            if account.buffered and (full or account.collected or partial):
                return name
        return None

    def fetch_is_urgent(self) -> bool:
        """Whether an update, a save or the run's end waits for the pending fragments."""
        if self.result or self.save_requested:
            return True
        return any(
            account.accepted + account.delivered
            >= min(account.learned + self.behaviors[name].update_size, account.limit)
            for name, account in self.ledger.accounts.items()
            if account.delivered
        )

    def leases_to_fetch(self) -> list[int]:
        """The oldest pending leases, up to the one that fills a behavior's buffer."""
        missing = {
            name: self.behaviors[name].update_size - account.buffered
            for name, account in self.ledger.accounts.items()
        }
        leases = []
        for lease, rollout in self.pending.items():
            leases.append(lease)
            for name, info in rollout.fragment_infos.items():
                missing[name] -= info.steps
            if min(missing.values()) <= 0 or self.lockstep:
                break
        return leases

    def unsaved(self) -> set[str]:
        """The behaviors that have learned something since the last checkpoint."""
        saved, accounts = self.checkpoint.steps, self.ledger.accounts
        return {
            name
            for name in self.on_learner
            if accounts[name].learned != saved.get(name, self.behaviors[name].numbered_at)
        }

    def numbered_checkpoint_due(self, name: str) -> bool:
        """Whether the behavior has passed a `checkpoint_interval`, or reached its limit."""
        behavior, account = self.behaviors[name], self.ledger.accounts[name]
        every = behavior.settings.checkpoint_every
        crossed = account.learned // every > behavior.numbered_at // every
        return crossed or (account.finished and account.learned > behavior.numbered_at)

    def save_due(self, now: float) -> bool:
        """Whether a recovery point or a numbered checkpoint is due."""
        overdue = now - self._saved_at >= self.settings.fleet_settings.recovery_interval
        return any(overdue or self.numbered_checkpoint_due(name) for name in self.unsaved())

    def best_and_retired(self, name: str) -> tuple[Best | None, tuple[Best, ...]]:
        """A behavior's best and retired policies; the checkpoint's, until the learner has it."""
        holder: BestTracker | BehaviorCheckpoint = (
            self.behaviors[name].bests
            if name in self.on_learner
            else self.checkpoint.behaviors[name]
        )
        return holder.best, holder.retired

    def self_play_wants_weights(self, name: str, before: int, steps: int) -> bool:
        """Whether the weights that took a behavior from `before` to `steps` become an opponent."""
        is_first = name in self.league.members and self.behaviors[name].template is None
        return is_first or self.league.snapshot_due(name, before, steps)

    # Leases.

    def next_leases(self, engines: Sequence[ManagedEngine]) -> list[tuple[int, Lease[Any]]]:
        """Share the available steps among the engines that are ready."""
        in_service = [each for each in engines if each.phase is not EnginePhase.RETIRED]
        self._throughputs = [each.throughput for each in in_service]
        ready = [e for e in in_service if e.phase.takes_leases and self.can_play(e.throughput)]
        planned = self.plan([each.throughput for each in ready], len(ready) == len(in_service))
        return [
            (ready[position].index, self.lease(ready[position].throughput.behaviors, quotas))
            for position, quotas in planned
        ]

    def can_play(self, throughput: Throughput) -> bool:
        """Whether the learner has weights for every behavior of this engine."""
        return all(self.behaviors[name].weights is not None for name in throughput.behaviors)

    def plan(
        self, throughputs: Sequence[Throughput], everyone: bool
    ) -> list[tuple[int, dict[str, int]]]:
        """Choose quotas for the engines that are ready, by their positions in `throughputs`.

        `everyone` says that no engine which will play is missing from it.
        """
        if not self.wants_play:
            return []
        return list(scheduler.plan(throughputs, *self._demand(throughputs)))

    def lease(self, behaviors: set[str], quotas: Mapping[str, int]) -> Lease[Any]:
        """Reserve these quotas in the ledger, and make their lease with the newest weights."""
        reserved = {name: n for name, n in quotas.items() if not self.behaviors[name].spec.own}
        self_playing = behaviors & self.league.members.keys()
        return Lease(
            id=self.ledger.grant(reserved),
            weights={name: self.behaviors[name].weights for name in behaviors},
            quotas=quotas,
            seconds=scheduler.deadline(self.settings.env_settings.num_envs),
            env_config=self.env_config,
            opponents={name: self._opponent(name) for name in self_playing},
            opponent_numbers=self.league.opponent_numbers(),
            learning_team=self.league.learning_team,
        )

    # Events from the workers.

    def register_behavior(self, spec: BehaviorSpec, team: int, engine: int) -> None:
        """Add the behavior or its team. Raises PlayfleetError if it cannot be trained."""
        if spec.name not in self.behaviors:
            self._add_behavior(spec)
        self.interactive = spec.own is not None and not self.settings.env_settings.env_path
        behavior = self.behaviors[spec.name]
        check_same_spec(behavior.spec, spec, team, engine)
        behavior.teams.add(team)
        if behavior.settings.self_play:
            self.league.register(spec.name, team, behavior.settings.self_play)
        elif len(behavior.teams) > 1:
            self.logger.warn_once(f"{spec.name} has several teams and no self_play: all learn.")

    def deliver(self, rollout: PendingRollout) -> None:
        """Enter a lease's steps in the ledger, and queue its fragments for the learner."""
        if self._editor_was_stopped and any(info.steps for info in rollout.fragment_infos.values()):
            self._editor_was_stopped = False
            self._reset_scores_for_new_game("The game may have been edited since it was stopped")
        infos = rollout.fragment_infos = {
            name: self._fit_to_limit(name, info, rollout.lease.id)
            for name, info in rollout.fragment_infos.items()
        }
        if self.ledger.deliver(rollout.lease.id, {name: i.steps for name, i in infos.items()}):
            self.pending[rollout.lease.id] = rollout
        for name in infos.keys() & self.league.members.keys():
            self.league.count_opponent(name, infos[name].opponent_steps)

    def cancel_lease(self, lease: int) -> None:
        """Make the lease's steps available again."""
        self.ledger.void(lease)
        self.pending.pop(lease, None)

    def mark_node_lost(self, engine: int) -> None:
        """Mark this engine's pending fragments as possibly lost.

        Each is fetched once more, since the learner may have it already, and then given up.
        """
        for rollout in self.pending.values():
            if rollout.engine == engine:
                rollout.last_attempt = True

    def game_stopped(self) -> None:
        """Ask for a save. The next Play may be of an edited game, and is scored from scratch."""
        if not self.interactive or self.available_steps():
            log.info("The game was stopped. Saving; press Play to go on, or Ctrl-C to end.")
        self.interactive, self.save_requested, self._editor_was_stopped = False, True, True
        self.changed()

    def game_paused(self) -> None:
        """Ask for a save, in case the editor never comes back."""
        log.warning(
            "The game has been silent for %g s, and playfleet is waiting for it. It may be paused "
            "or at a breakpoint. A checkpoint is saved meanwhile.",
            self.settings.hang_timeout,
        )
        self.save_requested = True

    def game_changed(self) -> None:
        """Score from scratch, and leave out the engines that still run the old build."""
        self._build_revision += 1
        self._reset_scores_for_new_game("The build has changed")

    # Events from the learner.

    def on_behavior_added(self, name: str, info: BehaviorInfo, weights: Any) -> None:
        """Open the behavior's account, now that the learner has its networks."""
        behavior, saved = self.behaviors[name], self.checkpoint.behaviors.get(name)
        behavior.weights, behavior.version, behavior.numbered_at = weights, info.version, info.steps
        behavior.update_size = max(behavior.update_size, info.update_size)
        behavior.steps_per_agent = info.steps_per_agent
        behavior.bests.restore(saved)
        self._settle_reuse(name, info.reuse)
        self.ledger.open(name, behavior.settings.max_steps, info.steps)
        judging = Judging(
            self.settings.scored_statistic(name),
            self.curriculum.measures(name),
            self.curriculum.watched().get(name, 0),
        )
        self.logger.open(name, info.steps, behavior.settings, saved, judging)
        untrained = not (info.steps or self.run_plan.initial_states.find(name, self.settings))
        self.logger.findings.open(behavior.spec, behavior.settings, untrained)

        # A lost learner's buffer is fetched again: a slow game may have taken an hour to fill it.
        buffered, behavior.buffered = behavior.buffered, []
        for old in buffered:
            infos = {name: old.fragment_infos[name]}
            lease = replace(old.lease, id=self.ledger.grant({name: infos[name].steps}))
            self.deliver(PendingRollout(lease, old.engine, infos, {}, old.fragments, True))
        self._rotate_learning_team()

    def on_fetched(self, leases: Sequence[int], fetched: Mapping[int, bool], now: float) -> None:
        """Take the learner's answer: True for a lease that it has, False for one that is lost.

        A lease that is missing from `fetched` is still on its way.
        """
        if now >= self.next_fetch_at and not self.lockstep:
            self.next_fetch_at = now + FETCH_INTERVAL_SECONDS
        for lease in leases:
            if fetched.get(lease):
                self.accept(lease)
                self._lost_in_a_row = 0
            elif lease in fetched or self.pending[lease].last_attempt:
                self.cancel_lease(lease)
                self._lost_in_a_row += 1
            elif not self.lockstep:  # it goes to the back, so that it holds up no other
                self.pending[lease] = self.pending.pop(lease)
        if self._lost_in_a_row >= MAX_LOST_PER_ENGINE * self.settings.env_settings.num_envs:
            self._fail(
                f"The steps of {self._lost_in_a_row} leases in a row were lost before they reached "
                "the learner. Ray's object store may have no room for them: check the disks of "
                "its nodes, or lower buffer_size."
            )

    def accept(self, lease: int) -> None:
        """Count a lease's steps and episodes, now that they are in the learner's buffers."""
        rollout = self.pending.pop(lease)
        for name, before in self.ledger.accept(lease).items():
            info, account = rollout.fragment_infos[name], self.ledger.accounts[name]
            self.behaviors[name].buffered.append(rollout)
            latest: dict[str, float] = {
                LESSON + parameter: lesson for parameter, lesson in self.curriculum.lessons.items()
            }
            if name in self.league.members:
                latest |= self._rate_matches(name, rollout)
            scored = (info.epoch, rollout.revision) == (self._score_epoch, self._build_revision)
            self.logger.add_steps(
                name, before, rollout.engine, info, latest, scored, rollout.statistics
            )
            board = self.logger.behaviors[name].board
            if announcements := self.curriculum.observe(
                name, board, account.accepted / account.limit
            ):
                for line in announcements:
                    log.info("%s", line)
                self._reset_scores()
        self.logger.add_game_statistics(rollout.statistics)
        self._rotate_learning_team()

    def add_best_candidate(self, name: str) -> set[int]:
        """Before an update, make the present weights a candidate for the best policy.

        Returns the step counts of all past policies that the learner must keep.
        """
        behavior, learned = self.behaviors[name], self.ledger.accounts[name].learned
        window = self.logger.behaviors[name].board.window
        behavior.bests.add_candidate(Candidate(behavior.version, learned), window)
        return behavior.bests.steps_to_keep()

    def on_updated(self, name: str, result: UpdateResult, weights: Any) -> None:
        """Count the buffered steps as learned. Leases from now on carry the new weights."""
        behavior = self.behaviors[name]
        self.ledger.learn(name, result.steps)
        behavior.weights, behavior.buffered, behavior.version = weights, [], behavior.version + 1
        self.logger.add_update(name, result, behavior.version)
        self._update_best(name)
        self._settle_reuse(name, result.reuse)
        behavior.update_size = max(behavior.update_size, result.update_size)
        for notice in result.notices:
            self.logger.warn_once(notice)
        behavior.rejected_updates = behavior.rejected_updates + 1 if result.rejected else 0
        if result.rejected:
            self.logger.incident(result.rejected)
        if behavior.rejected_updates >= MAX_REJECTED_UPDATES:
            self._fail(
                f"{name}: {MAX_REJECTED_UPDATES} updates in a row were not finite. Look for huge "
                "rewards or observations in the game, or lower learning_rate."
            )

    def add_opponent(self, name: str, weights: Weights, before: int, steps: int) -> None:
        """Take the weights that `self_play_wants_weights` asked for."""
        self.behaviors[name].template = weights
        if self.league.snapshot_due(name, before, steps):
            self.league.add_snapshot(name, weights.graph)

    def on_learner_lost(self) -> None:
        """Roll back. A limit that was reached and not yet saved no longer counts."""
        self.roll_back()
        if self.result and self.result.status == "finished" and not self.target_met:
            self._fail("A limit was reached, but the learner was lost before it had saved.")

    def roll_back(self) -> None:
        """Go back to the checkpoint. No lease is granted until a learner is there too."""
        self.ledger.roll_back(self.checkpoint.steps)
        self.pending.clear()
        self._score_epoch += 1  # the episodes under way were played by weights that are gone
        self._saved_at = -math.inf
        self.logger.restore(self.checkpoint)
        self.curriculum.go_to(self.checkpoint.lessons)
        self.league.roll_back(self.checkpoint)
        for behavior in self.behaviors.values():
            behavior.weights = None

    # Saving and ending.

    def take_checkpoint(
        self,
        latest: Mapping[str, Snapshot],
        past: Mapping[tuple[str, int], Snapshot],
        numbered: Collection[str],
        now: float,
    ) -> Checkpoint:
        """Make a checkpoint of the run as it stands, which a rollback goes back to from now on.

        `latest` has the behaviors that have changed, and `past` the best policies, by their steps.
        """
        behaviors = dict(self.checkpoint.behaviors)
        for name in sorted(self.on_learner):
            behavior = self.behaviors[name]
            behavior.bests.fill_in({n: each.state for (of, n), each in past.items() if of == name})
            if snapshot := latest.get(name):
                behaviors[name] = BehaviorCheckpoint(
                    snapshot.steps,
                    snapshot.state,
                    replay=snapshot.replay,
                    pool=self.league.pool(name),
                )
            behaviors[name] = replace(
                behaviors[name],
                score=self.logger.behaviors[name].learned_score,
                best=behavior.bests.best,
                retired=behavior.bests.retired,
            )
            if name in numbered:
                behavior.numbered_at = behaviors[name].steps
        league, lessons = self.league, dict(self.curriculum.lessons)
        checkpoint = Checkpoint(
            behaviors, lessons, league.learning_team, league.team_steps, build=self.build.id
        )
        self.checkpoint, self._saved_at = checkpoint.without_replay(), now
        return checkpoint

    def on_checkpoint_written(self, written: Checkpoint) -> None:
        """Let go of the retired policies that this checkpoint has given their own files."""
        for name, saved in written.behaviors.items():
            if name in self.behaviors:
                self.behaviors[name].bests.forget_retired(saved.retired)
            held = self.checkpoint.behaviors[name]
            retired = tuple(best for best in held.retired if best not in saved.retired)
            self.checkpoint.behaviors[name] = replace(held, retired=retired)

    def clear_save_request(self) -> None:
        """Note that the save which the editor's stop or pause asked for has begun."""
        self.save_requested = False

    def stop(self, result: RunResult) -> None:
        """End the run, and have what is learned saved ahead of the last update.

        There may be no time for that update: Windows allows 5 s after its console is closed.
        """
        if not self.result:
            log.info("%s Saving first; this takes as long as one update.", result.message)
            if result.status == "interrupted":
                self._saved_at = -math.inf
        self.end(result)

    def finish(self) -> None:
        """After the last save: a run that reached `max_steps` has finished, even if stopped."""
        if self.finished and not (self.result and self.result.status == "failed"):
            self.result = RunResult("finished", 0)
        self.changed()

    def every_second(self) -> None:
        """Now and then, name a behavior that the run waits for and that takes no steps."""
        self._seconds += 1
        wanted = {*self.available_steps(), *self.not_yet_added}
        if self._seconds % REMINDER_SECONDS or wanted >= self.behaviors.keys():
            return
        for name in wanted:
            if (
                name not in self.logger.behaviors
                or not self.logger.behaviors[name].steps_per_second
            ):
                self.logger.warn_once(
                    f"The run waits for {name}, which has steps left but has taken none "
                    "recently. If the game has no such agents any more, press Ctrl-C."
                )

    def _fail(self, message: str) -> None:
        self.end(RunResult.failure(PlayfleetError(message)))

    def _add_behavior(self, spec: BehaviorSpec) -> None:
        check_length(self.logger.folder.path, [spec.name])
        check_distinct_folder(spec.name, self.behaviors)
        settings = self.settings.behavior_for(spec)
        self.behaviors[spec.name] = BehaviorState(spec, settings)
        log.info("%s: %s.", spec.name, spec.describe())
        for notice in unused_network_settings(spec, settings):
            self.logger.warn_once(notice)
        if spec.own:
            self.logger.warn_once(spec.own.notice)
            self.logger.writer.configuration(spec.name, settings)

    def _settle_reuse(self, name: str, value: float | None) -> None:
        """Write the number that `auto` stands for into configuration.yaml, if it is known now."""
        if value is None:
            return
        behavior, writer = self.behaviors[name], self.logger.writer
        settings = behavior.settings.with_reuse(value)
        log.info("%s: %s is settled at %g.", name, settings.hyperparameters.reuse_key, value)
        if name in self.settings.behaviors or behavior.spec.own or len(self.behaviors) > 1:
            writer.configuration(name, settings)
        else:  # an entry of its own would hide later edits of `default_settings`
            writer.default_configuration(settings)

    def _demand(self, throughputs: Sequence[Throughput]) -> tuple[dict[str, int], dict[str, int]]:
        """The available steps, and the size of an update, of each behavior that wants steps."""
        for name in self.available_steps():
            self._fit_update_to(name, sum(each.agents.get(name, 0) for each in throughputs))
        available = self.available_steps()
        return available, {name: self.behaviors[name].update_size for name in available}

    def _fit_update_to(self, name: str, agents: int) -> None:
        """Enlarge an update that would hold too few steps of each agent to estimate returns."""
        behavior = self.behaviors[name]
        if agents * behavior.steps_per_agent > behavior.update_size:
            behavior.update_size = agents * behavior.steps_per_agent
            self.logger.warn_once(
                f"{name}: buffer_size is raised, to hold {behavior.steps_per_agent} steps of each "
                "live agent."
            )

    def _fit_to_limit(self, name: str, info: FragmentInfo, lease: int) -> FragmentInfo:
        """Cut a batch from a game that runs the policy itself to the step limit.

        One that the game has ended early counts as a full one toward the next update.
        """
        behavior = self.behaviors[name]
        if not (external := behavior.spec.own):
            return info
        wanted = behavior.settings.hyperparameters.buffer_size
        behavior.update_size = -(-wanted * info.steps // external.batch_steps)
        return info.head(self.ledger.extend(lease, name, info.steps))

    def _update_best(self, name: str) -> None:
        behavior, window = self.behaviors[name], self.logger.behaviors[name].board.window
        rating = self.league.rating(name)
        if not (window and window.full):
            return
        if rating is not None and self.league.members[name].matches < MIN_WINDOW:
            return
        if rating is not None and behavior.bests.best and not self.league.is_confirmed(name):
            return
        # In an asymmetric game a rating also moves as the other side learns. So ratings are
        # compared only within one turn, while the opponents are frozen.
        one_sided = rating is not None and len(behavior.teams) == 1
        turn = self.league.resets if one_sided and not self.result else None
        if behavior.bests.consider(window, rating, self.curriculum.lessons, turn):
            self.logger.set_best(name, behavior.bests.best)

    def _reset_scores_for_new_game(self, why: str) -> None:
        """Score from scratch, also after a rollback. A run that has ended keeps its scores."""
        if not self.result:
            log.info("%s, so scores start anew. %s", why, BEST_IS_KEPT)
            self.checkpoint = self.checkpoint.unscored(self.checkpoint.behaviors)
            self.logger.start_new_game({*self.behaviors, *self.checkpoint.behaviors})
            self._reset_scores()

    def _reset_scores(self) -> None:
        """Begin to score another lesson or game. Each best policy is retired."""
        self._score_epoch += 1
        self.logger.reset_scores()
        self.league.forget_matches()
        for name in self.on_learner:
            self.behaviors[name].bests.retire()
        self.checkpoint = self.checkpoint.unscored(
            self.checkpoint.behaviors.keys() - self.on_learner
        )

    def _rate_matches(self, name: str, rollout: PendingRollout) -> dict[str, float]:
        """Count a self-play behavior's matches. Returns any rating, as a statistic."""
        info = rollout.fragment_infos[name]
        if rollout.lease.learning_team == self.league.learning_team:
            faced = rollout.lease.opponent_numbers
            self.league.count_learner(name, info.steps, info.episodes, faced)
        if (rating := self.league.rating(name)) is not None:
            return {ELO: rating}
        self.logger.warn_once(
            f"{name}: self_play has no effect, and there is no ELO, while the game shows only one "
            "team. Give its opponents another team id, and self_play too."
        )
        return {}

    def _rotate_learning_team(self) -> None:
        if self.league.rotate({*self.available_steps(), *self.not_yet_added}):
            level = logging.INFO if self.league.resets <= TURNS_ANNOUNCED else logging.DEBUG
            log.log(level, "Self-play: team %d learns now.", self.league.learning_team)

    def _opponent(self, name: str) -> Any:
        """A reference to the weights that play this behavior's teams while they do not learn."""
        behavior, member = self.behaviors[name], self.league.members[name]
        if member.opponent is member.latest or behavior.template is None:
            return behavior.weights
        if not behavior.opponent or behavior.opponent[0] is not member.opponent:
            weights = replace(behavior.template, graph=member.opponent.graph)
            behavior.opponent = member.opponent, put(weights)
        return behavior.opponent[1]
