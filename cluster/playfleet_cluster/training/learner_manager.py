"""Tells the learner what to do next, and replaces it when it is lost."""

import asyncio
import logging
import time
from dataclasses import replace
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.incident import Incident, Kind
from playfleet.core.learning import BehaviorInfo, UpdateResult
from playfleet.runs.checkpoints.state import Best
from playfleet.runs.summary import IncidentSummary
from playfleet.settings import credentials
from playfleet_actors.learner import LearnerActor
from playfleet_cluster.runtime.actor import START_SECONDS, ActorLost, MonitoredActor
from playfleet_cluster.runtime.placement import ActorPlacer
from playfleet_cluster.termination import RunResult
from playfleet_cluster.training.checkpointer import Checkpointer
from playfleet_cluster.training.state import TrainingState
from playfleet_cluster.workers.restarts import GiveUp, RestartPolicy

log = logging.getLogger(__name__)

STALL_SECONDS = 600  # without one gradient step, while the learner has work to do
REJECTIONS_IN_A_ROW = 10
GATHERING_SECONDS = 0.25  # fragments that nothing waits for share a call to the learner

_LOST_AT_THE_END = "A limit was reached, but the learner was lost before it had saved."
_PLAYS_ON = (
    "The limit is reached, and the final model is saved. The game plays on with it, uncounted: "
    "press Stop in the editor to end the run."
)


