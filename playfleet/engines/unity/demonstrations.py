"""Reads Unity's .demo recordings as steps. Whatever is unusable is left out, with a warning."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from playfleet.core.arrays import Bools, Floats, Observations
from playfleet.core.engine import BadMessage
from playfleet.core.errors import UsageError
from playfleet.core.fragment import Demonstration, End, Fragment
from playfleet.core.home import expand_user
from playfleet.core.specs import ActionSpec, BehaviorSpec
from playfleet.engines.notices import Notices
from playfleet.engines.support.protos import Proto
from playfleet.engines.unity.behavior import UnityBehavior
from playfleet.engines.unity.messages import Brain, DemoHeader, DemoRecord, version
from playfleet.engines.unity.sensors import LAST_WITH_WRONG_IMAGE_ORDER

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 30
MAX_RECORDS = 1 << 21

_BRAIN_OFFSET = 33
_UNKNOWN_PACKAGE = ""  # reads as the oldest: images of floats are taken to be channels last
_DECODE_BATCH = 256
_FAULTS = "NaN, an action outside the branches or of another size, or a damaged observation"

Notify = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Recording(Demonstration):
    """A .demo file. It names no package, so its images' float order is taken to be the game's."""

    reordered: tuple[int, ...]  # the sensors that were read as channels last, against their shape

    def steps_for(self, game: BehaviorSpec) -> Fragment:
        """Return the steps, with float images in the order that the game's package writes."""
        if version(game.plugin) <= LAST_WITH_WRONG_IMAGE_ORDER:
            return self.steps

        def as_written(observations: Observations) -> Observations:
            return [
                images.transpose(0, 2, 3, 1).reshape(images.shape)
                if i in self.reordered
                else images
                for i, images in enumerate(observations)
            ]

        observations, successors = map(
            as_written, (self.steps.observations, self.steps.bootstrap_observations)
        )
        return replace(self.steps, observations=observations, bootstrap_observations=successors)


def read_demonstrations(path: str) -> list[Demonstration]:
    """Read a file, or each usable .demo file in a folder. Raises UsageError if none is."""
    location = expand_user(path)
    try:
        files = [location]
        if location.is_dir():
            files = sorted(f for f in location.iterdir() if f.suffix.lower() == ".demo")
    except OSError as error:
        raise _unreadable(location, error) from None
    if not files:
        raise UsageError(f"The folder {path} holds no .demo file. Check demo_path.")
    recordings: list[Demonstration] = []
    faults = []
    for file in files:
        try:
            recordings.append(_read_file(file))
        except UsageError as error:
            faults.append(str(error))
    if not recordings:
        others = " The others are unusable too." if len(faults) > 3 else ""
        raise UsageError(" ".join(faults[:3]) + others)
    for fault in faults:
        log.warning("%s Training goes on without it.", fault)
    return recordings


def read_records(data: bytes, notify: Notify = log.warning) -> tuple[UnityBehavior, list[Proto]]:
    """Parse a file into its behavior and its records. Raises BadMessage or DecodeError.

    A record that cannot be parsed is returned as an empty one.
    """
    if data.startswith(b"version https://git-lfs"):
        raise BadMessage("only a Git LFS pointer, which `git lfs pull` replaces.")
    header = DemoHeader.FromString(next(_delimited(data[:_BRAIN_OFFSET], 0), b""))
    if header.version not in (0, 1) or not 0 <= header.records <= MAX_RECORDS:
        raise BadMessage(
            f"{header.records:,} records of format {header.version}, and playfleet reads up to "
            f"{MAX_RECORDS:,} of formats 0 and 1."
        )
    chunks = _delimited(data, _BRAIN_OFFSET)
    brain = Brain.FromString(next(chunks, b""))
    # A recording that was never closed counts no records, and is read as far as it goes.
    records = list(map(_record, islice(chunks, header.records or MAX_RECORDS)))
    agents = [record.agent for record in records if record.agent.observations]
    if not agents:
        raise BadMessage("no recording.")
    if len(records) < header.records:
        notify(f"It is cut short, after {len(records):,} of its {header.records:,} records.")
    behavior = UnityBehavior(brain, _typical(agents[:_DECODE_BATCH]), _UNKNOWN_PACKAGE, notify)
    return behavior, records


def _read_file(file: Path) -> Recording:
    warnings = Notices()
    try:
        if (size := file.stat().st_size) > MAX_FILE_BYTES:
            raise BadMessage(f"over the limit of {MAX_FILE_BYTES:,} bytes.")
        with file.open("rb") as stream:
            behavior, records = read_records(stream.read(size), warnings.add)
        steps = _steps(behavior, records, warnings.add)
    except OSError as error:
        raise _unreadable(file, error) from None
    except (BadMessage, DecodeError) as error:
        fault = error if isinstance(error, BadMessage) else "bytes that are no Unity recording."
        raise UsageError(
            f"The demonstration {file} holds {fault} Copy or record it again."
        ) from None
    if summary := " ".join(warnings.take()):
        log.warning("The demonstration %s gives %s steps. %s", file, f"{len(steps):,}", summary)
    return Recording(str(file), behavior.spec, steps, tuple(behavior.reordered))


