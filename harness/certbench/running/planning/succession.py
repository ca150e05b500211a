"""Finds the stored rows whose verifier is no longer what it was."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from certbench.errors import InputError
from certbench.problem.suite import VerifierEntry
from certbench.running.job import IDENTITY
from certbench.running.planning.request import Describe, Request
from certbench.running.process.executor import Executor
from certbench.store.reading import Results
from certbench.store.setups import configuration

# Whether a row's verifier has changed or gone, given its invocation, verifier and benchmark.
Superseded = Callable[[int, str, str], bool]


@contextmanager
def succession(
    request: Request, stored: Results, former_tables: Collection[str], describe: Describe
) -> Iterator[Superseded]:
    """It asks the verifiers as the command finds them, whether it runs them or not."""
    running = {entry.name: entry for entry in request.entries}

    def superseded(invocation: int, verifier: str, benchmark: str) -> bool:
        then = configuration(stored, invocation, verifier, benchmark)[0]
        entry = running.get(verifier) or request.suite.verifiers.get(verifier)
        if not then or (entry is None and verifier in former_tables):
            return bool(then)
        record = stored.invocations[invocation - 1]
        was_overridden = record.get("overridden", True)
        had_table = verifier.partition("[")[0] in record.get("suite", {}).get("verifiers", ())
        if verifier not in running and (was_overridden or (had_table and entry is None)):
            return False  # there is no telling how it would be configured now
        configured = (entry or VerifierEntry(verifier, then["use"])).on(benchmark)
        try:
            now = describe(configured) if verifier in running else other().describe(configured)
        except InputError:  # a file that cannot be read takes no result away
            return False
        # --set may give each benchmark other settings, in a command of its own.
        excused = benchmark not in request.benchmarks and (was_overridden or request.overridden)
        parts = (part for part in IDENTITY if not (excused and part == "settings"))
        return any(then.get(part) != getattr(now, part) for part in parts)

    with ExitStack() as stack:
        # Those that are not running get a server of their own, or jobs would carry their imports.
        other = cache(lambda: stack.enter_context(Executor()))
        yield cache(superseded)
