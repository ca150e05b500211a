"""Adds organisers' results to a run's folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from certbench.errors import InputError
from certbench.problem.row import Key, Row, Witness
from certbench.store.provenance import provenance
from certbench.store.reading import read_run
from certbench.store.writing import open_run


def store_imported(folder: Path, entries: Sequence[tuple[Row, Witness | None]]) -> int:
    """Replace what was imported for the same tools and benchmarks. Returns how many rows changed.

    Nothing is stored if that would touch rows that were run here.
    """
    covered = {(row.benchmark, row.verifier) for row, _ in entries}
    with open_run(folder) as writer:
        stored = read_run(folder)
        run_here = [*(row.key for row in stored.rows if not row.imported), *stored.pending]
        for benchmark, _, tool in run_here:
            if (benchmark, tool) in covered:
                raise InputError(
                    f"{folder}: it holds a run of {tool} on {benchmark}, which importing would "
                    "replace; choose another --out, and give both folders to leaderboard"
                )
        old: dict[Key, Row] = {
            row.key: row
            for row in (*stored.rows, *stored.probes)
            if (row.benchmark, row.verifier) in covered
        }
        fresh = [entry for entry in entries if not _adds_nothing(entry[0], old.get(entry[0].key))]
        gone = old.keys() - {row.key for row, _ in entries}
        if fresh or gone:
            writer.begin(provenance(), {}, ())
            writer.exchange(gone, fresh)
    return len(fresh) + len(gone)


def _adds_nothing(new: Row, old: Row | None) -> bool:
    """The same line of results.csv, imported again with less evidence, must not erase any."""
    if old is None:
        return False
    if new.ruling is None and new.timeout is None:
        return _line(new) == _line(old)
    return new == replace(old, invocation=0, contradicted_by="")


def _line(row: Row) -> tuple[object, ...]:
    result = row.answer or (row.verdict, row.reason)
    return row.networks, row.property_file, result, row.seconds, row.prepare_seconds
