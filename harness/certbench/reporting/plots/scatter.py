"""One verifier against another. The parameters `first` and `second` say which."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from certbench.problem.row import Key, Row
from certbench.problem.verdict import Verdict
from certbench.reporting.plots.curves import plotted_seconds
from certbench.reporting.plots.style import INK, Plot, Spec, chart
from certbench.text import grouped, printable

_GAP = 3  # the factor between the last result and the line for those with none


@dataclass(frozen=True)
class Scatter:
    name: str
    verifiers: Sequence[str]
    spec: Spec

    def pairs(self) -> Iterator[Plot]:
        for (first, one), (second, other) in combinations(enumerate(self.verifiers), 2):
            chosen = {"first": first, "second": second}
            params = [
                param | {"value": chosen.get(param["name"], param["value"])}
                for param in self.spec["params"]
            ]
            label = f"{one}-vs-{other}"
            yield Plot(f"{self.name}-{label}", label, self.spec | {"params": params})


def scatters(
    rows: Sequence[Row], verifiers: Sequence[str], solved: Container[Key]
) -> list[Scatter]:
    def seconds(row: Row) -> float | None:
        return plotted_seconds(row) if row.key in solved else None

    def radius(row: Row) -> float | None:
        return row.proved_radius or None

    asked = [row for row in rows if row.verdict is not Verdict.MISCLASSIFIED]
    both = (
        _scatter("time", [r for r in asked if not r.radius_norm], verifiers, seconds),
        _scatter("radius", [r for r in asked if r.radius_norm], verifiers, radius),
    )
    return [scatter for scatter in both if scatter]


def _scatter(
    kind: str, rows: Sequence[Row], order: Sequence[str], measure: Callable[[Row], float | None]
) -> Scatter | None:
    present = {row.verifier for row in rows}
    verifiers = [name for name in order if name in present]
    measured = [value for row in rows if (value := measure(row))]
    if len(verifiers) < 2 or not measured:
        return None
    timed = kind == "time"
    missing = max(measured) * _GAP if timed else min(measured) / _GAP
    limits = [min(*measured, missing) / 1.5, max(*measured, missing) * 1.5]
    points = []
    for (benchmark, index), rivals in grouped(rows, lambda row: row.place).items():
        own = {row.verifier: measure(row) or missing for row in rivals}
        values = [own.get(name) for name in verifiers]
        points.append({"instance": printable(f"{benchmark} {index}"), "values": values})

    def axis(field: str, which: str) -> Spec:
        unit = "seconds" if timed else "certified radius"
        return {
            "field": field,
            "type": "quantitative",
            "scale": {"type": "log", "domain": limits, "nice": False},
            "axis": {
                "title": {"expr": f"names[{which}] + ' ({unit})'"},
                "format": ",~r",
                "tickCount": 5,
            },
        }

    axes = {"x": axis("x", "first"), "y": axis("y", "second")}

    def guide(*corners: tuple[float, float], **mark: object) -> Spec:
        values = [{"x": x, "y": y, "at": at} for at, (x, y) in enumerate(corners)]
        encoding = axes | {"order": {"field": "at", "type": "quantitative"}}
        return {"data": {"values": values}, "mark": mark, "encoding": encoding}

    near = limits[0 if timed else 1]
    line = {"type": "line", "color": "#8893a2", "strokeWidth": 1}
    label = {"type": "text", "text": "unsolved" if timed else "no bound", "color": INK}
    layers = [
        guide((limits[0], limits[0]), (limits[1], limits[1]), **line),
        guide((near, missing), (missing, missing), (missing, near), **line, strokeDash=[4, 3]),
        guide((near, missing), **label, align="left" if timed else "right", dx=3, dy=-9),
        {
            "data": {"values": points},
            "transform": [
                {"calculate": "datum.values[first]", "as": "x"},
                {"calculate": "datum.values[second]", "as": "y"},
                {"filter": "isValid(datum.x) && isValid(datum.y)"},
            ],
            "mark": {"type": "circle", "color": "#0072b2", "opacity": 0.55, "size": 42},
            "encoding": axes | {"tooltip": {"field": "instance"}},
        },
    ]
    title = "Time for each instance" if timed else "Certified radius of each input"
    chosen = {"names": list(map(printable, verifiers)), "first": 0, "second": 1}
    return Scatter(
        f"scatter-{kind}", verifiers, chart(title, layers, chosen, width=340, height=340)
    )
