"""What a report shows, in a terminal or in a browser."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

Style = Literal["solid", "dashed", "points", "both"]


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
    style: Style = "solid"

    @classmethod
    def of(
        cls, name: str, items: Sequence[object], x: str, y: str, style: Style = "solid"
    ) -> "Line":
        """`x` and `y` name fields of the items."""
        return cls(name, [getattr(i, x) for i in items], [getattr(i, y) for i in items], style)


class Interval(Struct):
    """A stretch of time that the charts shade."""

    label: str
    from_second: float
    to_second: float

    def since(self, start: float) -> "Interval":
        began, ended = self.from_second - start, self.to_second - start
        return Interval(self.label, round(began, 2), round(ended, 2))


class Chart(Struct):
    title: str
    y_label: str
    lines: Sequence[Line]
    x_label: str = "Seconds"
    intervals: Sequence[Interval] = ()
    # The chart is shaded as warm-up until this second.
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


def counted(count: float, thing: str) -> str:
    """Such as "1 core" or "2 API processes"."""
    return f"{count:,g} {thing}" + ("" if count == 1 else "es" if thing.endswith("s") else "s")
