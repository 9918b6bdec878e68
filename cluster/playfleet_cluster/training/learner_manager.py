"""Tells the learner what to do next, and replaces it when it is lost."""

import asyncio
import logging
import time
from dataclasses import replace
from typing import Any

from playfleet.core.errors import PlayfleetError
from playfleet.core.incident import Incident, Kind
from playfleet.core.learning import Joined, Updated
from playfleet.runs.checkpoints.state import Best
from playfleet.runs.summary import IncidentSummary
from playfleet.settings import credentials
from playfleet_actors.learner import LearnerActor
from playfleet_cluster.runtime.actor import START_SECONDS, ActorLost, Hire
from playfleet_cluster.runtime.placement import Nodes
from playfleet_cluster.termination import Ending
from playfleet_cluster.training.checkpointer import Saver
from playfleet_cluster.training.state import Run
from playfleet_cluster.workers.restarts import Budget, Retire

log = logging.getLogger(__name__)

STALL_SECONDS = 600  # without one gradient step, while the learner has work to do
REJECTIONS_IN_A_ROW = 10
GATHERING_SECONDS = 0.25  # fragments that nothing waits for share a call to the learner

_LOST_AT_THE_END = "A limit was reached, but the learner was lost before it had saved."
_PLAYS_ON = (
    "The limit is reached, and the final model is saved. The game plays on with it, uncounted: "
    "press Stop in the editor to end the run."
)


