"""The action log, `replay.bin`: every answer that a game has been sent since its launch.

The file is a line of JSON, and then one entry for each answer: `_ENTRY`, the JSON of any new
parameters, and for each behavior `_SHAPE`, float32 continuous and int32 discrete actions.
"""

import io
import json
import struct
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from playfleet.core.engine import Actions, Answer, Exchange, Parameters, Sampler
from playfleet.core.errors import UsageError
from playfleet.core.incident import Kind
from playfleet.engines.launch import Launch
from playfleet.settings.schema import RunSettings

FILE_NAME = "replay.bin"
FORMAT_VERSION = 1
MAX_BYTES = 32 << 20

_PACK_BATCH = 16  # answers encoded together; one at a time costs three times as much
_ENTRY = struct.Struct("<I?HI")  # the exchange's checksum, reset, behaviors, parameters' length
_SHAPE = struct.Struct("<III")  # agents, continuous actions, branches
# The behaviors' settings are among them, because self_play divides a PettingZoo game's agents.
_LAUNCH_SETTINGS = {
    *("env_settings", "engine_settings", "fleet_settings"),
    *("behaviors", "default_settings"),
}


def checksum(exchange: Exchange) -> int:
    """Return a CRC of the observations and rewards, by which a replay notices divergence.

    Agent ids are left out, because the Editor does not restart them at each Play.
    """
    value = 0
    for reports in exchange.reports:
        value = zlib.crc32(reports.rewards.tobytes(), value)
        for observations in reports.observations:
            value = zlib.crc32(observations.tobytes(), value)
    return value


class ActionLogWriter:
    """Writes an action log to a nameless temporary file, so a long game costs no memory."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._lock = threading.Lock()
        self._unpacked: list[tuple[Exchange, Answer]] = []
        self._pending = bytearray()
        self._file: IO[bytes] | None = None
        self._spooled = 0
        self._answers = self._kept = 0
        self._is_full = False

    def add(self, exchange: Exchange, answer: Answer) -> None:
        """Append an answer, with the exchange that it answers. Any thread may call this."""
        with self._lock:
            self._unpacked.append((exchange, answer))
            if len(self._unpacked) == _PACK_BATCH:
                self._pack()

    def contents(self, kind: Kind, message: str) -> bytes:
        """Return the whole file, with a header that describes this fault."""
        launch = self._launch
        with self._lock:
            self._pack()
            body = bytes(self._pending)
            if self._file is not None:
                self._file.seek(0)
                body = self._file.read()[: self._spooled] + body
            header = {
                "format_version": FORMAT_VERSION,
                "kind": kind.value,
                "message": message,
                "settings": launch.settings.model_dump(mode="json", include=_LAUNCH_SETTINGS),
                "index": launch.index,
                "seed": launch.seed,
                "parameters": _parameters_to_json(launch.parameters),
                "answers": self._answers,
                "kept": self._kept,
                "crc32": zlib.crc32(body),
            }
        return json.dumps(header).encode() + b"\n" + body

    def close(self) -> None:
        """Stop logging, and delete the temporary file."""
        with self._lock:
            self._is_full = True
            if self._file is not None:
                self._file.close()
                self._file = None

    def _pack(self) -> None:
        self._answers += len(self._unpacked)
        for exchange, answer in self._unpacked:
            if not self._is_full:
                self._pending += _entry(exchange, answer)
                self._kept += 1
                self._is_full = self._spooled + len(self._pending) >= MAX_BYTES
                if len(self._pending) >= 1 << 16:
                    self._spool()
        self._unpacked.clear()

    def _spool(self) -> None:
        written = 0
        with suppress(OSError):
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            written = self._file.write(self._pending)
        if written == len(self._pending):
            self._spooled += written
            self._pending.clear()
        else:
            self._is_full = True  # a full disk ends the log, not the run


@dataclass(frozen=True, slots=True)
class ActionLogEntry:
    """One logged answer."""

    checksum: int  # of the exchange that was answered
    answer: Answer


@dataclass(frozen=True, slots=True)
class ActionLog:
    """An action log as read from an incident: the fault, the launch, and the answers."""

    kind: Kind
    message: str
    settings: RunSettings
    index: int
    seed: int
    parameters: Parameters  # at the start
    answers: int  # how many the game had been given when it failed
    kept: int  # how many of those are in the log
    body: bytes

    @property
    def is_truncated(self) -> bool:
        """Whether the size limit or a full disk ended the log before the fault."""
        return self.kept < self.answers

    def entries(self) -> Iterator[ActionLogEntry]:
        """Decode the answers in the order in which they were sent."""
        stream = io.BytesIO(self.body)
        while head := stream.read(_ENTRY.size):
            expected, reset, behaviors, length = _ENTRY.unpack(head)
            parameters = _parameters_from_json(json.loads(stream.read(length))) if length else None
            actions = [_read_actions(stream) for _ in range(behaviors)]
            yield ActionLogEntry(expected, Answer(actions, parameters, reset))


def read_action_log(incident_dir: Path) -> ActionLog:
    """Read the action log in an incident's folder. Raises UsageError."""
    path = incident_dir / FILE_NAME
    try:
        with path.open("rb") as file:
            header, body = json.loads(file.readline(MAX_BYTES)), file.read(2 * MAX_BYTES)
        if header["format_version"] != FORMAT_VERSION:
            raise UsageError(
                f"{path} has format {header['format_version']}, and this playfleet reads "
                f"{FORMAT_VERSION}. Replay it with the playfleet that wrote it."
            )
        if zlib.crc32(body) != header["crc32"]:
            raise ValueError
        return ActionLog(
            Kind(header["kind"]),
            header["message"],
            RunSettings.model_validate(header["settings"]),
            header["index"],
            header["seed"],
            _parameters_from_json(header["parameters"]),
            header["answers"],
            header["kept"],
            body,
        )
    except OSError as error:
        raise UsageError(
            f"{path} cannot be read: {error.strerror}. Name the folder, in a run's incidents/, of "
            "a game that crashed or hung."
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise UsageError(f"{path} is damaged. Copy it again, or replay another incident.") from None


def _read_actions(stream: io.BytesIO) -> Actions:
    agents, size, branches = _SHAPE.unpack(stream.read(_SHAPE.size))
    continuous = np.frombuffer(stream.read(4 * agents * size), "<f4")
    discrete = np.frombuffer(stream.read(4 * agents * branches), "<i4").astype(np.int64)
    return Actions(continuous.reshape(agents, size), discrete.reshape(agents, branches))


def _parameters_from_json(plain: dict[str, Any]) -> Parameters:
    return {
        name: Sampler(value["kind"], tuple(value["values"]), value["seed"])
        if isinstance(value, dict)
        else float(value)
        for name, value in plain.items()
    }


def _parameters_to_json(parameters: Parameters) -> dict[str, Any]:
    return {
        name: asdict(value) if isinstance(value, Sampler) else float(value)
        for name, value in parameters.items()
    }


def _entry(exchange: Exchange, answer: Answer) -> bytes:
    changed = (
        b""
        if answer.parameters is None
        else json.dumps(_parameters_to_json(answer.parameters)).encode()
    )
    parts = [
        _ENTRY.pack(checksum(exchange), answer.reset, len(answer.actions), len(changed)),
        changed,
    ]
    for actions in answer.actions:
        parts += (
            _SHAPE.pack(*actions.continuous.shape, actions.discrete.shape[1]),
            actions.continuous.astype("<f4", copy=False).tobytes(),
            actions.discrete.astype("<i4").tobytes(),
        )
    return b"".join(parts)
