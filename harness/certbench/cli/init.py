"""`certbench init`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from certbench.cli.shared import parse_value
from certbench.errors import InputError
from certbench.text import printable


def init(
    network: Annotated[Path, typer.Argument(metavar="NETWORK", help="A classifier's ONNX file.")],
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="A folder with a subfolder of images for each class, or a file of images or "
            "features.",
        ),
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A key of the benchmark, such as resize=32 or normalize.mean=0.5. Repeatable.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The suite to write.")] = Path(
        "suite.toml"
    ),
) -> None:
    """Write a commented suite for your network and data, and measure the clean accuracy."""
    from certbench.onboarding.starting import start_suite

    if out.suffix.lower() != ".toml":
        raise InputError(f"--out {out}: a suite's name ends in .toml")
    remarks = start_suite(out, network, data, _parse_keys(settings or []))
    quoted = shlex.quote(str(out))
    for line in (f"Wrote {quoted}.", *remarks, f"Next: certbench run {quoted}"):
        print(printable(line))


def _parse_keys(texts: list[str]) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for text in texts:
        target, equals, value = text.partition("=")
        key, dot, inner = target.strip().partition(".")
        if not (equals and key.isidentifier() and (inner.isidentifier() or not dot)):
            raise InputError(f"--set {text}: write it as KEY=VALUE")
        earlier = keys[key] if isinstance(keys.get(key), dict) else {}
        keys[key] = {**earlier, inner: parse_value(value)} if dot else parse_value(value)
    return keys
