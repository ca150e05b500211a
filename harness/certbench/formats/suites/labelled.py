"""Turns a benchmark of images or features into a question about each sample."""

import math
from dataclasses import replace
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.datasets.feature_table import TableLayout, read_table
from certbench.formats.datasets.image_file import Framing
from certbench.formats.datasets.images import ImageOptions, is_csv, read_images, takes_channels_last
from certbench.formats.datasets.samples import Samples, stored_samples
from certbench.formats.listed_files import Finder
from certbench.formats.loading import read_classifier
from certbench.formats.suites.schema import BenchmarkTable
from certbench.formats.suites.selection import Selection
from certbench.formats.vnncomp.instances_csv import DEFAULT_TIMEOUT
from certbench.problem.kinds import perturbation_of
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network
from certbench.problem.requirement import CLASS_STAYS
from certbench.problem.sample import Sample
from certbench.problem.suite import Broken, Instance

MAX_SELECTED_VALUES = 2**29  # 4 GiB

_KEY_KINDS = {
    "resize": ["a folder"],
    "crop": ["a folder"],
    "labels": ["a file of arrays"],
    "arrays": ["a file of arrays"],
    "features": ["a CSV file"],
    "header": ["a CSV file"],
    "label_column": ["a CSV file"],
    "image_layout": ["a file of arrays", "a CSV file"],
}


def read_labelled(
    table: BenchmarkTable, finder: Finder, selection: Selection, category: str
) -> tuple[list[Instance], int]:
    """The selected instances, and the number of samples in the file."""
    source = table.table or table.images
    kind = perturbation_of(table.model_fields_set)
    assert table.network and source and kind  # noqa: PT018 (the schema checks them)
    kind.check_keys(table)
    requirement = getattr(table, "require", CLASS_STAYS)
    network = read_classifier(finder.file(table.network), requirement)
    path = finder.file(source) if table.table else finder.file_or_folder(source)
    images = read_samples(table, finder, path, network)
    channels_last = takes_channels_last(path, images.shape, network, table.network_layout)
    mean, std = tuple(table.normalize.mean), tuple(table.normalize.std)
    for key, numbers in (("mean", mean), ("std", std)):
        if len(numbers) not in (1, images.shape[0]):
            raise InputError(
                f"normalize.{key} has {len(numbers)} numbers, but {path} needs one,"
                f" or one for each channel or feature ({images.shape[0]})"
            )
    indices = [index for index in range(len(images.labels)) if index in selection]
    if len(indices) * math.prod(images.shape) > MAX_SELECTED_VALUES:
        raise InputError(
            f"{path}: {len(indices):,} samples of shape {list(images.shape)} pass the limit of"
            ' 4 GiB; set select to fewer, such as "::100" for every hundredth'
        )

    def question(index: int) -> Labelled | Broken:
        if isinstance(values := images.values(index), Broken):
            return values
        sample = Sample(values, images.labels[index], mean, std, channels_last)
        asked = kind.read(table, sample, images.name(index), path)
        return replace(asked, requirement=requirement)

    timeout, networks = table.timeout or DEFAULT_TIMEOUT, {"": network.path}
    instances = [
        Instance(table.name, i, images.name(i), networks, question(i), timeout, category)
        for i in indices
    ]
    return instances, len(images.labels)


def read_samples(table: BenchmarkTable, finder: Finder, path: Path, network: Network) -> Samples:
    classes = table.classes
    if classes is None and table.table and len(network.classes) == network.output_size:
        classes = list(network.classes)
    layout = TableLayout(table.header, table.label_column, classes, table.features)
    if table.table:
        features, labels, pins = read_table(path, layout, network)
        return stored_samples(path, features, 1.0, labels, pins)
    kind = "a folder" if path.is_dir() else "a CSV file" if is_csv(path) else "a file of arrays"
    for key in sorted(table.model_fields_set & _KEY_KINDS.keys()):
        if kind not in _KEY_KINDS[key]:
            raise InputError(f"{key} is for {' or '.join(_KEY_KINDS[key])}, but {path} is {kind}")
    options = ImageOptions(
        tuple(table.image_shape) if table.image_shape else None,
        table.image_layout,
        table.pixel_max,
        layout,
        finder.file(table.labels) if table.labels else None,
        table.arrays,
        Framing(table.resize, table.crop),
    )
    return read_images(path, options, network)
