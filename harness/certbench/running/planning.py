"""Works out which jobs a run needs, and which stored rows it can keep."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from certbench.errors import InputError, UnsupportedError, suggestion
from certbench.formats.files import digest
from certbench.formats.onnx_file import network_digest
from certbench.formats.transform import format_transform, parameter_names
from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric
from certbench.problem.radius import Radius
from certbench.problem.row import Contents, Geometry, Key, Row
from certbench.problem.suite import Instance, VerifierEntry
from certbench.problem.task import Labelled
from certbench.problem.verdict import Verdict
from certbench.running.job import Job, VerifierInfo
from certbench.running.options import Options
from certbench.store.reading import Results

Digester = Callable[[Path], str]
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


@dataclass(frozen=True)
class Plan:
    assignments: Sequence[Assignment]  # instance by instance, so that a partial run is fair
    reused: Sequence[Key]
    replaced: int  # how many of the assignments already have a row
    relabelled: Mapping[Key, Verdict | None]  # reused rows whose expected verdict has changed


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
) -> Plan:
    """`rerun` names verifiers, benchmarks and verdicts. A row that has any of them is redone."""
    rows = {row.key: row for row in stored.rows}
    assignments, reused, relabelled = [], [], {}
    for assignment in assign(instances, variants, options):
        blank = assignment.blank
        old = rows.get(blank.key)
        if old and _reusable(old, blank, stored.pending) and not _named(old, rerun):
            reused.append(blank.key)
            if old.expected != blank.expected:
                relabelled[blank.key] = blank.expected
        else:
            assignments.append(assignment)
    replaced = sum(one.blank.key in rows for one in assignments)
    return Plan(assignments, reused, replaced, relabelled)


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
    digests: "Digests | None" = None,
) -> list[Assignment]:
    memory = options.memory_limit()
    # A Dask worker fills in its own default.
    known_memory = memory if options.scheduler is None else options.memory
    # The default memory limit varies with the host and --jobs, so `_reusable` checks it instead.
    shared = (options.memory, options.seed, options.budget, options.device.partition(":")[0])
    configurations = {
        variant: _hash(identity(variant.info), shared) for variant in chain(*variants.values())
    }
    digests = digests or Digests()
    assignments = []
    for instance in instances:
        contents, by_name = digests.of(instance), digests.of_networks(instance)
        timeout = float(options.timeout or instance.timeout)
        limited = replace(instance, timeout=timeout, expected=None)
        networks, property_file = _listed(instance)
        question, geometry = instance.question, describe_geometry(instance)
        task = _hash(contents, instance.index, instance.category, timeout)
        for variant in variants[instance.benchmark]:
            blank = Row(
                instance.benchmark,
                instance.index,
                instance.name,
                variant.entry.name,
                Verdict.UNKNOWN,
                timeout=timeout,
                memory_limit=known_memory,
                expected=instance.expected,
                networks=networks,
                property_file=property_file,
                labelled=isinstance(instance.question, Labelled),
                geometry=geometry,
                radius_norm=question.norm if isinstance(question, Radius) else "",
                **_asked(question),
                network_digest=contents[0],
                question_digest=contents[1],
                fingerprint=_hash(task, configurations[variant]),
            )
            job = Job(limited, variant.entry, memory, options.seed, options.budget, by_name)
            assignments.append(Assignment(job, blank, variant.info))
    return assignments


def describe_geometry(instance: Instance) -> Geometry | None:
    if not isinstance(question := instance.question, Geometric):
        return None
    ranges = dict(zip(parameter_names(question.steps), question.ranges, strict=True))
    transform = format_transform(question.steps)
    return Geometry(transform, question.interpolation, question.fill, question.noise, ranges)


def _asked(question: object) -> dict[str, Any]:
    """The fields of a row that state a labelled question."""
    if not isinstance(question, Labelled):
        return {}
    sample = question.sample
    stated: dict[str, Any] = {"label": int(sample.label)}
    if any(sample.mean) or set(sample.std) != {1}:
        stated |= {"mean": tuple(map(float, sample.mean)), "std": tuple(map(float, sample.std))}
    if isinstance(question, Ball):
        stated |= {"ball_norm": question.norm, "epsilon": float(question.epsilon)}
    return stated | ({} if isinstance(question, Geometric) else {"clip": question.clip})


def identity(info: VerifierInfo) -> dict[str, object]:
    """What must match for two verifiers to count as the same."""
    return {
        "name": info.name,
        "version": info.version,
        "settings": info.settings,
        "source_digest": info.source_digest,
    }


class Digests:
    """Identifies instances by their contents, and reads each file once."""

    def __init__(self) -> None:
        self._file = cache(_file_digest)

    def of_networks(self, instance: Instance) -> dict[str, str]:
        return {name: self._file(network_digest, at) for name, at in instance.networks.items()}

    def of(self, instance: Instance) -> Contents:
        networks, question = self.of_networks(instance), instance.question
        return (
            # A lone network is the same under any name.
            networks.popitem()[1] if len(networks) == 1 else _hash(networks),
            self._file(digest, question) if isinstance(question, Path) else _hash(question),
        )


def _reusable(old: Row, blank: Row, pending: Mapping[Key, str]) -> bool:
    # A row that is pending under its own fingerprint was due in a --rerun that did not finish.
    if old.fingerprint != blank.fingerprint or pending.get(old.key) == old.fingerprint:
        return False
    if blank.memory_limit in (None, old.memory_limit):
        return True
    ran_out = Verdict.MEMOUT in (old.verdict, old.ending)
    return not ran_out and (old.peak_memory or 0) <= (blank.memory_limit or 0)


def _named(row: Row, words: Collection[str]) -> bool:
    names = (row.verifier, row.benchmark, row.verdict, "wrong" if row.wrong else None)
    return any(name in words for name in names)


def _listed(instance: Instance) -> tuple[dict[str, str], str]:
    """The networks' and the property's files, as instances.csv lists them in an instance's name."""
    question = instance.question
    files = [*instance.networks.values(), *([question] if isinstance(question, Path) else [])]
    listed = instance.name.split(", ")
    if not isinstance(question, Path) or len(listed) != len(files):
        listed = [file.name.removesuffix(".gz") for file in files]
    networks = dict(zip(instance.networks, listed, strict=False))
    return networks, listed[-1] if isinstance(question, Path) else ""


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
