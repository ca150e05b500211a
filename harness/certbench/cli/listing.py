"""`certbench list`."""

import json
import shutil
import textwrap
from typing import Annotated

import typer

from certbench.errors import InputError
from certbench.reporting.text import printable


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
    from certbench.running.executor import Executor

    entries = [VerifierEntry(name, name) for name in names]
    with Executor(entries) as executor:
        for entry in entries:
            try:
                info = executor.describe(entry)
            except InputError as error:
                if str(error).endswith(" is required"):
                    _outline(entry.name)
                elif strict:
                    raise
                else:
                    _show(f"{entry.name}: {error}", 2)
                continue
            _show(f"{entry.name} {info.version}: {info.description}", 2)
            for name, setting in info.schema.items():
                described = f"({setting.type}) {' '.join(setting.description.split())}"
                _show(f"{name} = {json.dumps(setting.default)} {described}", 6)


def _outline(use: str) -> None:
    """A verifier with a required setting cannot be configured, so read its class instead."""
    from pydantic_core import to_json

    from certbench.adapters.discovery import load_verifier

    verifier = load_verifier(use)
    summary = (verifier.__doc__ or "").strip().partition("\n")[0]
    _show(f"{use}: {summary}", 2)
    for name, field in verifier.model_fields.items():
        value = "(required)"
        if not field.is_required():
            default = field.get_default(call_default_factory=True)
            value = f"= {to_json(default, serialize_unknown=True).decode()}"
        _show(f"{name} {value} {' '.join((field.description or '').split())}", 6)


def _list_suites() -> None:
    import tomllib

    from certbench.formats.suite import bundled_suites

    for name, path in bundled_suites().items():
        description = tomllib.loads(path.read_text(encoding="utf-8")).get("description")
        _show(f"{name}: {description}" if description else name, 2)


def _show(text: str, indent: int) -> None:
    width, margin = shutil.get_terminal_size().columns, " " * indent
    print(
        textwrap.fill(
            printable(text), width, initial_indent=margin, subsequent_indent=margin + "  "
        )
    )
