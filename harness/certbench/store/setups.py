"""Finds the seed, budget and settings that each row was run with."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from typing import Any

from certbench.problem.row import Row, Setup
from certbench.store.reading import Results


class Setups:
    def __init__(self, results: Results) -> None:
        self._recorded = cache(lambda *job: _setup(*configuration(results, *job)))

    def of(self, row: Row) -> Setup | None:
        """None if it was not recorded, as for an imported row."""
        return row.setup or self._recorded(row.invocation, row.verifier, row.benchmark)


def configuration(
    results: Results, invocation: int, verifier: str, benchmark: str
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """The verifier's record on this benchmark, and the limits. Empty if they were not recorded."""
    known = 0 < invocation <= len(results.invocations)
    record = results.invocations[invocation - 1] if known else {}
    entry = record.get("verifiers", {}).get(verifier, {})
    return entry | entry.get("benchmarks", {}).get(benchmark, {}), record.get("limits", {})


def _setup(entry: Mapping[str, Any], limits: Mapping[str, Any]) -> Setup | None:
    if not entry:
        return None
    digest = hashlib.sha256(json.dumps(entry.get("settings"), sort_keys=True).encode()).hexdigest()
    return Setup(limits.get("seed"), limits.get("budget"), digest[:12])
