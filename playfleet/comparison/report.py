"""The comparison report: one HTML page that needs no network."""

import html
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import cycle
from typing import Any

import jinja2
import numpy as np
import plotly.io
from plotly.colors import qualitative
from plotly.offline import get_plotlyjs

from playfleet import __version__
from playfleet.comparison import wording
from playfleet.comparison.curves import Curve
from playfleet.comparison.history import History
from playfleet.comparison.ranking import FORMAT_VERSION, Ranking
from playfleet.comparison.statistics import (
    Floats,
    bootstrap_interval,
    interquartile_mean,
)

Trace = dict[str, Any]

POINTS_PER_LINE = 100  # however long the run
STEPS, MINUTES = "steps", "minutes of training"


def render_report(rankings: Sequence[Ranking], metric: str | None = None) -> str:
    """Render the page, with tables and learning curves for each behavior."""
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(source, autoescape=True)
    return template.render(
        rankings=rankings,
        metric=metric or "score",
        wording=wording,
        figures=lambda ranking: [
            _markup(figure(ranking, axis, metric or "score")) for axis in (STEPS, MINUTES)
        ],
        plotly=get_plotlyjs(),
        version=__version__,
        format_version=FORMAT_VERSION,
    )


def figure(ranking: Ranking, axis: str, metric: str) -> dict[str, Any]:
    """Build a Plotly figure of every run's and group's curve, against STEPS or MINUTES."""
    traces: list[Trace] = []
    for (name, group), color in zip(ranking.groups.items(), cycle(qualitative.D3)):
        runs = [(r, r.curves[ranking.behavior]) for r in group if ranking.behavior in r.curves]
        complete = [curve for _, curve in runs if curve.last_step >= ranking.steps]
        lines = [trace for run, curve in runs for trace in _run_traces(run, curve, axis, color)]
        if runs:
            lines += _group_traces(name, complete or [curve for _, curve in runs], axis, color)
        traces += [{"legendgroup": name, "showlegend": False} | line for line in lines]
    shapes = []
    if axis == STEPS:  # a dotted line at the step of the comparison
        span = {"x0": ranking.steps, "x1": ranking.steps, "yref": "paper", "y0": 0, "y1": 1}
        shapes.append({"type": "line", **span, "line": {"dash": "dot", "width": 1}})
    layout = {
        "xaxis": {"title": {"text": axis}, "rangemode": "tozero"},
        "yaxis": {"title": {"text": _escape(metric)}},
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
        outline = _line(np.r_[at, at[::-1]], np.r_[low, high[::-1]], color, width=0)
        yield outline | {"fill": "toself", "fillcolor": color, "opacity": 0.15, "hoverinfo": "skip"}
    line = _line(at, interquartile_mean(scores), color, width=2.5) | _label(name)
    yield line | {"showlegend": True, "mode": "lines" if len(at) > 1 else "markers"}


def _run_traces(run: History, curve: Curve, axis: str, color: str) -> Iterator[Trace]:
    """Draw one run's curve, with a cross at each incident."""
    positions, at = _positions(curve, axis), np.linspace(0, _end(curve, axis), POINTS_PER_LINE + 1)
    scores = curve.scores(positions, at)
    yield _line(at, scores, color, width=0.7) | _label(run.name) | {"opacity": 0.45}
    if run.incidents and (known := np.isfinite(scores)).any():
        when = np.interp([incident.time for incident in run.incidents], curve.times, positions)
        yield _line(when, np.interp(when, at[known], scores[known]), color, width=0) | {
            "mode": "markers",
            "marker": {"symbol": "x", "size": 10, "color": color, "line": {"width": 1}},
            "hovertext": [_escape(f"{run.name}: {each.message}") for each in run.incidents],
            "hoverinfo": "text",
        }


def _positions(curve: Curve, axis: str) -> Floats:
    return curve.steps if axis == STEPS else curve.seconds / 60


def _end(curve: Curve, axis: str) -> float:
    return float(curve.last_step if axis == STEPS else curve.seconds[-1] / 60)


def _line(x: Floats, y: Floats, color: str, width: float) -> Trace:
    style = {"color": color, "width": width}
    return {"type": "scatter", "mode": "lines", "x": x.tolist(), "y": y.tolist(), "line": style}


def _label(name: str) -> Trace:
    return {"name": _escape(name), "hovertext": _escape(name), "hoverinfo": "x+y+text"}


def _escape(text: str) -> str:
    """Escape a label, because Plotly interprets HTML tags in it, including links."""
    return html.escape(text, quote=False)


def _markup(figure: dict[str, Any]) -> str:
    buttons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]]  # and none that uploads
    config = {"displaylogo": False, "responsive": True, "modeBarButtons": buttons}
    return str(
        plotly.io.to_html(
            figure,
            config,
            include_plotlyjs=False,
            full_html=False,
            default_height="400px",
            validate=False,
        )
    )
