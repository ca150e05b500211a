"""What a command asks to be run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from certbench.errors import InputError, suggestion
from certbench.problem.suite import Instance, Suite, VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.job import VerifierInfo
from certbench.running.options import Options
from certbench.running.planning.shards import Shard

Describe = Callable[[VerifierEntry], VerifierInfo]


@dataclass(frozen=True)
class Request:
    suite: Suite
    instances: Sequence[Instance]  # those chosen from it
    entries: Sequence[VerifierEntry]
    options: Options
    folder: Path
    rerun: Collection[str] = ()  # verifiers, benchmarks and verdicts. A row with any is redone.
    shard: Shard | None = None
    overridden: bool = False  # whether --set has changed any setting

    @cached_property
    def benchmarks(self) -> Collection[str]:
        return dict.fromkeys(instance.benchmark for instance in self.instances)

    def check(self, describe: Describe) -> None:
        """Check `rerun` and every setting, those for benchmarks that are left out included."""
        for entry in self.entries:
            for benchmark in (*self.benchmarks, *entry.overrides):
                try:
                    describe(entry.on(benchmark))
                except InputError as error:
                    if benchmark not in entry.overrides:
                        raise
                    raise InputError(f"{entry.name} on benchmark {benchmark!r}: {error}") from error
        verdicts = (verdict.value for verdict in Verdict)
        known = [*(entry.name for entry in self.entries), *self.benchmarks, *verdicts, "wrong"]
        for word in self.rerun:
            if word not in known:
                raise InputError(
                    f"--rerun: {word!r} is no verifier, benchmark or verdict of this run: "
                    f"{suggestion(word, known)}"
                )
