"""Unity's .demo recordings, as steps."""

from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from playfleet.core.arrays import Bools, Floats, Ints
from playfleet.core.engine import BadMessage
from playfleet.core.errors import UsageError
from playfleet.core.fragment import Demonstration, End, Fragment
from playfleet.core.home import typed_path
from playfleet.engines.protos import Proto
from playfleet.engines.unity.behavior import Behavior
from playfleet.engines.unity.messages import Brain, DemoHeader, DemoRecord

LARGEST_FILE = 1 << 30
MOST_RECORDS = 1 << 21

_BRAIN_OFFSET = 33
_UNKNOWN_PACKAGE = ()  # reads as the oldest: images of floats are taken to be channels last


def read_demonstrations(path: str) -> list[Demonstration]:
    """One for the file, or for each .demo file in the folder."""
    location = typed_path(path)
    try:
        files = [location]
        if location.is_dir():
            files = sorted(f for f in location.iterdir() if f.suffix.lower() == ".demo")
        if not files:
            raise UsageError(f"The folder {path} holds no .demo file. Check demo_path.")
        return [_read_file(file) for file in files]
    except OSError as error:
        raise UsageError(
            f"The demonstration {error.filename} cannot be read: {error.strerror}. Check demo_path."
        ) from None


def read_records(data: bytes) -> tuple[Behavior, list[Proto]]:
    """Raises BadMessage or DecodeError."""
    if data.startswith(b"version https://git-lfs"):
        raise BadMessage("only a Git LFS pointer, which `git lfs pull` replaces.")
    header = DemoHeader.FromString(next(_delimited(data[:_BRAIN_OFFSET], 0), b""))
    if header.version not in (0, 1) or not 0 <= header.records <= MOST_RECORDS:
        raise BadMessage(
            f"{header.records:,} records of format {header.version}, and playfleet reads up to "
            f"{MOST_RECORDS:,} of formats 0 and 1."
        )
    chunks = _delimited(data, _BRAIN_OFFSET)
    brain = Brain.FromString(next(chunks, b""))
    # A recording that was never closed counts no records, and is read as far as it goes.
    records = [DemoRecord.FromString(c) for c in islice(chunks, header.records or MOST_RECORDS)]
    if not records or not brain.key:
        raise BadMessage("no recording.")
    if len(records) < header.records:
        raise BadMessage(f"only {len(records):,} of its {header.records:,} records.")
    return Behavior(brain, records[0].agent, _UNKNOWN_PACKAGE), records


def _read_file(file: Path) -> Demonstration:
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise BadMessage(f"over the limit of {LARGEST_FILE:,} bytes.")
        with file.open("rb") as stream:
            behavior, records = read_records(stream.read(file.stat().st_size))
        return Demonstration(str(file), behavior.spec, _steps(behavior, records))
    except (BadMessage, DecodeError) as error:
        fault = error if isinstance(error, BadMessage) else "bytes that are no Unity recording."
        raise UsageError(
            f"The demonstration {file} holds {fault} Copy or record it again."
        ) from None


def _delimited(data: bytes, position: int) -> Iterator[bytes]:
    """Messages that each follow their length, a varint, up to the first that is not whole."""
    while position < len(data):
        length = 0
        for shift, byte in enumerate(data[position : position + 5]):
            length |= (byte & 0x7F) << 7 * shift
            position += 1
            if byte < 0x80:
                break
        position += length
        if not length or position > len(data):
            return
        yield data[position - length : position]


def _steps(behavior: Behavior, records: list[Proto]) -> Fragment:
    """A record's action and reward are those that led to it, so a step takes the next record's."""
    rows = [
        row
        for row, (record, following) in enumerate(pairwise(records))
        if not record.agent.done and _action(following)  # old files can end on one with none
    ]
    if not rows:
        raise BadMessage("no whole step.")
    agents = [records[row].agent for row in rows]
    following = [records[row + 1].agent for row in rows]
    ends = np.array([_end(agent) for agent in following], np.uint8)
    ends[(ends == End.NONE) & (np.diff(rows, append=-1) != 1)] = End.OPEN
    last_rows = np.flatnonzero(ends)
    successors = [following[row] for row in last_rows]
    streams = np.searchsorted(last_rows, np.arange(len(rows)))
    continuous, discrete = _actions(behavior, [_action(records[row + 1]) for row in rows])
    for agent in successors:
        agent.forbidden = b"" if agent.done else agent.forbidden  # an end's mask is stale
    zeros = np.zeros(len(rows), np.int64)
    steps = Fragment(
        observations=behavior.observations(agents),
        successors=behavior.observations(successors),
        continuous=continuous,
        discrete=discrete,
        log_probs=np.zeros((len(rows), behavior.spec.actions.heads), np.float32),
        allowed=_allowed(behavior, agents),
        successor_allowed=_allowed(behavior, successors),
        memory=np.zeros((len(rows), 0), np.float32),
        rewards=np.array([agent.reward for agent in following], np.float32),
        group_rewards=np.array([agent.group_reward for agent in following], np.float32),
        ends=ends,
        streams=streams,
        ages=np.arange(len(rows)) - np.append(0, last_rows + 1)[streams],
        exchanges=np.array(rows, np.int64),
        teams=zeros + behavior.team,
        groups=zeros,
        versions=zeros,
    )
    numbers = [
        *steps.observations,
        *steps.successors,
        continuous,
        steps.rewards,
        steps.group_rewards,
    ]
    if not all(np.isfinite(values).all() for values in numbers):
        raise BadMessage("numbers that are NaN or infinite.")
    return steps


def _end(agent: Proto) -> End:
    if not agent.done:
        return End.NONE
    return End.TRUNCATED if agent.truncated else End.TERMINATED


def _allowed(behavior: Behavior, agents: list[Proto]) -> Bools:
    choices = sum(behavior.spec.actions.branches)
    allowed = behavior.allowed(agents) if choices else None
    return np.ones((len(agents), choices), np.bool_) if allowed is None else allowed


def _action(record: Proto) -> list[float]:
    return [*record.action.continuous, *record.action.discrete] or list(record.action.old)


def _actions(behavior: Behavior, rows: list[list[float]]) -> tuple[Floats, Ints]:
    spec = behavior.spec.actions
    if any(len(row) != spec.heads for row in rows):
        raise BadMessage(f"an action that does not fit {behavior.spec.describe()}.")
    continuous, discrete = np.hsplit(np.array(rows, np.float32), [spec.continuous])
    if not ((discrete >= 0) & (discrete < np.array(spec.branches))).all():
        raise BadMessage(f"a discrete action outside the branches {list(spec.branches)}.")
    return continuous.copy(), discrete.astype(np.int64)
