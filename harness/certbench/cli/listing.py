"""`certbench list`."""

import json
from typing import Annotated

import typer

from certbench.cli.shared import show
from certbench.errors import InputError


def list_available(
    what: Annotated[
        str | None,
        typer.Argument(
            metavar="[WHAT]",
            help="verifiers, suites, or one verifier's name or file. Default: all.",
        ),
    ] = None,
) -> None:
    """Show the verifiers, their settings and the bundled suites."""
    from certbench.adapters.discovery import registered

    if what in (None, "verifiers"):
        print("Verifiers")
        _list_verifiers(registered(), strict=False)
    elif what != "suites":
        _list_verifiers([what], strict=True)
    if what is None:
        print()
    if what in (None, "suites"):
        print("Bundled suites")
        _list_suites()


def _list_verifiers(names: list[str], *, strict: bool) -> None:
    """Unless `strict`, one broken plug-in does not hide the rest."""
    from certbench.problem.suite import VerifierEntry
    from certbench.running.process.executor import Executor

    entries = [VerifierEntry(name, name) for name in names]
    with Executor(entries) as executor:
        for entry in entries:
            try:
                info = executor.introduce(entry.use)
            except InputError as error:
                if strict:
                    raise
                show(f"{entry.name}: {error}", 2)
                continue
            show(f"{entry.name} {info.version}: {info.description}", 2)
            for name, setting in info.schema.items():
                described = f"({setting.type}) {' '.join(setting.description.split())}"
                value = "(required)" if setting.required else f"= {json.dumps(setting.default)}"
                show(f"{name} {value} {described}", 6)


def _list_suites() -> None:
    import tomllib

    from certbench.formats.suites.reading import bundled_suites

    for name, path in bundled_suites().items():
        description = tomllib.loads(path.read_text(encoding="utf-8")).get("description")
        show(f"{name}: {description}" if description else name, 2)
