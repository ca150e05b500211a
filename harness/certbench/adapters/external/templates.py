"""Placeholders in a command's arguments, and the environment that the command gets."""

import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from string import Template

from certbench.errors import InputError, suggestion

# `{{name}}` stands for `{name}`, and a shell's `${name}` is left alone.
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\{)?([a-z_]+(?::[\w.-]+)?)(?(1)\})\}")
# What sets up certbench's interpreter and thread pools would set up a tool's wrongly.
_OURS = re.compile(
    r"PYTHON\w*|VIRTUAL_ENV\w*|(OMP|OPENBLAS|MKL)_NUM_THREADS|VECLIB_MAXIMUM_THREADS"
    r"|OPENBLAS_THREAD_TIMEOUT|GOMP_SPINCOUNT|KMP_DUPLICATE_LIB_OK|KMP_INIT_AT_FORK|__KMP_\w*"
)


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


def tool_environment(given: Mapping[str, str], places: Mapping[str, str]) -> dict[str, str]:
    """Ours, less what belongs to certbench, plus `given`, in which $NAME is an inherited value."""
    inherited = {name: value for name, value in os.environ.items() if not _OURS.fullmatch(name)}
    own = Path(sys.prefix, "bin").resolve() if sys.prefix != sys.base_prefix else None
    inherited["PATH"] = os.pathsep.join(
        entry for entry in os.get_exec_path() if entry and Path(entry).resolve() != own
    )
    environment = dict(inherited)
    for name, value in given.items():
        # Extending a variable that is unset gives nothing; any other unknown $NAME is just text.
        expanded = Template(value).safe_substitute({name: "", **inherited})
        environment[name] = fill(expanded, places)
    environment["PATH"] = os.pathsep.join(
        str(Path(places["suite"]) / Path(entry).expanduser())
        for entry in environment["PATH"].split(os.pathsep)
        if entry
    )
    return environment
