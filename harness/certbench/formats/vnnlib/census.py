"""Refuses a formula of too many parts, in a small share of the time that reading them takes."""

import re

import numpy as np

from certbench.errors import InputError
from certbench.formats.vnnlib.scanner import Scanner

MAX_EXPRESSIONS = 50_000_000
MAX_DISJUNCTS = 2_000_000
# Expansion may add this many parts, and one more for every character of the file.
FREE_EXPANSION = 500_000

_PIECE = re.compile(r".{1,65536}[^(]*", re.DOTALL)  # to spare copies of the whole text
_OR = re.compile(rb"\(\s*+or\b")
_MARK = b"\0"  # the text holds none
_FILLING = bytes(set(range(256)) - set(b"()" + _MARK))


class Census:
    """Holds a formula to the limits as it is written, and then as it expands."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        expressions = scanner.text.count("(")
        _check_written(scanner, expressions)
        self._allowed = min(FREE_EXPANSION + len(scanner.text), MAX_EXPRESSIONS - expressions)
        self._expanded = self._disjuncts = 0

    def expand(self, parts: int) -> None:
        """Call it before making parts that the text does not spell out."""
        self._expanded += parts
        if self._expanded > self._allowed:
            raise self._scanner.error(
                "expanding let, define-fun, ite, xor and distinct passes the limit of"
                f" {self._allowed:,} further parts"
            )

    def add_disjuncts(self, count: int) -> None:
        self._disjuncts += count
        if self._disjuncts > MAX_DISJUNCTS:
            raise self._scanner.error(
                f"expanded, it passes the limit of {MAX_DISJUNCTS:,} disjuncts"
            )


def _check_written(scanner: Scanner, expressions: int) -> None:
    if expressions > MAX_EXPRESSIONS:
        raise InputError(
            f"{scanner.path}: it has {expressions:,} expressions in parentheses,"
            f" and the limit is {MAX_EXPRESSIONS:,}"
        )
    if expressions > MAX_DISJUNCTS and (count := count_disjuncts(scanner.text)) > MAX_DISJUNCTS:
        raise InputError(
            f"{scanner.path}: it has {count:,} disjuncts, and the limit is {MAX_DISJUNCTS:,}"
        )


def count_disjuncts(text: str) -> int:
    """The operands in parentheses of every `or`, if the parentheses balance."""
    skeleton = b"".join(
        _OR.sub(_MARK, piece[0].encode("ascii", "ignore")).translate(None, _FILLING)
        for piece in _PIECE.finditer(text)
    )
    marks = np.frombuffer(skeleton, np.uint8, min(len(skeleton), 2 * MAX_EXPRESSIONS))
    depths = np.cumsum(np.where(marks == ord(")"), np.int8(-1), np.int8(1)), dtype=np.int16)
    # What leaves the text at one depth is an opening, followed by the closings of its operands.
    marks = marks[np.argsort(depths, kind="stable")]
    openings = np.flatnonzero(marks != ord(")"))
    operands = np.diff(openings, append=marks.size) - 1
    return int(operands[marks[openings] == ord(_MARK)].sum())
