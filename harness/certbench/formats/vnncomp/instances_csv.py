"""Reads VNN-COMP's instances.csv: a network, a property and a timeout on each row."""

import ast
import posixpath
import re
from pathlib import Path, PureWindowsPath

from certbench.errors import InputError
from certbench.formats.listed_files import Finder
from certbench.formats.rows import Sheet
from certbench.problem.suite import Broken, Instance

DEFAULT_TIMEOUT = 60.0

FILE_NAME = re.compile(r"\.(onnx|vnnlib)\b", re.IGNORECASE)


def read_instances(
    path: Path, benchmark: str, category: str, timeout: float | None = None
) -> list[Instance]:
    """A row that cannot be read is `Broken`. `timeout` overrides those in the file."""
    sheet, find = Sheet(path, 2 if timeout else 3), Finder(path.absolute().parent).file
    instances: list[Instance] = []
    for line, cells, _ in sheet.lines():
        cells = list(filter(None, cells))
        timed = len(cells) == 3 and re.fullmatch(r"[0-9.,]+", cells[2])
        if not (instances or timed or any(map(FILE_NAME.search, cells))):
            continue  # a title or the header
        name, seconds, found = f"line {line}", timeout or DEFAULT_TIMEOUT, None
        networks: dict[str, Path] = {}
        question: Path | Broken
        try:
            if len(cells) != 3 and not (timeout and len(cells) == 2):
                raise InputError(
                    f"expected 3 cells (network, property, timeout) with {sheet.separator!r}"
                    f" between them, not {len(cells)}"
                )
            listed, specification = parse_network_cell(cells[0]), _portable(cells[1])
            if specification.lower().removesuffix(".gz").endswith(".onnx"):
                raise InputError("the network must come before the property")
            name = ", ".join(map(_label, (*listed.values(), specification)))
            seconds = timeout or _seconds(sheet, cells[2])
            try:
                found = question = find(specification)
            finally:  # whichever file is there shows whether a stored row still holds
                networks = {key: find(file) for key, file in listed.items()}
        except InputError as error:
            question = Broken(f"{sheet.place(line)}: {error}", str(found or ""))
        instances.append(
            Instance(benchmark, len(instances), name, networks, question, seconds, category)
        )
    if not instances:
        raise InputError(f"{path}: it has no row of the form network.onnx,property.vnnlib,timeout")
    return instances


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


def _seconds(sheet: Sheet, cell: str) -> float:
    if not (seconds := sheet.number(cell)) > 0:
        raise InputError(f"the timeout {cell!r} is not a positive number of seconds")
    return seconds
