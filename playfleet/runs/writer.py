"""The run folder's one writer: a thread that carries out writes in order."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import yaml

from playfleet.core.findings import Distributions
from playfleet.core.incident import Incident
from playfleet.core.lease import Episode
from playfleet.runs import files, replacement
from playfleet.runs.checkpoints.state import Checkpoint
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.distributions import StoredDistributions, read_distributions
from playfleet.runs.folder import INCIDENT_FOLDERS, MODEL_ENDINGS, RunFolder
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.metrics.sinks import SinkThread
from playfleet.runs.metrics.statistics import Statistics
from playfleet.runs.summary import INCIDENTS_KEPT, Summary
from playfleet.settings.behavior import BehaviorSettings
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

T = TypeVar("T")
Export = Callable[[], Mapping[str, bytes]]
"""Makes a model's files, by how their names end."""

WARN_EVERY_SECONDS = 600
_LAST_TRY_SECONDS = files.PATIENCE_SECONDS / 5  # outlasts a virus scanner; a viewer may stay open
_TRIED_AGAIN = " It is kept, and tried again every few seconds."


@dataclass(frozen=True, slots=True)
class Models:
    """The model files that go with a checkpoint, by behavior."""

    latest: dict[str, Export] = field(default_factory=dict)  # these get a numbered checkpoint
    best: dict[str, Export] = field(default_factory=dict)  # only those that have changed
    retired: dict[tuple[str, int], Export] = field(default_factory=dict)  # by step too


