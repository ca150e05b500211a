"""Splits a CSV file into rows, cells and numbers, as people and spreadsheets save it."""

import csv
import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, read_text
from certbench.problem.arrays import Floats
from certbench.text import listed

MAX_LIST_BYTES = 64 * MEBIBYTE  # of a file that lists instances, results or verdicts

_SEPARATORS = "\t;|,"  # of two that fit a line equally well, the earlier wins
_MOST_WRAPPED_LINES = 10
_MOST_NAMED_COLUMNS = 1000  # every row costs as much as the header
_OPEN_QUOTE = re.compile(r'(?:^|[\t;|,]) *"[^"]*$')
_REMARK = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|```|sep=")  # but not a spreadsheet's #REF!
_TOTAL = re.compile(r"total:?", re.IGNORECASE)
_NUMERAL = re.compile(r"[-+.,0-9eE\s]*")
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(?:\1[0-9]{3})*(?:(?!\1)[.,][0-9]+)?")
# A cell that ends in a decimal part, as a mark that groups digits cannot explain.
_FRACTION = (
    r'(?:^|[\t;|"]) *[-+]?(?:(?:0|[0-9]{4,}+)M[0-9]+|[0-9]++M(?![0-9]{3}\b)[0-9]+)'
    r'(?:[eE][-+]?[0-9]+)? *(?=$|[\t;|"])'
)


class Line(NamedTuple):
    number: int
    cells: list[str]  # stripped, and without empty ones at the end
    width: int  # counts those too
    separator: str


class Sheet:
    """A file of cells between commas, semicolons, tabs or bars."""

    def __init__(self, path: Path, limit: int = MAX_LIST_BYTES) -> None:
        self.path = path
        self._text = read_text(path, limit)

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def lines(self, full: int | None = None) -> Iterator[Line]:
        """The rows, without blank ones, comments and totals.

        In a table of samples, a row of `full` cells is never skipped, and a quoted cell may wrap.
        Elsewhere an unclosed quote spoils only its own row.
        """
        texts = enumerate(self._text.split("\n"), 1)
        usual, usual_width = ",", 0  # of the row above
        for number, text in texts:
            while full and text.count('"') % 2 and _OPEN_QUOTE.search(text):
                more = [more for _, more in islice(texts, 1)]
                if not more or text.count("\n") == _MOST_WRAPPED_LINES:
                    raise InputError(f"{self.place(number)}: a quotation mark is never closed")
                text += f"\n{more[0]}"
            try:
                separator, cells = usual, _split(text, usual)
                if len(cells) != usual_width or usual_width < 3:
                    separator, cells = _best_split(text)
            except csv.Error as error:
                raise InputError(f"{self.place(number)}: {error}") from error
            width = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            if cells and ((full and len(cells) >= full) or not _is_remark(cells)):
                usual, usual_width = separator, width
                yield Line(number, cells, width, separator)

    def records(
        self, required: Collection[str], optional: Collection[str] = ()
    ) -> Iterator[tuple[Line, dict[str, str]]]:
        """The rows below a header, by column name. A short row lacks its last required cells."""
        lines, titles = self.lines(), []
        for line in lines:
            if set(required) <= set(header := column_names(line)):
                break
            titles.append(line)
        else:
            widest = max(titles[:10], key=lambda title: len(title.cells), default=None)
            found = f", but line {widest.number} has {listed(widest.cells)[:200]}" if widest else ""
            raise InputError(
                f"{self.path}: it needs a header with the columns {', '.join(required)}{found}"
            )
        if len(header) > _MOST_NAMED_COLUMNS:
            raise InputError(
                f"{self.place(line.number)}: it passes the limit of {_MOST_NAMED_COLUMNS:,} columns"
            )
        for name in header:
            # Unknown columns are ignored, and so would be one that is misspelt.
            absent = [other for other in optional if other not in header]
            if near := difflib.get_close_matches(name, absent, n=1, cutoff=0.85):
                raise InputError(f"{self.place(line.number)}: is {name!r} meant to be {near[0]!r}?")
        if twice := [name for name in (*required, *optional) if header.count(name) > 1]:
            raise InputError(f"{self.place(line.number)}: two columns are named {twice[0]}")
        width, blank = line.width, {name: "" for name in header if name not in required}
        for line in lines:
            if line.cells[0].lower()[:1] == header[0][:1] and column_names(line) == header:
                continue  # two files were joined
            if len(line.cells) > width:
                raise InputError(
                    f"{self.place(line.number)}: it has more cells than the header;"
                    f" put quotation marks around a cell that holds {line.separator!r}"
                )
            cells = line.cells + [""] * (line.width - len(line.cells))
            yield line, blank | dict(zip(header, cells, strict=False))

    def number(self, cell: str, separator: str) -> float:
        """NaN for all that is not a finite number. 1,200 is refused unless the file explains it."""
        if not cell.isascii():
            cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
        if found := _AMBIGUOUS.fullmatch(cell):
            if not self._is_decimal_mark(found[1], separator):
                raise InputError(
                    f"the number {cell!r} is ambiguous; write it without digit grouping,"
                    " or with another decimal place"
                )
        elif found := _GROUPED.fullmatch(cell):
            cell = cell.replace(found[1], "")
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            return math.nan
        return value if math.isfinite(value) and "_" not in cell else math.nan

    def plain_numbers(self, first: Line) -> Floats | None:
        """All rows from `first` on, much faster, if they hold nothing but ordinary numbers."""
        texts = self._text.rstrip("\n").split("\n")[first.number - 1 :]
        marks = [x for x in ".," if x != first.separator and any(x in text for text in texts)]
        if not all(self._is_decimal_mark(mark, first.separator) for mark in marks):
            return None
        if "," in marks:
            texts = [text.replace(",", ".") for text in texts]
        try:
            numbers = np.loadtxt(texts, delimiter=first.separator, comments=None, ndmin=2)
        except ValueError:
            return None
        return numbers if len(numbers) == len(texts) and np.isfinite(numbers).all() else None

    def _is_decimal_mark(self, mark: str, separator: str) -> bool:
        return (mark, separator) == (".", ",") or self._decimal_marks == {mark}

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return {
            mark
            for mark in ".,"
            if mark in self._text
            and re.search(_FRACTION.replace("M", f"[{mark}]"), self._text, re.MULTILINE)
        }


def column_names(line: Line) -> list[str]:
    return [column_name(cell) for cell in line.cells]


def column_name(text: str) -> str:
    """numpy.savetxt puts # before the first."""
    return re.sub(r"[\s_-]+", "_", folded(text).lstrip("# "))


def folded(name: str) -> str:
    """Equal for names that differ only in letter case, or in how their letters are encoded."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


def unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking a name for a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'@", "'-")) else cell


def row_index(cell: str) -> int | None:
    """A position from 0, which a spreadsheet may have given decimals."""
    found = re.fullmatch(r"([0-9]{1,18})([.,]0{1,2})?", cell)
    return int(found[1]) if found else None


def _split(text: str, separator: str) -> list[str]:
    if '"' not in text:
        return list(map(str.strip, text.split(separator)))
    # Under a wrong separator, the break in a wrapped cell would lie outside quotes: an error.
    reader = csv.reader([text.replace("\n", " ")], delimiter=separator, skipinitialspace=True)
    return list(map(str.strip, next(reader)))


def _best_split(text: str) -> tuple[str, list[str]]:
    splits = [(mark, _split(text, mark)) for mark in [x for x in _SEPARATORS if x in text] or ","]
    return splits[0] if len(splits) == 1 else max(splits, key=lambda split: _fit(*split))


def _fit(separator: str, cells: list[str]) -> int:
    """How many cells look whole: a wrong separator leaves the right one inside them."""
    if separator == "\t":  # tabs may be only padding
        cells = list(filter(None, cells))
    number = r"[-+−]?\d(?:[-+.,\deE]|[^\S\t])*\d"  # spaces may group its digits, but no tab
    return sum(
        not re.search(r"[\t;|,]", cell) or bool(re.fullmatch(number, cell)) for cell in cells
    )


def _is_remark(cells: list[str]) -> bool:
    first, *rest = filter(None, cells)
    if _TOTAL.fullmatch(first):
        return all(map(_NUMERAL.fullmatch, rest))
    return bool(_REMARK.match(first))
