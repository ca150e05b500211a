"""Gives each suite a run's folder of its own, and remembers which suite a folder serves."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from certbench.formats.digests import Digests
from certbench.formats.suites.reading import bundled_suites
from certbench.problem.suite import Suite
from certbench.store.reading import is_run, read_invocations, read_run
from certbench.store.writing import folder_name

RUNS = Path("results", "runs")
_BUNDLED = "bundled:"


def default_folder(suite: Suite, suffix: str = "") -> Path:
    """The suite's name, with its folder's in front if another suite already has that name."""
    free = None
    for name in _names(suite):
        folder = RUNS / (folder_name(name) + suffix)
        if is_run(folder) and _serves(folder, suite):
            return folder
        if not is_run(folder):
            if free:  # one more was tried, in case the first comer's folder has been deleted
                return free
            free = folder
    raise AssertionError


def suite_record(suite: Suite, folder: Path) -> dict[str, object]:
    """The suite's part of an invocation's record."""
    benchmarks = dict.fromkeys(instance.benchmark for instance in suite.instances)
    return {"origin": _origin(suite, folder), "benchmarks": list(benchmarks)}


def former_benchmarks(
    suite: Suite, folder: Path, invocations: Sequence[Mapping[str, Any]]
) -> list[str]:
    """Those that were last seen in this suite. Other suites may share the folder, by --out."""
    records = [record["suite"] for record in invocations if "suite" in record]
    origins = {name: record["origin"] for record in records for name in record["benchmarks"]}
    origin = _origin(suite, folder)
    return [name for name, last in origins.items() if last == origin]


def _names(suite: Suite) -> Iterator[str]:
    yield suite.name
    parents = (parent.name for parent in Path(os.path.realpath(suite.path)).parents)
    name = "-".join(filter(None, (next(p for p in parents if p != suite.name), suite.name)))
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def _origin(suite: Suite, folder: Path) -> str:
    """From the folder, so that it stays true when a project moves, or is checked out elsewhere."""
    path = suite.path.resolve()
    if path in {file.resolve() for file in bundled_suites().values()}:
        return _BUNDLED + suite.name
    return os.path.relpath(path, folder.resolve())


def _serves(folder: Path, suite: Suite) -> bool:
    origins = {
        origin
        for record in read_invocations(folder)
        if (origin := record.get("suite", {}).get("origin") or _as_typed(record, suite, folder))
    }
    if not origins or _origin(suite, folder) in origins:
        return True
    if any(one.startswith(_BUNDLED) or (folder / one).exists() for one in origins):
        return False
    # Its suite has gone. This is the same one in another place, if it has one of its networks.
    stored, digests = read_run(folder), Digests()
    networks = {row.network_digest for row in (*stored.rows, *stored.outdated)}
    return any(digests.of(instance)[0] in networks for instance in suite.instances)


def _as_typed(record: Mapping[str, Any], suite: Suite, folder: Path) -> str:
    """A record with no `suite` still has the command line, which names the file or its folder."""
    for word in record.get("command", [])[2:]:
        typed = Path(record.get("directory", ""), word)
        for path in (typed, typed / suite.path.name):
            if path.name == suite.path.name and os.path.isfile(path):  # noqa: PTH113 (no error)
                return _origin(replace(suite, path=path), folder)
    return ""
