"""Placeholders in a command's arguments."""

import re
from collections.abc import Collection, Mapping

from certbench.errors import InputError, suggestion

# `{{name}}` stands for `{name}`, and a shell's `${name}` is left alone.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\{)?([a-z_]+(?::[\w.-]+)?)(?(1)\})\}")


def placeholders(text: str) -> list[str]:
    return [name for escaped, name in _PLACEHOLDER.findall(text) if not escaped]


def check_placeholders(text: str, known: Collection[str]) -> None:
    for name in placeholders(text):
        if name not in known and not (name.startswith("network:") and "network" in known):
            raise InputError(
                f"unknown placeholder {{{name}}} in {text!r}: {suggestion(name, known)}"
            )


def fill(text: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value is never read as a placeholder."""

    def value(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if not escaped and name not in values:
            raise InputError(f"{{{name}}} has no value here: {suggestion(name, values)}")
        return f"{{{name}}}" if escaped else values[name]

    return _PLACEHOLDER.sub(value, text)
