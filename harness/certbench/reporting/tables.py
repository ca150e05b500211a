"""Writes a leaderboard for a terminal, a Markdown page, a spreadsheet or a program."""

import json
import shutil
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TextIO

from rich.cells import cell_len

from certbench.reporting.export import FORMAT, record, refutation_fields
from certbench.reporting.sheets import Board, Column, lay_out
from certbench.reporting.text import markdown, printable, write_csv


def write_table(board: Board, to: TextIO) -> None:
    width = shutil.get_terminal_size().columns
    blocks = []
    for title, (names, *columns) in lay_out(board).tables:
        parts = ["\n".join(lines) for lines in _fitted([*map(printable, names)], columns, width)]
        blocks.append(f"{printable(title)}\n" + "\n\n".join(parts))
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    if board.notes:
        blocks.append("\n".join(wrapper.fill(printable(note)) for note in board.notes))
    to.write("\n\n".join(blocks) + "\n")


def write_markdown(board: Board, to: TextIO) -> None:
    blocks = []
    for title, (names, *columns) in lay_out(board).tables:
        heading, *body = zip(map(markdown, names), *columns, strict=True)
        rule = [":--", *["--:"] * (len(heading) - 1)]
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in (heading, rule, *body))
        blocks.append(f"### {markdown(title)}\n\n{table}")
    if board.notes:
        blocks.append("\n".join(f"- {markdown(note)}" for note in board.notes))
    to.write("\n\n".join(blocks) + "\n")


def write_standings_csv(board: Board, to: TextIO) -> None:
    sheet = lay_out(board)
    common = {"format": FORMAT, "partial": bool(board.results.pending)}
    write_csv([*common, *sheet.fields], (common | standing for standing in sheet.records), to)


def write_json(board: Board, to: TextIO) -> None:
    sheet, results = lay_out(board), board.results
    wrong = (row for row in results.rows if row.wrong)
    document = {
        "format": FORMAT,
        "partial": bool(results.pending),
        "pending": len(results.pending),
        "standings": sheet.records,
        **sheet.extras(),
        "wrong": [record(row) | refutation_fields(results, row) for row in wrong],
        "notes": board.notes,
    }
    to.write(json.dumps(document, indent=2) + "\n")


WRITERS: Mapping[str, Callable[[Board, TextIO], None]] = {
    "table": write_table,
    "markdown": write_markdown,
    "csv": write_standings_csv,
    "json": write_json,
}


def _fitted(names: Column, columns: Sequence[Column], width: int) -> Iterator[list[str]]:
    """Columns that do not fit go on below, beside the names again. Nothing is ever cut."""
    shown = [names, columns[0]]
    for column in columns[1:]:
        if cell_len(_lines([*shown, column], " ")[0]) > width:
            yield _ruled(shown, width)
            shown = [names]
        shown.append(column)
    yield _ruled(shown, width)


def _ruled(columns: Sequence[Column], width: int) -> list[str]:
    roomy = _lines(columns, "  ")
    heading, *body = roomy if cell_len(roomy[0]) <= width else _lines(columns, " ")
    return [heading, "-" * cell_len(heading), *body]


def _lines(columns: Sequence[Column], gap: str) -> list[str]:
    widths = [max(map(cell_len, column)) for column in columns]
    return [
        gap.join([name + " " * (widths[0] - cell_len(name)), *map(str.rjust, cells, widths[1:])])
        for name, *cells in zip(*columns, strict=True)
    ]
