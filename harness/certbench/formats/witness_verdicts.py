"""Reads organisers' findings on witnesses: a row for each instance that has a `sat` claim."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.results_csv import table_lines

COLUMNS = ("benchmark", "index", "rejected_tools")
_STRICT = {"yes": True, "true": True, "no": False, "false": False, "unknown": False}


@dataclass(frozen=True)
class Finding:
    line: int
    rejected_tools: Collection[str]
    strict: Mapping[str, bool]  # by column


def read_witness_verdicts(path: Path) -> dict[tuple[str, int], Finding]:
    """By benchmark and index."""
    lines = table_lines(path)
    for _, cells, _ in lines:
        header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
        if set(COLUMNS) <= set(header):
            break
    else:
        raise InputError(f"{path}: it needs a header with the columns {', '.join(COLUMNS)}")
    findings = {}
    for line, cells, _ in lines:
        place = f"{path}, line {line}"
        if len(cells) > len(header):
            raise InputError(f"{place}: it has more cells than the header; put ; between tools")
        record = dict(zip(header, cells + [""] * len(header), strict=False))
        if not (index := re.fullmatch(r"([0-9]{1,9})(\.0+)?", record["index"])):
            raise InputError(f"{place}: the index {record['index']!r} is not a row's position")
        key = record["benchmark"], int(index[1])
        if key in findings:
            raise InputError(f"{place}: {key[0]} {key[1]} is listed twice")
        strict = {name: cell.lower() for name, cell in record.items() if name.startswith("strict")}
        for name, word in strict.items():
            if word not in _STRICT:
                raise InputError(f"{place}: {name} must be yes, no or unknown, not {word!r}")
        tools = {tool.strip() for tool in re.split("[;,]", record["rejected_tools"])} - {""}
        findings[key] = Finding(line, tools, {name: _STRICT[word] for name, word in strict.items()})
    return findings
