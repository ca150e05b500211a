import re

import numpy as np
import onnx.parser
import pytest

from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from certbench.judging.referee import Referee
from certbench.problem.transform_notation import format_transform
from tests.locations import REFERENCE_DATA, needs_reference_data

CONFIG = """dataset cifar10
noise 0
chunks\t3
inside_splits 7
method polyhedra

spatial_transform Translation(-4,4,-1,2); Shear(-0.02,0.02);Scale(0.9,1.2)
pixel_transform Brightness(0.95,1.05,-0.01,0.01)
num_tests 2
poly_eps 0.003
lp_samples 50
num_threads 4
"""
PIXELS = np.arange(3072) % 251


def read(folder, config=CONFIG, row=None, header=""):
    text = """<ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 3, 32, 32] x) => (float[1, 3072] y) { y = Flatten(x) }"""
    onnx.save(onnx.parser.parse_model(text), folder / "net.onnx")
    row = row or ",".join(map(str, [4, *PIXELS / 255]))
    (folder / "images.csv").write_text(header + f"{row}\n" * 3)
    (folder / "config.txt").write_text(config)
    return read_suite(folder, folder / "net.onnx", folder / "images.csv")


def test_units_selection_and_settings(tmp_path):
    suite = read(tmp_path)
    assert [instance.index for instance in suite.instances] == [0, 1]
    steps = suite.instances[0].question.steps
    assert format_transform(steps) == "T(2,-0.5..1), Sh(2), Sc(0.9..1.2), B(5,0.01)"
    assert suite.chosen == ("deepg",)
    assert {name: entry.settings for name, entry in suite.verifiers.items()} == {
        "interval": {"splits": 3, "inner_splits": 7},
        "polyhedra": {"splits": 3},
        "deepg": {"splits": 3, "samples": 50, "tolerance": 0.003},
    }


@pytest.mark.parametrize(
    ("row", "header"),
    [
        (None, ""),
        (",".join(map(str, [4, *PIXELS])), "label,pixel1\n\n"),
        (";".join(map(str, [4, *PIXELS / 255, ""])).replace(".", ","), ""),
    ],
    ids=["deepg", "eran", "spreadsheet"],
)
def test_csv_rows_have_the_channel_last(tmp_path, row, header):
    sample = read(tmp_path, row=row, header=header).instances[0].question.sample
    assert sample.label == 4
    assert sample.values[2, 1, 5] == (2 + 3 * (32 + 5)) / 255


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("noise 0", "noise 0.01", "line 2: noise: only 0 is supported"),
        ("noise 0", "split_points 0.5", "only even splits"),
        ("noise 0", "poly_degree 2", "only 1 is supported"),
        ("noise 0", "chunk 2", "did you mean 'chunks'"),
        ("noise 0", "chunks 2", "line 3: an earlier line"),
        ("num_tests 2", "num_tests 0", "whole number"),
        ("polyhedra", "zonotope", "choose from baseline, custom_dp, polyhedra"),
        ("Translation(-4,4,-1,2)", "Translation1d(-1,1)", "not 'translation1d(-1,1)'"),
        ("(-4,4,-1,2)", "(-4,4)", "takes 4 numbers"),
        ("Scale(0.9", "Scale(-0.9", "cannot be inverted"),
        ("spatial_transform", "#", "spatial_transform is missing"),
        ("cifar10", "mnist", "has 3,072 values, but the shape [1, 28, 28] needs 784"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, CONFIG.replace(old, new))


def test_a_bad_row_is_named(tmp_path):
    with pytest.raises(InputError, match="line 1: it has 2 values, not 3,073"):
        read(tmp_path, header="1,0.5\n")


@needs_reference_data
def test_the_originals_example():
    deepg = REFERENCE_DATA / "deepg"
    images = REFERENCE_DATA / "images/deepg_mnist_test.csv"
    suite = read_suite(deepg / "example2/config.txt", deepg / "networks/mnist_r30.onnx", images)
    [instance] = suite.instances
    assert format_transform(instance.question.steps) == "Sc(5), R(5), B(10,0.01)"
    assert instance.question.sample.label == 7
    assert not Referee().misclassifies(instance)
