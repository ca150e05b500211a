"""Reads labelled images from an .npz or CSV file."""

import io
import math
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from certbench.errors import InputError
from certbench.formats.files import MAX_FILE_BYTES, read_bytes
from certbench.formats.images_csv import read_image_rows
from certbench.formats.layout import Shape, check_fit, fits, squeeze
from certbench.problem.arrays import Floats
from certbench.problem.network import Network

Layout = Literal["channels-first", "channels-last"]

_MAX_CHANNELS = 4  # an axis of at most this size may be the channels; a longer one is taken not to
_CHOICES = '"channels-first" or "channels-last"'


@dataclass(frozen=True, eq=False)
class LabelledImages:
    pixels: NDArray[Any]  # as stored, but N × C × H × W (or N × D), since few may be selected
    pixel_max: float
    labels: list[int]

    @property
    def shape(self) -> Shape:
        return tuple(self.pixels.shape[1:])

    def values(self, index: int) -> Floats:
        return np.ascontiguousarray(self.pixels[index], np.float64) / self.pixel_max


def read_images(
    path: Path,
    layout: Layout | None,
    pixel_max: float | None,
    shape: Shape | None,
    network: Network,
) -> LabelledImages:
    """Flat images are given `shape`. Those of a CSV file take the network's by default."""
    is_csv = path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    pixels, labels = read_image_rows(path) if is_csv else _read_arrays(path)
    unflattened = shape or (_image_shape(network) if is_csv else None)
    if unflattened and pixels.ndim == 2:
        pixels, layout = _unflatten(path, pixels, unflattened, layout), "channels-first"
        if is_csv and pixels.max() > 1 and np.array_equal(pixels, pixels.round().clip(0, 255)):
            pixels = pixels.astype(np.uint8)
    if not 2 <= pixels.ndim <= 4 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: images must be numbers, shaped N × C × H × W, N × H × W × C, N × H × W"
            f" or N × D, not {pixels.dtype} {list(pixels.shape)}"
        )
    if labels.shape not in ((len(pixels),), (len(pixels), 1)):
        raise InputError(
            f"{path}: {len(pixels)} images need one class number each,"
            f" but labels has shape {list(labels.shape)}"
        )
    if labels.dtype.kind not in "biuf" or not np.all(np.isfinite(labels) & (labels == labels // 1)):
        raise InputError(f"{path}: labels must be whole class numbers")
    pixels = _channels_first(path, pixels, layout)
    if shape and pixels.shape[1:] != shape:
        raise InputError(f"{path}: its images are {list(pixels.shape[1:])}, not {list(shape)}")
    scale = pixel_max or _pixel_max(path, pixels)
    return LabelledImages(pixels, scale, [int(label) for label in labels.ravel()])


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


def _image_shape(network: Network) -> Shape | None:
    """Channels, height and width, if the network's input shows them."""
    taken = squeeze(network.inputs[0].shape) if network.inputs else ()
    if len(taken) == 2:
        return 1, *taken
    if len(taken) == 3 and (taken[0] <= _MAX_CHANNELS) != (taken[2] <= _MAX_CHANNELS):
        return taken if taken[0] <= _MAX_CHANNELS else (taken[2], *taken[:2])
    return None


def _unflatten(path: Path, rows: NDArray[Any], shape: Shape, layout: Layout | None) -> NDArray[Any]:
    if rows.shape[1] != math.prod(shape):
        raise InputError(
            f"{path}: each image has {rows.shape[1]:,} values, but the shape {list(shape)}"
            f" needs {math.prod(shape):,}"
        )
    if layout == "channels-first":
        return rows.reshape(-1, *shape)
    return np.moveaxis(rows.reshape(-1, *shape[1:], shape[0]), 3, 1)


def _read_arrays(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    contents = io.BytesIO(read_bytes(path))
    try:
        with np.lib.npyio.NpzFile(contents, allow_pickle=False) as arrays:
            if not {"images", "labels"} <= set(arrays.files):
                raise InputError(f"{path}: expected arrays images and labels, found {arrays.files}")
            assert arrays.zip
            if sum(member.file_size for member in arrays.zip.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"{path}: its contents pass the limit of 2 GiB")
            return np.asarray(arrays["images"]), np.asarray(arrays["labels"])
    except (
        *(EOFError, MemoryError, OSError, RuntimeError, SyntaxError, ValueError),
        *(TokenError, zipfile.BadZipFile, zlib.error),
    ) as error:
        raise InputError(f"{path}: truncated or malformed .npz file ({error})") from error


def _channels_first(path: Path, pixels: NDArray[Any], layout: Layout | None) -> NDArray[Any]:
    if pixels.ndim < 4:
        return pixels if pixels.ndim == 2 else pixels[:, np.newaxis]
    first, last = (pixels.shape[axis] <= _MAX_CHANNELS for axis in (1, 3))
    if layout is None and first == last:
        raise InputError(
            f"{path}: the shape {list(pixels.shape)} does not show which axis holds the channels;"
            f" set image_layout to {_CHOICES}"
        )
    channels_last = layout == "channels-last" if layout else last
    return np.moveaxis(pixels, 3, 1) if channels_last else pixels


def _pixel_max(path: Path, pixels: NDArray[Any]) -> float:
    if pixels.dtype.kind in "bf":
        return 1.0
    if pixels.dtype == np.uint8 and pixels.max() != 1:
        return 255.0
    raise InputError(
        f"{path}: the scale of {pixels.dtype} values up to {pixels.max()} is ambiguous;"
        " set pixel_max to the value that stands for 1, such as 255"
    )
