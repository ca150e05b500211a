"""Splits a CSV file into rows, cells and numbers, as people and spreadsheets save it."""

import csv
import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, filterfalse, islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np

from certbench.errors import InputError
from certbench.formats.files import MEBIBYTE, read_text
from certbench.problem.arrays import Floats
from certbench.text import column_name, listed

MAX_LIST_BYTES = 64 * MEBIBYTE  # of a file that lists instances, results or verdicts

_SEPARATORS = "\t;|,"  # of two that fit a row equally well, the earlier wins
_VOTING_ROWS = 9  # enough to outvote a few faulty ones
_MOST_WRAPPED_LINES = 10
_MOST_NAMED_COLUMNS = 1000  # every row costs as much as the header
_REMARK = re.compile(r"#(?!N/A|[A-Z/0]+[!?])|```|sep=")  # but not a spreadsheet's #REF!
_TOTAL = re.compile(r"total:?", re.IGNORECASE)
_NUMERAL = re.compile(r"(?:[-+−.,\deE]|[^\S\t])*\d")  # spaces may group its digits, but no tab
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


class Sheet:
    """A file whose rows have `width` cells or more, with one separator throughout."""

    def __init__(self, path: Path, width: int, limit: int = MAX_LIST_BYTES) -> None:
        self.path, self._width = path, width
        self._text = read_text(path, limit)
        self._texts = self._text.rstrip("\n").split("\n")
        self.separator = _settle_separator(self._texts, width)

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def lines(self, samples: bool = False) -> Iterator[Line]:
        """The rows, without blank ones, comments and totals.

        In a table of `samples`, a row of full width is never skipped, and a quoted cell may wrap.
        Elsewhere an unclosed quote spoils only its own row.
        """
        texts = enumerate(self._texts, 1)
        for number, text in texts:
            try:
                cells = _split(text, self.separator, texts if samples else None)
            except csv.Error as error:
                raise InputError(f"{self.place(number)}: {error}") from error
            width = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            # A sample or a header with another separator would pass for a title.
            if samples and width < self._width and (other := _fit(text, self._width)).is_wide:
                raise InputError(
                    f"{self.place(number)}: it has {other.separator!r} between its cells, but"
                    f" other rows have {self.separator!r}; use one separator throughout"
                )
            if cells and ((samples and len(cells) >= self._width) or not _is_remark(cells)):
                yield Line(number, cells, width)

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
                    f" put quotation marks around a cell that holds {self.separator!r}"
                )
            cells = line.cells + [""] * (line.width - len(line.cells))
            yield line, blank | dict(zip(header, cells, strict=False))

    def number(self, cell: str) -> float:
        """NaN for all that is not a finite number. 1,200 is refused unless the file explains it."""
        if not cell.isascii():
            cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
        if found := _AMBIGUOUS.fullmatch(cell):
            if not self._is_decimal_mark(found[1]):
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
        texts = self._texts[first.number - 1 :]
        marks = [x for x in ".," if x != self.separator and any(x in text for text in texts)]
        if not all(map(self._is_decimal_mark, marks)):
            return None
        if "," in marks:
            texts = [text.replace(",", ".") for text in texts]
        try:
            numbers = np.loadtxt(texts, delimiter=self.separator, comments=None, ndmin=2)
        except ValueError:
            return None
        return numbers if len(numbers) == len(texts) and np.isfinite(numbers).all() else None

    def _is_decimal_mark(self, mark: str) -> bool:
        return (mark, self.separator) == (".", ",") or self._decimal_marks == {mark}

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


def unescaped(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking a name for a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'@", "'-")) else cell


def row_index(cell: str) -> int | None:
    """A position from 0, which a spreadsheet may have given decimals."""
    found = re.fullmatch(r"([0-9]{1,18})([.,]0{1,2})?", cell)
    return int(found[1]) if found else None


def _split(text: str, separator: str, rest: Iterator[tuple[int, str]] | None = None) -> list[str]:
    """A quoted cell may go on in the `rest` of the lines."""
    if '"' not in text:  # the same cells, without the cost of making a reader
        return list(map(str.strip, text.split(separator)))
    source = chain([text], _wrapped(rest) if rest else [])
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    return list(map(str.strip, next(reader)))


def _wrapped(texts: Iterator[tuple[int, str]]) -> Iterator[str]:
    """The next lines, which the csv module asks for only while a quote is open."""
    yield from (f" {text}" for _, text in islice(texts, _MOST_WRAPPED_LINES))
    raise csv.Error("a quotation mark is never closed")


class _Fit(NamedTuple):
    """How well a separator splits one row. A greater tuple is better."""

    is_wide: bool
    faults: int  # minus one for each cell, other than a number, that holds another separator
    numbers: int
    separator: str


def _fit(text: str, width: int) -> _Fit:
    """For the separator that suits this row best."""
    marks, fits = [mark for mark in _SEPARATORS if mark in text], []
    for mark in marks:
        with suppress(csv.Error):  # reported when the row is read
            cells = list(filter(None, _split(text, mark)))
            words = list(filterfalse(_NUMERAL.fullmatch, cells))
            faults = sum(any(other in word for other in marks if other != mark) for word in words)
            fits.append(_Fit(len(cells) >= width, -faults, len(cells) - len(words), mark))
    return max(fits, key=lambda fit: fit[:3], default=_Fit(False, 0, 0, ""))


def _settle_separator(texts: list[str], width: int) -> str:
    """The last rows vote, since titles are on top. A tie goes to the later row."""
    rows = (text for text in reversed(texts) if re.match(r"[^#\w]*\w", text))
    last = list(islice(rows, _VOTING_ROWS)) or texts[-1:]
    if len(marks := [mark for mark in _SEPARATORS if mark in "".join(last)] or [","]) == 1:
        return marks[0]
    fits = [_fit(text, width) for text in last]
    voters = [fit for fit in fits if fit.is_wide] or [fit for fit in fits if fit.separator]
    return mode([fit.separator for fit in voters] or ",")


def _is_remark(cells: list[str]) -> bool:
    first, *rest = filter(None, cells)
    if _TOTAL.fullmatch(first):
        return all(re.fullmatch(r"[-+.,0-9eE\s]*", cell) for cell in rest)
    return bool(_REMARK.match(first))
