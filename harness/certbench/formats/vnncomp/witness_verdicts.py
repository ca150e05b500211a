"""Reads organisers' findings on witnesses: a row for each instance that has a `sat` claim."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.rows import Sheet, row_index, unescaped
from certbench.formats.vnncomp.instances_csv import FILE_NAME, parse_network_cell
from certbench.text import folded

COLUMNS = ("benchmark", "index", "rejected_tools")
FILE_COLUMNS = ("network", "property")
_STRICT = {"yes": True, "true": True, "no": False, "false": False, "unknown": False}


@dataclass(frozen=True)
class Finding:
    line: int
    rejected_tools: Collection[str]
    strict: Mapping[str, bool]  # by column
    # The files as results.csv names them. Empty where only the index is given.
    networks: Mapping[str, str]
    property_file: str


def read_witness_verdicts(
    path: Path, benchmarks: Collection[str]
) -> dict[tuple[str, int], Finding]:
    """By benchmark and index. `benchmarks` are those of the results, which may be fewer."""
    spellings = {folded(name).rstrip("."): name for name in benchmarks}
    sheet, findings = Sheet(path, len(COLUMNS)), {}
    for line, cells in sheet.records(COLUMNS):
        place = sheet.place(line.number)
        record = dict.fromkeys(COLUMNS, "") | {name: unescaped(x) for name, x in cells.items()}
        if (index := row_index(record["index"])) is None:
            raise InputError(f"{place}: the index {record['index']!r} is not a row's position")
        if not record["benchmark"]:
            raise InputError(f"{place}: the row has no benchmark")
        key = record["benchmark"], index
        # A finding that missed its row would let a rejected witness pass.
        if key[0] not in benchmarks and (meant := spellings.get(folded(key[0]).rstrip("."))):
            raise InputError(f"{place}: is {key[0]!r} meant to be {meant!r}?")
        if key in findings:
            raise InputError(f"{place}: {key[0]} {key[1]} is listed twice")
        strict = {name: cell.lower() for name, cell in record.items() if name.startswith("strict")}
        for name, word in strict.items():
            if word not in _STRICT:
                raise InputError(f"{place}: {name} must be yes, no or unknown, not {word!r}")
        tools = {tool.strip() for tool in re.split("[;,]", record["rejected_tools"])} - {""}
        named = (record.get(name, "") for name in FILE_COLUMNS)
        network, specification = (cell if FILE_NAME.search(cell) else "" for cell in named)
        try:
            networks = parse_network_cell(network) if network else {}
        except InputError as error:
            raise InputError(f"{place}: {error}") from error
        columns = {name: _STRICT[word] for name, word in strict.items()}
        findings[key] = Finding(line.number, tools, columns, networks, specification)
    return findings
