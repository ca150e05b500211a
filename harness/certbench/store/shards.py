"""Holds the shards of one run against each other, since each knows only its own last command."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from certbench.problem.row import Key, Row
from certbench.store.reading import Results
from certbench.store.setups import configuration
from certbench.text import grouped


def reconciled(runs: Mapping[Path, Results]) -> dict[Path, Results]:
    """A shard's rows are outdated if a later shard saw other files, or answers them too."""
    shards = {folder: shard for folder, run in runs.items() if (shard := _shard(run))}
    reconciled = dict(runs)

    def family(folder: Path) -> tuple[object, ...]:
        origin = runs[folder].invocations[-1]["suite"]["origin"]
        return folder.resolve().parent, origin, shards[folder]["count"]

    for folders in grouped(shards, family).values():
        if len({shards[folder]["number"] for folder in folders}) < len(folders):
            continue  # these are several runs, which the user wants side by side
        latest_first = sorted(folders, key=lambda folder: -shards[folder]["time"])
        editions: dict[object, object] = {}  # of each benchmark, and of each verifier on it
        answered: set[Key] = set()
        for folder in latest_first:
            run = runs[folder]
            current: list[Row] = []
            stale: list[Row] = []
            for name, digest in shards[folder]["benchmarks"].items():
                editions.setdefault(name, digest)
            for row in run.rows:
                code = _code(run, row)
                holds = (
                    editions.get(row.benchmark) == shards[folder]["benchmarks"].get(row.benchmark)
                    and editions.setdefault((row.benchmark, row.verifier), code) == code
                )
                (current if holds and row.key not in answered else stale).append(row)
            answered.update(row.key for row in current)
            reconciled[folder] = replace(run, rows=current, outdated=[*run.outdated, *stale])
    return reconciled


def _shard(run: Results) -> Mapping[str, Any]:
    record: Mapping[str, Any] = run.invocations[-1].get("suite", {}) if run.invocations else {}
    return dict(record.get("shard", {}))


def _code(run: Results, row: Row) -> object:
    entry = configuration(run, row.invocation, row.verifier, row.benchmark)[0]
    return entry.get("source_digest"), entry.get("settings")