class RunWriter:
    """Writes a run's files on a thread of its own, so that the disk holds up no training.

    Only a checkpoint's failure reaches the caller. Any other is a warning, and what could not be
    written is tried again at each `flush`.
    """

    def __init__(
        self,
        folder: RunFolder,
        checkpoints: CheckpointStore,
        settings: RunSettings,
        sinks: Sequence[SinkThread] = (),
    ) -> None:
        self._folder, self._checkpoints, self._settings = folder, checkpoints, settings
        self._sinks, self._shown = sinks, settings
        self._statistics = Statistics(folder)
        self._replacing = replacement.is_under_way(folder)  # so the old run's files are in the way
        self._distributions: dict[str, Distributions] = {}  # that are not yet written
        self._next_warning: dict[str, float] = {}
        self._thread = ThreadPoolExecutor(1, "writer")

    @property
    def has_checkpoint(self) -> bool:
        """Whether the run has loaded or saved a checkpoint."""
        return self._checkpoints.in_use

    def truncate(self, steps: Mapping[str, int]) -> None:
        """Cut the statistics back to a checkpoint's steps. Call it before any are added."""
        self._enqueue(self._statistics.truncate, steps)
        self.flush()

    def configuration(self, behavior: str, settings: BehaviorSettings) -> None:
        """Rewrite configuration.yaml with a behavior's settings as its game has completed them."""
        behaviors = self._shown.behaviors | {behavior: settings}
        self._shown = self._shown.model_copy(update={"behaviors": behaviors})
        self.replace_configuration(dump(self._shown).encode())

    def default_configuration(self, settings: BehaviorSettings) -> None:
        """Rewrite configuration.yaml with these as its `default_settings`."""
        self._shown = self._shown.model_copy(update={"default_settings": settings})
        self.replace_configuration(dump(self._shown).encode())

    def replace_configuration(self, content: bytes) -> None:
        """Write this as configuration.yaml."""
        self._enqueue(self._write_configuration, content)

    def begin(self, behavior: str, steps: int) -> None:
        """Start a behavior's TensorBoard events at this step."""
        settings = self._shown.behavior(behavior).model_dump(mode="json")
        self._enqueue(
            self._statistics.begin, behavior, steps, yaml.safe_dump(settings, sort_keys=False)
        )

    def episodes(
        self,
        behavior: str,
        engine: int,
        episodes: Sequence[Episode],
        score: float | None,
        lessons_done: int,
    ) -> None:
        """Add finished episodes, with the behavior's score and lessons at that time."""
        now, standing = time.time(), (engine, score, lessons_done)
        rows = [
            (behavior, e.step, now, e.total, e.group_total, e.length, e.truncated, *standing)
            for e in episodes
        ]
        self._enqueue(self._statistics.add_episodes, rows)

    def periods(self, behavior: str, periods: Sequence[Period]) -> None:
        """Add aggregated metrics to Parquet, TensorBoard and the users' sinks."""
        self._enqueue(self._statistics.add_periods, behavior, periods, time.time())
        for sink in self._sinks:
            sink.feed(behavior, periods)

    def distributions(self, behavior: str, distributions: Distributions) -> None:
        """Keep a behavior's latest distributions, to be written with the next checkpoint."""
        self._enqueue(self._distributions.update, {behavior: distributions})

    def incident(self, folder: Path, incident: Incident) -> None:
        """Store an incident's evidence in this folder."""
        self._enqueue(self._keep_evidence, folder, incident)

    def summary(self, summary: Summary) -> None:
        """Replace summary.json."""
        summary.saved = self.has_checkpoint
        content = summary.model_dump_json(indent=2).encode()
        self._enqueue(self._write, "the summary", self._folder.summary, content)

    def flush(self) -> None:
        """Write the statistics that have been added, and retry what has failed."""
        self._enqueue(self._flush)

    def checkpoint(self, checkpoint: Checkpoint, models: Models) -> "Future[None]":
        """Write a checkpoint, and then its models."""
        self.flush()
        return self._thread.submit(self._save, checkpoint, models)

    def read_replay(self, behavior: str) -> Iterator["Future[bytes | None]"]:
        """Yield the parts of the newest saved replay buffer, and then None for ever.

        They are read once any checkpoint that is under way is on disk.
        """
        parts = self._checkpoints.read_replay(behavior)
        while True:
            yield self._thread.submit(self._under_lock, lambda: next(parts, None))

    def close(self) -> None:
        """Write all that is left, and wait for the thread and the sinks."""
        self._enqueue(self._finish)
        self._thread.shutdown()
        for sink in self._sinks:
            sink.close()

    def _enqueue(self, job: Callable[..., object], *arguments: object) -> None:
        def attempt() -> None:
            try:
                self._under_lock(partial(job, *arguments))
            except Exception as error:
                self._warn("the run's records", error)

        self._thread.submit(attempt)

    def _under_lock(self, job: Callable[[], T]) -> T:
        with self._folder.write_lock:
            return job()

    def _warn(self, what: str, error: Exception, cure: str = "") -> None:
        now = time.monotonic()
        if now >= self._next_warning.get(what, now):
            self._next_warning[what] = now + WARN_EVERY_SECONDS
            reason = str(error).rstrip(".")
            log.warning("Could not write %s: %s.%s", what, reason, cure, exc_info=error)

    def _write(self, what: str, path: Path, content: bytes) -> None:
        if error := self._folder.backlog.write(path, content):
            self._warn(what, error, _TRIED_AGAIN)

    def _write_configuration(self, content: bytes) -> None:
        if not self._replacing:
            self._write("the configuration", self._folder.configuration, content)

    def _flush(self) -> None:
        self._folder.backlog.retry()
        for what, error in self._flush_statistics(last=False).items():
            self._warn(what, error, _TRIED_AGAIN)

    def _flush_statistics(self, last: bool) -> dict[str, OSError]:
        return {} if self._replacing else self._statistics.flush(last)

    def _finish(self) -> None:
        """Make a last attempt at every write, and warn of each that still fails."""
        folder = self._folder
        vital = folder.summary in folder.backlog.unwritten()  # or the run would read as killed
        patience = files.PATIENCE_SECONDS if vital else _LAST_TRY_SECONDS
        for path, error in folder.backlog.retry(patience).items():
            is_model = re.search(f"({MODEL_ENDINGS})$", path.name)
            cure = self._export_cure if is_model and path in folder.backlog.unwritten() else ""
            log.warning("%s is left as it was: %s.%s", folder.show(path), error.strerror, cure)
        for what, error in self._flush_statistics(last=True).items():
            log.warning("The last of %s could not be written: %s.", what, error)

    def _save(self, checkpoint: Checkpoint, models: Models) -> None:
        try:
            if self._replacing:
                self._replace_old_run(checkpoint)
            self._under_lock(partial(self._write_checkpoint, checkpoint, models))
        except OSError as error:
            log.warning("Could not write a checkpoint: %s. The earlier ones are unharmed.", error)
            raise

    def _replace_old_run(self, checkpoint: Checkpoint) -> None:
        """Save the first checkpoint under `--force`, and then delete the old run.

        It is a recovery point, whose files cannot have the names of the old run's. Each stage
        reaches a store before the next begins.
        """
        folder = self._folder
        saved = checkpoint.without_replay().behaviors
        behaviors = {name: replace(each, retired=()) for name, each in saved.items()}
        with folder.write_lock:
            self._checkpoints.save(replace(checkpoint, behaviors=behaviors), (), self._settings)
        folder.store_changes()
        with folder.write_lock:
            self._write("the configuration", folder.configuration, dump(self._shown).encode())
            replacement.conclude(folder)
        folder.store_changes()
        self._replacing = False
        self._under_lock(self._flush)

    def _write_checkpoint(self, checkpoint: Checkpoint, models: Models) -> None:
        folder = self._folder
        set_aside = {  # first, since no later save comes back to these
            name
            for (name, steps), export in models.retired.items()
            if self._export(name, export, folder.numbered_model(name, steps, ""))
        }
        self._checkpoints.save(checkpoint, models.latest.keys(), self._settings)
        for name, export in models.latest.items():
            steps = checkpoint.behaviors[name].steps
            # The numbered files come last, since they say that the export is done.
            self._export(
                name, export, folder.model(name, ""), folder.numbered_model(name, steps, "")
            )
        for name in set_aside:
            folder.delete_model(folder.best_model(name, ""))
        for name, export in models.best.items():
            self._export(name, export, folder.best_model(name, ""))
        self._write_distributions()

    def _write_distributions(self) -> None:
        if self._distributions:
            behaviors = read_distributions(self._folder) | self._distributions
            content = StoredDistributions(behaviors=behaviors).model_dump_json().encode()
            self._write("the distributions", self._folder.distributions, content)
            self._distributions.clear()

    def _export(self, behavior: str, export: Export, *stems: Path) -> bool:
        """Returns whether the model could be made. Its files may have to wait in the backlog."""
        what = f"the model of {behavior}"
        try:
            model = export()
        except Exception as error:
            self._warn(what, error, self._export_cure)
            return False
        for stem in stems:
            for ending, content in model.items():
                self._write(what, stem.with_name(stem.name + ending), content)
        return True

    @property
    def _export_cure(self) -> str:
        return f' The checkpoint is safe; try again with: playfleet export "{self._folder}"'

    def _keep_evidence(self, folder: Path, incident: Incident) -> None:
        evidence = {"message.txt": f"{incident.message}\n".encode(), **incident.evidence}
        for name, content in evidence.items():
            self._write("an incident's evidence", folder / name, content)
        for old in sorted(self._folder.incidents.glob(INCIDENT_FOLDERS))[:-INCIDENTS_KEPT]:
            with suppress(OSError):  # the next incident tries again
                files.delete_folder(old, files.BRIEF_SECONDS)
