"""Where everything lies in a run's folder, and who may write there."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from playfleet.core.errors import UsageError
from playfleet.runs import files
from playfleet.runs.names import check_run_id, file_name

EVENT_FILES = "events.out.tfevents.*"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.configuration = path / "configuration.yaml"
        self.summary = path / "summary.json"
        self.checkpoints = path / "checkpoints"
        self.episodes = path / "episodes"
        self.metrics = path / "metrics"
        self.incidents = path / "incidents"
        self.logs = path / "run_logs"
        self.originals = path / "mlagents"  # what a resume of mlagents-learn's run would replace
        self.stop_request = path / ".stop"
        self._lock = path / ".lock"

    @classmethod
    def of(cls, results_dir: str, run_id: str) -> "RunFolder":
        check_run_id(run_id)
        return cls(Path(results_dir).expanduser() / run_id)

    def behavior(self, name: str) -> Path:
        return self.path / file_name(name)

    def model(self, behavior: str) -> Path:
        return self.path / f"{file_name(behavior)}.onnx"

    def numbered(self, behavior: str, steps: int) -> Path:
        return self.behavior(behavior) / f"{file_name(behavior)}-{steps}.pt"

    def behavior_folders(self) -> list[Path]:
        """Those that we made, or that mlagents-learn did."""
        return [
            folder
            for folder in sorted(self.path.glob("*"))
            if any(folder.glob(EVENT_FILES)) or (folder / "checkpoint.pt").is_file()
        ]

    def holds_a_run(self) -> bool:
        return self.summary.exists() or self.checkpoints.exists() or bool(self.behavior_folders())

    def is_live(self) -> bool:
        if not self._lock.exists():
            return False
        try:
            with FileLock(self._lock, timeout=0):
                return False
        except Timeout:
            return True

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Be the one writer. The system frees the lock when the process ends, however it does."""
        lock = FileLock(self._lock, timeout=1)
        made = [path for path in (self.path, *self.path.parents) if not os.path.lexists(path)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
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
            for leftover in (self.stop_request, *self.path.glob(f"*/{files.DRAFTS}")):
                files.delete(leftover)
            yield
        finally:
            lock.release()
            if made and not self.holds_a_run():  # a refused command leaves nothing behind
                with suppress(OSError):
                    self._lock.unlink(missing_ok=True)
                    for path in made:
                        path.rmdir()

    def clear(self) -> None:
        """Delete the run, and nothing else: the folder may also hold notes, or nested runs."""
        for folder in (self.checkpoints, self.episodes, self.metrics, self.incidents, self.logs):
            if folder.exists():
                shutil.rmtree(folder)
        for folder in self.behavior_folders():
            for path in list(folder.iterdir()):
                numbered = path.name.startswith(f"{folder.name}-") and path.suffix in (
                    ".pt",
                    ".onnx",
                )
                if numbered or path.match(EVENT_FILES) or path.name == "checkpoint.pt":
                    files.delete(path)
            files.delete(self.path / f"{folder.name}.onnx")
            with suppress(OSError):
                folder.rmdir()
        files.delete(self.summary)
