"""A choice of rows or images by number, such as "3,7,10:20"."""

import re
import sys
from dataclasses import dataclass

from certbench.errors import InputError

_NUMBER = r"\s*([0-9]{1,18})?\s*"
_ITEM = re.compile(rf"{_NUMBER}(?:(:){_NUMBER}(?::{_NUMBER})?)?")


@dataclass(frozen=True)
class Selection:
    """Zero-based numbers."""

    ranges: tuple[range, ...]

    def __contains__(self, index: int) -> bool:
        number = int(index)  # a range would search for a NumPy integer one element at a time
        return any(number in span for span in self.ranges)


def parse_selection(text: str) -> Selection:
    """Numbers and Python slices, separated by commas."""
    ranges = []
    for item in text.split(","):
        found = _ITEM.fullmatch(" ".join(item.split()))
        if not found or not any(found.groups()):
            raise InputError(
                f"selection {text!r}: {item.strip()!r} is not a number from 0 up,"
                " start:stop or start:stop:step"
            )
        first, colon, last, stride = found.groups()
        start, step = int(first or 0), int(stride or 1)
        stop = int(last or sys.maxsize) if colon else start + 1
        if start >= stop or step == 0:
            raise InputError(f"selection {text!r}: {item.strip()!r} selects nothing")
        ranges.append(range(start, stop, step))
    return Selection(tuple(ranges))
