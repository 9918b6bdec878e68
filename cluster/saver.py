"""When checkpoints and recovery points are taken, and what goes into them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from cluster.models import make_model
from cluster.run import Run
from playfleet.core.errors import PlayfleetError
from playfleet.core.policy import Snapshot
from playfleet.runs.checkpoint import WITH_THE_LEARNER, Best, Checkpoint, Saved
from playfleet.runs.writer import Export

FAILURES_IN_A_ROW = 10  # long enough for someone to free a disk; the run's state is in memory


class Saver:
    def __init__(
        self,
        run: Run,
        take: Callable[[str, bool], Awaitable[Snapshot]],
        take_best: Callable[[str], Awaitable[Snapshot]],
    ) -> None:
        """These ask the learner for a behavior as it is (and its replay buffer), or at its best."""
        self._run, self._take, self._take_best = run, take, take_best
        self._saved_at = time.monotonic()
        self._writing: Future[None] | None = None
        self._error: OSError | None = None
        self._failures = 0
        self._exporting: dict[str, Snapshot] = {}  # the best policies that are being written

    def due(self, first_update: bool) -> bool:
        """A learner's first update is saved at once, so that each of its lives gets somewhere."""
        waited = time.monotonic() - self._saved_at
        ripe = first_update or waited >= self._run.settings.fleet_settings.recovery_interval
        return any(self._numbering_due(name) or ripe for name in self._unsaved())

    async def save(self, everything: bool = False) -> None:
        """Make a recovery point, numbered for the behaviors that are due, or for `everything`."""
        run = self._run
        await self._await_writer()
        unsaved = self._unsaved()
        names = [n for n in self._joined() if n in unsaved or n in run.checkpoint.behaviors]
        numbered = [
            name
            for name in names
            if self._numbering_due(name) or (everything and not self._is_numbered(name))
        ]
        if not (unsaved or numbered):
            return
        behaviors, exports = dict(run.checkpoint.behaviors), {}
        # One that has yet to learn may have started from weights that a resume could not find.
        for name in {*unsaved, *numbered, *(self._joined() - behaviors.keys())}:
            snapshot = await self._take(name, name in numbered)
            score = run.books.pages[name].learned_score
            pool, best = run.league.pool(name), await self._best_of(name)
            behaviors[name] = Saved(
                snapshot.steps, snapshot.state, score, snapshot.replay, pool, best
            )
            if name in numbered:
                exports[name] = self._export(snapshot, score.mean)
        checkpoint = Checkpoint(
            behaviors, dict(run.curriculum.lessons), run.league.learning_team, run.league.team_steps
        )
        self._writing = run.books.writer.checkpoint(checkpoint, exports)
        for name, saved in behaviors.items():
            behavior = run.behaviors.get(name)
            if behavior and behavior.unexported and saved.best and saved.best is behavior.best:
                export = self._export(behavior.unexported, saved.best.mean_return)
                run.books.writer.best_model(name, export, self._writing)
                self._exporting[name] = behavior.unexported
        self._saved_at, run.checkpoint = time.monotonic(), checkpoint.without_replay()
        for name in numbered:
            run.behaviors[name].numbered_at = behaviors[name].steps

    async def settle(self) -> None:
        """Wait until the last checkpoint is on disk."""
        await self._await_writer()
        if self._error:
            raise self._failure()

    async def _best_of(self, name: str) -> Best | None:
        behavior = self._run.behaviors[name]
        if behavior.best and behavior.best.state == WITH_THE_LEARNER:
            behavior.unexported = snapshot = await self._take_best(name)
            behavior.best = replace(behavior.best, state=snapshot.state)
        return behavior.best

    def _export(self, snapshot: Snapshot, score: float | None) -> Export:
        policy = snapshot.weights, snapshot.probe
        return partial(make_model, self._run.settings, *policy, snapshot.steps, score)

    def _joined(self) -> list[str]:
        return [name for name, b in self._run.behaviors.items() if b.weights is not None]

    def _unsaved(self) -> list[str]:
        run, saved = self._run, self._run.checkpoint.steps
        return [
            name
            for name in self._joined()
            if run.ledger.accounts[name].learned != saved.get(name, run.behaviors[name].numbered_at)
        ]

    def _numbering_due(self, name: str) -> bool:
        behavior, account = self._run.behaviors[name], self._run.ledger.accounts[name]
        every = behavior.settings.checkpoint_every
        crossed = account.learned // every > behavior.numbered_at // every
        return crossed or (account.finished and account.learned > behavior.numbered_at)

    def _is_numbered(self, name: str) -> bool:
        steps = self._run.ledger.accounts[name].learned
        exported = self._run.books.folder.has_model(name, steps)
        return steps == self._run.behaviors[name].numbered_at and exported and not self._error

    async def _await_writer(self) -> None:
        if not self._writing:
            return
        try:
            await asyncio.shield(asyncio.wrap_future(self._writing))
            self._error, self._failures = None, 0
            for name, snapshot in self._exporting.items():
                if self._run.behaviors[name].unexported is snapshot:
                    self._run.behaviors[name].unexported = None
        except OSError as error:
            self._error, self._failures = error, self._failures + 1
        self._writing, self._exporting = None, {}
        if self._failures >= FAILURES_IN_A_ROW:
            raise self._failure()

    def _failure(self) -> PlayfleetError:
        return PlayfleetError(
            f"No checkpoint can be written in {self._run.books.folder}: {self._error}. "
            "Earlier checkpoints are unharmed. Free some space, or mend the folder's permissions."
        )
