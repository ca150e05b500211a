"""Reads a benchmark's file of expected verdicts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from certbench.errors import InputError, suggestion
from certbench.formats.rows import Sheet, row_index
from certbench.formats.vnncomp.results_csv import DECISION_WORDS
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict
from certbench.text import folded

_VERDICTS = {**DECISION_WORDS, "unknown": None, "timeout": None, "": None}
_COLUMNS = ("index", "verdict")
_NAMING_COLUMNS = ("network", "onnx", "vnnlib", "instance")
_FILE = re.compile(r"""[^\s,'"][^,'"]*\.(onnx|vnnlib)\b""", re.IGNORECASE)


def with_expected(instances: Sequence[Instance], path: Path, count: int) -> list[Instance]:
    """`instances` are those selected from one benchmark, which has `count` in all."""
    benchmark = instances[0].benchmark
    rows = list(_rows(Sheet(path, len(_COLUMNS))))
    if not rows:
        raise InputError(f"{path}: there are no rows below its header")
    named = dict.fromkeys(row.get("benchmark", benchmark) for _, row in rows)
    if benchmark not in named:
        raise InputError(f"{path}: no row is for {benchmark!r}: {suggestion(benchmark, named)}")
    slips = {name for name in named if folded(name).rstrip(".") == folded(benchmark).rstrip(".")}
    selected = {instance.index: instance for instance in instances}
    verdicts: dict[int, Verdict | None] = {}
    for line, row in rows:
        place, word = f"{path}, line {line}", folded(row["verdict"])
        if row.get("benchmark", benchmark) != benchmark:
            if row["benchmark"] in slips:
                raise InputError(f"{place}: is {row['benchmark']!r} meant to be {benchmark!r}?")
            continue
        if (index := row_index(row["index"])) is None or index >= count:
            raise InputError(f"{place}: the index {row['index']!r} is not from 0 to {count - 1}")
        if word not in _VERDICTS:
            hint = suggestion(word[:80], list(filter(None, _VERDICTS)))
            raise InputError(f"{place}: the verdict {row['verdict']!r} is not known: {hint}")
        if verdicts.setdefault(index, _VERDICTS[word]) != _VERDICTS[word]:
            raise InputError(f"{place}: an earlier row gives index {index} another verdict")
        if index in selected:
            _check_files(row, selected[index], place)
    return [replace(instance, expected=verdicts.get(instance.index)) for instance in instances]


def _check_files(row: Mapping[str, str], instance: Instance, place: str) -> None:
    """The files that a row names must be its instance's, or the table is out of step."""
    if not isinstance(instance.question, Path):
        return
    networks, specification = instance.listed_files()
    named = [("property", row["property"])] if row.get("property") else []
    for column in _NAMING_COLUMNS:
        for found in _FILE.finditer(row.get(column, "")):
            named.append(("network" if found[1].lower() == "onnx" else "property", found[0]))
    for kind, given in named:
        own = [specification] if kind == "property" else [*networks.values()]
        if not any(_same_file(given, label) for label in own):
            raise InputError(
                f"{place}: index {instance.index} has the {kind} {' and '.join(own)}, not {given}"
            )


def _same_file(first: str, second: str) -> bool:
    """As far as both give its folders."""
    steps = (reversed(PureWindowsPath(path).parts) for path in (first, second))
    plain = ([folded(step).removesuffix(".gz") for step in own if step != ".."] for own in steps)
    return all(ours == theirs for ours, theirs in zip(*plain, strict=False))


def _rows(sheet: Sheet) -> Iterator[tuple[int, dict[str, str]]]:
    for line, row in sheet.records(_COLUMNS, ("benchmark", "property")):
        lacking = [name for name in _COLUMNS if name not in row]
        if lacking or row.get("benchmark") == "":
            raise InputError(
                f"{sheet.place(line.number)}: the row has no {[*lacking, 'benchmark'][0]}"
            )
        yield line.number, row
