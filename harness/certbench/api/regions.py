"""Questions about one labelled array, which mean just what they do in a suite."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from certbench.api.arguments import plain
from certbench.errors import InputError
from certbench.formats.datasets.images import Layout
from certbench.formats.suites.schema import BenchmarkTable
from certbench.formats.suites.toml_suite import read_benchmark
from certbench.problem.arrays import Floats
from certbench.problem.ball import Norm
from certbench.problem.geometric import Interpolation
from certbench.problem.labelled import Labelled
from certbench.problem.suite import Instance


class Preprocessing(TypedDict, total=False):
    mean: float | Sequence[float]
    std: float | Sequence[float]
    pixel_max: float
    image_layout: Layout
    network_layout: Layout


@dataclass(frozen=True, eq=False)
class Region:
    """What `ball`, `geometric` and `radius` return, for `verify`."""

    x: NDArray[Any]
    label: int
    table: BenchmarkTable

    def instance(self, network: Path) -> Instance:
        """Read as a suite's file of images, so that both get the same checks and digests."""
        with TemporaryDirectory(prefix="certbench-") as folder:
            file = Path(folder, "x")
            with file.open("wb") as stream:
                np.savez(stream, images=_unbatched(self.x)[np.newaxis], labels=[self.label])
            table = self.table.model_copy(update={"network": str(network), "images": str(file)})
            try:
                [instance] = read_benchmark(table, Path())
            except InputError as error:
                raise InputError(str(error).replace(str(file), "x")) from None
        return replace(instance, name="x")

    def perturbed(self, question: Labelled, witness: Floats) -> Floats:
        """The input that a witness stands for, in the shape and order of x."""
        shape, given = question.sample.values.shape, _unbatched(self.x).shape
        values = question.perturbed(witness)
        if len(given) == 3 and (given != shape or self.table.image_layout == "channels-last"):
            values = np.moveaxis(values.reshape(shape), 0, -1)
        return values.reshape(self.x.shape)


def ball(
    x: ArrayLike,
    label: int,
    epsilon: float,
    norm: Norm = "linf",
    *,
    clip: bool | None = None,
    **preprocessing: Unpack[Preprocessing],
) -> Region:
    """Does `label` win everywhere within `epsilon` of x? By default, only images are clipped."""
    size = {"norm": norm, "epsilon": epsilon}
    return _region(x, label, ball=size, clip=clip, **preprocessing)


def radius(
    x: ArrayLike,
    label: int,
    norm: Norm = "l2",
    *,
    clip: bool | None = None,
    **preprocessing: Unpack[Preprocessing],
) -> Region:
    """How far is x from the nearest input at which `label` does not win?"""
    return _region(x, label, radius=norm, clip=clip, **preprocessing)


def geometric(
    x: ArrayLike,
    label: int,
    transform: str,
    *,
    interpolation: Interpolation = "bilinear",
    fill: float = 0.0,
    noise: float = 0.0,
    **preprocessing: Unpack[Preprocessing],
) -> Region:
    """Does `label` win on the image x under every transformation in a range, such as "R(30)"?"""
    keys = {"transform": transform, "interpolation": interpolation, "fill": fill, "noise": noise}
    return _region(x, label, **keys, **preprocessing)


def _region(x: ArrayLike, label: int, **keys: object) -> Region:
    try:
        array = np.asarray(x).copy()
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"x is not an array: {error}") from error
    shape = _unbatched(array).shape
    if array.dtype.kind not in "biuf" or not array.size or not 1 <= len(shape) <= 3:
        raise InputError(
            f"x must be one image or feature vector, not {array.dtype} {list(array.shape)}"
        )
    if len(shape) == 1 and array.dtype != np.uint8:  # features, which may have any scale
        array = array.astype(np.float64)
        if keys.get("clip", False) is None:
            keys["clip"] = False
    if not isinstance(label := plain(label), int):
        raise InputError(f"the label must be a class number, not {label!r}")
    normalize = {key: keys.pop(key) for key in ("mean", "std") if key in keys}
    fixed = {"name": "verify", "network": "network", "images": "x", "normalize": normalize}
    try:
        return Region(array, label, BenchmarkTable.model_validate(plain(keys | fixed)))
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join([f"{step}: " for step in fault["loc"] if isinstance(step, str)][-1:])
        raise InputError(place + fault["msg"].removeprefix("Value error, ")) from None


def _unbatched(x: NDArray[Any]) -> NDArray[Any]:
    return x.reshape(x.shape[1:]) if x.ndim in (2, 4) and len(x) == 1 else x
