"""Runs the learner actor, and restarts it from the last checkpoint when it is lost."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import RayError

from playfleet.core.errors import PlayfleetError
from playfleet.core.incident import Incident, Kind
from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.core.policy import Snapshot, Weights
from playfleet.runs.checkpoints.replay_file import ReplayLost
from playfleet.runs.checkpoints.state import Best, PastPolicy
from playfleet.runs.summary import IncidentSummary
from playfleet.settings import credentials
from playfleet_actors.base import HEARTBEAT_THREAD
from playfleet_actors.learner import LearnerActor
from playfleet_cluster.runtime.actor import START_SECONDS, ActorLost, MonitoredActor
from playfleet_cluster.runtime.placement import ActorPlacer
from playfleet_cluster.termination import RunResult
from playfleet_cluster.training import actions
from playfleet_cluster.training.checkpointer import Checkpointer
from playfleet_cluster.training.state import TrainingState
from playfleet_cluster.workers.restarts import GiveUp, RestartPolicy

STALL_SECONDS = 600  # without one gradient step, while the learner has work to do
PART_SECONDS = 60  # for one part of a replay buffer

_PLAYS_ON = (
    "The limit is reached, and the final model is saved. The game plays on with it, uncounted: "
    "press Stop in the editor to end the run."
)


class LearnerManager:
    """Carries out `actions.next_action` on the learner, and reports each outcome to the state."""

    _learner: MonitoredActor

    def __init__(self, state: TrainingState, placer: ActorPlacer) -> None:
        self.is_running = False  # a learner has started, and may hold something to save
        self._state, self._logger, self._placer = state, state.logger, placer
        self._checkpointer = Checkpointer(
            state, self._snapshot, self._past_snapshot, self._end_replays
        )
        self._changed = state.listen()
        self._restarts = RestartPolicy()
        self._unrecovered: list[IncidentSummary] = []

    async def run(self) -> None:
        """Run one learner after another, until the run has ended and is on disk."""
        state = self._state
        try:
            while not state.result:
                before = state.checkpoint
                try:
                    await self._run_learner()
                except ActorLost as lost:
                    await self._recover_from(lost, made_progress=state.checkpoint is not before)
            await self._checkpointer.wait_until_written()
        except Exception:
            state.roll_back()  # so that the records end where the last checkpoint does
            raise

    async def _recover_from(self, lost: ActorLost, made_progress: bool) -> None:
        """Roll back, record the incident and wait out the back-off, or fail the run."""
        state = self._state
        steps = ", ".join(f"{name} to step {n}" for name, n in state.checkpoint.steps.items())
        message = f"The learner {lost}, so the run goes back ({steps or 'to its start'})."
        state.on_learner_lost()
        for name in state.behaviors:
            self._checkpointer.history(name).on_learner_lost()
        incident = Incident(Kind.LEARNER_LOST, message, lost.evidence)
        self._unrecovered.append(self._logger.incident(incident))
        decision = self._restarts.decide(time.monotonic(), made_progress)
        if isinstance(decision, GiveUp):
            raise PlayfleetError(
                f"The learner {lost}, and {decision.reason}. If memory ran out, lower "
                "buffer_size, batch_size or hidden_units; otherwise try playfleet doctor."
            ) from lost
        if not state.result:
            self._logger.count_restart(learner=True)
        await asyncio.sleep(decision.delay)

    async def _run_learner(self) -> None:
        self.is_running, lost = False, None
        self._learner = await self._placer.start_learner(LearnerActor)
        try:
            settings = credentials.for_actors(self._state.settings)
            call = self._learner.actor.start.remote(settings, self._placer.learner_threads)
            device, warnings = await self._learner.wait(call, lambda: START_SECONDS, starting=True)
            self.is_running = True
            self._logger.learner_started(device, self._learner.location.pid)
            for warning in warnings:
                self._logger.warn_once(warning)
            await self._train_loop()
        except ActorLost as error:
            lost = error
            raise
        finally:
            self._logger.learner_stopped()
            self._placer.stop(self._learner, lost)

    async def _train_loop(self) -> None:
        """The trainer's main loop."""
        state, checkpointer = self._state, self._checkpointer
        while True:
            self._changed.clear()
            match actions.next_action(state, time.monotonic(), checkpointer.is_writing):
                case actions.AddBehavior(name):
                    await self._add_behavior(name)
                case actions.Fetch(leases):
                    await self._fetch(leases)
                case actions.Update(name):
                    await self._update(name)
                case actions.Save():
                    await checkpointer.save()
                    if state.finished and state.interactive:
                        await checkpointer.wait_until_written()
                        self._logger.warn_once(_PLAYS_ON)
                case actions.SaveAll():
                    state.clear_save_request()
                    await checkpointer.save(everything=True)
                case actions.SaveAtTarget():
                    await checkpointer.save()
                    await checkpointer.wait_until_written()
                    if result := state.target_met:  # a new lesson may have begun meanwhile
                        state.end(result)
                case actions.Finish():
                    await checkpointer.save(everything=True)
                    state.finish()
                    await checkpointer.wait_for_writer()  # which may be reading from the learner
                    return
                case actions.Wait(seconds):
                    await self._idle(seconds)
                    continue
            state.changed()

    async def _add_behavior(self, name: str) -> None:
        state, plan = self._state, self._state.run_plan
        initial = plan.initial_state(name, state.checkpoint)
        parts = map(asyncio.wrap_future, self._logger.writer.read_replay(name))
        if initial and name in state.checkpoint.behaviors:
            initial = replace(initial, replay=await next(parts))
        if initial is None and plan.checkpoint.behaviors:
            self._logger.warn_once(f"{name} is not in the checkpoint, and starts untrained.")
        spec = state.behaviors[name].spec
        call, weights = self._learner.actor.add.remote(spec, initial, plan.demonstrations)
        try:
            info: BehaviorInfo = await self._wait(call)
        except PlayfleetError as error:  # the learner is well, and can still save the others
            state.end(RunResult.failure(error))
            return
        while initial and initial.replay and (part := await next(parts)):
            if not await self._wait(self._learner.actor.load_replay.remote(name, part)):
                break
        for notice in info.notices:
            self._logger.warn_once(notice)
        await self._offer_as_opponent(name, weights, info.steps, info.steps)
        state.on_behavior_added(name, info, weights)
        self._logger.recovered(self._unrecovered)

    async def _fetch(self, leases: list[int]) -> None:
        state, started = self._state, time.monotonic()
        references = {}
        for lease in leases:
            rollout = state.pending[lease]
            steps = {name: info.steps for name, info in rollout.fragment_infos.items()}
            references[lease] = rollout.fragments, steps
        fetched = await self._wait(self._learner.actor.accept.remote(references))
        self._logger.times.received(time.monotonic() - started)
        state.on_fetched(leases, fetched, started)

    async def _update(self, name: str) -> None:
        state = self._state
        before = state.ledger.accounts[name].learned
        history = self._checkpointer.history(name)
        history.add(before, state.ledger.accounts[name].accepted)
        keep = state.add_best_candidate(name) | {past.steps for past in history.unfetched}
        call, weights = self._learner.actor.update.remote(name, keep, state.play_speed(name))
        result: UpdateResult = await self._wait(call)
        await self._offer_as_opponent(name, weights, before, result.steps)
        state.on_updated(name, result, weights)

    async def _offer_as_opponent(self, name: str, weights: Any, before: int, steps: int) -> None:
        """Bring new weights to the driver, if self-play wants them. Otherwise they stay in Ray."""
        if self._state.self_play_wants_weights(name, before, steps):
            fetched: Weights = await self._wait(weights)
            self._state.add_opponent(name, fetched, before, steps)

    async def _idle(self, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        # A timer may fire one tick early, 16 ms on Windows, and the main loop would spin meanwhile.
        tick = time.get_clock_info("monotonic").resolution
        timer = None if seconds is None else loop.call_later(seconds + tick, self._changed.set)
        try:
            await self._learner.idle(until=self._changed)
        finally:
            if timer:
                timer.cancel()

    async def _snapshot(self, name: str, with_replay: bool) -> Snapshot:
        call = self._learner.actor.snapshot.remote(name, with_replay)
        snapshot: Snapshot = await self._wait(call)
        if snapshot.replay is None:
            return snapshot
        return replace(snapshot, replay=_replay_parts(self._learner.actor, name))

    def _end_replays(self) -> None:
        self._learner.actor.end_replays.remote()

    async def _past_snapshot(self, name: str, past: Best | PastPolicy) -> Snapshot:
        call = self._learner.actor.past.remote(name, past.steps, past.state)
        snapshot: Snapshot = await self._wait(call)
        return snapshot

    async def _wait(self, call: Any) -> Any:
        """Return a call's result. It may take any time, as long as it takes gradient steps."""
        self._logger.times.learning(time.monotonic(), busy=True)
        try:
            return await self._learner.wait(call, lambda: STALL_SECONDS)
        finally:
            self._logger.times.learning(time.monotonic(), busy=False)


def _replay_parts(learner: Any, name: str) -> Iterator[bytes]:
    """Fetch a snapshot's replay buffer. The writer's thread does so, while the learner learns."""
    next_part = learner.replay_part.options(concurrency_group=HEARTBEAT_THREAD)
    try:
        while part := ray.get(next_part.remote(name), timeout=PART_SECONDS):
            yield part
    except RayError as error:
        raise ReplayLost from error
