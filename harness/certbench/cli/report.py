"""`certbench report`."""

from pathlib import Path
from typing import Annotated

import typer

from certbench.cli.results import RulesName
from certbench.cli.shared import tell


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of runs.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")] = Path(
        "report.html"
    ),
    history: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Show the trend over these jsonl exports, by name."),
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write the plots as SVG and PDF.")
    ] = None,
    rules: RulesName = None,
) -> None:
    """Write one HTML file with the leaderboard, plots and every job of some runs."""
    from certbench.reporting.html import write_report

    write_report(folders, out, history, plots, rules)
    tell(f"Wrote {out}" + (f", and the plots to {plots}" if plots else ""))
