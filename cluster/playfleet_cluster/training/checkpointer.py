"""Takes checkpoints: fetches the weights from the learner, and hands them to the writer."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from playfleet.core.errors import PlayfleetError
from playfleet.core.policy import Snapshot
from playfleet.runs.checkpoints.state import Best, Checkpoint, PastPolicy
from playfleet.runs.writer import Export, Models
from playfleet_cluster.training.export import make_model
from playfleet_cluster.training.history import PolicyHistory
from playfleet_cluster.training.state import TrainingState

MAX_FAILURES_IN_A_ROW = 10  # long enough for someone to free a disk; the state is in memory

PastSnapshots = Mapping[tuple[str, int], Snapshot]  # by behavior and step


class Checkpointer:
    """Saves one checkpoint at a time. Training goes on while the writer's thread writes it."""

    def __init__(
        self,
        state: TrainingState,
        snapshot: Callable[[str, bool], Awaitable[Snapshot]],
        past_snapshot: Callable[[str, Best | PastPolicy], Awaitable[Snapshot]],
        end_replays: Callable[[], None] = lambda: None,
    ) -> None:
        """The first two functions ask the learner for a behavior as it is now, and as it was.

        The third tells it that a failed save will not read the rest of its replay buffers.
        """
        self._end_replays = end_replays
        self._state, self._snapshot, self._past_snapshot = state, snapshot, past_snapshot
        self._writing: tuple[Future[None], Checkpoint] | None = None
        self._has_replays = False  # that checkpoint
        self._error: OSError | None = None
        self._failures = 0
        self._exported: dict[str, Best | None] = {}  # what the best model files are known to hold
        self._histories: dict[str, PolicyHistory] = {}

    @property
    def is_writing(self) -> bool:
        """Whether another save would have to wait for the last one."""
        return self._writing is not None and not self._writing[0].done()

    def history(self, name: str) -> PolicyHistory:
        """A behavior's past policies, which every checkpoint names."""
        if name not in self._histories:
            saved = self._state.run_plan.checkpoint.behaviors.get(name)
            size = self._state.settings.fleet_settings.history_size
            self._histories[name] = PolicyHistory(saved.history if saved else (), size)
        return self._histories[name]

    async def save(self, everything: bool = False) -> None:
        """Save a recovery point, with numbered checkpoints of the behaviors that are due for one.

        With `everything`, each behavior is due that has none at its present step.
        """
        state = self._state
        await self.wait_for_writer()
        unsaved, saved = state.unsaved(), state.checkpoint.behaviors
        numbered = [
            name
            for name in state.on_learner
            if name in unsaved or name in saved
            if state.numbered_checkpoint_due(name) or (everything and not self._is_numbered(name))
        ]
        if not (unsaved or numbered):
            return
        # One that has yet to learn may have started from weights that a resume could not find.
        wanted = {*unsaved, *numbered, *(state.on_learner - saved.keys())}
        latest = {name: await self._snapshot(name, name in numbered) for name in sorted(wanted)}
        past = {
            (name, best.steps): await self._past_snapshot(name, best)
            for name, best in self._unexported_bests()
        }
        history = {name: await self._fetch_history(name) for name in sorted(state.on_learner)}
        checkpoint = state.take_checkpoint(latest, past, numbered, time.monotonic())
        checkpoint = self._with_history(checkpoint, history)
        models = self._models(checkpoint, {name: latest[name] for name in numbered}, past)
        written = state.logger.writer.checkpoint(checkpoint, models)
        self._writing = written, checkpoint.without_replay()
        self._has_replays = any(each.replay is not None for each in latest.values())

    async def wait_until_written(self) -> None:
        """Wait until the last checkpoint is on disk. Raises PlayfleetError if it is not."""
        await self.wait_for_writer()
        if self._error:
            raise self._failure()

    async def _fetch_history(self, name: str) -> dict[int, bytes]:
        return {
            past.steps: (await self._past_snapshot(name, past)).state
            for past in self.history(name).unfetched
        }

    def _with_history(
        self, checkpoint: Checkpoint, fetched: Mapping[str, Mapping[int, bytes]]
    ) -> Checkpoint:
        for name, states in fetched.items():
            self.history(name).fill_in(states)
        behaviors = {
            name: replace(saved, history=self.history(name).policies)
            for name, saved in checkpoint.behaviors.items()
        }
        return replace(checkpoint, behaviors=behaviors)

    def _is_numbered(self, name: str) -> bool:
        """Whether the behavior's present weights have a numbered checkpoint and a model."""
        state = self._state
        steps = state.ledger.accounts[name].learned
        exported = state.logger.folder.has_model(name, steps)
        return steps == state.behaviors[name].numbered_at and exported and not self._error

    def _unexported_bests(self) -> list[tuple[str, Best]]:
        """The best and retired policies whose model files have yet to be written."""
        due: dict[tuple[str, int], Best] = {}
        for name in sorted({*self._state.on_learner, *self._state.checkpoint.behaviors}):
            best, retired = self._state.best_and_retired(name)
            due |= {(name, each.steps): each for each in retired}
            if best and best is not self._exported.get(name):
                due[name, best.steps] = best
        return [(name, best) for (name, _), best in due.items()]

    def _models(
        self, checkpoint: Checkpoint, numbered: Mapping[str, Snapshot], past: PastSnapshots
    ) -> Models:
        models = Models()
        for name, saved in checkpoint.behaviors.items():
            if name in numbered:
                models.latest[name] = self._export(numbered[name], saved.score.mean_return)
            if saved.best and (snapshot := past.get((name, saved.best.steps))):
                models.best[name] = self._export(snapshot, saved.best.mean_return)
            for best in saved.retired:
                if snapshot := past.get((name, best.steps)):
                    models.retired[name, best.steps] = self._export(snapshot, best.mean_return)
        return models

    def _export(self, snapshot: Snapshot, score: float | None) -> Export:
        policy = snapshot.weights, snapshot.reference_outputs
        return partial(make_model, self._state.settings, *policy, snapshot.steps, score)

    async def wait_for_writer(self) -> None:
        """Wait until the last checkpoint is on disk, or has failed."""
        if not self._writing:
            return
        written, checkpoint = self._writing
        try:
            await asyncio.shield(asyncio.wrap_future(written))
            self._error, self._failures = None, 0
            self._exported = {name: saved.best for name, saved in checkpoint.behaviors.items()}
            for name, saved in checkpoint.behaviors.items():
                self.history(name).on_written(saved.history)
            self._state.on_checkpoint_written(checkpoint)
        except OSError as error:
            self._error, self._failures = error, self._failures + 1
            if self._has_replays:
                self._end_replays()
        self._writing = None
        if self._failures >= MAX_FAILURES_IN_A_ROW:
            raise self._failure()

    def _failure(self) -> PlayfleetError:
        return PlayfleetError(
            f"No checkpoint can be written in {self._state.logger.folder}: {self._error}. "
            "Earlier checkpoints are unharmed. Free some space, or fix the folder's permissions."
        )
