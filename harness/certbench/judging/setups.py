"""Finds the seed, budget and settings that each row was run with."""

import hashlib
import json

from certbench.problem.row import Row, Setup
from certbench.store.reading import Results


class Setups:
    def __init__(self, results: Results) -> None:
        self._invocations = dict(enumerate(results.invocations, 1))
        self._known: dict[tuple[int, str, str], Setup | None] = {}

    def of(self, row: Row) -> Setup | None:
        """None if it was not recorded, as for an imported row."""
        job = row.invocation, row.verifier, row.benchmark
        if job not in self._known:
            self._known[job] = self._find(*job)
        return row.setup or self._known[job]

    def _find(self, number: int, verifier: str, benchmark: str) -> Setup | None:
        invocation = self._invocations.get(number, {})
        if not (entry := invocation.get("verifiers", {}).get(verifier)):
            return None
        settings = entry.get("benchmarks", {}).get(benchmark, entry).get("settings")
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
        limits = invocation.get("limits", {})
        return Setup(limits.get("seed"), limits.get("budget"), digest[:12])
