"""Reads and writes the lines of VNN-COMP's results.csv, which holds one tool's results."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.rows import Sheet, unescaped
from certbench.formats.vnncomp.instances_csv import FILE_NAME, parse_network_cell
from certbench.problem.row import Row
from certbench.problem.verdict import DECISIONS, Verdict
from certbench.text import folded

# Organisers' scorers match tools by position, so a row that was never run is written too. They
# read this word, by its prefix, as no answer.
NOT_RUN = "no_result_in_file_not_run"

DECISION_WORDS = {
    "unsat": Verdict.UNSAT,
    "holds": Verdict.UNSAT,
    "sat": Verdict.SAT,
    "violated": Verdict.SAT,
}
_WORDS = DECISION_WORDS | {"timed-out": Verdict.TIMEOUT, "": Verdict.UNKNOWN}
_PREFIXES = {
    ("unknown", "no_result_in_file", "prepare_instance_error", "error_nonmaximal"): Verdict.UNKNOWN,
    ("timeout", "run_instance_timeout", "prepare_instance_timeout"): Verdict.TIMEOUT,
    ("error",): Verdict.ERROR,
}
_PROBE = re.compile(r"(.*/)?test_(nano|tiny)\.onnx")


def read_results(path: Path, tool: str) -> list[Row]:
    """Rows that only measure start-up get negative indices, and the others their position."""
    counts: Counter[tuple[str, bool]] = Counter()
    spellings: dict[str, str] = {}
    rows = []
    sheet = Sheet(path, 6)
    for line, cells, _ in sheet.lines():
        try:
            if not counts and _is_heading(cells):
                # The two columns of seconds cannot be told apart by their values.
                if len(cells) == 6 and folded(cells[5]).startswith("prep"):
                    raise InputError("prepare seconds must be the fourth column, not the last")
                continue
            if len(cells) != 6 or not all(cells[:3]):
                raise InputError(
                    "expected 6 cells: benchmark, network, property, prepare seconds, result and "
                    f"run seconds, with {sheet.separator!r} between them"
                )
            benchmark, network, specification, preparing, word, running = map(unescaped, cells)
            benchmark = unicodedata.normalize("NFC", benchmark)
            # A slip in one name would take the row out of its benchmark.
            plain = folded(benchmark).rstrip(".")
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
            decided = verdict in DECISIONS
            seconds = _seconds(sheet, running, may_lack=not decided)
            prepare_seconds = _seconds(sheet, preparing, may_lack=True)
        except InputError as error:
            raise InputError(f"{sheet.place(line)}: {error}") from error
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


def _is_heading(cells: list[str]) -> bool:
    timed = len(cells) > 3 and re.fullmatch(r"[-0-9.,]+", cells[-1])
    return not timed and not any(map(FILE_NAME.search, cells))


def _verdict(word: str) -> Verdict:
    if word in _WORDS:
        return _WORDS[word]
    for prefixes, verdict in _PREFIXES.items():
        if word.startswith(prefixes):
            return verdict
    raise InputError(f"the result {word!r} is none of sat, unsat, unknown, timeout and error")


def _seconds(sheet: Sheet, cell: str, may_lack: bool) -> float:
    """Runners write -1 for a step that did not run."""
    seconds = sheet.number(cell)
    if seconds == -1 and may_lack:
        return 0.0
    if not 0 <= seconds < 1e9:
        raise InputError(f"{cell!r} is not a number of seconds")
    return seconds
