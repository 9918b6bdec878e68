"""The run folder's one writer: a thread that does what it is told, in order."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import yaml

from playfleet.core.incident import Incident
from playfleet.core.lease import Episode
from playfleet.runs import events, files
from playfleet.runs.checkpoint import Checkpoint
from playfleet.runs.checkpoints import Checkpoints
from playfleet.runs.folder import INCIDENT_FOLDERS, RunFolder, model_files
from playfleet.runs.names import file_name
from playfleet.runs.periods import Period
from playfleet.runs.sinks import Feeder
from playfleet.runs.summary import INCIDENTS_KEPT, Summary
from playfleet.runs.tables import EPISODES, METRICS, Dataset, WriteOnceDataset
from playfleet.settings.behavior import BehaviorSettings
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

Export = Callable[[], Mapping[str, bytes]]
"""Makes a model's files, by how their names end."""

COMPLAIN_EVERY_SECONDS = 600
STORED_EVENT_BYTES = 2**20  # a store cannot append, so a file that grows is sent whole each time


@dataclass(frozen=True, slots=True)
class Models:
    """The model files that go with a checkpoint, by behavior."""

    latest: dict[str, Export] = field(default_factory=dict)  # these get a numbered checkpoint
    best: dict[str, Export] = field(default_factory=dict)  # only those that have changed
    retired: dict[tuple[str, int], Export] = field(default_factory=dict)  # by step too


