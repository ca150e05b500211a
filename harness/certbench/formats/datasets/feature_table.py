"""Reads a CSV file with a labelled sample on each row: features, or an image's pixels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, dropwhile
from pathlib import Path

import numpy as np

from certbench.errors import InputError, suggestion
from certbench.formats.datasets.samples import Classes, ClassNames, Pins
from certbench.formats.files import MAX_FILE_BYTES
from certbench.formats.rows import Line, Sheet, column_names
from certbench.problem.arrays import Floats
from certbench.problem.network import Network
from certbench.text import column_name, counted, grouped

_LABEL_NAMES = ("label", "labels", "class", "target")
_NAME_THE_COLUMN = "set label_column to its name, or to its number from 0 (-1 is the last)"


@dataclass(frozen=True)
class TableLayout:
    """What a suite says about a table. None leaves it to the file."""

    header: bool | None = None
    label_column: str | int | None = None
    classes: ClassNames | None = None
    features: Sequence[str] | None = None  # in the order of the network's inputs


@dataclass(frozen=True, eq=False)
class _Body:
    lines: Sequence[int]
    numbers: Floats  # NaN for a cell that is not a number
    words: Sequence[dict[int, str]]  # those cells of each row, by column

    def cell(self, row: int, column: int) -> str:
        number = self.numbers[row, column]
        return self.words[row][column] if np.isnan(number) else f"{number:.17g}"


def read_table(
    path: Path, layout: TableLayout, network: Network, images: bool = False
) -> tuple[Floats, list[int], Pins]:
    """The features, labels and their columns' names. By default, images have their label first."""
    width = network.input_size + 1
    sheet = Sheet(path, width, MAX_FILE_BYTES)
    lines = dropwhile(lambda line: _is_title(sheet, line, width), sheet.lines(samples=True))
    if not (first := next(lines, None)):
        raise InputError(f"{path}: it holds no samples")
    # pandas and R write row numbers first, under an empty name.
    skipped = int(not layout.features and not first.cells[0] and len(first.cells) == width + 1)
    width = max(width, len(first.cells)) if layout.features else width + skipped
    _check_width(sheet, first, width, network)
    header = first.cells[skipped:] if _has_header(sheet, first, layout) else []
    body = _read_body(sheet, lines if header else chain([first], lines), width, network)
    if skipped:
        words = [{at - 1: word for at, word in row.items()} for row in body.words]
        body = replace(body, numbers=body.numbers[:, 1:], words=words)
    chosen = _feature_columns(path, header, layout.features, network)
    column = _named_label(path, header, layout.label_column, width - skipped)
    if column is None and images and not chosen:
        column = _first_column(path, body.numbers, network.output_size)
    elif column is None:
        column = _lone_label(path, body.numbers, chosen, network.output_size)
    if column in chosen:
        raise InputError(f"{path}: {header[column]!r} cannot be both the label and a feature")
    chosen = chosen or [at for at in range(width - skipped) if at != column]
    features = body.numbers.take(chosen, axis=1)
    for row, at in np.argwhere(np.isnan(features))[:1]:
        hint = "" if row or header else "; if this line names the columns, set header = true"
        cell = body.cell(row, chosen[at])
        raise InputError(f"{sheet.place(body.lines[row])}: {cell[:80]!r} is not a number{hint}")
    classes = Classes(layout.classes, network)
    labels = [
        classes.output(body.cell(row, column), sheet.place(line))
        for row, line in enumerate(body.lines)
    ]
    return features, labels, _pins(header, chosen, column)


def _pins(header: Sequence[str], features: Sequence[int], label: int) -> Pins:
    """Only a name that no other column has will find its column again."""
    counts = Counter(header)
    named = {at for at, name in enumerate(header) if name and counts[name] == 1}
    pins: dict[str, str | list[str]] = {"label_column": header[label]} if label in named else {}
    if named.issuperset(features):
        pins["features"] = [header[at] for at in features]
    return pins


def _numbers(sheet: Sheet, line: Line) -> Floats:
    try:
        return np.array([sheet.number(cell) for cell in line.cells])
    except InputError as error:
        raise InputError(f"{sheet.place(line.number)}: {error}") from error


def _is_title(sheet: Sheet, line: Line, width: int) -> bool:
    return len(line.cells) < width and bool(np.isnan(_numbers(sheet, line)).all())


