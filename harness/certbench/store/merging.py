"""Reads several runs as one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from certbench.judging.conflicts import Nearest, mark_wrong, nearest_of
from certbench.problem.row import Contents, Key, Row
from certbench.store.reading import Results, read_refutations, read_run


@dataclass(frozen=True)
class Part:
    """One of several runs that are read together."""

    folder: Path
    results: Results
    names: Mapping[str, str]  # what its verifiers are called among the others, where that differs


def read_runs(folders: Sequence[Path]) -> Results:
    """Several runs as one. A witness in any of them counts against certificates in all.

    Runs of different instances add up. A verifier that answered the same instance in two of them
    is listed once for each, with the folder after its name.
    """
    return merge_parts(read_parts(folders))


def read_parts(folders: Sequence[Path]) -> list[Part]:
    distinct = {folder.resolve(): folder for folder in folders}.values()
    runs = {folder: read_run(folder) for folder in distinct}
    counts = Counter(row.key for run in runs.values() for row in run.rows)
    repeated = {verifier for (_, _, verifier), count in counts.items() if count > 1}
    names_differ = len({folder.name for folder in runs}) == len(runs)
    return [
        Part(at, run, {name: f"{name} ({at.name if names_differ else at})" for name in repeated})
        for at, run in runs.items()
    ]


def merge_parts(parts: Sequence[Part]) -> Results:
    if len(parts) == 1:
        return parts[0].results
    runs = {part.folder: part.results for part in parts}
    rows: list[Row] = []
    probes: list[Row] = []
    pending: dict[Key, str] = {}
    falsifiers: dict[Contents, str] = {}
    distances = []
    for part in parts:
        run, names = part.results, part.names
        rows += _renamed(run.rows, names)
        probes += _renamed(run.probes, names)
        pending |= {(b, i, names.get(v, v)): mark for (b, i, v), mark in run.pending.items()}
        falsifiers |= {contents: names.get(v, v) for contents, v in run.falsifiers.items()}
        for contents, (distance, verifier) in run.nearest.items():
            distances.append((contents, Nearest(distance, names.get(verifier, verifier))))
    nearest = nearest_of(distances)
    rows = mark_wrong(sorted(rows, key=lambda row: row.key), falsifiers, nearest)
    return Results(
        rows,
        pending,
        falsifiers,
        [invocation for run in runs.values() for invocation in run.invocations],
        {
            key: found
            for folder in runs
            for key, found in read_refutations(folder, rows, nearest).items()
        },
        probes,
        frozenset(limit for run in runs.values() for limit in run.time_limits),
        nearest,
    )


def _renamed(rows: Sequence[Row], names: Mapping[str, str]) -> list[Row]:
    return [
        replace(row, verifier=names[row.verifier]) if row.verifier in names else row for row in rows
    ]
