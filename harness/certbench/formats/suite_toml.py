"""Turns the tables of a suite's TOML file into instances and verifiers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from certbench.errors import InputError, UnsupportedError
from certbench.formats.expected import with_expected
from certbench.formats.files import locate
from certbench.formats.images import read_images, takes_channels_last
from certbench.formats.instances_csv import DEFAULT_TIMEOUT, read_instances
from certbench.formats.onnx_file import read_network
from certbench.formats.selection import Selection, parse_selection
from certbench.formats.suite_schema import BenchmarkTable, read_suite_file
from certbench.problem.ball import Ball
from certbench.problem.sample import Sample
from certbench.problem.suite import Instance, Suite, VerifierEntry


def read_toml_suite(path: Path, name: str) -> Suite:
    document = read_suite_file(path)
    folder = path.absolute().parent
    instances: list[Instance] = []
    for table in document.benchmark:
        try:
            instances += _read_benchmark(table, folder)
        except (InputError, UnsupportedError) as error:
            raise InputError(f"{path}, benchmark {table.name!r}: {error}") from error
    verifiers = {label: _entry(label, keys, folder) for label, keys in document.verifier.items()}
    return Suite(name, tuple(instances), verifiers)


def _entry(name: str, table: Mapping[str, Any], folder: Path) -> VerifierEntry:
    settings = dict(table)
    use, overrides = settings.pop("use", name).strip(), settings.pop("benchmark", {})
    if use.endswith(".py"):
        use = str(folder / use.replace("\\", "/"))
    return VerifierEntry(name, use, settings, overrides, str(folder))


def _find(folder: Path, listed: str) -> Path:
    return locate(folder / listed.replace("\\", "/"))


def _read_benchmark(table: BenchmarkTable, folder: Path) -> list[Instance]:
    selection = parse_selection(table.select)
    category = table.category or table.name
    if table.instances:
        rows = read_instances(_find(folder, table.instances), table.name, category, table.timeout)
        instances = [instance for instance in rows if instance.index in selection]
        count = len(rows)
    else:
        instances, count = _read_balls(table, folder, selection, category)
    if not instances:
        raise InputError(f"select = {table.select!r} lies past the last instance")
    if table.expected:
        return with_expected(instances, _find(folder, table.expected), count)
    return instances


def _read_balls(
    table: BenchmarkTable, folder: Path, selection: Selection, category: str
) -> tuple[list[Instance], int]:
    """The selected instances, and the number of images in the file."""
    assert table.network and table.images and table.ball  # noqa: PT018 (the schema checks them)
    network = read_network(_find(folder, table.network))
    path = _find(folder, table.images)
    images = read_images(path, table.image_layout, table.pixel_max)
    channels_last = takes_channels_last(path, images.shape, network, table.network_layout)
    mean, std = tuple(table.normalize.mean), tuple(table.normalize.std)
    for key, numbers in (("mean", mean), ("std", std)):
        if len(numbers) not in (1, images.shape[0]):
            raise InputError(
                f"normalize.{key} has {len(numbers)} numbers, but {path} needs one,"
                f" or one for each channel or feature ({images.shape[0]})"
            )
    instances = []
    timeout = table.timeout or DEFAULT_TIMEOUT
    for index, label in enumerate(images.labels):
        if index in selection:
            sample = Sample(images.values(index), label, mean, std, channels_last)
            ball = Ball(sample, table.ball.norm, table.ball.epsilon, table.clip)
            name = f"{path.name.removesuffix('.gz')}[{index}]"
            instances.append(
                Instance(table.name, index, name, {"": network.path}, ball, timeout, category)
            )
    return instances, len(images.labels)
