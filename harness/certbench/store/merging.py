"""Reads several runs as one, in which rows share an index exactly when they share an instance."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from certbench.garbage_collection import collector_paused
from certbench.judging.conflicts import Nearest, mark_wrong, nearest_of
from certbench.judging.instances.editions import check_certificates
from certbench.judging.instances.numbering import Number, renumber
from certbench.problem.row import Contents, Key, Row
from certbench.store.importing import with_rulings_realigned
from certbench.store.reading import Results, read_refutations, read_run
from certbench.store.shards import reconciled


@dataclass(frozen=True)
class Part:
    """One of several runs that are read together. Its `results` keep their stored keys."""

    folder: Path
    results: Results
    names: Mapping[str, str]  # what its verifiers are called among the others, where that differs
    numbers: Mapping[Key, Number] = field(default_factory=dict)  # likewise, its rows' indices

    def merged_key(self, stored: Key) -> Key:
        benchmark, index, verifier = stored
        number = self.numbers.get(stored)
        return benchmark, number.index if number else index, self.names.get(verifier, verifier)


def read_runs(folders: Sequence[Path]) -> Results:
    """Several runs as one. A witness in any of them counts against certificates in all.

    Runs of different instances add up. A verifier that answered the same instance in two of them,
    or was run at the same index, is listed once for each, with the folder after its name.
    """
    return merge_parts(read_parts(folders))


@collector_paused()
def read_parts(folders: Sequence[Path]) -> list[Part]:
    distinct = {folder.resolve(): folder for folder in folders}.values()
    runs = reconciled({folder: with_rulings_realigned(read_run(folder)) for folder in distinct})
    numbers = _numbers(runs)
    parts = [Part(folder, run, {}, numbers[folder]) for folder, run in runs.items()]
    if len(parts) == 1:
        return parts
    stored = Counter(row.key for part in parts for row in part.results.rows if not row.imported)
    merged = Counter(part.merged_key(row.key) for part in parts for row in part.results.rows)
    repeated = {key[2] for keys in (stored, merged) for key, count in keys.items() if count > 1}
    names_differ = len({folder.name for folder in runs}) == len(runs)
    return [
        replace(
            part, names={name: f"{name} ({at.name if names_differ else at})" for name in repeated}
        )
        for at, part in zip(runs, parts, strict=True)
    ]


@collector_paused()
def merge_parts(parts: Sequence[Part]) -> Results:
    results = parts[0].results if len(parts) == 1 and not parts[0].numbers else _merged(parts)
    check_certificates(results.rows, results.falsifiers)
    return results


def _merged(parts: Sequence[Part]) -> Results:
    rows: list[Row] = []
    probes: list[Row] = []
    outdated: list[Row] = []
    pending: dict[Key, str] = {}
    falsifiers: dict[Contents, str] = {}
    for part in parts:
        run, names, numbers = part.results, part.names, part.numbers
        own = (numbers[row.key].given_to(row) if row.key in numbers else row for row in run.rows)
        rows += _renamed(own, names)
        probes += _renamed(run.probes, names)
        outdated += _renamed(run.outdated, names)
        pending |= {part.merged_key(key): mark for key, mark in run.pending.items()}
        falsifiers |= {contents: names.get(v, v) for contents, v in run.falsifiers.items()}
    nearest = nearest_of(one for part in parts for one in _credited(part.results.nearest, part))
    rounding = nearest_of(one for part in parts for one in _credited(part.results.rounding, part))
    unmarked = (
        replace(row, rounding_conflict="") if row.rounding_conflict else row for row in rows
    )
    rows = mark_wrong(sorted(unmarked, key=lambda row: row.key), falsifiers, nearest, rounding)
    return Results(
        rows,
        pending,
        falsifiers,
        [invocation for part in parts for invocation in part.results.invocations],
        {
            key: found
            for part in parts
            for key, found in read_refutations(part.folder, rows, nearest, rounding).items()
        },
        probes,
        frozenset(limit for part in parts for limit in part.results.time_limits),
        nearest,
        outdated=outdated,
        rounding=rounding,
    )


def _credited(found: Mapping[Contents, Nearest], part: Part) -> Iterator[tuple[Contents, Nearest]]:
    for contents, (distance, verifier) in found.items():
        yield contents, Nearest(distance, part.names.get(verifier, verifier))


def _numbers(runs: Mapping[Path, Results]) -> dict[Path, dict[Key, Number]]:
    lists: defaultdict[str, defaultdict[str, dict[Path, list[Row]]]]
    lists = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for folder, run in runs.items():
        for row in run.rows:
            lists[row.benchmark][row.verifier][folder].append(row)
    numbers: dict[Path, dict[Key, Number]] = {folder: {} for folder in runs}
    for benchmark, verifiers in lists.items():
        pools = [(name, pool) for name, own in verifiers.items() for pool in _pooled(own)]
        changes = renumber([rows for _, (rows, _) in pools])
        for (verifier, (_, folders)), changed in zip(pools, changes, strict=True):
            for index, number in changed.items():
                numbers[folders[index]][benchmark, index, verifier] = number
    return numbers


def _pooled(lists: Mapping[Path, list[Row]]) -> list[tuple[list[Row], dict[int, Path]]]:
    """One verifier's lists with no index in common are shards of one, whose repeats stay apart.

    Each pool comes with the folder of each of its indices.
    """
    pools: list[tuple[list[Row], dict[int, Path]]] = []
    for folder, rows in lists.items():
        own = {row.index: folder for row in rows}
        for pooled, folders in pools:
            if folders.keys().isdisjoint(own):
                pooled[:] = sorted(pooled + rows, key=lambda row: row.index)
                folders.update(own)
                break
        else:
            pools.append((rows, own))
    return pools


def _renamed(rows: Iterable[Row], names: Mapping[str, str]) -> list[Row]:
    return [
        replace(row, verifier=names[row.verifier]) if row.verifier in names else row for row in rows
    ]
