"""A report's two files: its JSON, and one HTML page that needs nothing else."""

import secrets
import time
from html import escape
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import msgspec

from loadtests.harness.errors import BenchmarkError
from loadtests.reports.page import Chart, Page

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#555555", "#b8a900"]
_MODES = {"solid": "lines", "dashed": "lines", "points": "markers", "both": "lines+markers"}


def require_extra(*modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise BenchmarkError(f"This needs {missing[0]}. Install it with: pip install 'bolso[load]'")


def prepare_folder(folder: Path) -> None:
    """Call it before measuring, so that no result is lost because it can't be written."""
    require_extra("plotly", "jinja2")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BenchmarkError(f"Reports can't be written to {folder}: {error.strerror}.") from None


def new_name(kind: str) -> str:
    return f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def write_report(folder: Path, report: msgspec.Struct, page: Page, name: str = "") -> Path:
    """Returns the HTML file."""
    from jinja2 import Environment, PackageLoader
    from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

    templates = Environment(loader=PackageLoader(__package__, ""), autoescape=True)
    plots = [(chart.title, _plot(chart)) for chart in page.charts if chart.lines]
    text = templates.get_template("page.html").render(page=page, plots=plots, plotly=get_plotlyjs())
    (path := folder / f"{name or new_name(page.title)}.html").write_text(text, encoding="utf-8")
    path.with_suffix(".json").write_bytes(msgspec.json.encode(report))
    return path


def read_report(path: Path, kind: Any, wanted: str) -> Any:
    """`path` may be either of the report's files."""
    path = path.with_suffix(".json") if path.suffix == ".html" else path
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except OSError as error:
        raise BenchmarkError(f"{path} can't be read: {error.strerror}.") from None
    except msgspec.DecodeError as error:
        raise BenchmarkError(f"{path} is not the report of {wanted}: {error}") from None


def _plot(chart: Chart) -> dict[str, Any]:
    """Plotly reads HTML tags in names and labels, so they are escaped."""
    data = [
        {
            "name": escape(line.name, quote=False),
            "x": list(line.x),
            "y": list(line.y),
            "mode": _MODES[line.style] if len(line.x) > 1 else "markers",
            "line": {"width": 1.8, "dash": "dash" if line.style == "dashed" else "solid"},
            "marker": {"size": 8},
        }
        for line in chart.lines
    ]
    bands = [(i.label, i.from_second, i.to_second, "#7e57c2") for i in chart.intervals]
    if chart.warm_up:
        bands.append(("warm-up", 0, chart.warm_up, "#888888"))
    shapes = [
        {
            **{"type": "rect", "x0": began, "x1": ended, "yref": "paper", "y0": 0, "y1": 1},
            **{"fillcolor": f"{colour}22", "line": {"width": 0.5, "color": colour}},
            "layer": "below",
            "label": {
                "text": escape(label, quote=False),
                **{"textposition": "top left", "textangle": 90, "font": {"size": 10}},
                **{"xanchor": "left", "yanchor": "bottom"},
            },
        }
        for label, began, ended, colour in bands
    ]
    scale = {"type": "log", "dtick": "D2"} if chart.logarithmic else {"rangemode": "tozero"}
    layout = {
        "xaxis": {"title": {"text": chart.x_label}, "rangemode": "tozero"},
        "yaxis": {"title": {"text": chart.y_label}, "tickformat": ",~r", **scale},
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "margin": {"t": 10, "r": 10, "b": 45, "l": 65},
        **{"shapes": shapes, "colorway": COLOURS, "hovermode": "x unified", "showlegend": True},
    }
    return {"data": data, "layout": layout, "config": {"responsive": True, "displayModeBar": False}}
