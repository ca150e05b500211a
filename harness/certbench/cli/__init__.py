"""The command line. Commands import what they need when they run, so that --help is quick."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from certbench.cli.listing import list_available
from certbench.cli.results import export, leaderboard
from certbench.cli.run import run
from certbench.cli.shared import tell
from certbench.cli.verify import verify
from certbench.errors import InputError, UnsupportedError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (verify, run, leaderboard, export):
    app.command()(command)
app.command("list")(list_available)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("certbench"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run neural-network verifiers on benchmarks, check their answers and rank them."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="certbench")
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, UnsupportedError, OSError) as error:
        if isinstance(error, OSError):  # Python flushes again as it exits, which must not fail
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        tell(f"error: {error}")
        sys.exit(2)