class LearnerManager:
    _learner: MonitoredActor

    def __init__(self, run: TrainingState, nodes: ActorPlacer) -> None:
        self._run, self._nodes = run, nodes
        self._saver = Checkpointer(run, self._snapshot, self._past)
        self._changed = run.listen()
        self._in_order = run.settings.fleet_settings.reproducible
        self.awaits_learner = True  # and so has nothing to save
        self._interrupted = False
        self._updates = 0  # by the present learner
        self._gathering: asyncio.TimerHandle | None = None
        self._rejections: dict[str, int] = {}
        self._recovering: list[IncidentSummary] = []

    async def run(self) -> None:
        """Until the run has ended and its last checkpoint is on disk."""
        run, budget = self._run, RestartPolicy()
        while not run.result:
            before = run.checkpoint
            try:
                await self._run_learner()
            except ActorLost as lost:
                steps = ", ".join(f"{n} to step {s}" for n, s in run.checkpoint.steps.items())
                message = f"The learner {lost}, so the run goes back ({steps or 'to its start'})."
                incident = Incident(Kind.LEARNER_LOST, message, lost.evidence)
                run.roll_back()
                if run.result and run.result.status == "finished" and not run.target_met:
                    run.end(RunResult.failure(PlayfleetError(_LOST_AT_THE_END)))
                self._recovering.append(run.logger.incident(incident))
                decision = budget.decide(
                    time.monotonic(), made_progress=run.checkpoint is not before
                )
                if isinstance(decision, GiveUp):
                    raise PlayfleetError(
                        f"The learner {lost}, and {decision.reason}. If memory ran out, lower "
                        "buffer_size, batch_size or hidden_units; otherwise try playfleet doctor."
                    ) from lost
                run.logger.summary.restarts.learner += not run.result
                await asyncio.sleep(decision.delay)
        await self._saver.wait_until_written()

    async def _run_learner(self) -> None:
        run, summary, self._updates = self._run, self._run.logger.summary, 0
        self.awaits_learner = True
        try:
            async with self._nodes.learner(LearnerActor) as self._learner:
                settings = credentials.for_actors(run.settings)
                call = self._learner.actor.start.remote(settings, self._nodes.learner_threads)
                summary.device, warnings = await self._learner.wait(
                    call, lambda: START_SECONDS, starting=True
                )
                self.awaits_learner, summary.learner_pid = False, self._learner.location.pid
                for warning in warnings:
                    run.logger.warn_once(warning)
                await self._train_loop()
        finally:
            summary.learner_pid = None

    async def _train_loop(self) -> None:
        run = self._run
        while True:
            self._changed.clear()
            newcomers = [name for name, b in run.behaviors.items() if b.weights is None]
            stopping = run.result is not None and run.ledger.settled
            pausing = run.save_wanted and not self._in_order
            done = stopping or (run.finished and not run.interactive)
            if newcomers and not run.result:
                await self._add(newcomers[0])
            elif not run.result and run.target_met:
                await self._saver.save()
                await self._saver.wait_until_written()
                if ending := run.target_met:
                    run.end(ending)
            elif self._saver.due(self._updates == 1 or self._newly_interrupted()):
                await self._saver.save()
                if run.finished and run.interactive:
                    await self._saver.wait_until_written()
                    run.logger.warn_once(_PLAYS_ON)
            elif name := run.update_due(partial=not run.pending and (stopping or pausing)):
                await self._update(name)
            elif run.pending and (not self._gathering or run.arrivals_awaited()):
                await self._accept()
            elif done or run.save_wanted:
                run.save_wanted = False
                await self._saver.save(everything=True)
                if done and run.finished and not (run.result and run.result.status == "failed"):
                    run.result = RunResult("finished", 0)
                if done:
                    return run.changed()
                continue
            else:
                await self._learner.idle(until=self._changed)
                continue
            run.changed()

    def _newly_interrupted(self) -> bool:
        """True once, so that what has been learned is saved ahead of the last update.

        There may be no time for that update: Windows allows 5 s after its console is closed.
        """
        ending, seen = self._run.result, self._interrupted
        self._interrupted = ending is not None and ending.status == "interrupted"
        return self._interrupted and not seen

    async def _add(self, name: str) -> None:
        run = self._run
        origin, demonstrations = (
            run.run_plan.origin(name, run.checkpoint),
            run.run_plan.demonstrations,
        )
        if origin and name in run.checkpoint.behaviors:
            replay = await asyncio.wrap_future(run.logger.writer.read_replay(name))
            origin = replace(origin, replay=replay)
        if origin is None and run.run_plan.checkpoint.behaviors:
            run.logger.warn_once(f"{name} is not in the checkpoint, and starts untrained.")
        call, weights = self._learner.actor.add.remote(
            run.behaviors[name].spec, origin, demonstrations
        )
        try:
            joined: BehaviorInfo = await self._answer(call)
        except PlayfleetError as error:  # the learner is well, and can still save the others
            return run.end(RunResult.failure(error))
        for notice in joined.notices:
            run.logger.warn_once(notice)
        await self._offer_to_league(name, weights, joined.steps, joined.steps)
        run.on_behavior_added(name, joined, weights)
        run.logger.recovered(self._recovering)
        return None

    async def _accept(self) -> None:
        """Hand over what has arrived, but no more than the next update needs."""
        run, references = self._run, {}
        missing = {
            n: run.behaviors[n].update_size - a.buffered for n, a in run.ledger.accounts.items()
        }
        for lease, arrival in run.pending.items():
            counted = {name: delivery.steps for name, delivery in arrival.fragment_infos.items()}
            references[lease] = arrival.fragments, counted
            for name, delivery in arrival.fragment_infos.items():
                missing[name] -= delivery.steps
            if min(missing.values()) <= 0 or self._in_order:
                break
        asked_at = time.monotonic()
        if not self._gathering and not self._in_order:
            loop = asyncio.get_running_loop()
            self._gathering = loop.call_later(GATHERING_SECONDS, self._stop_gathering)
        taken = await self._answer(self._learner.actor.accept.remote(references))
        run.logger.times.received(time.monotonic() - asked_at)
        for lease in references:
            if taken.get(lease):
                run.accept(lease)
            elif lease in taken or run.pending[lease].last_attempt:
                run.cancel_lease(lease)
            elif not self._in_order:  # still on its way, and it must not hold up the others
                run.pending[lease] = run.pending.pop(lease)

    def _stop_gathering(self) -> None:
        self._gathering = None
        self._changed.set()

    async def _update(self, name: str) -> None:
        run = self._run
        before = run.ledger.accounts[name].learned
        call, weights = self._learner.actor.update.remote(name, run.prepare_update(name))
        updated: UpdateResult = await self._answer(call)
        await self._offer_to_league(name, weights, before, updated.steps)
        run.learn(name, updated, weights)
        self._updates += 1
        for notice in updated.notices:
            run.logger.warn_once(notice)
        self._rejections[name] = self._rejections.get(name, 0) + 1 if updated.rejected else 0
        if updated.rejected:
            run.logger.incident(updated.rejected)
        if self._rejections[name] >= REJECTIONS_IN_A_ROW:
            error = PlayfleetError(
                f"{name}: {REJECTIONS_IN_A_ROW} updates in a row were not finite. Look for huge "
                "rewards or observations in the game, or lower learning_rate."
            )
            run.end(RunResult.failure(error))

    async def _offer_to_league(self, name: str, weights: Any, before: int, steps: int) -> None:
        behavior, league = self._run.behaviors[name], self._run.league
        due = league.snapshot_due(name, before, steps)
        if due or (name in league.members and behavior.template is None):
            behavior.template = template = await self._answer(weights)
            if due:
                league.add_snapshot(name, template.graph)

    async def _snapshot(self, name: str, with_replay: bool) -> Any:
        return await self._answer(self._learner.actor.snapshot.remote(name, with_replay))

    async def _past(self, name: str, best: Best) -> Any:
        return await self._answer(self._learner.actor.past.remote(name, best.steps, best.state))

    async def _answer(self, call: Any) -> Any:
        """An update may take any time, as long as it keeps taking gradient steps."""
        self._run.logger.times.learning(time.monotonic(), busy=True)
        try:
            return await self._learner.wait(call, lambda: STALL_SECONDS)
        finally:
            self._run.logger.times.learning(time.monotonic(), busy=False)
