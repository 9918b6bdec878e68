"""The comparison report: one HTML page that needs no network."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from plotly.colors import qualitative

from playfleet.comparison import wording
from playfleet.comparison.curves import Curve
from playfleet.comparison.history import History
from playfleet.comparison.page import Figure, Trace, escape, line, render_page
from playfleet.comparison.ranking import FORMAT_VERSION, Ranking
from playfleet.comparison.statistics import (
    Floats,
    bootstrap_interval,
    interquartile_mean,
)

POINTS_PER_LINE = 100  # however long the run
STEPS, MINUTES = "steps", "minutes of training"


def render_report(rankings: Sequence[Ranking], metric: str | None = None) -> str:
    """Render the page, with tables and learning curves for each behavior."""
    return render_page(
        __package__,
        "report.html",
        rankings=rankings,
        metric=metric or "score",
        wording=wording,
        figures=lambda ranking: [
            figure(ranking, axis, metric or "score") for axis in (STEPS, MINUTES)
        ],
        format_version=FORMAT_VERSION,
    )


def figure(ranking: Ranking, axis: str, metric: str) -> Figure:
    """Build a Plotly figure of every run's and group's curve, against STEPS or MINUTES."""
    traces: list[Trace] = []
    for (name, group), color in zip(ranking.groups.items(), cycle(qualitative.D3)):
        runs = [(r, r.curves[ranking.behavior]) for r in group if ranking.behavior in r.curves]
        complete = [curve for _, curve in runs if curve.last_step >= ranking.steps]
        lines = [trace for run, curve in runs for trace in _run_traces(run, curve, axis, color)]
        if runs:
            lines += _group_traces(name, complete or [curve for _, curve in runs], axis, color)
        traces += [{"legendgroup": name, "showlegend": False} | trace for trace in lines]
    shapes = []
    if axis == STEPS:  # a dotted line at the step of the comparison
        span = {"x0": ranking.steps, "x1": ranking.steps, "yref": "paper", "y0": 0, "y1": 1}
        shapes.append({"type": "line", **span, "line": {"dash": "dot", "width": 1}})
    layout = {
        "xaxis": {"title": {"text": axis}, "rangemode": "tozero"},
        "yaxis": {"title": {"text": escape(metric)}},
        "shapes": shapes,
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "showlegend": True,
        "modebar": {"orientation": "v"},
        "margin": {"l": 60, "r": 35, "t": 30, "b": 45},
    }
    return {"data": traces, "layout": layout}


def _group_traces(name: str, curves: Sequence[Curve], axis: str, color: str) -> Iterator[Trace]:
    """Draw a group's interquartile mean and its interval, as far as all of its runs go."""
    at = np.linspace(0, min(_end(curve, axis) for curve in curves), POINTS_PER_LINE + 1)
    scores = np.column_stack([c.scores(_positions(c, axis), at) for c in curves])
    known = np.isfinite(scores).all(1)
    at, scores = at[known], scores[known]
    if len(curves) > 1:
        low, high = bootstrap_interval(scores)
        outline = line(np.r_[at, at[::-1]], np.r_[low, high[::-1]], color, width=0)
        yield outline | {"fill": "toself", "fillcolor": color, "opacity": 0.15, "hoverinfo": "skip"}
    mean = line(at, interquartile_mean(scores), color, width=2.5) | _label(name)
    yield mean | {"showlegend": True, "mode": "lines" if len(at) > 1 else "markers"}


def _run_traces(run: History, curve: Curve, axis: str, color: str) -> Iterator[Trace]:
    """Draw one run's curve, with a cross at each incident."""
    positions, at = _positions(curve, axis), np.linspace(0, _end(curve, axis), POINTS_PER_LINE + 1)
    scores = curve.scores(positions, at)
    yield line(at, scores, color, width=0.7) | _label(run.name) | {"opacity": 0.45}
    if run.incidents and (known := np.isfinite(scores)).any():
        when = np.interp([incident.time for incident in run.incidents], curve.times, positions)
        yield line(when, np.interp(when, at[known], scores[known]), color, width=0) | {
            "mode": "markers",
            "marker": {"symbol": "x", "size": 10, "color": color, "line": {"width": 1}},
            "hovertext": [escape(f"{run.name}: {each.message}") for each in run.incidents],
            "hoverinfo": "text",
        }


def _positions(curve: Curve, axis: str) -> Floats:
    return curve.steps if axis == STEPS else curve.seconds / 60


def _end(curve: Curve, axis: str) -> float:
    return float(curve.last_step if axis == STEPS else curve.seconds[-1] / 60)


def _label(name: str) -> Trace:
    return {"name": escape(name), "hovertext": escape(name), "hoverinfo": "x+y+text"}
