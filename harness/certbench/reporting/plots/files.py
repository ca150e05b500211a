"""Writes plots as SVG and PDF, with no browser."""

from collections.abc import Iterable
from pathlib import Path

import vl_convert

from certbench.reporting.plots.style import VEGA_LITE, Plot
from certbench.store.writing import folder_name


def write_plots(plots: Iterable[Plot], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for plot in plots:
        svg = vl_convert.vegalite_to_svg(plot.spec, VEGA_LITE, allowed_base_urls=[])
        name = folder_name(plot.name)
        (folder / f"{name}.svg").write_text(svg, encoding="utf-8")
        (folder / f"{name}.pdf").write_bytes(vl_convert.svg_to_pdf(svg))
