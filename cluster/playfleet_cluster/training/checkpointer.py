"""When checkpoints and recovery points are taken, and what goes into them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from playfleet.core.errors import PlayfleetError
from playfleet.core.policy import Snapshot
from playfleet.runs.checkpoints.state import (
    NOT_FETCHED,
    BehaviorCheckpoint,
    Best,
    Checkpoint,
    ReturnWindow,
)
from playfleet.runs.writer import Export, Models
from playfleet_cluster.training.export import make_model
from playfleet_cluster.training.state import TrainingState

FAILURES_IN_A_ROW = 10  # long enough for someone to free a disk; the run's state is in memory


class Checkpointer:
    def __init__(
        self,
        run: TrainingState,
        take: Callable[[str, bool], Awaitable[Snapshot]],
        take_past: Callable[[str, Best], Awaitable[Snapshot]],
    ) -> None:
        """These ask the learner for a behavior as it is (and its replay buffer), or as it was."""
        self._run, self._take, self._take_past = run, take, take_past
        self._saved_at = time.monotonic()
        self._writing: tuple[Future[None], Checkpoint] | None = None
        self._error: OSError | None = None
        self._failures = 0
        self._exported: dict[str, Best | None] = {}  # what the best model files are known to hold

    def due(self, at_once: bool) -> bool:
        """`at_once` is for a stop, and for a learner's first update, so that it gets somewhere."""
        waited = time.monotonic() - self._saved_at
        ripe = at_once or waited >= self._run.settings.fleet_settings.recovery_interval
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
        # One that has yet to learn may have started from weights that a resume could not find.
        fresh = {*unsaved, *numbered, *(self._joined() - run.checkpoint.behaviors.keys())}
        latest = {name: await self._take(name, name in numbered) for name in sorted(fresh)}
        past = {
            key: await self._take_past(key[0], best) for key, best in self._unexported().items()
        }
        checkpoint = self._checkpoint(latest, past)
        models = Models()
        for name, saved in checkpoint.behaviors.items():
            if name in numbered:
                models.latest[name] = self._export(latest[name], saved.score.mean_return)
                run.behaviors[name].numbered_at = saved.steps
            for best in (each for each in (saved.best, *saved.retired) if each):
                if snapshot := past.get((name, best.steps)):
                    export = self._export(snapshot, best.mean_return)
                    if best is saved.best:
                        models.best[name] = export
                    else:
                        models.retired[name, best.steps] = export
        self._saved_at, run.checkpoint = time.monotonic(), checkpoint.without_replay()
        self._writing = run.logger.writer.checkpoint(checkpoint, models), run.checkpoint

    async def wait_until_written(self) -> None:
        """Wait until the last checkpoint is on disk."""
        await self._await_writer()
        if self._error:
            raise self._failure()

    def _bests(self, name: str) -> tuple[Best | None, tuple[Best, ...]]:
        """A behavior's best and retired policies, from the checkpoint if it has not joined."""
        run = self._run
        holder = run.behaviors[name] if name in self._joined() else run.checkpoint.behaviors[name]
        return holder.best, holder.retired

    def _unexported(self) -> dict[tuple[str, int], Best]:
        """The best and retired policies whose model files are due, by behavior and step."""
        due: dict[tuple[str, int], Best] = {}
        for name in sorted({*self._joined(), *self._run.checkpoint.behaviors}):
            best, retired = self._bests(name)
            due |= {(name, each.steps): each for each in retired}
            if best and best is not self._exported.get(name):
                due[name, best.steps] = best
        return due

    def _checkpoint(
        self, latest: Mapping[str, Snapshot], past: Mapping[tuple[str, int], Snapshot]
    ) -> Checkpoint:
        """The run as it stands. Its best policies take in the states that were fetched."""
        run, behaviors = self._run, dict(self._run.checkpoint.behaviors)

        def fetched(name: str, best: Best) -> Best:
            if best.state != NOT_FETCHED:
                return best
            return replace(best, state=past[name, best.steps].state)

        for name in self._joined():
            behavior = run.behaviors[name]
            behavior.best = behavior.best and fetched(name, behavior.best)
            behavior.retired = tuple(fetched(name, best) for best in behavior.retired)
            if snapshot := latest.get(name):
                pool = run.league.pool(name)
                behaviors[name] = BehaviorCheckpoint(
                    snapshot.steps, snapshot.state, ReturnWindow(), snapshot.replay, pool
                )
            behaviors[name] = replace(
                behaviors[name],
                score=run.logger.behaviors[name].learned_score,
                best=behavior.best,
                retired=behavior.retired,
            )
        league, lessons = run.league, dict(run.curriculum.lessons)
        return Checkpoint(
            behaviors, lessons, league.learning_team, league.team_steps, build=run.run_plan.build.id
        )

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
        exported = self._run.logger.folder.has_model(name, steps)
        return steps == self._run.behaviors[name].numbered_at and exported and not self._error

    async def _await_writer(self) -> None:
        if not self._writing:
            return
        written, checkpoint = self._writing
        try:
            await asyncio.shield(asyncio.wrap_future(written))
            self._error, self._failures = None, 0
            self._exported = {name: saved.best for name, saved in checkpoint.behaviors.items()}
            self._run.retired_are_on_disk(checkpoint)
        except OSError as error:
            self._error, self._failures = error, self._failures + 1
        self._writing = None
        if self._failures >= FAILURES_IN_A_ROW:
            raise self._failure()

    def _failure(self) -> PlayfleetError:
        return PlayfleetError(
            f"No checkpoint can be written in {self._run.logger.folder}: {self._error}. "
            "Earlier checkpoints are unharmed. Free some space, or mend the folder's permissions."
        )
