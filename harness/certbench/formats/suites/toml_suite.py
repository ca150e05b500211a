"""Turns the tables of a suite's TOML file into instances and verifiers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from certbench.errors import InputError, UnsupportedError
from certbench.formats.listed_files import Finder
from certbench.formats.suites.expected import with_expected
from certbench.formats.suites.labelled import read_labelled
from certbench.formats.suites.public import fetch_if_public
from certbench.formats.suites.schema import BenchmarkTable, read_suite_file
from certbench.formats.suites.selection import parse_selection
from certbench.formats.vnncomp.instances_csv import read_instances
from certbench.problem.suite import Instance, Suite, VerifierEntry


def read_toml_suite(path: Path, name: str) -> Suite:
    document = read_suite_file(path)
    folder = path.absolute().parent
    instances: list[Instance] = []
    for table in document.benchmark:
        try:
            instances += read_benchmark(table, folder)
        except (InputError, UnsupportedError) as error:
            raise InputError(f"{path}, benchmark {table.name!r}: {error}") from error
    verifiers = {label: _entry(label, keys, folder) for label, keys in document.verifier.items()}
    answers = (Finder(folder).file(one.expected) for one in document.benchmark if one.expected)
    return Suite(name, tuple(instances), verifiers, answer_files=tuple(answers))


def _entry(name: str, table: Mapping[str, Any], folder: Path) -> VerifierEntry:
    settings = dict(table)
    use, overrides = settings.pop("use", name).strip(), settings.pop("benchmark", {})
    if use.endswith(".py"):
        use = str(folder / use.replace("\\", "/"))
    return VerifierEntry(name, use, settings, overrides, str(folder))


def read_benchmark(table: BenchmarkTable, folder: Path) -> list[Instance]:
    finder, selection = Finder(folder), parse_selection(table.select)
    category = table.category or table.name
    if table.instances:
        listing = fetch_if_public(table.instances, folder) or finder.file(table.instances)
        rows = read_instances(listing, table.name, category, table.timeout)
        instances = [instance for instance in rows if instance.index in selection]
        count = len(rows)
    else:
        instances, count = read_labelled(table, finder, selection, category)
    if not instances:
        raise InputError(f"select = {table.select!r} lies past the last instance")
    if table.expected:
        return with_expected(instances, finder.file(table.expected), count)
    return instances
