"""Reads and writes the lines of VNN-COMP's results.csv, which holds one tool's results."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.files import read_text
from certbench.formats.instances_csv import MAX_TABLE_BYTES, parse_network_cell
from certbench.problem.row import Row
from certbench.problem.verdict import Verdict

# Tools are matched by position, so a row that was never run is written too. Organisers' scorers
# read this word, by its prefix, as no answer.
NOT_RUN = "no_result_in_file_not_run"

_WORDS = {
    "unsat": Verdict.UNSAT,
    "holds": Verdict.UNSAT,
    "sat": Verdict.SAT,
    "violated": Verdict.SAT,
    "timed-out": Verdict.TIMEOUT,
    "": Verdict.UNKNOWN,
}
_PREFIXES = {
    ("unknown", "no_result_in_file", "prepare_instance_error", "error_nonmaximal"): Verdict.UNKNOWN,
    ("timeout", "run_instance_timeout", "prepare_instance_timeout"): Verdict.TIMEOUT,
    ("error",): Verdict.ERROR,
}
_PROBE = re.compile(r"(.*/)?test_(nano|tiny)\.onnx")
_SEPARATOR = re.compile(r"[,;\t]")
_FILE_NAME = re.compile(r"\.(onnx|vnnlib)\b", re.IGNORECASE)


def read_results(path: Path, tool: str) -> list[Row]:
    """Rows that only measure start-up get negative indices, and the others their position."""
    counts: Counter[tuple[str, bool]] = Counter()
    spellings: dict[str, str] = {}
    rows = []
    for line, cells, separator in table_lines(path):
        if not counts and _is_heading(cells):
            continue
        try:
            if len(cells) != 6 or not all(cells[:3]):
                raise InputError(
                    "expected 6 cells: benchmark, network, property, prepare seconds, result and "
                    "run seconds"
                )
            benchmark, network, specification, preparing, word, running = cells
            benchmark = unicodedata.normalize("NFC", benchmark)
            # A slip in one name would move every later row of its benchmark up by one.
            plain = unicodedata.normalize("NFKC", benchmark).casefold().rstrip(".")
            if spellings.setdefault(plain, benchmark) != benchmark:
                raise InputError(f"{benchmark!r} is spelt {spellings[plain]!r} above; use one name")
            word = "".join(word.lower().split())
            networks = parse_network_cell(network)
            probe = benchmark == "test" or bool(_PROBE.fullmatch(networks.get("", "")))
            position = counts[benchmark, probe]
            counts[benchmark, probe] += 1
            if word == NOT_RUN:
                continue
            verdict = _verdict(word)
            decided = verdict in (Verdict.SAT, Verdict.UNSAT)
            seconds = _seconds(running, separator, may_lack=not decided)
            prepare_seconds = _seconds(preparing, separator, may_lack=True)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        specification = specification.replace("\\", "/")
        rows.append(
            Row(
                benchmark,
                -1 - position if probe else position,
                ", ".join(file.rpartition("/")[2] for file in (*networks.values(), specification)),
                tool,
                verdict,
                claim=verdict if decided else None,
                reason="" if word in (verdict, *_WORDS) else word,
                seconds=seconds,
                prepare_seconds=prepare_seconds,
                networks=networks,
                property_file=specification,
                imported=True,
            )
        )
    if not rows:
        raise InputError(f"{path}: it holds no results")
    return rows


def result_cells(row: Row) -> list[object]:
    """The result is the tool's own word, late or not, as organisers record it."""
    words = {Verdict.TIMEOUT: "timeout", Verdict.ERROR: "error", Verdict.MEMOUT: "error"}
    network = row.networks.get("", "") if len(row.networks) < 2 else list(row.networks.items())
    return [
        row.benchmark,
        str(network or next(iter(row.networks.values()), "none.onnx")),
        row.property_file or row.instance,
        row.prepare_seconds,
        str(row.answer or words.get(row.verdict, "unknown")),
        row.seconds,
    ]


def table_lines(path: Path) -> Iterator[tuple[int, list[str], str]]:
    """Each line's number, cells and separator, without blank lines and remarks."""
    for number, line in enumerate(read_text(path, MAX_TABLE_BYTES).split("\n"), 1):
        found = _SEPARATOR.search(line)
        separator = found[0] if found else ","
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        # An apostrophe keeps a spreadsheet from taking a name for a formula.
        cells = [re.sub(r"^'(?=[=+@-])", "", cell.strip()) for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith(("#", "```")):
            yield number, cells, separator


def _is_heading(cells: list[str]) -> bool:
    timed = len(cells) > 3 and re.fullmatch(r"[-0-9.,]+", cells[-1])
    return not timed and not any(map(_FILE_NAME.search, cells))


def _verdict(word: str) -> Verdict:
    if word in _WORDS:
        return _WORDS[word]
    for prefixes, verdict in _PREFIXES.items():
        if word.startswith(prefixes):
            return verdict
    raise InputError(f"the result {word!r} is none of sat, unsat, unknown, timeout and error")


def _seconds(cell: str, separator: str, may_lack: bool) -> float:
    """Runners write -1 for a step that did not run."""
    try:
        seconds = float(cell if separator == "," else cell.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if seconds == -1 and may_lack:
        return 0.0
    if not 0 <= seconds < 1e9:
        raise InputError(f"{cell!r} is not a number of seconds")
    return seconds
