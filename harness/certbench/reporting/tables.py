"""Writes a leaderboard for a terminal, a Markdown page, a spreadsheet or a program."""

import json
import shutil
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TextIO

from rich.cells import cell_len

from certbench.reporting.export import FORMAT, record
from certbench.reporting.leaderboard import Leaderboard, Ranking, Standing
from certbench.reporting.text import duration, markdown, printable, write_csv

_Column = Sequence[str]  # its heading, then its cells


def _percent(share: float | None) -> str:
    if share is None:
        return "-"
    # Only all and none may look like all and none.
    return f"{share if share in (0, 1) else min(max(share, 0.001), 0.999):.1%}"


_COUNTS: Mapping[str, Callable[[Standing], object]] = {
    "total": lambda own: own.instances,
    "certified": lambda own: own.certified,
    "falsified": lambda own: own.falsified,
    "unknown": lambda own: own.unknown,
    "timeouts": lambda own: own.timeouts,
    "errors": lambda own: own.errors,
    "wrong": lambda own: own.wrong,
    "rate": lambda own: _percent(own.certification_rate),
    "time": lambda own: duration(own.seconds).replace(" ", ""),
}
_ACCURACIES: Mapping[str, Callable[[Standing], object]] = {
    "misclassified": lambda own: own.misclassified,
    "accuracy": lambda own: _percent(own.accuracy),
    "certified accuracy": lambda own: _percent(own.certified_accuracy),
}


def write_table(board: Leaderboard, to: TextIO) -> None:
    width = shutil.get_terminal_size().columns
    blocks = []
    for title, ranking in _sections(board):
        names, *columns = _columns(ranking, printable)
        parts = ["\n".join(lines) for lines in _fitted(names, columns, width)]
        blocks.append(f"{printable(title)}\n" + "\n\n".join(parts))
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    if board.notes:
        blocks.append("\n".join(wrapper.fill(printable(note)) for note in board.notes))
    to.write("\n\n".join(blocks) + "\n")


def write_markdown(board: Leaderboard, to: TextIO) -> None:
    blocks = []
    for title, ranking in _sections(board):
        heading, *body = zip(*_columns(ranking, markdown), strict=True)
        rule = [":--", *["--:"] * (len(heading) - 1)]
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))
        blocks.append(f"### {markdown(title)}\n\n{table}")
    if board.notes:
        blocks.append("\n".join(f"- {markdown(note)}" for note in board.notes))
    to.write("\n\n".join(blocks) + "\n")


def write_standings_csv(board: Leaderboard, to: TextIO) -> None:
    common = {"format": FORMAT, "partial": board.pending > 0}
    columns = [*common, *_record(None, "", Standing())]
    write_csv(columns, (common | standing for standing in _records(board)), to)


def write_json(board: Leaderboard, to: TextIO) -> None:
    document = {
        "format": FORMAT,
        "partial": board.pending > 0,
        "pending": board.pending,
        "standings": list(_records(board)),
        "wrong": [record(row) for row in board.wrong],
        "notes": board.notes,
    }
    to.write(json.dumps(document, indent=2) + "\n")


WRITERS: Mapping[str, Callable[[Leaderboard, TextIO], None]] = {
    "table": write_table,
    "markdown": write_markdown,
    "csv": write_standings_csv,
    "json": write_json,
}


def _sections(board: Leaderboard) -> Iterator[tuple[str, Ranking]]:
    yield from board.benchmarks.items()
    if len(board.benchmarks) > 1:
        yield "Overall", board.overall


def _columns(ranking: Ranking, escape: Callable[[str], str]) -> list[_Column]:
    labelled = any(standing.labelled for standing in ranking.values())
    shown = {**_COUNTS, **_ACCURACIES} if labelled else _COUNTS
    return [
        ["verifier", *map(escape, ranking)],
        *([name, *(str(cell(own)) for own in ranking.values())] for name, cell in shown.items()),
    ]


def _fitted(names: _Column, columns: Sequence[_Column], width: int) -> Iterator[list[str]]:
    """Columns that do not fit go on below, beside the names again. Nothing is ever cut."""
    shown = [names, columns[0]]
    for column in columns[1:]:
        if cell_len(_lines([*shown, column], " ")[0]) > width:
            yield _ruled(shown, width)
            shown = [names]
        shown.append(column)
    yield _ruled(shown, width)


def _ruled(columns: Sequence[_Column], width: int) -> list[str]:
    roomy = _lines(columns, "  ")
    heading, *body = roomy if cell_len(roomy[0]) <= width else _lines(columns, " ")
    return [heading, "-" * cell_len(heading), *body]


def _lines(columns: Sequence[_Column], gap: str) -> list[str]:
    widths = [max(map(cell_len, column)) for column in columns]
    return [
        gap.join([name + " " * (widths[0] - cell_len(name)), *map(str.rjust, cells, widths[1:])])
        for name, *cells in zip(*columns, strict=True)
    ]


def _records(board: Leaderboard) -> Iterator[dict[str, object]]:
    for benchmark, ranking in (*board.benchmarks.items(), (None, board.overall)):
        for verifier, standing in ranking.items():
            yield _record(benchmark, verifier, standing)


def _record(benchmark: str | None, verifier: str, standing: Standing) -> dict[str, object]:
    return {
        "benchmark": benchmark,
        "verifier": verifier,
        **asdict(standing),
        "seconds": round(standing.seconds, 4),
        "certification_rate": standing.certification_rate,
        "accuracy": standing.accuracy,
        "certified_accuracy": standing.certified_accuracy,
    }
