"""`certbench import`."""

from operator import attrgetter
from pathlib import Path
from typing import Annotated

import typer

from certbench.cli.shared import tell
from certbench.errors import InputError
from certbench.text import counted, grouped, listed

_benchmark, _verifier = attrgetter("benchmark"), attrgetter("verifier")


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
    from certbench.formats.suites.reading import read_suite
    from certbench.formats.vnncomp.archive import find_results, verdicts_beside
    from certbench.formats.vnncomp.results_csv import read_results
    from certbench.formats.vnncomp.witness_verdicts import read_witness_verdicts
    from certbench.judging.instances.rulings import find_rulings, with_ruling
    from certbench.problem.row import Key, Ruling
    from certbench.store.evidence import Examiner, require_witnesses
    from certbench.store.importing import store_imported
    from certbench.store.reading import is_run, read_run
    from certbench.store.writing import Entry

    tables: dict[str, Path] = {}
    for tool, table in (found for path in paths for found in find_results(path)):
        if not tables.setdefault(tool, table).samefile(table):
            raise InputError(f"{tables[tool]} and {table} are both results of {tool}; rename one")
    examiner = Examiner(read_suite(suite).instances if suite else (), tables)
    read = [row for tool, table in tables.items() for row in read_results(table, tool)]
    benchmarks = grouped((row for row in read if row.index >= 0), _benchmark)
    # An export carries its findings, without which rejected witnesses would pass for valid.
    files = {tool: witness_verdicts or verdicts_beside(table) for tool, table in tables.items()}
    verdicts = {
        file: read_witness_verdicts(file, benchmarks)
        for file in dict.fromkeys(files.values())
        if witness_verdicts or file.is_file()
    }
    stored = read_run(out).rows if verdicts and is_run(out) else ()
    earlier = grouped((r for r in stored if r.imported and r.verifier not in tables), _benchmark)
    entries: list[Entry] = [(row, None) for row in read if row.index < 0]
    for benchmark, own in benchmarks.items():
        lists = grouped(own, _verifier)
        # Whatever else lists these instances may show the order in which the findings count them.
        known = [*grouped(earlier.get(benchmark, ()), _verifier).values()]
        known += filter(None, [examiner.listing(benchmark)])
        rulings: dict[Key, Ruling] = {}
        for file, findings in verdicts.items():
            ruled = [rows for tool, rows in lists.items() if files[tool] == file]
            others = [rows for tool, rows in lists.items() if files[tool] != file]
            by_index = {index: one for (name, index), one in findings.items() if name == benchmark}
            rulings |= find_rulings(ruled, others + known, by_index, file)
        entries += examiner.examine(
            [[with_ruling(row, rulings.get(row.key)) for row in rows] for rows in lists.values()]
        )
    accused = {
        tool
        for findings in verdicts.values()
        for finding in findings.values()
        for tool in finding.rejected_tools
    }
    entries = require_witnesses(entries)
    rows = [row for row, _ in entries if row.index >= 0]
    if suite and not any(row.timeout for row in rows):
        raise InputError(f"--suite {suite}: the results name none of its benchmarks and files")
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
