"""Reads a TOML file, and checks the keys of its tables."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from certbench.errors import InputError
from certbench.formats.files import read_text
from certbench.problem.keys import Table

_Table = TypeVar("_Table", bound=Table)


def validated(kind: type[_Table], document: dict[str, Any], path: Path) -> _Table:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        # pydantic also lists the member of a union that it tried.
        steps = [step for step in fault["loc"] if step not in ("constrained-str", "str", "int")]
        place = "".join(f" {step + 1}" if isinstance(step, int) else f", {step}" for step in steps)
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"].endswith("_type"):
            cause += f", not {repr(fault['input'])[:80]}"
        raise InputError(f"{path}{place}: {cause}") from error


def read_toml(path: Path, limit: int) -> dict[str, Any]:
    text = read_text(path, limit)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f"{path}: malformed TOML: the nesting is too deep") from error
    except ValueError as error:
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1 if found else -1]
        raise InputError(f"{path}: malformed TOML: {error}{_hint(line)}") from error


def _hint(line: str) -> str:
    if "\\" in line:
        return "; write paths with / or in 'single quotes'"
    if re.search("[“”„‘’]", line):
        return "; use straight quotation marks"
    if re.search(r"[^\S \t]", line):
        return "; replace the no-break space with an ordinary one"
    if re.search(r"= *[-+]?[0-9]+,[0-9]", line):
        return "; write numbers with a decimal point and no digit grouping"
    if re.search(r"= *(True|False|TRUE|FALSE)\b", line):
        return "; write true and false in lower case"
    return "; text needs quotation marks" if re.search(r"= *(?!true|false)[^\W\d]", line) else ""
