"""Writes a first suite for a network and its data, and checks it."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from certbench.errors import InputError
from certbench.formats.datasets.images import is_csv
from certbench.formats.files import locate
from certbench.formats.layout import image_shape
from certbench.formats.listed_files import Finder
from certbench.formats.loading import check_labelled, read_classifier
from certbench.formats.suites.labelled import read_samples
from certbench.formats.suites.schema import BenchmarkTable, read_suite_file
from certbench.formats.suites.toml_suite import read_benchmark
from certbench.network.runtime import Runtime
from certbench.onboarding.accuracy import count_correct, find_remedy
from certbench.onboarding.support import support_remarks
from certbench.onboarding.template import assignment, suite_text
from certbench.problem.kinds import perturbation_of
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network
from certbench.problem.sample import Sample
from certbench.problem.suite import Broken
from certbench.text import counted, percent

_MOST_INPUTS = 100
_TIMEOUT = 60


@dataclass(frozen=True)
class _Draft:
    path: Path
    data: Path
    network: Network

    def write(self, keys: Mapping[str, Any], has_images: bool) -> BenchmarkTable:
        """Gives what a run will read from the file."""
        text = suite_text(keys, is_folder=self.data.is_dir(), has_images=has_images)
        self.path.write_text(text, encoding="utf-8", errors="backslashreplace")
        return read_suite_file(self.path).benchmark[0]

    def complete(self, chosen: Mapping[str, Any]) -> BenchmarkTable:
        is_table = is_csv(self.data) and not (image_shape(self.network) or "image_shape" in chosen)
        keys: dict[str, Any] = {
            "name": self.network.path.name.removesuffix(".gz").removesuffix(".onnx"),
            "network": self._relative(self.network.path),
            "table" if is_table else "images": self._relative(self.data),
            "timeout": _TIMEOUT,
            **chosen,
        }
        for key in chosen.keys() & {"labels", "expected"}:
            keys[key] = self._relative(Path(str(chosen[key])))

        def asking(about_images: bool) -> dict[str, Any]:
            usual = {"transform": "R(10)"} if about_images else {"radius": "l2"}
            return keys if perturbation_of(keys) else keys | usual

        # Only reading the data shows how much there is, and whether it holds images.
        first = self.write(asking(not is_table), not is_table)
        samples = read_samples(first, Finder(self.path.parent), self.data, self.network)
        has_images = len(samples.shape) > 1
        keys.setdefault("select", _spread(len(samples.labels), self.network.output_size))
        keys |= samples.pins
        return self.write(asking(has_images), has_images)

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path.parent.resolve() / path.name, self.path.parent.resolve())


def start_suite(path: Path, network: Path, data: Path, chosen: Mapping[str, Any]) -> list[str]:
    """Write a new file, unless the suite would not run. Gives what there is to say about it."""
    for key in chosen.keys() & {"network", "images", "table", "instances"}:
        raise InputError(f"--set {key}: the network and the data are init's arguments")
    draft = _Draft(path, data if data.is_dir() else locate(data), read_classifier(network))
    runtime = Runtime(draft.network)
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise InputError(f"{path} exists already; choose another name with --out") from None
    try:
        return list(_examine(draft.complete(chosen), path.parent, runtime))
    except BaseException as error:
        path.unlink()
        if isinstance(error, InputError):
            raise InputError(
                f"{error}\nNothing was written. To set a key, add --set KEY=VALUE."
            ) from error
        raise


def _spread(count: int, classes: int) -> str:
    """A slice that meets every class, whether the data is sorted by class or takes turns."""
    steps = itertools.count(math.ceil(count / _MOST_INPUTS))
    step = next(step for step in steps if math.gcd(step, classes) == 1)
    return f"::{step}" if step > 1 else ":"


def _examine(table: BenchmarkTable, folder: Path, runtime: Runtime) -> Iterator[str]:
    samples: list[Sample] = []
    unread = []
    for instance in read_benchmark(table, folder):
        if isinstance(instance.question, Broken):
            unread.append(instance.question.reason)
        elif isinstance(instance.question, Labelled):
            check_labelled(instance.name, instance.question, runtime.network)
            samples.append(instance.question.sample)
    if not samples:
        raise InputError(unread[0])
    if unread:
        yield f"{counted(len(unread), 'input')} cannot be read, such as {unread[0]}"
    if is_csv(Path(table.table or table.images or "")) and not table.features:
        yield "Columns are read by position, for want of a name for each. Keep them in this order."
    yield from _accuracy(table, runtime, samples)
    yield from support_remarks(runtime, samples[0])


def _accuracy(table: BenchmarkTable, runtime: Runtime, samples: Sequence[Sample]) -> Iterator[str]:
    correct = count_correct(runtime, samples)
    yield f"Clean accuracy: {_share(correct, len(samples))} selected inputs."
    if "normalize" not in table.model_fields_set:
        yield "normalize is not set. If you trained with it, set it, even if the accuracy is high."
    if (remedy := find_remedy(runtime, samples, correct)) is None:
        yield "If your own test gives more, check normalize, classes, and any resizing."
        return
    yield f"It would be {_share(remedy.correct, len(samples))} with this in the suite:"
    if remedy.normalisation:
        name, mean, std = remedy.normalisation
        yield f"  {assignment('normalize', {'mean': mean, 'std': std})}  # {name}"
    if remedy.order:
        names = (
            table.classes
            or (runtime.network.classes if table.table else ())
            or range(len(remedy.order))
        )
        yield f"  {assignment('classes', [names[label] for label in remedy.order])}"
    yield "That is a guess: compare it with your training code."


def _share(part: int, whole: int) -> str:
    return f"{percent(part / whole)}, {part:,} of {whole:,}"
