"""A behavior's charts: one for its score and for each scalar, with its events marked."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from playfleet.comparison.page import Figure, Trace, escape, line
from playfleet.comparison.statistics import Floats
from playfleet.core import tags
from playfleet.report import events
from playfleet.report.events import Event
from playfleet.report.records import BehaviorRecords
from playfleet.runs.summary import BehaviorSummary

MAX_POINTS = 300  # in a line, however long the run
MAX_HOVER_LINES = 8
COLOR = "#1f77b4"

MARKS = {  # each kind's color, Plotly's symbol, and the same symbol as text
    events.RESUME: ("#666666", "triangle-right", "▶"),
    events.CHANGE: ("#9467bd", "diamond", "◆"),
    events.NEW_LESSON: ("#2ca02c", "triangle-up", "▲"),
    events.INCIDENT: ("#d62728", "x", "✖"),
    events.FINDING: ("#e07b00", "circle", "●"),
}

RESULTS, GAME, LOSSES, LEARNING = "Results", "The game's statistics", "Losses", "Learning"
OTHERS = "Other figures"

# The tags that are shown first, in this order, with their sections and what they mean.
_EXPLAINED = {
    tags.RETURN: (RESULTS, "The mean return of the episodes that ended in each period."),
    tags.GROUP_RETURN: (RESULTS, "The same, of the rewards that a team shares."),
    tags.SUCCESS: (RESULTS, "The share of episodes that the game calls a success."),
    tags.ELO: (RESULTS, "The rating against earlier versions of itself."),
    "Environment/Episode Length": (RESULTS, "The mean number of steps in an episode."),
    "Environment/Truncated Episodes": (RESULTS, "The share of episodes cut by a time limit."),
    "Policy/Entropy": (LEARNING, "How random the actions are. It should fall slowly."),
    "Policy/Action Deviation": (LEARNING, "The noise in continuous actions."),
    "Policy/Approximate KL": (LEARNING, "How far an update moves the policy."),
    "Policy/Clip Fraction": (LEARNING, "The share of steps at which an update was held back."),
    "Policy/Explained Variance": (
        LEARNING,
        "1 if the critic foresees the returns, 0 if not at all.",
    ),
    "Policy/Gradient Norm": (LEARNING, "The size of the gradients. Spikes mean unstable learning."),
}
_BY_PREFIX = {"Losses/": LOSSES, "Policy/": OTHERS, "Self-play/": OTHERS, tags.LESSON: OTHERS}


@dataclass(frozen=True, slots=True)
class Chart:
    """A figure, and the words above it."""

    title: str
    note: str
    figure: Figure


def charts_of(behavior: BehaviorRecords, happened: Sequence[Event]) -> dict[str, list[Chart]]:
    """Make the charts, by section. A section that would be empty is left out."""
    sections: dict[str, list[Chart]] = {s: [] for s in (RESULTS, GAME, LOSSES, LEARNING, OTHERS)}
    marks, end = list(_marks(happened)), behavior.summary.steps
    if curve := behavior.score:
        steps = np.unique(np.linspace(curve.steps[0], curve.steps[-1], MAX_POINTS).round())
        if np.isfinite(scores := curve.scores(curve.steps, steps)).any():
            note = _score_note(behavior.summary)
            sections[RESULTS].append(Chart("Score", note, _figure(steps, scores, marks, end)))
    recorded = {tag: points for tag, points in behavior.scalars.points.items() if points}
    for tag in dict.fromkeys([*filter(recorded.get, _EXPLAINED), *sorted(recorded)]):
        section, note = _EXPLAINED.get(tag) or (_section_of(tag), "")
        steps, _, values = np.array(recorded[tag]).T
        sections[section].append(Chart(tag, note, _figure(*thin(steps, values), marks, end)))
    return {section: charts for section, charts in sections.items() if charts}


def thin(steps: Floats, values: Floats, most: int = MAX_POINTS) -> tuple[Floats, Floats]:
    """Average runs of neighboring points, each placed at its last step, until `most` are left."""
    if len(steps) <= most:
        return steps, values
    edges = np.linspace(0, len(steps), most + 1).round().astype(int)
    return steps[edges[1:] - 1], np.add.reduceat(values, edges[:-1]) / np.diff(edges)


def _score_note(behavior: BehaviorSummary) -> str:
    if behavior.statistic:
        return f"The mean {behavior.statistic} of recent episodes."
    return "The mean return of recent episodes, own and group; in self-play, the ELO."


def _section_of(tag: str) -> str:
    return next((section for start, section in _BY_PREFIX.items() if tag.startswith(start)), GAME)


def _figure(steps: Floats, values: Floats, marks: list[Trace], end: int) -> Figure:
    curve = line(steps, values, COLOR, 1.8) | {"hovertemplate": "%{y:.4g} at %{x:,}<extra></extra>"}
    if len(steps) < 20:
        curve |= {"mode": "lines+markers", "marker": {"size": 5}}
    end = max(end, int(steps[-1]), 1)
    layout = {
        "xaxis": {"range": [-0.02 * end, 1.02 * end], "zeroline": False},
        "yaxis": {"automargin": True, "exponentformat": "e", "zeroline": False},
        "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
        "showlegend": False,
        "dragmode": False,  # or a finger could not scroll the page
        "font": {"size": 11},
        "modebar": {"orientation": "v"},
        "margin": {"l": 48, "r": 28, "t": 10, "b": 24},
    }
    return {"data": [curve, *marks], "layout": layout}


def _marks(happened: Sequence[Event]) -> Iterator[Trace]:
    """Draw each kind of event as a row of symbols near the top, and most with a line below."""
    for row, (kind, (color, symbol, _)) in enumerate(MARKS.items()):
        texts: dict[int, list[str]] = defaultdict(list)
        for event in (event for event in happened if event.kind == kind):
            texts[event.step] += textwrap.wrap(event.text, 45)
        if not texts:
            continue
        common, height = {"type": "scatter", "yaxis": "y2"}, 0.97 - 0.06 * row
        if kind != events.INCIDENT:  # of which there can be hundreds
            x = [end for step in texts for end in (step, step, None)]
            style = {"color": color, "width": 1, "dash": "dot"}
            lines = {"x": x, "y": [0, height, None] * len(texts), "line": style}
            yield common | lines | {"mode": "lines", "hoverinfo": "skip"}
        yield common | {
            "name": kind,
            "mode": "markers",
            "x": list(texts),
            "y": [height] * len(texts),
            "marker": {"symbol": symbol, "color": color, "size": 8},
            "hovertext": ["<br>".join(map(escape, t[:MAX_HOVER_LINES])) for t in texts.values()],
            "hoverinfo": "text",
        }
