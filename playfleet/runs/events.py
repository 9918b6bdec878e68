"""One behavior's TensorBoard events."""

import math
import struct
import sys
import time
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from playfleet.runs.folder import EVENT_FILES
from playfleet.runs.periods import Period

# tensorboardX imports torch, where it can, only for a type hint. That takes 2 s and 200 MB.
_torch = sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
try:
    from tensorboardX import summary
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary
finally:
    if _torch is None:
        del sys.modules["torch"]

SUFFIX = ".playfleet"  # other programs' event files are never cut


class Events:
    """Steps never fall within a file, so cutting one back is truncating it."""

    def __init__(
        self, folder: Path, start: int, settings: str, file_bytes: float = math.inf
    ) -> None:
        """A file that has reached `file_bytes` is followed by another."""
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._file_bytes = folder, file_bytes
        self._open()
        text = summary.text(
            "Hyperparameters", "".join(f"    {line}" for line in settings.splitlines(True))
        )
        self._write(start, summary=text)
        # A TensorBoard that is already open forgets what it has read from this step on.
        self._write(start + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, period: Period) -> None:
        # tensorboardX's helpers would turn the spaces in ML-Agents' tags into underscores.
        values = [Summary.Value(tag=tag, simple_value=v) for tag, v in period.scalars.items()]
        values += [
            Summary.Value(tag=tag, histo=_histogram(np.array(sample)))
            for tag, sample in period.histograms.items()
        ]
        if self._bytes >= self._file_bytes:
            self.close()
            self._open()
        self._write(period.step, summary=Summary(value=values))

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()

    def _open(self) -> None:
        number = len(list(self._folder.glob(EVENT_FILES)))
        self._writer = EventsWriter(str(self._folder / "events"), f".{number:04}{SUFFIX}")
        self._bytes = 0

    def _write(self, step: int, **content: object) -> None:
        event = Event(wall_time=time.time(), step=step, **content)
        self._writer.write_event(event)
        self._bytes += event.ByteSize()


def _histogram(sample: np.ndarray) -> object:
    edges = np.linspace(sample.min(), sample.max(), min(len(np.unique(sample)), 30) + 1)
    return summary.make_histogram(sample, edges)


def cut(folder: Path, steps: int) -> None:
    """Drop the events past `steps` from our files, and any event that was only half written."""
    for path in folder.glob(EVENT_FILES + SUFFIX):
        with path.open("r+b") as file:
            end, size = 0, path.stat().st_size
            while len(header := file.read(12)) == 12:  # a length and its checksum
                (length,) = struct.unpack_from("<Q", header)
                try:
                    if end + length + 16 > size or Event.FromString(file.read(length)).step > steps:
                        break
                except DecodeError:
                    break
                end = file.seek(end + length + 16)
            if end < size:
                file.truncate(end)
