"""Reads labelled images, and settles their shape, scale and order of channels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from certbench.errors import InputError
from certbench.formats.datasets.array_files import Array, class_numbers, read_arrays
from certbench.formats.datasets.feature_table import TableLayout, read_table
from certbench.formats.datasets.image_file import Framing, decode, to_values
from certbench.formats.datasets.image_folder import list_images, portable_name
from certbench.formats.datasets.samples import Pins, Samples, stored_samples
from certbench.formats.layout import MAX_CHANNELS, Shape, check_fit, fits, image_shape, squeeze
from certbench.problem.arrays import Floats
from certbench.problem.network import Network
from certbench.problem.suite import Broken

Layout = Literal["channels-first", "channels-last"]

_SMALLEST_SIDE = 16  # fewer values are as likely to be features
_CHOICES = '"channels-first" or "channels-last"'


@dataclass(frozen=True)
class ImageOptions:
    """What a suite says about its images. None leaves it to the files."""

    shape: Shape | None
    layout: Layout | None
    pixel_max: float | None
    table: TableLayout  # its classes serve every kind of file
    labels: Path | None
    arrays: Sequence[str] | None
    framing: Framing


def is_csv(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def read_images(path: Path, options: ImageOptions, network: Network) -> Samples:
    if path.is_dir():
        return _read_folder(path, options, network)
    pins: Pins = {}
    if is_csv(path):
        pixels, labels, pins = _read_rows(path, options, network)
    else:
        pixels, labels = _read_arrays(path, options, network)
    return stored_samples(path, pixels, options.pixel_max or _pixel_max(path, pixels), labels, pins)


def _read_rows(
    path: Path, options: ImageOptions, network: Network
) -> tuple[Array, list[int], Pins]:
    """The layout of DeepG and ERAN: a label, then pixels in [0, 1] or whole numbers up to 255."""
    pixels, labels, pins = read_table(path, options.table, network, images=True)
    shape = options.shape or image_shape(network) or _square_shape(network.input_size)
    if not shape:
        return pixels, labels, pins
    if (highest := pixels.max()) > 1 and np.array_equal(pixels, pixels.round().clip(0, 255)):
        # A file without one bright pixel may be on a shorter scale, so that is left open.
        pixels = pixels.astype(np.uint8 if highest > 127 else np.int16)
    return _unflatten(path, pixels, shape, options.layout), labels, pins


def _read_arrays(path: Path, options: ImageOptions, network: Network) -> tuple[Array, list[int]]:
    pixels, labels = read_arrays(path, options.labels, options.arrays)
    shape, layout, classes = options.shape, options.layout, options.table.classes
    if not 2 <= pixels.ndim <= 4 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: images must be numbers, shaped N × C × H × W, N × H × W × C, N × H × W"
            f" or N × D, not {pixels.dtype} {list(pixels.shape)}"
        )
    if shape and pixels.ndim == 2:
        pixels = _unflatten(path, pixels, shape, layout)
    else:
        pixels = _channels_first(path, pixels, layout)
    if shape and pixels.shape[1:] != shape:
        raise InputError(f"{path}: its images are {list(pixels.shape[1:])}, not {list(shape)}")
    return pixels, class_numbers(options.labels or path, labels, len(pixels), classes, network)


def _read_folder(root: Path, options: ImageOptions, network: Network) -> Samples:
    files, labels, folders = list_images(root, options.table.classes, network)
    framing = options.framing
    shape = options.shape or image_shape(network) or _shape_of(root / files[0], framing, network)
    if shape[0] not in (1, 3):
        raise InputError(f"{root}: image files give 1 or 3 channels, not the {shape[0]} needed")

    def values(index: int) -> Floats | Broken:
        path = root / files[index]
        try:
            image = decode(path, framing)
        except InputError as error:
            return Broken(str(error))
        if (size := framing.cropped(image)) != shape[1:]:
            raise InputError(
                f"{path}: its height and width come to {list(size)}, but {network.path} takes"
                f" {list(shape[1:])}; set resize and crop as in training, such as"
                f" resize = {list(shape[1:])}"
            )
        return to_values(path, image, framing, shape[0], options.pixel_max)

    pins: Pins = {} if options.table.classes else {"classes": list(map(portable_name, folders))}
    return Samples(shape, labels, lambda index: portable_name(files[index]), values, pins)


def _shape_of(path: Path, framing: Framing, network: Network) -> Shape:
    """The shape of an image for a network that shows only how many values it takes."""
    size = framing.cropped(decode(path, framing))
    for channels in (1, 3):
        if channels * math.prod(size) == network.input_size:
            return channels, *size
    raise InputError(
        f"{path}: its height and width come to {list(size)}, which do not give the"
        f" {network.input_size:,} values that {network.path} takes; set resize and crop"
    )


def takes_channels_last(path: Path, shape: Shape, network: Network, layout: Layout | None) -> bool:
    """The order in which the network takes the images of a file."""
    subject = f"each image of {path}"
    if len(shape) == 1 or shape[0] == 1 or len(squeeze(shape)) == 1:  # both orders are the same
        check_fit(subject, shape, False, network)
        return False
    if layout is None and fits(shape, False, network) and fits(shape, True, network):
        raise InputError(
            f"{network.path}: its input shape {list(network.inputs[0].shape)} leaves the order of"
            f" channels open; set network_layout to {_CHOICES}"
        )
    last = layout == "channels-last" if layout else fits(shape, True, network)
    check_fit(subject, shape, last, network)
    return last


def _square_shape(values: int) -> Shape | None:
    """The square image, grey or in colour, that has this many values. None has both forms."""
    for channels in (1, 3):
        side = math.isqrt(values // channels)
        if side >= _SMALLEST_SIDE and channels * side**2 == values:
            return channels, side, side
    return None


def _unflatten(path: Path, rows: Array, shape: Shape, layout: Layout | None) -> Array:
    if rows.shape[1] != math.prod(shape):
        raise InputError(
            f"{path}: each image has {rows.shape[1]:,} values, but the shape {list(shape)}"
            f" needs {math.prod(shape):,}"
        )
    if layout == "channels-first":
        return rows.reshape(-1, *shape)
    return np.moveaxis(rows.reshape(-1, *shape[1:], shape[0]), 3, 1)


def _channels_first(path: Path, pixels: Array, layout: Layout | None) -> Array:
    if pixels.ndim < 4:
        return pixels if pixels.ndim == 2 else pixels[:, np.newaxis]
    first, last = (pixels.shape[axis] <= MAX_CHANNELS for axis in (1, 3))
    if layout is None and first == last:
        raise InputError(
            f"{path}: the shape {list(pixels.shape)} does not show which axis holds the channels;"
            f" set image_layout to {_CHOICES}"
        )
    channels_last = layout == "channels-last" if layout else last
    return np.moveaxis(pixels, 3, 1) if channels_last else pixels


def _pixel_max(path: Path, pixels: Array) -> float:
    if pixels.dtype.kind in "bf":
        return 1.0
    if pixels.dtype == np.uint8 and pixels.max() != 1:
        return 255.0
    raise InputError(
        f"{path}: the scale of whole numbers up to {pixels.max()} is ambiguous;"
        " set pixel_max to the value that stands for 1, such as 255"
    )
