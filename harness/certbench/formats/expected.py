"""Reads a benchmark's file of expected verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from certbench.errors import InputError, suggestion
from certbench.formats.rows import Sheet, folded, row_index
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


def with_expected(instances: Sequence[Instance], path: Path, count: int) -> list[Instance]:
    """`instances` are those selected from one benchmark, which has `count` in all."""
    benchmark = instances[0].benchmark
    rows = list(_rows(Sheet(path)))
    if not rows:
        raise InputError(f"{path}: there are no rows below its header")
    named = dict.fromkeys(row.get("benchmark", benchmark) for _, row in rows)
    if benchmark not in named:
        raise InputError(f"{path}: no row is for {benchmark!r}: {suggestion(benchmark, named)}")
    slips = {name for name in named if folded(name).rstrip(".") == folded(benchmark).rstrip(".")}
    questions = {instance.index: instance.question for instance in instances}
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
        question, listed = questions.get(index), row.get("property")
        if listed and isinstance(question, Path) and _file_name(listed) != _file_name(question):
            raise InputError(
                f"{place}: index {index} has the property {question.name}, not {listed}"
            )
    return [replace(instance, expected=verdicts.get(instance.index)) for instance in instances]


def _file_name(path: str | Path) -> str:
    return folded(PureWindowsPath(path).name).removesuffix(".gz")


def _rows(sheet: Sheet) -> Iterator[tuple[int, dict[str, str]]]:
    for line, row in sheet.records(("index", "verdict"), ("benchmark", "property")):
        lacking = [name for name in ("index", "verdict") if name not in row]
        if lacking or row.get("benchmark") == "":
            raise InputError(
                f"{sheet.place(line.number)}: the row has no {[*lacking, 'benchmark'][0]}"
            )
        yield line.number, row
