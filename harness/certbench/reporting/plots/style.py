"""What all plots share.

Users' text enters a plot only as data or as a parameter's value, never as part of an expression.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from certbench.text import printable

Spec = dict[str, Any]
Line = list[tuple[float, float]]
Lines = dict[str | None, Line]  # by verifier; None is for a line to compare them with

VEGA_LITE = "6.4"
INK = "#1c2430"
# Okabe and Ito's colours first, which readers with colour blindness can tell apart.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6f4bb8", "#8c6d31", "#9c1f3b", "#7d8b99", "#86a51a"),
)
_DASHES = ([1, 0], [2, 2], [8, 2, 2, 2])
_CONFIG = {
    "aria": False,  # Vega-Lite would build its descriptions from titles, as expressions
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 13, "color": INK, "offset": 12, "limit": 460},
    "axis": {
        "gridColor": "#e9edf2",
        "domainColor": "#aab3bf",
        "tickColor": "#aab3bf",
        "labelFontSize": 11,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "labelColor": "#4a5565",
        "titleColor": INK,
        "titlePadding": 8,
        "titleLimit": 340,
    },
    "legend": {"labelFontSize": 12, "labelLimit": 220, "symbolLimit": 0, "title": None},
}


@dataclass(frozen=True)
class Plot:
    name: str  # of its file, and so before it is made safe for one
    label: str  # what a reader chooses it by
    spec: Spec


def chart(title: str, layers: Sequence[Spec], values: Mapping[str, object], **size: int) -> Spec:
    """`values` become parameters, which expressions can refer to by name."""
    return {
        "title": printable(title),
        "width": 400,
        "height": 280,
        **size,
        "background": "white",
        "config": _CONFIG,
        "params": [{"name": name, "value": value} for name, value in values.items()],
        "layer": list(layers),
    }


def line_chart(
    title: str,
    verifiers: Sequence[str],
    lines: Lines,
    axes: Spec,
    mark: Spec,
    reference: str = "",
    **values: object,
) -> Spec:
    """A place in `verifiers` fixes a line's colour. `reference` names the line of no verifier."""
    colours = [*islice(cycle(_COLOURS), len(verifiers)), INK]
    dashes = [_DASHES[at // len(_COLOURS) % len(_DASHES)] for at in range(len(verifiers))]
    dashes.append([6, 4])
    names = [*map(printable, verifiers), reference]
    shown = [[*verifiers, None].index(name) for name in lines]
    legend = {"labelExpr": "names[datum.value]", "symbolType": "stroke", "symbolStrokeWidth": 2.5}

    def by_line(styles: Sequence[object]) -> Spec:
        scale = {"domain": shown, "range": [styles[at] for at in shown]}
        return {"field": "line", "type": "nominal", "scale": scale, "legend": legend}

    points = [
        {"line": at, "x": x, "y": y, "order": order}
        for at, line in zip(shown, lines.values(), strict=True)
        for order, (x, y) in enumerate(line)
    ]
    encoding = {
        **{axis: {"field": axis, "type": "quantitative"} | own for axis, own in axes.items()},
        "color": by_line(colours),
        "strokeDash": by_line(dashes),
        "order": {"field": "order", "type": "quantitative"},
        "tooltip": {"field": "name"},
    }
    layer = {
        "data": {"values": points},
        "transform": [{"calculate": "names[datum.line]", "as": "name"}],
        "mark": {"type": "line", "strokeWidth": 2} | mark,
        "encoding": encoding,
    }
    return chart(title, [layer], {"names": names, **values})
