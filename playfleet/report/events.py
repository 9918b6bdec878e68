"""What happened to a behavior during its run, by step. Each is marked in the charts."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from playfleet.core.tags import LESSON
from playfleet.report.records import BehaviorRecords, RunRecords

RESUME, CHANGE, NEW_LESSON = "Resume", "Changed settings", "Lesson"
INCIDENT, FINDING = "Incident", "Finding"


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that may explain a turn in the curves."""

    step: int
    kind: str
    text: str


def events_of(run: RunRecords, behavior: BehaviorRecords) -> list[Event]:
    """List the resumes, changed settings, lessons, incidents and findings, by step."""
    findings = [f for f in run.summary.findings if f.behavior == behavior.name]
    steps = _steps_at([incident.time for incident in run.summary.incidents], behavior)
    events = [
        *_resumes(run, behavior),
        *_lessons(run, behavior),
        *(
            Event(step, INCIDENT, incident.message)
            for step, incident in zip(steps, run.summary.incidents, strict=True)
        ),
        *(Event(each.step, FINDING, each.kind.replace("_", " ").capitalize()) for each in findings),
    ]
    return sorted(events, key=lambda event: event.step)


def _resumes(run: RunRecords, behavior: BehaviorRecords) -> Iterator[Event]:
    """Yield the recorded resumes. Those of an older run are known only from its event files."""
    recorded = run.summary.resumes
    first = min((resume.time for resume in recorded), default=np.inf)
    for start in behavior.scalars.starts[1:]:
        points = (point for each in behavior.scalars.points.values() for point in each)
        if start < first and (step := max((s for s, time, _ in points if time < start), default=0)):
            yield Event(step, RESUME, "Training went on from a checkpoint.")
    for resume in recorded:
        step = resume.steps.get(behavior.name, 0)
        if 0 < step < behavior.summary.steps:
            yield Event(step, RESUME, "The run was resumed.")
            yield from (Event(step, CHANGE, change) for change in resume.changes)


def _lessons(run: RunRecords, behavior: BehaviorRecords) -> Iterator[Event]:
    """Yield each new lesson, at the end of the first summary period that had it."""
    settings = run.history.settings
    parameters = (settings and settings.environment_parameters) or {}
    for tag, points in behavior.scalars.points.items():
        if not tag.startswith(LESSON):
            continue
        parameter = tag.removeprefix(LESSON)
        lessons = parameters[parameter].curriculum if parameter in parameters else []
        for (_, _, before), (step, _, value) in pairwise([(0, 0.0, 0.0), *points]):
            if (number := int(value)) != int(before):
                name = f" ({lessons[number].name})" if number < len(lessons) else ""
                yield Event(step, NEW_LESSON, f"{parameter} is in lesson {number}{name}.")


def _steps_at(times: list[float], behavior: BehaviorRecords) -> list[int]:
    """Tell the behavior's step at each of these times, from the points around it."""
    known = {(time, step) for each in behavior.scalars.points.values() for step, time, _ in each}
    known |= {(start, 0) for start in behavior.scalars.starts[:1]}
    if behavior.score:
        known |= set(zip(behavior.score.times, behavior.score.steps, strict=True))
    when, steps = np.array(sorted(known) or [(0, 0)]).T
    return [round(step) for step in np.interp(times, when, steps)]