def _unreadable(path: Path, error: OSError) -> UsageError:
    return UsageError(
        f"The demonstration {path} cannot be read: {error.strerror}. Check demo_path."
    )


def _record(chunk: bytes) -> Proto:
    try:
        return DemoRecord.FromString(chunk)
    except DecodeError:
        return DemoRecord()


def _typical(agents: list[Proto]) -> Proto:
    """Return the first agent with the commonest sensor shapes. The very first may be odd."""
    shapes = [tuple(tuple(each.shape) for each in agent.observations) for agent in agents]
    return agents[shapes.index(Counter(shapes).most_common(1)[0][0])]


def _delimited(data: bytes, position: int) -> Iterator[bytes]:
    """Yield messages that are prefixed by a varint length, up to the first incomplete one."""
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


def _steps(behavior: UnityBehavior, records: list[Proto], notify: Notify) -> Fragment:
    """Pair each observation with the next record's action and reward, which followed from it."""
    spec, agents = behavior.spec.actions, [record.agent for record in records]
    observations, valid = _observations(behavior, agents)
    rewards = np.array([(agent.reward, agent.group_reward) for agent in agents], np.float32)
    chosen = [_action(record, spec) for record in records]
    blank = [np.nan] * spec.heads
    actions = np.array([each if len(each) == spec.heads else blank for each in chosen], np.float32)
    continuous, discrete = np.hsplit(actions, [spec.continuous])

    in_range = ((discrete >= 0) & (discrete < np.array(spec.branches))).all(axis=1)
    reached = valid & in_range & _finite(continuous) & _finite(rewards)
    begun = np.array([not agent.done for agent in agents[:-1]], np.bool_)
    begun[-1:] &= bool(chosen[-1])  # old files can end on a record with no action
    rows = np.flatnonzero(begun & valid[:-1] & reached[1:])
    if not len(rows):
        raise BadMessage(f"no whole step without {_FAULTS}." if begun.any() else "no whole step.")
    if dropped := begun.sum() - len(rows):
        notify(f"{dropped:,} more are left out, for {_FAULTS}.")

    ends = np.array([_end(agents[row + 1]) for row in rows], np.uint8)
    ends[(ends == End.NONE) & (np.diff(rows, append=-1) != 1)] = End.OPEN
    last_rows = np.flatnonzero(ends)
    successors = rows[last_rows] + 1
    streams = np.searchsorted(last_rows, np.arange(len(rows)))
    allowed, zeros = _allowed(behavior, agents), np.zeros(len(rows), np.int64)
    return Fragment(
        observations=[values[rows] for values in observations],
        bootstrap_observations=[values[successors] for values in observations],
        continuous=continuous[rows + 1],
        discrete=discrete[rows + 1].astype(np.int64),
        log_probs=np.zeros((len(rows), spec.heads), np.float32),
        action_mask=allowed[rows],
        bootstrap_action_mask=allowed[successors],
        memory=np.zeros((len(rows), 0), np.float32),
        rewards=rewards[rows + 1, 0],
        group_rewards=rewards[rows + 1, 1],
        ends=ends,
        streams=streams,
        timesteps=np.arange(len(rows)) - np.append(0, last_rows + 1)[streams],
        exchanges=rows.astype(np.int64),
        teams=zeros + behavior.team,
        groups=zeros,
        versions=zeros,
    )


def _end(agent: Proto) -> End:
    if not agent.done:
        return End.NONE
    return End.TRUNCATED if agent.truncated else End.TERMINATED


def _observations(behavior: UnityBehavior, agents: list[Proto]) -> tuple[Observations, Bools]:
    """Decode every record's observations, and mark those that are complete and finite."""
    behavior.check_size(len(agents))
    columns: Observations = [
        np.zeros((len(agents), *sensor.shape), sensor.dtype) for sensor in behavior.spec.sensors
    ]
    valid = np.zeros(len(agents), np.bool_)

    def decode(start: int, count: int) -> None:
        rows = slice(start, start + count)
        try:
            decoded = behavior.observations(agents[rows])
        except BadMessage:
            for row in range(len(agents))[rows] if count > 1 else ():
                decode(row, 1)
            return
        valid[rows] = np.all([_finite(values) for values in decoded], axis=0)
        for column, values in zip(columns, decoded, strict=True):
            column[rows] = values

    for start in range(0, len(agents), _DECODE_BATCH):
        decode(start, _DECODE_BATCH)
    return columns, valid


def _finite(values: Floats) -> Bools:
    """Return, for each row, whether all its values are finite."""
    return np.asarray(np.isfinite(values).all(axis=tuple(range(1, values.ndim))))


def _allowed(behavior: UnityBehavior, agents: list[Proto]) -> Bools:
    for agent in agents:
        agent.forbidden = b"" if agent.done else agent.forbidden  # an end's mask is stale
    choices = sum(behavior.spec.actions.branches)
    allowed = behavior.allowed(agents) if choices else None
    return np.ones((len(agents), choices), np.bool_) if allowed is None else allowed


def _action(record: Proto, spec: ActionSpec) -> list[float]:
    """Return a record's action. As in ML-Agents, a kind that the behavior lacks is ignored."""
    continuous = record.action.continuous if spec.continuous else ()
    discrete = record.action.discrete if spec.branches else ()
    return [*continuous, *discrete] or list(record.action.old)
