"""`certbench fetch`."""

from typing import Annotated

import typer

from certbench.cli.shared import tell


def fetch(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="Such as vnncomp2021/acasxu. Without any, list the names."
        ),
    ] = None,
) -> None:
    """Download public benchmarks, and print where each one's instances.csv is."""
    from certbench.formats.suites.public import fetch_benchmark, public_names, public_sources

    if not names:
        print(*public_names(public_sources()), sep="\n")
    for name in names or ():
        print(fetch_benchmark(name, tell))
