"""Picks the instances and verifiers that a command asks for."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from certbench.adapters.discovery import registered
from certbench.errors import InputError, suggestion
from certbench.formats.suites.selection import Selection
from certbench.problem.suite import Instance, Suite, VerifierEntry
from certbench.running.options import check_count
from certbench.text import grouped

DEFAULT_VERIFIER = "auto"


def choose_verifiers(
    names: Sequence[str],
    tables: Mapping[str, VerifierEntry],
    settings: Mapping[str, Mapping[str, Any]],
) -> list[VerifierEntry]:
    """A name is one of the suite's tables, a registered verifier or an adapter's file."""
    chosen: dict[str, VerifierEntry] = {}
    for name in names or tables or [DEFAULT_VERIFIER]:
        entry = tables.get(name) or _plain_entry(name, tables)
        if chosen.setdefault(entry.name, entry) != entry:
            raise InputError(f"two verifiers would both be called {entry.name!r}")
    for name, changes in settings.items():
        if name not in chosen:
            raise InputError(f"--set: {name!r} is not being run: {suggestion(name, chosen)}")
        chosen[name] = _changed(chosen[name], changes)
    return list(chosen.values())


def choose_verifier(name: str, settings: Mapping[str, Any]) -> VerifierEntry:
    return _changed(_plain_entry(name, {}), settings)


def choose_instances(
    suite: Suite,
    benchmarks: Sequence[str] = (),
    selection: Selection | None = None,
    sample: int | None = None,
    seed: int = 0,
) -> list[Instance]:
    """A larger sample contains every smaller one with the same seed, so it resumes from them."""
    check_count("the sample", sample)
    groups = grouped(suite.instances, lambda instance: instance.benchmark)
    for name in benchmarks:
        if name not in groups:
            raise InputError(f"{suite.name} has no benchmark {name!r}: {suggestion(name, groups)}")

    def lot(instance: Instance) -> bytes:
        return hashlib.sha256(ascii((seed, instance.benchmark, instance.index)).encode()).digest()

    chosen = []
    for name, group in groups.items():
        if not benchmarks or name in benchmarks:
            selected = [one for one in group if selection is None or one.index in selection]
            drawn = set(selected if sample is None else sorted(selected, key=lot)[:sample])
            chosen += [one for one in selected if one in drawn]
    if not chosen:
        raise InputError(f"{suite.name}: no instance is selected")
    return chosen


def _changed(entry: VerifierEntry, changes: Mapping[str, Any]) -> VerifierEntry:
    """The changes hold on every benchmark, even one that has settings of its own."""
    overrides = {name: {**own, **changes} for name, own in entry.overrides.items()}
    return replace(entry, settings={**entry.settings, **changes}, overrides=overrides)


def _plain_entry(name: str, tables: Mapping[str, VerifierEntry]) -> VerifierEntry:
    if name.endswith(".py"):
        return VerifierEntry(Path(name).stem, str(Path(name).absolute()))
    if name not in (known := registered()):
        raise InputError(f"unknown verifier {name!r}: {suggestion(name, [*tables, *known])}")
    return VerifierEntry(name, name)
