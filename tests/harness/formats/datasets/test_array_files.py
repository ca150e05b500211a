import gzip
import io
import struct

import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from tests.harness.formats.builders import labelled_suite, write

X, Y = np.arange(75, dtype=np.uint8).reshape(3, 5, 5), np.array([2, 0, 1])
IDX = b"\0\0\x08\x03" + struct.pack(">3I", 3, 5, 5) + bytes(range(75))
IDX_LABELS = b"\0\0\x08\x01\0\0\0\x03\x02\0\x01"
PAIR = "images = 'x'\nlabels = 'y'\n"


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(*arrays, **named):
    np.savez_compressed(file := io.BytesIO(), *arrays, **named)
    return {"x.npz": file.getvalue()}


def read(folder, files, keys):
    for name, contents in files.items():
        write(folder / name, contents)
    keys = f"images = 'x.npz'\n{keys}" if "x.npz" in files else keys
    instances = read_suite(labelled_suite(folder, keys, (1, 1, 5, 5), 3)).instances
    return [instance.question.sample for instance in instances]


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        (npz(x_train=X * 2, y_train=Y * 0, x_test=X, y_test=Y[:, None]), ""),
        (npz(x_train=X, y_train=Y, x_test=X * 2, y_test=Y), "arrays = ['x_train', 'y_train']"),
        (npz(X=X[..., None], y=np.eye(3)[Y], unread=np.array([{}])), ""),
        (npz(X[:, None] / 255, np.float32(Y)), ""),
        (npz(images=X, labels=["C", "a", "b"]), "classes = ['a', 'b', 'c']"),
        (npz(images=X, labels=Y + 1), "classes = [1, 2, 3]"),
        ({"x": npy(np.asfortranarray(X)), "y": npy(Y)}, PAIR),
        ({"x": IDX, "y": IDX_LABELS}, PAIR),
        ({"x.gz": gzip.compress(IDX), "y.gz": gzip.compress(IDX_LABELS)}, PAIR),
        ({"x": b"\0\0\x0e" + IDX[3:16] + (X / 255).astype(">f8").tobytes(), "y": npy(Y)}, PAIR),
    ],
)
def test_every_layout_reads_alike(tmp_path, files, keys):
    samples = read(tmp_path, files, keys)
    assert [sample.label for sample in samples] == [2, 0, 1]
    assert np.array_equal([sample.values for sample in samples], X[:, None] / 255)


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        (npz(X, np.uint32([48, 49, 0x110000]).view("U1")), "", "damaged text"),
        (npz(a=X, b=Y), "", r"\(a, b\).*set arrays"),
        (npz(pixels=X, b=Y), "arrays = ['pixel', 'b']", "did you mean 'pixels'"),
        (npz(X, np.full((3, 3), 1 / 3)), "", "one-hot"),
        (npz(X, Y + 1), "", "set classes"),
        (npz(X, ["a", "b", "c"]), "", "set classes"),
        (npz(X, [0, 1, np.inf]), "", "whole class numbers"),
        (npz(X, Y), "resize = 5", "resize is for a folder"),
        ({"x": npy(X)}, "images = 'x'", "set labels"),
        ({"x": npy(X), "y": npy(Y.astype(object))}, PAIR, "never loaded"),
        ({"x": npy(X)[:-1], "y": npy(Y)}, PAIR, "truncated"),
        ({"x": npy(X), "y": npy(Y[:2])}, PAIR, "3 images need"),
        ({"x": IDX[:-1], "y": IDX_LABELS}, PAIR, "truncated or malformed IDX"),
        ({"x": IDX[:4] + b"\xff" * 12, "y": IDX_LABELS}, PAIR, "truncated or malformed IDX"),
        ({"x": IDX_LABELS, "y": IDX}, PAIR, "images must be"),
        ({"x": b"\x80\x04pickle", "y": IDX_LABELS}, PAIR, "no .npz, .npy or IDX"),
    ],
)
def test_open_choices_and_faults_are_named(tmp_path, files, keys, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files, keys)
