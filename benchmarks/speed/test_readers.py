"""The readers of people's files, at a usual size and at ten times that."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from certbench.formats.suites.reading import read_suite
from certbench.formats.vnncomp.results_csv import read_results
from tests.harness.formats.builders import labelled_suite, write

pytestmark = pytest.mark.parametrize("count", [1_000, 10_000])
DIGITS = (1, 1, 28, 28)


def digits(count):
    chance = np.random.default_rng(0)
    return chance.integers(0, 256, (count, 784), np.uint8), np.uint8(np.arange(count) % 10)


def read(benchmark, suite, count):
    instances = benchmark.pedantic(read_suite, [suite], rounds=2).instances
    assert len(instances) == count
    return instances[-1]


def test_instances_with_expected_verdicts(benchmark, tmp_path, count):
    for name in ("n.onnx", *(f"{index}.vnnlib" for index in range(count))):
        (tmp_path / name).touch()
    write(tmp_path / "i.csv", "".join(f"n.onnx,{index}.vnnlib,60\n" for index in range(count)))
    write(tmp_path / "e.csv", "index,verdict\n" + "".join(f"{i},sat\n" for i in range(count)))
    text = "[[benchmark]]\nname = 'b'\ninstances = 'i.csv'\nexpected = 'e.csv'"
    assert read(benchmark, write(tmp_path / "s.toml", text), count).expected == "sat"


def test_results(benchmark, tmp_path, count):
    text = "".join(f"b,n.onnx,{index}.vnnlib,0.25,unsat,12.345\n" for index in range(count))
    rows = benchmark.pedantic(read_results, [write(tmp_path / "r.csv", text), "tool"], rounds=2)
    assert len(rows) == count


@pytest.mark.parametrize("marks", [",.", ";,"])
def test_features_with_named_labels(benchmark, tmp_path, count, marks):
    rows = np.random.default_rng(0).normal(size=(count, 30)).round(5).tolist()
    text = "".join(marks[0].join([*map(str, row), "yes\n"]) for row in rows)
    write(tmp_path / "t.csv", text.replace(".", marks[1]))
    suite = labelled_suite(tmp_path, "table = 't.csv'\nclasses = ['no', 'yes']", (1, 30))
    assert read(benchmark, suite, count).question.sample.values.tolist() == rows[-1]


def test_image_csv(benchmark, tmp_path, count):
    images, labels = digits(1_000)
    np.savetxt(text := io.StringIO(), np.column_stack([labels, images]), "%d", ",")
    write(tmp_path / "i.csv", text.getvalue() * (count // 1_000))
    suite = labelled_suite(tmp_path, "images = 'i.csv'", DIGITS, 10)
    assert read(benchmark, suite, count).question.sample.label == 9


@pytest.mark.parametrize("keys", ["images = 'i.npz'", "images = 'x.idx'\nlabels = 'y.idx'"])
def test_arrays(benchmark, tmp_path, count, keys):
    images, labels = digits(count)
    np.savez(tmp_path / "i.npz", x_test=images.reshape(-1, 28, 28), y_test=labels)
    write(tmp_path / "x.idx", struct.pack(">4I", 0x803, count, 28, 28) + images.tobytes())
    write(tmp_path / "y.idx", struct.pack(">2I", 0x801, count) + labels.tobytes())
    suite = labelled_suite(tmp_path, keys, DIGITS, 10)
    assert read(benchmark, suite, count).question.sample.label == 9


@pytest.mark.parametrize("step", [1, 100])
def test_image_folder(benchmark, tmp_path, count, step):
    Image.fromarray(digits(1)[0].reshape(28, 28)).save(png := io.BytesIO(), "PNG")
    for index in range(count):
        write(tmp_path / "photos" / str(index % 10) / f"{index}.png", png.getvalue())
    keys = f"images = 'photos'\nresize = 32\ncrop = 28\nselect = '::{step}'"
    suite = labelled_suite(tmp_path, keys, DIGITS, 10)
    assert read(benchmark, suite, count // step).question.sample.label == 9
