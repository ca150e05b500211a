"""Adds organisers' results to a run's folder. Each row is stored at its place in its own file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from certbench.errors import InputError
from certbench.judging.instances.naming import files_of
from certbench.judging.instances.rulings import realigned
from certbench.problem.row import Key, Row
from certbench.store.provenance import provenance
from certbench.store.reading import Results, read_run, read_witnesses
from certbench.store.writing import Entry, open_run
from certbench.text import grouped

# In the record of an import that gave rulings to instances. Earlier ones gave them to positions.
_BY_INSTANCE = "rulings_by_instance"


def store_imported(folder: Path, entries: Sequence[Entry]) -> bool:
    """Replace what was imported for the same tools and benchmarks. Returns whether it differed.

    Nothing is stored if that would touch rows that were run here.
    """
    lists = grouped(entries, lambda entry: (entry[0].benchmark, entry[0].verifier))
    with open_run(folder) as writer:
        stored, witnesses = with_rulings_realigned(read_run(folder)), read_witnesses(folder)
        held = (*stored.rows, *stored.probes, *stored.outdated)
        for benchmark, _, tool in (*(row.key for row in held if not row.imported), *stored.pending):
            if (benchmark, tool) in lists:
                raise InputError(
                    f"{folder}: it holds a run of {tool} on {benchmark}, which importing would "
                    "replace; choose another --out, and give both folders to leaderboard"
                )
        before = grouped(held, lambda row: (row.benchmark, row.verifier))
        gone: list[Key] = []
        fresh: list[Entry] = []
        for name, own in lists.items():
            old = [(_as_stored(row), witnesses.get(row.key)) for row in before.get(name, ())]
            new = _keeping_evidence(own, old)
            if {row.key: row for row, _ in new} != {row.key: row for row, _ in old}:
                gone += (row.key for row, _ in old)
                fresh += new
        if fresh:
            writer.begin(provenance() | {_BY_INSTANCE: True}, {}, ())
            writer.exchange(gone, fresh)
    return bool(fresh)


def with_rulings_realigned(results: Results) -> Results:
    """Mend the rulings that were given by position to a file that had been sorted or cut."""
    early = {n for n, record in enumerate(results.invocations, 1) if _BY_INSTANCE not in record}
    imported = [row for row in results.rows if row.imported]
    ruled = {row.benchmark for row in imported if row.ruling and row.invocation in early}
    mended = {
        row.key: row
        for benchmark, own in grouped(imported, lambda row: row.benchmark).items()
        if benchmark in ruled
        for row in realigned(list(grouped(own, lambda row: row.verifier).values()), early)
    }
    if not mended:
        return results
    return replace(results, rows=[mended.get(row.key, row) for row in results.rows])


def _keeping_evidence(new: Sequence[Entry], old: Sequence[Entry]) -> list[Entry]:
    """The same line of results.csv, imported again with less evidence, must not erase any."""
    lines = grouped(old, lambda entry: _line(entry[0]))
    kept = []
    for row, witness in new:
        if row.ruling is None and row.timeout is None and (same := lines.get(_line(row))):
            earlier, witness = same.pop(0)
            row = replace(earlier, index=row.index)
        kept.append((row, witness))
    return kept


def _as_stored(row: Row) -> Row:
    return replace(row, invocation=0, contradicted_by="", rounding_conflict="")


def _line(row: Row) -> tuple[object, ...]:
    result = row.answer or (row.verdict, row.reason)
    return files_of(row), result, row.seconds, row.prepare_seconds
