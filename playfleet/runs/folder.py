"""Where everything lies in a run's folder, and who may write there."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.home import expand_user
from playfleet.runs import files
from playfleet.runs.backlog import Backlog
from playfleet.runs.names import check_run_id, file_name
from playfleet.runs.summary import Summary

BEST = "best"
SWEEP = "sweep.json"  # in a folder whose runs are a sweep's trials
REPLACING = "replacing.json"  # while --force waits for the new run's first checkpoint
EVENT_FILES = "events.out.tfevents.*"
OUR_EVENTS = ".playfleet"  # how their names end; other programs' event files are never cut
CHECKPOINT_FILES = r"\d+\.json|[0-9a-f]{16}\.(pt|replay|opponent|history)"
MODEL_ENDINGS = r"\.onnx|_[a-z]+\.bin"  # a model is one file, or one for each of its networks
INCIDENT_FOLDERS = "[0-9]" * 6 + "*-*_*"
DEAD_HOST_SECONDS = 120  # an NFS server keeps a dead machine's lock for 90


def model_files(stem: Path) -> list[Path]:
    """The files of one model. `stem` is its path without the ending."""
    return [path for path in stem.parent.glob("*") if _is_model_file(path, stem)]


def _is_model_file(path: Path, stem: Path) -> bool:
    names = f"{re.escape(stem.name)}({MODEL_ENDINGS})"
    return path.parent == stem.parent and bool(re.fullmatch(names, path.name))


def _is_a_behaviors(folder: Path) -> bool:
    numbered = rf"{re.escape(folder.name)}-\d+(\.pt|{MODEL_ENDINGS})"
    names = re.compile(
        rf"events\.out\.tfevents\..*|checkpoint\.pt|{numbered}|{BEST}({MODEL_ENDINGS})"
    )
    is_a_nested_run = (folder / "summary.json").exists()
    return not is_a_nested_run and any(names.fullmatch(path.name) for path in folder.glob("*"))


class RunFolder:
    """A run's paths, its lock and its status, on this machine. `RemoteFolder` is one at a URI."""

    is_remote = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.configuration = path / "configuration.yaml"
        self.summary = path / "summary.json"
        self.distributions = path / "distributions.json"
        self.checkpoints = path / "checkpoints"
        self.episodes = path / "episodes"
        self.metrics = path / "metrics"
        self.incidents = path / "incidents"
        self.logs = path / "run_logs"
        self.originals = path / "mlagents"  # what a resume of mlagents-learn's run would replace
        self.earlier = path / "earlier"  # the records that --inference has set aside
        self.replacing = path / REPLACING
        self.stop_request = path / ".stop"
        self._lock = path / ".lock"
        self.write_lock = threading.Lock()  # held while files change that belong together
        self.backlog = Backlog()

    @staticmethod
    def of(results_dir: str, run_id: str) -> "RunFolder":
        """The folder of this run id. Raises UsageError if the id is no folder name."""
        check_run_id(run_id)
        return RunFolder(expand_user(results_dir) / run_id)

    def __str__(self) -> str:
        return str(self.path)

    def show(self, path: Path) -> str:
        """Where the user finds this file of the run."""
        return str(path)

    def behavior(self, name: str) -> Path:
        """The folder with a behavior's numbered checkpoints and events."""
        return self.path / file_name(name)

    def model(self, behavior: str, ending: str = ".onnx") -> Path:
        """The path of a behavior's latest model."""
        return self.path / f"{file_name(behavior)}{ending}"

    def numbered(self, behavior: str, steps: int) -> Path:
        """The path of a behavior's checkpoint at this step."""
        return self.behavior(behavior) / f"{file_name(behavior)}-{steps}.pt"

    def numbered_model(self, behavior: str, steps: int, ending: str = ".onnx") -> Path:
        """The path of a behavior's model at this step."""
        checkpoint = self.numbered(behavior, steps)
        return checkpoint.with_name(checkpoint.stem + ending)

    def best_model(self, behavior: str, ending: str = ".onnx") -> Path:
        """The path of a behavior's best model."""
        return self.behavior(behavior) / f"{BEST}{ending}"

    def has_model(self, behavior: str, steps: int) -> bool:
        """Whether this step's model exists, both as the latest and under its number."""
        places = self.model(behavior, ""), self.numbered_model(behavior, steps, "")
        return all(map(model_files, places))

    def delete_model(self, stem: Path) -> None:
        """Delete a model's files, also those that are still waiting to be written."""
        unwritten = [path for path in self.backlog.unwritten() if _is_model_file(path, stem)]
        for path in (*model_files(stem), *unwritten):
            self.backlog.delete(path)

    def behavior_folders(self) -> list[Path]:
        """The behaviors' folders, whether we made them or mlagents-learn did."""
        return [folder for folder in sorted(self.path.glob("*")) if _is_a_behaviors(folder)]

    def holds_a_run(self) -> bool:
        """Whether a run of ours or of mlagents-learn has written here."""
        return self.summary.exists() or self.checkpoints.exists() or bool(self.behavior_folders())

    def holds_a_sweep(self) -> bool:
        """Whether this is a sweep's folder, whose runs lie below it."""
        return (self.path / SWEEP).exists()

    def refuse_a_sweep(self) -> None:
        """Raise UsageError if this is a sweep's folder. For a command that wants a run."""
        if self.holds_a_sweep():
            raise UsageError(
                f"{self} is a sweep. Name a trial's folder in it, or see them all with: "
                f'playfleet compare "{self}"'
            )

    def fetch(self, path: Path) -> None:
        """Bring one of the run's files to this machine, if it is elsewhere."""

    def read(self, path: Path) -> bytes:
        """Read one of the run's files."""
        self.fetch(path)
        return files.read(path)

    def write(self, path: Path, content: bytes) -> None:
        """Replace one of the run's files."""
        files.write(path, content)

    def read_summary(self) -> Summary | None:
        """The summary as it is on disk, or None if it is missing or damaged."""
        try:
            return Summary.parse(files.read(self.summary), str(self.summary))
        except OSError:
            return None

    def status(self) -> Summary:
        """The summary, corrected if its writer has died."""
        live = self.is_live()  # first: a run writes its last summary before it lets go
        if not (summary := self.read_summary()):
            self.list_remote()
            self.refuse_a_sweep()
            raise UsageError(
                f"{self} has no readable summary.json, so it is no run of playfleet's. "
                "Name a run's folder, or its id with --results-dir."
            )
        if summary.status == "running" and not live:
            summary.status, summary.engines = "failed", []
            cause = "was killed, or cannot reach the store" if self.is_remote else "was killed"
            summary.message = f"Its process {cause}. Repeat its command with --resume."
        return summary

    def ask_to_stop(self) -> None:
        """Ask the command that trains this run to save and end."""
        self.stop_request.touch()

    def is_live(self) -> bool:
        """Whether a command holds the run's lock."""
        return files.is_locked(self._lock)

    @contextmanager
    def locked(self, patient: bool = False) -> Iterator[None]:
        """Hold the run's lock, or raise UsageError. With `patient`, wait out a dead machine's.

        The system frees the lock when the process ends, however it does.
        """
        lock = FileLock(self._lock, timeout=1)
        made = [path for path in (self.path, *self.path.parents) if not os.path.lexists(path)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._outwait_a_dead_host(lock) if patient else lock.acquire()
        except Timeout:
            raise UsageError(
                f"Another command is training in {self.path}. "
                f'Choose another --run-id, or end that one with: playfleet stop "{self.path}"'
            ) from None
        except OSError as error:
            raise UsageError(
                f"The run folder {self.path} cannot be made: {error.strerror}. "
                "Choose another --results-dir or --run-id."
            ) from error
        try:
            files.delete(self.stop_request)
            for draft in (*self.path.glob(files.DRAFTS), *self.path.glob(f"*/{files.DRAFTS}")):
                self.backlog.delete(draft)
            yield
        finally:
            lock.release()
            if made and not self.holds_a_run():  # a refused command leaves nothing behind
                with suppress(OSError):
                    self._lock.unlink(missing_ok=True)
                    for path in made:
                        path.rmdir()

    def _outwait_a_dead_host(self, lock: FileLock) -> None:
        """Wait for the lock while the summary stands still.

        On a shared volume a lock outlives its machine, whereas a live run rewrites its summary.
        """
        before, deadline = self.read_summary(), time.monotonic() + DEAD_HOST_SECONDS
        while not lock.is_locked:
            try:
                lock.acquire()
            except Timeout:
                if not before or self.read_summary() != before or time.monotonic() > deadline:
                    raise

    # What a run that is stored elsewhere needs, in the order of its life.

    def list_remote(self) -> None:
        """Make the store's files known by name. Those that are wanted are then `read`."""

    def list_remote_again(self) -> None:
        """List the store again, for files that another command has saved since."""

    def fetch_records(self) -> None:
        """Download the statistics and logs, for a resume to cut back and add to."""

    def begin(self) -> None:
        """Upload what has changed, and from now on whatever changes."""

    def store_changes(self) -> None:
        """Wait until what has changed is stored, so that no later change can overtake it."""

    def storage_error(self) -> PlayfleetError | None:
        """The reason why nothing more can be uploaded, if there is one."""
        return None

    def sync(self) -> None:
        """Wait until everything is uploaded."""

    def close(self) -> None:
        """Delete the local working copy, if there is one."""