class Writer:
    """Only a checkpoint's failure is the caller's business. Any other is a warning."""

    def __init__(
        self,
        folder: RunFolder,
        checkpoints: Checkpoints,
        settings: RunSettings,
        sinks: Sequence[Feeder] = (),
    ) -> None:
        self._folder, self._checkpoints, self._settings = folder, checkpoints, settings
        self._sinks, self._shown = sinks, settings
        dataset = WriteOnceDataset if folder.is_remote else Dataset
        self._episodes = dataset(folder.episodes, EPISODES)
        self._metrics = dataset(folder.metrics, METRICS)
        self._events: dict[str, events.Events] = {}
        self._complained: dict[str, float] = {}
        self._thread = ThreadPoolExecutor(1, "writer")

    def cut(self, steps: Mapping[str, int]) -> None:
        """Take the statistics back to a checkpoint's counts. This comes before any are added."""
        self._soon("the episodes", self._episodes.cut, steps)
        self._soon("the metrics", self._metrics.cut, steps)
        self._soon("TensorBoard events", self._cut_events, steps)

    def configuration(self, behavior: str, settings: BehaviorSettings) -> None:
        """Show a behavior's settings as the game's defaults have completed them."""
        behaviors = self._shown.behaviors | {behavior: settings}
        self._shown = self._shown.model_copy(update={"behaviors": behaviors})
        self.replace_configuration(dump(self._shown).encode())

    def replace_configuration(self, content: bytes) -> None:
        self._soon("the configuration", files.write, self._folder.configuration, content)

    def begin(self, behavior: str, steps: int) -> None:
        self._soon("TensorBoard events", self._open_events, behavior, steps)

    def episodes(
        self,
        behavior: str,
        engine: int,
        episodes: Sequence[Episode],
        score: float | None,
        lessons_done: int,
    ) -> None:
        now, standing = time.time(), (engine, score, lessons_done)
        rows = [
            (behavior, e.step, now, e.total, e.group_total, e.length, e.truncated, *standing)
            for e in episodes
        ]
        self._soon("the episodes", self._episodes.append, rows)

    def periods(self, behavior: str, periods: Sequence[Period]) -> None:
        now = time.time()
        rows = [(behavior, p.step, now, *item) for p in periods for item in p.scalars.items()]
        self._soon("the metrics", self._metrics.append, rows)
        self._soon("TensorBoard events", self._add_events, behavior, periods)
        for sink in self._sinks:
            sink.feed(behavior, periods)

    def incident(self, folder: Path, incident: Incident) -> None:
        self._soon("an incident's evidence", self._keep_evidence, folder, incident)

    def summary(self, summary: Summary) -> None:
        content = summary.model_dump_json(indent=2).encode()
        self._soon("the summary", files.write, self._folder.summary, content)

    def flush(self) -> None:
        self._soon("the episodes", self._episodes.flush)
        self._soon("the metrics", self._metrics.flush)
        self._soon("TensorBoard events", self._each_events, events.Events.flush)

    def checkpoint(self, checkpoint: Checkpoint, models: Models) -> "Future[None]":
        """Write a checkpoint, and then its models."""
        self.flush()
        return self._thread.submit(self._steadily, partial(self._save, checkpoint, models))

    def close(self) -> None:
        self._soon("the episodes", self._episodes.finish)
        self._soon("the metrics", self._metrics.finish)
        self._soon("TensorBoard events", self._each_events, events.Events.close)
        self._thread.shutdown()
        for sink in self._sinks:
            sink.close()

    def _soon(self, what: str, job: Callable[..., object], *arguments: object) -> None:
        self._thread.submit(self._steadily, partial(self._try, what, partial(job, *arguments)))

    def _steadily(self, job: Callable[[], object]) -> None:
        with self._folder.steady:
            job()

    def _try(self, what: str, job: Callable[[], object], cure: str = "") -> bool:
        """Returns whether the job was done."""
        try:
            job()
        except Exception as error:
            now = time.monotonic()
            if now >= self._complained.get(what, now):
                self._complained[what] = now + COMPLAIN_EVERY_SECONDS
                reason = str(error).rstrip(".")
                log.warning("Could not write %s: %s.%s", what, reason, cure, exc_info=error)
            return False
        return True

    def _save(self, checkpoint: Checkpoint, models: Models) -> None:
        folder = self._folder
        set_aside = {  # first, since no later save comes back to these
            name
            for (name, steps), export in models.retired.items()
            if self._export(name, export, folder.numbered_model(name, steps, ""))
        }
        try:
            self._checkpoints.save(checkpoint, models.latest.keys(), self._settings)
        except OSError as error:
            log.warning("Could not write a checkpoint: %s. The earlier ones are unharmed.", error)
            raise
        for name, export in models.latest.items():
            steps = checkpoint.behaviors[name].steps
            # The numbered files come last, since they say that the export is done.
            self._export(
                name, export, folder.model(name, ""), folder.numbered_model(name, steps, "")
            )
        for name in set_aside:
            self._try(f"the best model of {name}", partial(self._delete_best_model, name))
        for name, export in models.best.items():
            self._export(name, export, folder.best_model(name, ""))

    def _export(self, behavior: str, export: Export, *stems: Path) -> bool:
        def write() -> None:
            model = export()
            for stem in stems:
                for ending, content in model.items():
                    files.write(stem.with_name(stem.name + ending), content)

        cure = f' The checkpoint is safe; try again with: playfleet export "{self._folder}"'
        return self._try(f"the model of {behavior}", write, cure)

    def _delete_best_model(self, behavior: str) -> None:
        for path in model_files(self._folder.best_model(behavior, "")):
            files.delete(path)

    def _open_events(self, behavior: str, steps: int) -> None:
        settings = self._shown.behavior(behavior).model_dump(mode="json")
        text = yaml.safe_dump(settings, sort_keys=False)
        size = STORED_EVENT_BYTES if self._folder.is_remote else math.inf
        self._events[behavior] = events.Events(self._folder.behavior(behavior), steps, text, size)

    def _add_events(self, behavior: str, periods: Sequence[Period]) -> None:
        for period in periods if behavior in self._events else ():
            self._events[behavior].add(period)

    def _each_events(self, action: Callable[[events.Events], None]) -> None:
        for open_events in self._events.values():
            action(open_events)

    def _cut_events(self, steps: Mapping[str, int]) -> None:
        self._try("TensorBoard events", partial(self._each_events, events.Events.close))
        self._events.clear()
        by_folder = {file_name(behavior): count for behavior, count in steps.items()}
        for folder in self._folder.behavior_folders():
            events.cut(folder, by_folder.get(folder.name, 0))

    def _keep_evidence(self, folder: Path, incident: Incident) -> None:
        files.write(folder / "message.txt", f"{incident.message}\n".encode())
        for name, content in incident.evidence.items():
            files.write(folder / name, content)
        for old in sorted(self._folder.incidents.glob(INCIDENT_FOLDERS))[:-INCIDENTS_KEPT]:
            files.delete_folder(old)
