"""One HTML page that needs no network."""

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

POINTS = 100  # of a line, however long the run
STEPS, MINUTES = "steps", "minutes of training"


def page(rankings: Sequence[Ranking], metric: str | None = None) -> str:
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
    traces: list[Trace] = []
    for (name, group), color in zip(ranking.groups.items(), cycle(qualitative.D3)):
        runs = [(r, r.curves[ranking.behavior]) for r in group if ranking.behavior in r.curves]
        whole = [curve for _, curve in runs if curve.reach >= ranking.steps]
        lines = [trace for run, curve in runs for trace in _run(run, curve, axis, color)]
        lines += _group(name, whole or [curve for _, curve in runs], axis, color) if runs else []
        traces += [{"legendgroup": name, "showlegend": False} | line for line in lines]
    mark = {"type": "line", "x0": ranking.steps, "x1": ranking.steps, "yref": "paper", "y1": 1}
    layout = {
        "xaxis": {"title": {"text": axis}, "rangemode": "tozero"},
        "yaxis": {"title": {"text": _plain(metric)}},
        "shapes": [mark | {"y0": 0, "line": {"dash": "dot", "width": 1}}] * (axis == STEPS),
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "showlegend": True,
        "modebar": {"orientation": "v"},
        "margin": {"l": 60, "r": 35, "t": 30, "b": 45},
    }
    return {"data": traces, "layout": layout}


def _group(name: str, curves: Sequence[Curve], axis: str, color: str) -> Iterator[Trace]:
    """As far as all its runs go."""
    at = np.linspace(0, min(_end(curve, axis) for curve in curves), POINTS + 1)
    scores = np.column_stack([c.scores(_along(c, axis), at) for c in curves])
    known = np.isfinite(scores).all(1)
    at, scores = at[known], scores[known]
    if len(curves) > 1:
        low, high = bootstrap_interval(scores)
        outline = _line(np.r_[at, at[::-1]], np.r_[low, high[::-1]], color, width=0)
        yield outline | {"fill": "toself", "fillcolor": color, "opacity": 0.15, "hoverinfo": "skip"}
    line = _line(at, interquartile_mean(scores), color, width=2.5) | _label(name)
    yield line | {"showlegend": True, "mode": "lines" if len(at) > 1 else "markers"}


def _run(run: History, curve: Curve, axis: str, color: str) -> Iterator[Trace]:
    positions, at = _along(curve, axis), np.linspace(0, _end(curve, axis), POINTS + 1)
    scores = curve.scores(positions, at)
    yield _line(at, scores, color, width=0.7) | _label(run.name) | {"opacity": 0.45}
    if run.incidents and (known := np.isfinite(scores)).any():
        when = np.interp([incident.time for incident in run.incidents], curve.times, positions)
        yield _line(when, np.interp(when, at[known], scores[known]), color, width=0) | {
            "mode": "markers",
            "marker": {"symbol": "x", "size": 10, "color": color, "line": {"width": 1}},
            "hovertext": [_plain(f"{run.name}: {each.message}") for each in run.incidents],
            "hoverinfo": "text",
        }


def _along(curve: Curve, axis: str) -> Floats:
    return curve.steps if axis == STEPS else curve.seconds / 60


def _end(curve: Curve, axis: str) -> float:
    return float(curve.reach if axis == STEPS else curve.seconds[-1] / 60)


def _line(x: Floats, y: Floats, color: str, width: float) -> Trace:
    style = {"color": color, "width": width}
    return {"type": "scatter", "mode": "lines", "x": x.tolist(), "y": y.tolist(), "line": style}


def _label(name: str) -> Trace:
    return {"name": _plain(name), "hovertext": _plain(name), "hoverinfo": "x+y+text"}


def _plain(text: str) -> str:
    """Plotly reads tags, links among them, in its labels."""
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
