"""Reads labelled images in the layout of DeepG and ERAN: a row is a label, then the pixels."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from certbench.errors import InputError
from certbench.formats.files import MAX_FILE_BYTES, read_text
from certbench.problem.arrays import Floats


class Line(NamedTuple):
    number: int
    cells: list[str]  # stripped, and without empty ones at the end
    decimal_comma: bool  # whether a comma in a number can only be its decimal mark


def read_lines(path: Path) -> Iterator[Line]:
    """The rows of a table of samples that are not blank."""
    text = read_text(path, MAX_FILE_BYTES)
    last = next(
        (row for row in reversed(text.splitlines()) if row.strip()[:1] not in ("", "#")), ""
    )
    delimiter = next((mark for mark in "\t;" if mark in last.strip()), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Line(reader.line_num, cells, delimiter != ",")
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error


def read_image_rows(path: Path) -> tuple[Floats, Floats]:
    """The flat pixels of each image, and the labels."""
    rows: list[Floats] = []
    for number, cells, _ in read_lines(path):
        if not rows and cells[0].lower() == "label":
            continue
        try:
            rows.append(np.array([cell.replace(",", ".") for cell in cells], float))
            if rows[-1].size != rows[0].size:
                raise ValueError(f"it has {len(cells)} values, but the first row {rows[0].size}")
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: expected a label and then pixels: {str(error)[:200]};"
                " for features, use the key table in place of images"
            ) from error
    if not rows:
        raise InputError(f"{path}: it holds no images")
    table = np.array(rows)
    return table[:, 1:], table[:, 0]