class Tutor:
    _learner: Hire

    def __init__(self, run: Run, nodes: Nodes) -> None:
        self._run, self._nodes = run, nodes
        self._saver = Saver(run, self._snapshot, self._past)
        self._changed = run.listen()
        self._in_order = run.settings.fleet_settings.reproducible
        self.awaits_learner = True  # and so has nothing to save
        self._interrupted = False
        self._updates = 0  # by the present learner
        self._gathering: asyncio.TimerHandle | None = None
        self._rejections: dict[str, int] = {}
        self._recovering: list[IncidentSummary] = []

    async def serve(self) -> None:
        """Until the run has ended and its last checkpoint is on disk."""
        run, budget = self._run, Budget()
        while not run.ending:
            before = run.checkpoint
            try:
                await self._employ_learner()
            except ActorLost as lost:
                steps = ", ".join(f"{n} to step {s}" for n, s in run.checkpoint.steps.items())
                message = f"The learner {lost}, so the run goes back ({steps or 'to its start'})."
                incident = Incident(Kind.LEARNER_LOST, message, lost.evidence)
                run.roll_back()
                if run.ending and run.ending.status == "finished" and not run.target_met:
                    run.end(Ending.failure(PlayfleetError(_LOST_AT_THE_END)))
                self._recovering.append(run.books.incident(incident))
                decision = budget.decide(time.monotonic(), fruitful=run.checkpoint is not before)
                if isinstance(decision, Retire):
                    raise PlayfleetError(
                        f"The learner {lost}, and {decision.reason}. If memory ran out, lower "
                        "buffer_size, batch_size or hidden_units; otherwise try playfleet doctor."
                    ) from lost
                run.books.summary.restarts.learner += not run.ending
                await asyncio.sleep(decision.delay)
        await self._saver.settle()

    async def _employ_learner(self) -> None:
        run, summary, self._updates = self._run, self._run.books.summary, 0
        self.awaits_learner = True
        try:
            async with self._nodes.learner(LearnerActor) as self._learner:
                settings = credentials.for_actors(run.settings)
                call = self._learner.actor.start.remote(settings, self._nodes.learner_threads)
                summary.device, warnings = await self._learner.answer(
                    call, lambda: START_SECONDS, starting=True
                )
                self.awaits_learner, summary.learner_pid = False, self._learner.place.pid
                for warning in warnings:
                    run.books.tell_once(warning)
                await self._teach()
        finally:
            summary.learner_pid = None

    async def _teach(self) -> None:
        run = self._run
        while True:
            self._changed.clear()
            newcomers = [name for name, b in run.behaviors.items() if b.weights is None]
            stopping = run.ending is not None and run.ledger.settled
            pausing = run.save_wanted and not self._in_order
            done = stopping or (run.finished and not run.attended)
            if newcomers and not run.ending:
                await self._add(newcomers[0])
            elif not run.ending and run.target_met:
                await self._saver.save()
                await self._saver.settle()
                if ending := run.target_met:
                    run.end(ending)
            elif self._saver.due(self._updates == 1 or self._newly_interrupted()):
                await self._saver.save()
                if run.finished and run.attended:
                    await self._saver.settle()
                    run.books.tell_once(_PLAYS_ON)
            elif name := run.update_due(partial=not run.arrivals and (stopping or pausing)):
                await self._update(name)
            elif run.arrivals and (not self._gathering or run.arrivals_awaited()):
                await self._accept()
            elif done or run.save_wanted:
                run.save_wanted = False
                await self._saver.save(everything=True)
                if done and run.finished and not (run.ending and run.ending.status == "failed"):
                    run.ending = Ending("finished", 0)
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
        ending, seen = self._run.ending, self._interrupted
        self._interrupted = ending is not None and ending.status == "interrupted"
        return self._interrupted and not seen

    async def _add(self, name: str) -> None:
        run = self._run
        origin, demonstrations = run.start.origin(name, run.checkpoint), run.start.demonstrations
        if origin and name in run.checkpoint.behaviors:
            replay = await asyncio.wrap_future(run.books.writer.read_replay(name))
            origin = replace(origin, replay=replay)
        if origin is None and run.start.checkpoint.behaviors:
            run.books.tell_once(f"{name} is not in the checkpoint, and starts untrained.")
        call, weights = self._learner.actor.add.remote(
            run.behaviors[name].spec, origin, demonstrations
        )
        try:
            joined: Joined = await self._answer(call)
        except PlayfleetError as error:  # the learner is well, and can still save the others
            return run.end(Ending.failure(error))
        for notice in joined.notices:
            run.books.tell_once(notice)
        await self._offer_to_league(name, weights, joined.steps, joined.steps)
        run.join(name, joined, weights)
        run.books.recovered(self._recovering)
        return None

    async def _accept(self) -> None:
        """Hand over what has arrived, but no more than the next update needs."""
        run, references = self._run, {}
        missing = {n: run.behaviors[n].update_size - a.held for n, a in run.ledger.accounts.items()}
        for lease, arrival in run.arrivals.items():
            counted = {name: delivery.steps for name, delivery in arrival.deliveries.items()}
            references[lease] = arrival.fragments, counted
            for name, delivery in arrival.deliveries.items():
                missing[name] -= delivery.steps
            if min(missing.values()) <= 0 or self._in_order:
                break
        asked_at = time.monotonic()
        if not self._gathering and not self._in_order:
            loop = asyncio.get_running_loop()
            self._gathering = loop.call_later(GATHERING_SECONDS, self._stop_gathering)
        taken = await self._answer(self._learner.actor.accept.remote(references))
        run.books.times.received(time.monotonic() - asked_at)
        for lease in references:
            if taken.get(lease):
                run.accept(lease)
            elif lease in taken or run.arrivals[lease].stranded:
                run.lose(lease)
            elif not self._in_order:  # still on its way, and it must not hold up the others
                run.arrivals[lease] = run.arrivals.pop(lease)

    def _stop_gathering(self) -> None:
        self._gathering = None
        self._changed.set()

    async def _update(self, name: str) -> None:
        run = self._run
        before = run.ledger.accounts[name].learned
        call, weights = self._learner.actor.update.remote(name, run.prepare_update(name))
        updated: Updated = await self._answer(call)
        await self._offer_to_league(name, weights, before, updated.steps)
        run.learn(name, updated, weights)
        self._updates += 1
        for notice in updated.notices:
            run.books.tell_once(notice)
        self._rejections[name] = self._rejections.get(name, 0) + 1 if updated.rejected else 0
        if updated.rejected:
            run.books.incident(updated.rejected)
        if self._rejections[name] >= REJECTIONS_IN_A_ROW:
            error = PlayfleetError(
                f"{name}: {REJECTIONS_IN_A_ROW} updates in a row were not finite. Look for huge "
                "rewards or observations in the game, or lower learning_rate."
            )
            run.end(Ending.failure(error))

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
        self._run.books.times.learning(time.monotonic(), busy=True)
        try:
            return await self._learner.answer(call, lambda: STALL_SECONDS)
        finally:
            self._run.books.times.learning(time.monotonic(), busy=False)
