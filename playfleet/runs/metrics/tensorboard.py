"""One behavior's TensorBoard events."""

import math
import socket
import struct
import time
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from playfleet.core.imports import not_importing
from playfleet.runs import files
from playfleet.runs.folder import EVENT_FILES, OUR_EVENTS
from playfleet.runs.metrics.aggregate import Period

# tensorboardX imports torch, where it can, only for a type hint. That takes 2 s and 200 MB.
with not_importing("torch"):
    from tensorboardX import summary
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import masked_crc32c


class Events:
    """Writes one behavior's TensorBoard events, each whole or not at all.

    TensorBoard reads nothing past a torn event, which is what tensorboardX's own writer leaves on a
    full disk. Steps never fall within a file, so cutting one back is truncating it.
    """

    def __init__(
        self, folder: Path, start: int, settings: str, file_bytes: float = math.inf
    ) -> None:
        """A file that has reached `file_bytes` is followed by another."""
        self._folder, self._file_bytes = folder, file_bytes
        self._path: Path | None = None
        self._unwritten: list[Event] = []
        text = summary.text(
            "Hyperparameters", "".join(f"    {line}" for line in settings.splitlines(True))
        )
        self._add(start, summary=text)
        # A TensorBoard that is already open forgets what it has read from this step on.
        self._add(start + 1, session_log=SessionLog(status=SessionLog.START))

    def add(self, period: Period) -> None:
        """Add a period's scalars and histograms."""
        # tensorboardX's helpers would turn the spaces in ML-Agents' tags into underscores.
        values = [Summary.Value(tag=tag, simple_value=v) for tag, v in period.scalars.items()]
        values += [
            Summary.Value(tag=tag, histo=_histogram(np.array(sample)))
            for tag, sample in period.histograms.items()
        ]
        self._add(period.step, summary=Summary(value=values))

    def forget_after(self, steps: int) -> None:
        """Drop the unwritten events past this step."""
        self._unwritten = [event for event in self._unwritten if event.step <= steps]

    def flush(self) -> None:
        """Append the unwritten events. Raises OSError, and then keeps them."""
        if self._unwritten:
            files.append(self._open_file(), b"".join(map(_record, self._unwritten)))
            self._unwritten = []

    def _open_file(self) -> Path:
        path = self._path
        if not (path and path.exists() and path.stat().st_size < self._file_bytes):
            number = len(list(self._folder.glob(EVENT_FILES)))
            name = f"{int(time.time())}.{socket.gethostname()}.{number:04}{OUR_EVENTS}"
            path = self._folder / EVENT_FILES.replace("*", name)
            files.write(path, _record(Event(wall_time=time.time(), file_version="brain.Event:2")))
            self._path = path
        return path

    def _add(self, step: int, **content: object) -> None:
        self._unwritten.append(Event(wall_time=time.time(), step=step, **content))


def _record(event: Event) -> bytes:
    """A TFRecord: the length and the event, each followed by its checksum."""
    body = event.SerializeToString()
    parts = struct.pack("<Q", len(body)), body
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _histogram(sample: np.ndarray) -> object:
    edges = np.linspace(sample.min(), sample.max(), min(len(np.unique(sample)), 30) + 1)
    return summary.make_histogram(sample, edges)


def truncate(folder: Path, steps: int) -> None:
    """Drop the events past `steps` from our files, and any event that was only half written."""
    for path in folder.glob(EVENT_FILES + OUR_EVENTS):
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
