"""Finds the stored rows whose verifier is no longer what it was."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from certbench.errors import InputError
from certbench.problem.suite import VerifierEntry
from certbench.running.job import IDENTITY, VerifierInfo
from certbench.store.reading import Results
from certbench.store.setups import configuration


@dataclass(frozen=True)
class Verifiers:
    """The verifiers as a command finds them, whether it runs them or not."""

    stored: Results
    running: Mapping[str, VerifierEntry]
    covered: Collection[str]  # the benchmarks that they run on
    overridden: bool  # whether the command changes settings, by --set
    tables: Mapping[str, VerifierEntry]  # the suite's
    former_tables: Collection[str]
    describe: Callable[[VerifierEntry], VerifierInfo]
    describe_other: Callable[[VerifierEntry], VerifierInfo]  # for one that is not running

    def superseded(self, invocation: int, verifier: str, benchmark: str) -> bool:
        then = configuration(self.stored, invocation, verifier, benchmark)[0]
        entry = self.running.get(verifier) or self.tables.get(verifier)
        if not then or (entry is None and verifier in self.former_tables):
            return bool(then)
        record = self.stored.invocations[invocation - 1]
        was_overridden = record.get("overridden", True)
        had_table = verifier.partition("[")[0] in record.get("suite", {}).get("verifiers", ())
        if verifier not in self.running and (was_overridden or (had_table and entry is None)):
            return False  # there is no telling how it would be configured now
        describe = self.describe if verifier in self.running else self.describe_other
        try:
            now = describe((entry or VerifierEntry(verifier, then["use"])).on(benchmark))
        except InputError:  # a file that cannot be read takes no result away
            return False
        # --set may give each benchmark other settings, in a command of its own.
        excused = benchmark not in self.covered and (was_overridden or self.overridden)
        parts = (part for part in IDENTITY if not (excused and part == "settings"))
        return any(then.get(part) != getattr(now, part) for part in parts)
