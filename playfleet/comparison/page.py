"""What the offline pages share: the frame in page.html, and the parts of a Plotly figure."""

import html
from importlib.resources import files
from typing import Any

import jinja2
import plotly.io
from plotly.offline import get_plotlyjs

from playfleet import __version__
from playfleet.comparison.statistics import Floats

Trace = dict[str, Any]
Figure = dict[str, Any]


def render_page(package: str, template: str, **values: Any) -> str:
    """Render a package's template, which extends page.html. Every value is escaped."""
    sources = {
        name: files(home).joinpath(name).read_text(encoding="utf-8")
        for home, name in ((__package__, "page.html"), (package, template))
    }
    environment = jinja2.Environment(loader=jinja2.DictLoader(sources), autoescape=True)
    shared = {"plotly": get_plotlyjs(), "version": __version__, "markup": _markup}
    return environment.get_template(template).render(shared | values)


def line(x: Floats, y: Floats, color: str, width: float) -> Trace:
    """Make a trace that joins these points."""
    style = {"color": color, "width": width}
    return {"type": "scatter", "mode": "lines", "x": x.tolist(), "y": y.tolist(), "line": style}


def escape(text: str) -> str:
    """Escape a label, because Plotly interprets HTML tags in it, including links."""
    return html.escape(text, quote=False)


def _markup(figure: Figure, height: int) -> str:
    buttons = [["toImage", "zoom2d", "pan2d", "resetScale2d"]]  # and none that uploads
    config = {"displaylogo": False, "responsive": True, "modeBarButtons": buttons}
    return str(
        plotly.io.to_html(
            figure,
            config,
            include_plotlyjs=False,
            full_html=False,
            default_height=f"{height}px",
            validate=False,
        )
    )
