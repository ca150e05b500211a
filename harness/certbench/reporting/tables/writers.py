"""Writes a leaderboard for a Markdown page, a spreadsheet or a program, and names every format."""

import json
from collections.abc import Callable, Mapping
from typing import TextIO

from certbench.reporting.exports.writing import FORMAT, record, refutation_fields
from certbench.reporting.outcomes import rounded_away
from certbench.reporting.tables.latex import write_latex
from certbench.reporting.tables.scoreboard import Scoreboard
from certbench.reporting.tables.sheets import Board, lay_out
from certbench.reporting.tables.terminal import write_table
from certbench.text import markdown, markdown_list, markdown_row, write_csv


def write_markdown(board: Board, to: TextIO) -> None:
    sheet = lay_out(board)
    blocks = [f"**{markdown(warning)}**" for warning in sheet.warnings]
    for table in sheet.tables:
        names, *columns = table.columns
        heading, *body = zip(map(markdown, names), *columns, strict=True)
        rule = [":--", *["--:"] * (len(heading) - 1)]
        lines = map(markdown_row, (heading, rule, *body))
        blocks += [f"### {markdown(table.title)}", "\n".join(lines)]
        if caption := sheet.caption(table):
            blocks.append(f"On {markdown(' '.join(caption))}")
    if sheet.notes:
        blocks.append(markdown_list(sheet.notes))
    to.write("\n\n".join(blocks) + "\n")


def write_standings_csv(board: Board, to: TextIO) -> None:
    sheet = lay_out(board)
    common = {"format": FORMAT, "partial": bool(board.results.pending)}
    write_csv([*common, *sheet.fields], (common | standing for standing in sheet.records), to)


def write_json(board: Board, to: TextIO) -> None:
    sheet, results = lay_out(board), board.results
    wrong = (row for row in results.rows if row.wrong)
    rounded = filter(rounded_away, results.rows)
    scored = {}
    if isinstance(board, Scoreboard):
        scored = {"rules": board.rules, "penalised": list(map(record, board.scoring.penalised))}
    document = {
        "format": FORMAT,
        "partial": bool(results.pending),
        "pending": len(results.pending),
        "standings": sheet.records,
        **scored,
        "wrong": [record(row) | refutation_fields(results, row) for row in wrong],
        "notes": board.notes,
        "warnings": sheet.warnings,
        "outdated": len(results.outdated),
        "rounding_conflicts": [record(row) | refutation_fields(results, row) for row in rounded],
    }
    to.write(json.dumps(document, indent=2) + "\n")


WRITERS: Mapping[str, Callable[[Board, TextIO], None]] = {
    "table": write_table,
    "markdown": write_markdown,
    "csv": write_standings_csv,
    "json": write_json,
    "latex": write_latex,
}
