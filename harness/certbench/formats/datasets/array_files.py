"""Reads images and labels from NumPy's .npz and .npy files and MNIST's IDX files."""

import io
import math
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certbench.errors import InputError, suggestion
from certbench.formats.datasets.samples import Classes, ClassNames
from certbench.formats.files import MAX_FILE_BYTES, read_bytes
from certbench.problem.network import Network
from certbench.text import listed

Array = NDArray[Any]

_USUAL_NAMES = (  # in order of preference
    ("images", "labels"),
    ("x_test", "y_test"),
    ("test_images", "test_labels"),
    ("x", "y"),
    ("data", "labels"),
    ("data", "target"),
    ("data", "targets"),
    ("arr_0", "arr_1"),
)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_arrays(
    path: Path, labels: Path | None, names: Sequence[str] | None
) -> tuple[Array, Array]:
    """The images and the labels, as stored. `names` picks two arrays of an .npz file."""
    contents = read_bytes(path)
    if contents.startswith(b"PK"):
        if labels:
            raise InputError(f"{path}: an .npz file holds its own labels, so leave out labels")
        return _read_archive(path, contents, names)
    images = _read_array(path, contents)
    if names:
        raise InputError(f"{path}: arrays is only for an .npz file")
    if not labels:
        raise InputError(f"{path}: it holds one array; set labels to the file of its labels")
    return images, _read_array(labels, read_bytes(labels))


def class_numbers(
    path: Path, labels: Array, count: int, classes: ClassNames | None, network: Network
) -> list[int]:
    if labels.shape == (count, network.output_size) and labels.dtype.kind in "biuf":
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise InputError(f"{path}: each row of one-hot labels needs a single 1 among zeros")
        return list(labels.argmax(axis=1).tolist())
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{path}: {count:,} images need one class number each, or a one-hot row of"
            f" {network.output_size}, but the labels have shape {list(labels.shape)}"
        )
    labels = labels.ravel()
    if labels.dtype.kind == "U" and labels.dtype.itemsize:
        codes = np.frombuffer(labels.tobytes(), f"{labels.dtype.byteorder}u4")
        if codes.max() > sys.maxunicode:  # NumPy does not check them
            raise InputError(f"{path}: its labels are damaged text")
    if labels.dtype.kind in "SU":
        words = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in labels.tolist()]
    elif labels.dtype.kind in "biuf" and np.isfinite(labels).all() and not (labels % 1).any():
        numbers = [int(label) for label in labels.tolist()]
        # One stray label spoils only its row, but labels that count from 1 would all be wrong.
        if classes is None and (min(numbers), max(numbers)) != (1, network.output_size):
            return numbers
        words = list(map(str, numbers))
    else:
        raise InputError(f"{path}: labels must be whole class numbers, or names")
    known = Classes(classes, network)
    outputs = {word: known.output(word, str(path)) for word in dict.fromkeys(words)}
    return [outputs[word] for word in words]


def _read_archive(path: Path, contents: bytes, names: Sequence[str] | None) -> tuple[Array, Array]:
    with _numpy_faults(path), zipfile.ZipFile(io.BytesIO(contents)) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        chosen = []
        for name in names or _usual_pair(path, list(members)):
            if name not in members:
                raise InputError(f"{path}: it has no array {name!r}: {suggestion(name, members)}")
            chosen.append(members[name])
        if sum(member.file_size for member in chosen) > MAX_FILE_BYTES:
            raise InputError(f"{path}: its contents pass the limit of 2 GiB")
        images, labels = (np.lib.format.read_array(archive.open(member)) for member in chosen)
        return images, labels


def _usual_pair(path: Path, stored: Sequence[str]) -> Sequence[str]:
    for pair in _USUAL_NAMES:
        found = [[name for name in stored if name.lower() == usual] for usual in pair]
        if all(len(names) == 1 for names in found):
            return [names[0] for names in found]
    raise InputError(
        f"{path}: it does not show which of its arrays ({listed(stored)}) to read;"
        ' set arrays = ["name of the images", "name of the labels"]'
    )


def _read_array(path: Path, contents: bytes) -> Array:
    if contents.startswith(np.lib.format.MAGIC_PREFIX):
        with _numpy_faults(path):
            return np.lib.format.read_array(io.BytesIO(contents))
    if len(contents) < 4 or any(contents[:2]) or contents[2] not in _IDX_TYPES:
        raise InputError(
            f"{path}: this is no .npz, .npy or IDX file; a table's name must end in .csv,"
            " and images go in a folder with a subfolder for each class"
        )
    kind, axes = np.dtype(_IDX_TYPES[contents[2]]), contents[3]
    start = 4 + 4 * axes
    if 1 <= axes <= 4 and len(contents) >= start:
        shape = struct.unpack_from(f">{axes}I", contents, 4)
        if len(contents) - start == math.prod(shape) * kind.itemsize > 0:
            return np.frombuffer(contents, kind, offset=start).reshape(shape)
    raise InputError(f"{path}: truncated or malformed IDX file")


@contextmanager
def _numpy_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        *(EOFError, MemoryError, OSError, OverflowError, RuntimeError, SyntaxError, TypeError),
        *(ValueError, TokenError, zipfile.BadZipFile, zlib.error),
    ) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{path}: it holds Python objects, which are never loaded since that can run code;"
                " save arrays of numbers or text"
            ) from error
        raise InputError(f"{path}: truncated or malformed NumPy file ({error})") from error
