"""Reads labelled feature vectors from a CSV file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path

import numpy as np

from certbench.errors import InputError
from certbench.formats.images_csv import Line, read_lines
from certbench.formats.samples import Samples, stored_samples
from certbench.problem.arrays import Floats
from certbench.problem.network import Network
from certbench.reporting.text import counted, listed

_LABEL_NAMES = ("label", "labels", "class", "target")


@dataclass(frozen=True)
class TableLayout:
    """What a suite says about a table. None leaves it to the file."""

    header: bool | None = None
    label_column: str | int | None = None
    classes: Sequence[str | int] | None = None  # in the order of the network's outputs


def read_feature_table(path: Path, layout: TableLayout, network: Network) -> Samples:
    # A full row is never taken for a comment: it may begin with a spreadsheet's #N/A.
    lines = [
        line
        for line in read_lines(path)
        if not line.cells[0].startswith("#") or len(line.cells) > network.input_size
    ]
    lines = list(dropwhile(_is_title, lines))
    if lines and not lines[0].cells[0] and len(lines[0].cells) == network.input_size + 2:
        # pandas and R write row numbers first, under an empty name.
        lines = [Line(line.number, line.cells[1:], line.decimal_comma) for line in lines]
    for line in lines:
        if len(line.cells) != network.input_size + 1:
            raise InputError(
                f"{path}, line {line.number}: it has {counted(len(line.cells), 'value')}, but "
                f"{network.path} needs {counted(network.input_size, 'feature')} and a label"
            )
    names = lines.pop(0).cells if lines and _has_header(path, lines[0], layout) else []
    if not lines:
        raise InputError(f"{path}: it holds no samples")
    numbers = np.array([_numbers(line) for line in lines])
    column = _label_column(path, names, numbers, layout, network.output_size)
    features = np.delete(numbers, column, axis=1)
    for row, place in np.argwhere(np.isnan(features))[:1]:
        cell = lines[row].cells[place + (place >= column)]
        hint = "" if row or names else "; if this line names the columns, set header = true"
        raise InputError(f"{path}, line {lines[row].number}: {cell[:80]!r} is not a number{hint}")
    labels = _labels(path, lines, column, numbers[:, column].tolist(), layout, network.output_size)
    return stored_samples(path, features, 1.0, labels)


def _is_title(line: Line) -> bool:
    return len(line.cells) == 1 and line.cells[0][0].isalpha()


def _number(text: str) -> float:
    """NaN for all that is not a finite number."""
    try:
        value = float(text)
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan


def _numbers(line: Line) -> list[float]:
    return [_number(cell.replace(",", ".") if line.decimal_comma else cell) for cell in line.cells]


def _has_header(path: Path, first: Line, layout: TableLayout) -> bool:
    if layout.header is not None:
        return layout.header
    numerals = [cell for cell, x in zip(first.cells, _numbers(first), strict=True) if x == x]
    named = isinstance(layout.label_column, str)
    if named or not numerals or any(cell.casefold() in _LABEL_NAMES for cell in first.cells):
        return True
    if len(numerals) > 1 and numerals == [str(place) for place in range(len(numerals))]:
        raise InputError(
            f"{path}, line {first.number}: this may be a sample or the columns' numbers;"
            " set header to true or false"
        )
    return False


def _label_column(
    path: Path, names: Sequence[str], numbers: Floats, layout: TableLayout, classes: int
) -> int:
    chosen, width = layout.label_column, len(numbers.T)
    if isinstance(chosen, int):
        if not -width <= chosen < width:
            raise InputError(f"{path}: label_column is {chosen}, not one of 0 to {width - 1}")
        return chosen % width
    wanted = _LABEL_NAMES if chosen is None else (chosen.casefold(),)
    found = [place for place, name in enumerate(names) if name.casefold() in wanted]
    if chosen is not None and len(found) != 1:
        raise InputError(
            f"{path}: label_column {chosen!r} must name one column of the header"
            f" ({listed(names) or 'there is none'})"
        )
    found = found or np.flatnonzero(np.isnan(numbers).all(axis=0)).tolist()
    # Any column of a few whole numbers could be the labels, so only a lone one is taken.
    found = found or [
        place
        for place, values in enumerate(numbers.T)
        if not np.any(values % 1 > 0) and np.unique(values).size <= classes
    ]
    if len(found) != 1:
        raise InputError(
            f"{path}: it does not show which column holds the labels; set label_column to its"
            " name, or to its number from 0 (-1 is the last)"
        )
    return found[0]


def _labels(
    path: Path,
    lines: Sequence[Line],
    column: int,
    numbers: Sequence[float],
    layout: TableLayout,
    count: int,
) -> list[int]:
    def key(text: str, number: float) -> str | float:
        return text.casefold() if math.isnan(number) else number

    classes = [str(name) for name in (range(count) if layout.classes is None else layout.classes)]
    places = {key(name, _number(name)): place for place, name in enumerate(classes)}
    if not len(places) == len(classes) == count:
        raise InputError(f"classes needs {count} different labels, one for each network output")
    labels = []
    for line, number in zip(lines, numbers, strict=True):
        if (label := places.get(key(line.cells[column], number))) is None:
            raise InputError(
                f"{path}, line {line.number}: the label {line.cells[column][:80]!r} is none of"
                f" {listed(classes)}; set classes to the labels, in the order of the network's"
                " outputs"
            )
        labels.append(label)
    return labels
