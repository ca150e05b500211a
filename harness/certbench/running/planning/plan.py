"""Works out which jobs a run needs, and which stored rows it can keep."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from certbench.errors import InputError, suggestion
from certbench.formats.digests import Digests, hash_of
from certbench.problem.row import Key, Row
from certbench.problem.suite import Instance, VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.job import Job, VerifierInfo, identity
from certbench.running.options import Options
from certbench.running.planning.outdating import Scope, review
from certbench.running.planning.statement import stated
from certbench.store.reading import Results
from certbench.store.writing import log_name

Describe = Callable[[VerifierEntry], VerifierInfo]


@dataclass(frozen=True, eq=False)
class Variant:
    """A verifier with the settings that one benchmark's jobs get."""

    entry: VerifierEntry
    info: VerifierInfo


Variants = Mapping[str, Sequence[Variant]]  # by benchmark


@dataclass(frozen=True, eq=False)
class Assignment:
    """A job, and the part of its row that is known before it runs."""

    job: Job
    blank: Row
    info: VerifierInfo
    log: str  # relative to the run's folder
    has_result: bool = False  # whether a stored row that is no error stands in its place


@dataclass(frozen=True)
class Plan:
    assignments: Sequence[Assignment]  # instance by instance, so that a partial run is fair
    reused: Sequence[Key]
    replaced: int  # how many of the assignments already have a row
    # Stored rows whose instance has another index, name or expected verdict now, by their old key.
    restated: Mapping[Key, Row]
    outdated: Collection[Key]
    abandoned: Collection[Key]  # pending jobs whose instances have gone


def describe_variants(
    instances: Sequence[Instance], entries: Sequence[VerifierEntry], describe: Describe
) -> Variants:
    """Check every setting, those for benchmarks that this run leaves out included."""

    def variant(entry: VerifierEntry, benchmark: str) -> Variant:
        configured = entry.on(benchmark)
        try:
            return Variant(configured, describe(configured))
        except InputError as error:
            if benchmark not in entry.overrides:
                raise
            raise InputError(f"{entry.name} on benchmark {benchmark!r}: {error}") from error

    benchmarks = dict.fromkeys(instance.benchmark for instance in instances)
    variants = {name: [variant(entry, name) for entry in entries] for name in benchmarks}
    for entry in entries:
        for name in entry.overrides:
            variant(entry, name)
    return variants


def make_plan(
    instances: Sequence[Instance],
    variants: Variants,
    options: Options,
    stored: Results,
    rerun: Collection[str] = (),
    scope: Scope | None = None,
    digests: Digests | None = None,
) -> Plan:
    """`rerun` names verifiers, benchmarks and verdicts. A row that has any of them is redone.

    Without a `scope`, the instances are the whole suite.
    """
    digests = digests or Digests()
    reviewed = review(stored, scope or Scope(instances), digests)
    rows = {row.key: (row, stored.pending.get(key)) for key, row in reviewed.rows.items()}
    logs = {row.log: row.key for row in reviewed.rows.values()}
    assignments, reused = [], []
    for assignment in assign(instances, variants, options, digests):
        blank = assignment.blank
        old, pending = rows.get(blank.key, (None, None))
        if old and _reusable(old, blank, pending) and not _named(old, rerun):
            reused.append(blank.key)
            continue
        # A row that has moved keeps its log, so this index's name may be taken.
        names = (log_name(blank.key, copy) for copy in count())
        log = next(name for name in names if logs.get(name, blank.key) == blank.key)
        has_result = old is not None and old.verdict is not Verdict.ERROR
        assignments.append(replace(assignment, log=log, has_result=has_result))
    before = {row.key: row for row in (*stored.rows, *stored.outdated)}
    return Plan(
        assignments,
        reused,
        sum(one.blank.key in rows for one in assignments),
        {key: row for key, row in reviewed.rows.items() if row != before[key]},
        reviewed.outdated,
        reviewed.abandoned,
    )


def check_rerun(
    rerun: Collection[str], instances: Sequence[Instance], entries: Sequence[VerifierEntry]
) -> None:
    known = [
        *(entry.name for entry in entries),
        *dict.fromkeys(instance.benchmark for instance in instances),
        *(verdict.value for verdict in Verdict),
        "wrong",
    ]
    for word in rerun:
        if word not in known:
            raise InputError(
                f"--rerun: {word!r} is no verifier, benchmark or verdict of this run: "
                f"{suggestion(word, known)}"
            )


def assign(
    instances: Sequence[Instance],
    variants: Variants,
    options: Options,
    digests: Digests | None = None,
) -> list[Assignment]:
    memory = options.memory_limit()
    # A Dask worker fills in its own default.
    known_memory = memory if options.scheduler is None else options.memory
    # The default memory limit varies with the host and --jobs, so `_reusable` checks it instead.
    shared = (options.memory, options.seed, options.budget, options.device.partition(":")[0])
    configurations = {
        variant: hash_of(identity(variant.info), shared) for variant in chain(*variants.values())
    }
    digests = digests or Digests()
    assignments = []
    for instance in instances:
        contents, stamps = digests.of(instance), digests.stamps(instance)
        timeout = float(options.timeout or instance.timeout)
        limited = replace(digests.pin(instance), timeout=timeout, expected=None)
        task, statement = hash_of(contents, instance.category, timeout), stated(instance)
        for variant in variants[instance.benchmark]:
            blank = Row(
                instance.benchmark,
                instance.index,
                verifier=variant.entry.name,
                verdict=Verdict.UNKNOWN,
                timeout=timeout,
                memory_limit=known_memory,
                network_digest=contents[0],
                question_digest=contents[1],
                fingerprint=hash_of(task, configurations[variant]),
                **statement,
            )
            job = Job(limited, variant.entry, memory, options.seed, options.budget, stamps)
            assignments.append(Assignment(job, blank, variant.info, log_name(blank.key)))
    return assignments


def _reusable(old: Row, blank: Row, pending: str | None) -> bool:
    # A row that is pending under its own fingerprint was due in a --rerun that did not finish.
    if old.fingerprint != blank.fingerprint or pending == old.fingerprint:
        return False
    if blank.memory_limit in (None, old.memory_limit):
        return True
    ran_out = Verdict.MEMOUT in (old.verdict, old.ending)
    return not ran_out and (old.peak_memory or 0) <= (blank.memory_limit or 0)


def _named(row: Row, words: Collection[str]) -> bool:
    names = (row.verifier, row.benchmark, row.verdict, "wrong" if row.wrong else None)
    return any(name in words for name in names)
