"""Reads a benchmark's file of expected verdicts."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from certbench.adapters.discovery import suggestion
from certbench.errors import InputError
from certbench.formats.files import read_text
from certbench.formats.instances_csv import MAX_TABLE_BYTES
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict

_VERDICTS = {
    "unsat": Verdict.UNSAT,
    "holds": Verdict.UNSAT,
    "sat": Verdict.SAT,
    "violated": Verdict.SAT,
    "unknown": None,
    "timeout": None,
    "": None,
}
_COLUMNS = ("benchmark", "index", "property", "verdict")
_REMARK = re.compile(r"(#|```).*|total:?", re.IGNORECASE)


def with_expected(instances: Sequence[Instance], path: Path, count: int) -> list[Instance]:
    """`instances` are those selected from one benchmark, which has `count` in all."""
    benchmark = instances[0].benchmark
    rows = list(_rows(path))
    if not rows:
        raise InputError(f"{path}: there are no rows below its header")
    named = dict.fromkeys(row.get("benchmark", benchmark) for _, row in rows)
    if benchmark not in named:
        raise InputError(f"{path}: no row is for {benchmark!r}: {suggestion(benchmark, named)}")
    questions = {instance.index: instance.question for instance in instances}
    verdicts: dict[int, Verdict | None] = {}
    for line, row in rows:
        place, word = f"{path}, line {line}", row["verdict"].lower()
        if row.get("benchmark", benchmark) != benchmark:
            if _folded(row["benchmark"]) == _folded(benchmark):
                raise InputError(f"{place}: is {row['benchmark']!r} meant to be {benchmark!r}?")
            continue
        number = re.fullmatch(r"([0-9]{1,18})([.,]0{1,2})?", row["index"])
        if not number or (index := int(number[1])) >= count:
            raise InputError(f"{place}: the index {row['index']!r} is not from 0 to {count - 1}")
        if word not in _VERDICTS:
            raise InputError(
                f"{place}: the verdict {row['verdict']!r} is not sat, unsat or unknown"
            )
        if verdicts.setdefault(index, _VERDICTS[word]) != _VERDICTS[word]:
            raise InputError(f"{place}: an earlier row gives index {index} another verdict")
        question, listed = questions.get(index), row.get("property")
        if listed and isinstance(question, Path) and _file_name(listed) != _file_name(question):
            raise InputError(
                f"{place}: index {index} has the property {question.name}, not {listed}"
            )
    return [replace(instance, expected=verdicts.get(instance.index)) for instance in instances]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def _file_name(path: str | Path) -> str:
    return PureWindowsPath(path).name.removesuffix(".gz")


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """The known columns of each row below the header, without blank rows and remarks."""
    header: list[str] = []
    separator = ","
    for number, line in enumerate(read_text(path, MAX_TABLE_BYTES).split("\n"), 1):
        try:
            if not header:
                header, separator = _header(line)
                continue
            cells = _cells(line, separator)
        except (csv.Error, InputError) as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        if not any(cells) or _REMARK.fullmatch(next(filter(None, cells))):
            continue
        if [cell.lower() for cell in cells] == header:  # two files were joined
            continue
        row = dict(zip(header, cells, strict=False))
        if missing := [name for name in _COLUMNS if name in header and name not in row]:
            raise InputError(f"{path}, line {number}: the row has no {missing[0]}")
        if row.get("benchmark") == "":
            raise InputError(f"{path}, line {number}: the row has no benchmark")
        yield number, row
    if not header:
        raise InputError(f"{path}: it needs a header with the columns index and verdict")


def _header(line: str) -> tuple[list[str], str]:
    """The columns' names and their separator. There are none in a title."""
    for separator in ",;\t|":
        names = [cell.lower() for cell in _cells(line, separator)]
        if "index" in names and "verdict" in names:
            if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                raise InputError(f"two columns are named {twice[0]}")
            return names, separator
    return [], ""


def _cells(line: str, separator: str) -> list[str]:
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in row]
