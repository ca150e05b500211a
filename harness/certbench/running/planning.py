"""Works out which jobs a run needs, and which stored rows it can keep."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from certbench.adapters.discovery import suggestion
from certbench.errors import InputError, UnsupportedError
from certbench.formats.files import digest
from certbench.formats.onnx_file import network_digest
from certbench.problem.ball import Ball
from certbench.problem.row import Contents, Key, Row
from certbench.problem.suite import Instance, VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.job import Job, VerifierInfo
from certbench.running.options import Options
from certbench.store.reading import Results

Digester = Callable[[Path], str]


@dataclass(frozen=True, eq=False)
class Assignment:
    """A job, and the part of its row that is known before it runs."""

    job: Job
    blank: Row


@dataclass(frozen=True)
class Plan:
    assignments: Sequence[Assignment]  # instance by instance, so that a partial run is fair
    reused: Sequence[Key]
    replaced: int  # how many of the assignments already have a row


def make_plan(
    instances: Sequence[Instance],
    verifiers: Sequence[tuple[VerifierEntry, VerifierInfo]],
    options: Options,
    stored: Results,
    rerun: Collection[str] = (),
) -> Plan:
    """`rerun` names verifiers, benchmarks and verdicts. A row that has any of them is redone."""
    rows = {row.key: row for row in stored.rows}
    assignments, reused = [], []
    for assignment in assign(instances, verifiers, options):
        blank = assignment.blank
        old = rows.get(blank.key)
        if old and _reusable(old, blank, stored.pending) and not _named(old, rerun):
            reused.append(blank.key)
        else:
            assignments.append(assignment)
    return Plan(assignments, reused, sum(one.blank.key in rows for one in assignments))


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
    verifiers: Sequence[tuple[VerifierEntry, VerifierInfo]],
    options: Options,
) -> list[Assignment]:
    memory = options.memory_limit()
    # The default memory limit varies with the host and --jobs, so `_reusable` checks it instead.
    shared = (options.memory, options.seed, options.budget, options.device.partition(":")[0])
    configurations = [
        (entry, _hash(info.name, info.version, info.settings, info.source_digest, shared))
        for entry, info in verifiers
    ]
    file_digest = cache(_file_digest)
    assignments = []
    for instance in instances:
        contents = _contents(instance, file_digest)
        timeout = float(options.timeout or instance.timeout)
        limited = replace(instance, timeout=timeout)
        task = _hash(contents, instance.index, instance.category, timeout)
        for entry, configuration in configurations:
            blank = Row(
                instance.benchmark,
                instance.index,
                instance.name,
                entry.name,
                Verdict.UNKNOWN,
                timeout=timeout,
                memory_limit=memory,
                labelled=isinstance(instance.question, Ball),
                network_digest=contents[0],
                question_digest=contents[1],
                fingerprint=_hash(task, configuration),
            )
            job = Job(limited, entry, memory, options.seed, options.budget)
            assignments.append(Assignment(job, blank))
    return assignments


def _reusable(old: Row, blank: Row, pending: Mapping[Key, str]) -> bool:
    # A row that is pending under its own fingerprint was due in a --rerun that did not finish.
    if old.fingerprint != blank.fingerprint or pending.get(old.key) == old.fingerprint:
        return False
    if old.memory_limit == blank.memory_limit:
        return True
    return old.verdict is not Verdict.MEMOUT and (old.peak_memory or 0) <= (blank.memory_limit or 0)


def _named(row: Row, words: Collection[str]) -> bool:
    names = (row.verifier, row.benchmark, row.verdict, "wrong" if row.wrong else None)
    return any(name in words for name in names)


def _contents(instance: Instance, file_digest: Callable[[Digester, Path], str]) -> Contents:
    networks = {name: file_digest(network_digest, path) for name, path in instance.networks.items()}
    question = instance.question
    return (
        # A lone network is the same under any name.
        networks.popitem()[1] if len(networks) == 1 else _hash(networks),
        file_digest(digest, question) if isinstance(question, Path) else _hash(question),
    )


def _file_digest(digester: Digester, path: Path) -> str:
    """Empty for a file that cannot be read. Its job says why, and is redone once it can be."""
    try:
        return digester(path)
    except (InputError, UnsupportedError):
        return ""


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=_plain).encode()).hexdigest()


def _plain(value: object) -> object:
    """Every field of a record counts, so that a new one cannot be left out of a digest."""
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    assert is_dataclass(value)
    return type(value).__name__, {part.name: getattr(value, part.name) for part in fields(value)}