def _check_width(sheet: Sheet, line: Line, width: int, network: Network) -> None:
    if not len(line.cells) <= width <= line.width:
        hint = "; features names those to use" if len(line.cells) > width else ""
        raise InputError(
            f"{sheet.place(line.number)}: it has {counted(len(line.cells), 'value')}, not"
            f" {width:,}; {network.path} needs {counted(network.input_size, 'feature')} and a"
            f" label{hint}"
        )


def _has_header(sheet: Sheet, first: Line, layout: TableLayout) -> bool:
    if layout.header is not None:
        return layout.header
    if layout.features or isinstance(layout.label_column, str):
        return True
    numerals = [cell for cell, x in zip(first.cells, _numbers(sheet, first), strict=True) if x == x]
    if not numerals or any(name in _LABEL_NAMES for name in column_names(first)):
        return True
    if len(numerals) > 1 and numerals == [str(place) for place in range(len(numerals))]:
        raise InputError(
            f"{sheet.place(first.number)}: this may be a sample or the columns' numbers;"
            " set header to true or false"
        )
    return False


def _read_body(sheet: Sheet, lines: Iterable[Line], width: int, network: Network) -> _Body:
    places: list[int] = []
    rows, words = [], []
    for line in lines:
        _check_width(sheet, line, width, network)
        if not places and (plain := sheet.plain_numbers(line)) is not None:
            return _Body(range(line.number, line.number + len(plain)), plain, ())
        line.cells.extend([""] * (width - len(line.cells)))
        places.append(line.number)
        rows.append(_numbers(sheet, line))
        words.append({at: line.cells[at] for at in np.isnan(rows[-1]).nonzero()[0].tolist()})
    if not rows:
        raise InputError(f"{sheet.path}: it holds no samples")
    return _Body(places, np.array(rows), words)


def _columns(path: Path, header: Sequence[str], key: str, names: Sequence[str]) -> list[int]:
    """A name as it is written comes first, since x and X may both be columns."""
    exact = grouped(range(len(header)), header.__getitem__)
    alike = grouped(range(len(header)), lambda at: column_name(header[at]))
    columns = []
    for name in names:
        found = exact.get(name) or alike.get(column_name(name), [])
        if len(found) != 1:
            hint = f"{len(found)} have that name" if found else suggestion(name, header)
            raise InputError(f"{path}: {key} {name!r} must name one column of the header: {hint}")
        columns += found
    return columns


def _feature_columns(
    path: Path, header: Sequence[str], names: Sequence[str] | None, network: Network
) -> list[int]:
    columns = _columns(path, header, "features:", names or ())
    if names and not len(set(columns)) == len(columns) == network.input_size:
        raise InputError(
            f"features needs {network.input_size} different names, one for each input of"
            f" {network.path}, but has {len(set(columns))}"
        )
    return columns


def _named_label(
    path: Path, header: Sequence[str], chosen: str | int | None, width: int
) -> int | None:
    if isinstance(chosen, str):
        return _columns(path, header, "label_column", [chosen])[0]
    if chosen is not None:
        if not -width <= chosen < width:
            raise InputError(f"{path}: label_column is {chosen}, not one of 0 to {width - 1}")
        return chosen % width
    found = [at for at, cell in enumerate(header) if column_name(cell) in _LABEL_NAMES]
    if len(found) > 1:
        raise InputError(f"{path}: several columns may hold the labels; {_NAME_THE_COLUMN}")
    return found[0] if found else None


def _label_like(values: Floats, classes: int) -> bool:
    return not np.any(values % 1 > 0) and np.unique(values).size <= classes


def _lone_label(path: Path, numbers: Floats, features: Sequence[int], classes: int) -> int:
    others = sorted(set(range(numbers.shape[1])) - set(features))
    found = [at for at in others if np.isnan(numbers[:, at]).all()]
    # Any column of a few whole numbers could be the labels, so only a lone one is taken.
    found = found or [at for at in others if _label_like(numbers[:, at], classes)]
    if len(found) != 1:
        raise InputError(
            f"{path}: it does not show which column holds the labels; {_NAME_THE_COLUMN}"
        )
    return found[0]


def _first_column(path: Path, numbers: Floats, classes: int) -> int:
    """A corner pixel that is always black would pass for the label 0."""
    first, last = (np.unique(numbers[:, at]) for at in (0, -1))
    if (first.size == 1 < last.size or first[-1] > classes) and np.isin(last, range(classes)).all():
        raise InputError(f"{path}: its labels may be in the last column; {_NAME_THE_COLUMN}")
    return 0
