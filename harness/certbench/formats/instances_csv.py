"""Reads VNN-COMP's instances.csv: a network, a property and a timeout on each row."""

import ast
import csv
import math
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PureWindowsPath

from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, locate, read_text
from certbench.problem.suite import Broken, Instance

MAX_TABLE_BYTES = 64 * MEBIBYTE
DEFAULT_TIMEOUT = 60.0

_FILE_NAME = re.compile(r"\.(onnx|vnnlib)\b", re.IGNORECASE)
_SEPARATOR = re.compile(r"\.vnnlib(?:\.gz)?[\"'\s]*?([,;\t])", re.IGNORECASE)
_REMARK = re.compile(r"(#|```).*|total:?", re.IGNORECASE)
_SECONDS = re.compile(r"\+?([0-9]++[.,]?[0-9]*+|[.,][0-9]++)([eE][+-]?[0-9]++)?")


def read_instances(
    path: Path, benchmark: str, category: str, timeout: float | None = None
) -> list[Instance]:
    """A row that cannot be read is `Broken`. `timeout` overrides those in the file."""
    text = read_text(path, MAX_TABLE_BYTES)
    # Spreadsheets write semicolons where the decimal mark is a comma.
    found = _SEPARATOR.search(text)
    separator = found[1] if found else ","
    folder = path.absolute().parent
    find = cache(lambda listed: locate(folder / listed))
    instances: list[Instance] = []
    for line, cells in _rows(path, text, separator):
        name, seconds = f"line {line}", timeout or DEFAULT_TIMEOUT
        networks: dict[str, Path] = {}
        question: Path | Broken
        try:
            if len(cells) != 3 and not (timeout and len(cells) == 2):
                raise InputError(f"expected 3 cells (network, property, timeout), not {len(cells)}")
            listed, specification = parse_network_cell(cells[0]), _portable(cells[1])
            name = ", ".join(map(_label, (*listed.values(), specification)))
            seconds = timeout or _seconds(cells[2], separator)
            networks = {key: find(file) for key, file in listed.items()}
            question = find(specification)
        except InputError as error:
            question = Broken(f"{path}, line {line}: {error}")
        instances.append(
            Instance(benchmark, len(instances), name, networks, question, seconds, category)
        )
    if not instances:
        raise InputError(f"{path}: it has no row of the form network.onnx,property.vnnlib,timeout")
    return instances


def _rows(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, without blank rows, remarks, and the title or header on top."""
    started = False
    # Line by line, so that an unclosed quote spoils only its own row.
    for number, line in enumerate(text.split("\n"), 1):
        try:
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        cells = [cell.strip() for cell in row if cell.strip()]
        if not cells or _REMARK.fullmatch(cells[0]):
            continue
        timed = len(cells) == 3 and _SECONDS.fullmatch(cells[2])
        started = started or bool(timed or _FILE_NAME.search(line))
        if started:
            yield number, cells


def parse_network_cell(cell: str) -> dict[str, str]:
    if not re.match(r"\[\s*[(\[]", cell):
        return {"": _portable(cell)}
    fault = InputError("expected networks as [('f', 'f.onnx'), ('g', 'g.onnx')], each name once")
    try:
        pairs = ast.literal_eval(cell.replace("\\", "/"))
        networks = {name: _portable(file) for name, file in pairs}
    except (AttributeError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        raise fault from None
    if len(networks) != len(pairs) or not all(isinstance(name, str) for name in networks):
        raise fault
    return networks


def _portable(listed: str) -> str:
    return listed.replace("\\", "/")


def _label(listed: str) -> str:
    windows = PureWindowsPath(listed)
    return (windows.name if windows.root else posixpath.normpath(listed)).removesuffix(".gz")


def _seconds(cell: str, separator: str) -> float:
    cell = re.sub(r"(?<=[0-9]) (?=[0-9]{3}\b)", "", unicodedata.normalize("NFKC", cell))
    mark = "," if separator == "," else "[.,]"
    if re.fullmatch(rf"[1-9][0-9]{{0,2}}{mark}[0-9]{{3}}", cell):
        raise InputError(f"the timeout {cell!r} is ambiguous; write it without digit grouping")
    seconds = float(cell.replace(",", ".")) if _SECONDS.fullmatch(cell) else math.nan
    if not 0 < seconds < math.inf:
        raise InputError(f"the timeout {cell!r} is not a positive number of seconds")
    return seconds
