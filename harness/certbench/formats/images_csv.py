"""Reads labelled images in the layout of DeepG and ERAN: a row is a label, then the pixels."""

import csv
import io
from pathlib import Path

import numpy as np

from certbench.errors import InputError
from certbench.formats.files import MAX_FILE_BYTES, read_text
from certbench.problem.arrays import Floats


def read_image_rows(path: Path) -> tuple[Floats, Floats]:
    """The flat pixels of each image, and the labels."""
    text = read_text(path, MAX_FILE_BYTES)
    first = text.lstrip().partition("\n")[0]
    delimiter = next((mark for mark in "\t;" if mark in first), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[Floats] = []
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if not cells or (not rows and cells[0].strip().lower() == "label"):
                continue
            rows.append(np.array([cell.replace(",", ".") for cell in cells], float))
            if rows[-1].size != rows[0].size:
                raise ValueError(f"it has {len(cells)} values, but the first row {rows[0].size}")
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path}, line {reader.line_num}: expected a label and then pixels: {str(error)[:200]}"
        ) from error
    if not rows:
        raise InputError(f"{path}: it holds no images")
    table = np.array(rows)
    return table[:, 1:], table[:, 0]
