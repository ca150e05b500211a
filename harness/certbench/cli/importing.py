"""`certbench import`."""

from pathlib import Path
from typing import Annotated

import typer

from certbench.cli.shared import tell
from certbench.errors import InputError
from certbench.reporting.text import counted, listed


def import_results(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            help="TOOL.csv, a tool's folder with results.csv, or a folder of them.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder to create or add to.")],
    witness_verdicts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The organisers' findings on witnesses.")
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            "--suite", metavar="SUITE", help="Take time limits from it, and replay witnesses on it."
        ),
    ] = None,
) -> None:
    """Read results in VNN-COMP's format."""
    from certbench.formats.archive import find_results, verdicts_beside
    from certbench.formats.results_csv import read_results
    from certbench.formats.suite import read_suite
    from certbench.formats.witness_verdicts import read_witness_verdicts
    from certbench.judging.evidence import Examiner, require_witnesses, with_rulings
    from certbench.problem.row import Row, Witness
    from certbench.store.importing import store_imported

    tables: dict[str, Path] = {}
    for tool, table in (found for path in paths for found in find_results(path)):
        if not tables.setdefault(tool, table).samefile(table):
            raise InputError(f"{tables[tool]} and {table} are both results of {tool}; rename one")
    examiner = Examiner(read_suite(suite).instances if suite else ())
    entries: list[tuple[Row, Witness | None]] = []
    accused: set[str] = set()
    for tool, table in tables.items():
        rows = read_results(table, tool)
        # An export carries its findings, without which rejected witnesses would pass for valid.
        findings = witness_verdicts or verdicts_beside(table)
        if witness_verdicts or findings.is_file():
            verdicts = read_witness_verdicts(findings, {row.benchmark for row in rows})
            rows = with_rulings(rows, verdicts)
            accused.update(name for one in verdicts.values() for name in one.rejected_tools)
        entries += examiner.examine(rows, table) if suite else ((row, None) for row in rows)
    entries = require_witnesses(entries)
    rows = [row for row, _ in entries if row.index >= 0]
    if suite and not any(row.timeout for row in rows):
        raise InputError(f"--suite {suite}: none of its benchmarks has a name that the results use")
    if witness_verdicts and not any(row.ruling or row.replay for row in rows):
        tell(f"{witness_verdicts} has no verdict on any sat among these results.")
    if absent := sorted(accused - tables.keys()):
        tell(f"The witness verdicts name tools that are not in this import: {listed(absent)}.")
    changed = store_imported(out, entries)
    probes, replayed = len(entries) - len(rows), sum(row.replay is not None for row in rows)
    tell(
        f"Imported {counted(len(rows), 'row')} of {counted(len(tables), 'tool')} into {out}"
        + (f", and {counted(probes, 'test row')} that only measure start-up." if probes else ".")
        + (f" Witnesses replayed: {replayed:,}." if suite else " No claim was replayed.")
        + ("" if changed else " It already held them all.")
    )
