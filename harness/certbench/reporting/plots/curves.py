"""Cactus plots, certified accuracy against radius, and history."""

import math
from collections.abc import Iterable, Iterator, Sequence

from certbench.problem.row import Row
from certbench.problem.verdict import Verdict
from certbench.reporting.history import Trend
from certbench.reporting.plots.style import Line, Lines, Plot, line_chart
from certbench.reporting.tables.portfolio import Portfolio
from certbench.store.reading import Results
from certbench.text import grouped, printable

_SHORTEST = 1e-3  # seconds; a logarithmic axis has no place for zero
_MOST_POINTS = 400
_SHARE = {"scale": {"domain": [0, 1]}, "axis": {"format": "%", "tickCount": 5}}


def cactus(name: str, title: str, portfolio: Portfolio, verifiers: Sequence[str]) -> Plot:
    solved = portfolio.solved
    lines: Lines = {name: _solved_within(solved[name]) for name in verifiers if name in solved}
    if len(lines) > 1:
        lines[None] = _solved_within(portfolio.best)
    times = [seconds for line in lines.values() for _, seconds in line] or [1]
    axes = {
        "x": {
            "title": f"instances solved, of {portfolio.instances:,}",
            "scale": {"domain": [0, portfolio.instances], "nice": False},
            "axis": {"format": ",d", "tickCount": min(portfolio.instances, 8), "tickMinStep": 1},
        },
        "y": {
            "title": "seconds for each instance",
            "scale": {"type": "log", "domain": [min(times) / 1.5, max(times) * 1.5], "nice": False},
            "axis": {"format": ",~r", "tickCount": 5},
        },
    }
    mark = {"interpolate": "step-after"}
    return Plot(name, title, line_chart(title, verifiers, lines, axes, mark, "virtual best"))


def plotted_seconds(row: Row) -> float:
    return max(round(row.seconds, 4), _SHORTEST)


def _solved_within(rows: Iterable[Row]) -> Line:
    times = sorted(map(plotted_seconds, rows))
    # Each step is drawn at the height of its last instance, so thinning never flatters.
    kept = _thinned(list(enumerate(times, 1)))
    starts = [0, *(count for count, _ in kept)]
    return [*zip(starts, (seconds for _, seconds in kept), strict=False), *kept[-1:]]


def _thinned(line: Line) -> Line:
    """Evenly spaced points, with the last among them."""
    return line[:: -max(math.ceil(len(line) / _MOST_POINTS), 1)][::-1]


def accuracy_plots(results: Results, verifiers: Sequence[str]) -> Iterator[Plot]:
    radii = (row for row in results.rows if row.radius_norm)
    for benchmark, rows in grouped(radii, lambda row: row.benchmark).items():
        places = grouped(rows, lambda row: row.place)
        own = grouped(rows, lambda row: row.verifier)
        lines: Lines = {
            name: _share_beyond(_certified(own[name]), len(places))
            for name in verifiers
            if name in own
        }
        uppers = [
            max(_nearest(results, row) for row in rivals)
            for rivals in places.values()
            if any(row.verdict is not Verdict.MISCLASSIFIED for row in rivals)
        ]
        if finite := [upper for upper in uppers if upper < math.inf]:
            edge = max(*finite, *_certified(rows), 0)
            lines[None] = _share_unrefuted(finite, len(uppers), edge, len(places))
        axes = {
            "x": {"title": f"{printable(rows[0].radius_norm)} radius", "axis": {"tickCount": 6}},
            "y": {"title": f"certified accuracy, of {len(places):,} inputs", **_SHARE},
        }
        mark = {"interpolate": "step-before"}
        spec = line_chart(benchmark, verifiers, lines, axes, mark, "limit from witnesses")
        yield Plot(f"accuracy-{benchmark}", benchmark, spec)


def _certified(rows: Iterable[Row]) -> list[float]:
    return [row.proved_radius for row in rows if row.proved_radius]


def _nearest(results: Results, row: Row) -> float:
    found = results.upper_bounds.get(row.contents)
    return found.distance if found else math.inf


def _share_beyond(radii: Sequence[float], total: int) -> Line:
    """The share of all inputs whose radius is at least each of these."""
    line = [(radius, (len(radii) - at) / total) for at, radius in enumerate(sorted(radii))]
    return [(0, len(radii) / total), *_thinned(line), (max(radii, default=0), 0)]


def _share_unrefuted(distances: Sequence[float], classified: int, edge: float, total: int) -> Line:
    """The share of all inputs with no witness nearer than each radius, up to the edge."""
    # Each step keeps the height at its start, so that thinning leaves it an upper limit.
    kept = _thinned(list(enumerate(sorted(distances), 1)))
    refuted = [0, *(count for count, _ in kept)]
    radii = [*(distance for _, distance in kept), edge]
    steps = [(at, (classified - count) / total) for at, count in zip(radii, refuted, strict=True)]
    return [(0, classified / total), *steps]


def history_plot(trend: Trend, verifiers: Sequence[str]) -> Plot:
    lines: Lines = {
        verifier: [
            (at, value)
            for at, export in enumerate(trend.exports)
            if export in own and (value := own[export].value) is not None
        ]
        for verifier, own in trend.readings.items()
    }
    count = len(trend.exports)
    labels = {"labelExpr": "exports[datum.value]", "labelAngle": -35, "labelOverlap": True}
    highest = max((value for line in lines.values() for _, value in line), default=0)
    radius = {
        "title": f"mean certified {printable(trend.norm)} radius",
        "scale": {"domain": [0, highest * 1.1 or 1]},
    }
    axes = {
        "x": {
            "title": None,
            "scale": {"domain": [-0.25, count - 0.75], "nice": False},
            "axis": {"values": list(range(0, count, math.ceil(count / 16))), **labels},
        },
        "y": radius if trend.norm else {"title": "certification rate", **_SHARE},
    }
    exports = [printable(export) for export in trend.exports]
    spec = line_chart(trend.title, verifiers, lines, axes, {"point": True}, exports=exports)
    return Plot(f"history-{trend.norm or 'rate'}-{trend.title}", trend.title, spec)
