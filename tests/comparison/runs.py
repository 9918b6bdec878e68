"""Run folders with known numbers, written by the real writers under a made-up clock."""

from contextlib import closing
from itertools import chain, repeat
from unittest import mock

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary as Values

from playfleet.core.lease import Episode
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.folder import RunFolder
from playfleet.runs.metrics.aggregate import Period
from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet.runs.writer import RunWriter
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings

RETURN = "Environment/Cumulative Reward"
DAWN = 1_700_000_000


def write_run(
    path, returns, seed=0, behavior="Ball", beta=0.01, resume=(0, 0), lessons=0, **summary
):
    """`returns` are scores by step, which takes 10 ms. `resume` is a step and a pause before it."""
    behaviors = {behavior: {"hyperparameters": {"beta": beta}}}
    settings = RunSettings.model_validate({"behaviors": behaviors, "env_settings": {"seed": seed}})
    settings.checkpoint_settings.inference = path.name.endswith("-inference")
    folder, (start, pause) = RunFolder(path), resume
    folder.write(folder.configuration, dump(settings).encode())
    with (
        mock.patch("playfleet.runs.writer.time") as clock,
        mock.patch("playfleet.runs.metrics.tensorboard.time") as event_clock,
        closing(RunWriter(folder, CheckpointStore(folder), settings)) as writer,
    ):
        times = [DAWN + pause + step / 100 for step in (start, start, *returns)]
        clock.time.side_effect = [time for time in times[2:] for _ in range(2)]
        event_clock.time.side_effect = chain(times, repeat(times[-1]))
        writer.truncate({behavior: start})
        writer.begin(behavior, start)
        for step, value in returns.items():
            writer.episodes(behavior, 0, [Episode(step, 0.0, 0.0, 1, False)], value, lessons)
            value = value or 0
            writer.periods(behavior, [Period(step, {RETURN: value, "Self-play/ELO": -value}, {})])
        entries = {behavior: BehaviorSummary(steps=max(returns), max_steps=max(returns))}
        writer.summary(Summary(**{"status": "finished", "behaviors": entries, **summary}))
    return path


def write_mlagents_events(folder, returns, begun, number=0, also=()):
    """As mlagents-learn does: a file for each command, and means at `summary_freq`."""
    folder.mkdir(parents=True, exist_ok=True)
    with mock.patch("time.time", return_value=begun):
        writer = EventsWriter(str(folder / "events"), f".{number}")
    for second, (step, value) in enumerate(returns.items(), 1):
        tags = {RETURN: value, **dict(also)}
        values = Values(value=[Values.Value(tag=t, simple_value=v) for t, v in tags.items()])
        writer.write_event(Event(wall_time=begun + second, step=step, summary=values))
    writer.close()
    return max(folder.iterdir())
