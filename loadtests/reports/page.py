"""What a report shows, whether in a terminal or in a browser."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from loadtests.runs.result import Mark


class Section(Struct):
    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    basis: Literal["measured", "projection"] = "measured"


class Line(Struct):
    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    style: Literal["solid", "dashed", "points", "both"] = "solid"


class Chart(Struct):
    title: str
    unit: str
    lines: Sequence[Line]
    across: str = "Seconds"
    marks: Sequence[Mark] = ()
    # Until this second, the chart is shaded as warm-up.
    warm_up: float = 0
    logarithmic: bool = False


class Page(Struct):
    title: str
    subtitle: str
    summary: list[str]
    sections: list[Section]
    charts: list[Chart]
    passed: bool | None = None


def figure(value: float | None, digits: int = 0) -> str:
    return "" if value is None else f"{value:,.{digits}f}"
