import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from tests.harness.formats.builders import labelled_suite, write
from tests.locations import REFERENCE_DATA, needs_reference_data


def read(folder, text, keys="", shape=(1, 1, 2, 2)):
    write(folder / "i.csv", text)
    suite = read_suite(labelled_suite(folder, f"images = 'i.csv'\n{keys}", shape, 10))
    return [instance.question.sample for instance in suite.instances]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("7,0,51,102,255\n2,0,0,0,51", ""),
        ("# Exported today\nMy digits\n\n7;0;0,2;0,4;1\n\n2;0;0;0;0,2;", ""),
        ("Digits, by A, and B\n7;0;0,2;0,4;1\n2;0;0;0;0,2", ""),
        ("Label,1x1,1x2,2x1,2x2\n7,0,51,102,255\n2,0,0,0,51", ""),
        ("a,b,c,d,class\n0,51,102,255,7\n0,0,0,51,2", ""),
        ("0,1,2,5,7\n0,0,0,1,2", "label_column = -1\npixel_max = 5"),
    ],
)
def test_rows_as_people_save_them(tmp_path, text, keys):
    found = [
        (sample.label, sample.values.ravel().tolist()) for sample in read(tmp_path, text, keys)
    ]
    assert found == [(7, [0, 0.2, 0.4, 1]), (2, [0, 0, 0, 0.2])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,51,102,255,7\n0,0,0,51,2", "set label_column"),
        ("200,51,102,255,7", "set label_column"),
        ("7,0,3,9,16", "set pixel_max"),
        ("7,0,0,0,1\n7,0,NaN,0,1", "line 2: 'NaN' is not a number"),
        ("7,0,0,0,1\n7,0,0,1", "line 2: it has 4 values, not 5"),
    ],
)
def test_open_choices_and_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_flat_network_leaves_the_order_of_colours_open(tmp_path):
    row = "7" + ",255,0,51" * 256
    with pytest.raises(InputError, match="set network_layout"):
        read(tmp_path, row, shape=(1, 768))
    [sample] = read(tmp_path, row, "network_layout = 'channels-first'", (1, 768))
    assert sample.network_input(sample.values).tolist() == [1] * 256 + [0] * 256 + [0.2] * 256


@needs_reference_data
@pytest.mark.parametrize(
    ("table", "arrays", "shape"),
    [
        ("deepg_mnist_test.csv", "mnist_test.npz", (1, 1, 28, 28)),
        ("deepg_mnist_test.csv", "mnist_test.npz", (1, 784)),
        ("eran_cifar10_test.csv", "cifar10_test.npz", (1, 3, 32, 32)),
        ("eran_cifar10_test.csv", "cifar10_test.npz", (1, 32, 32, 3)),
    ],
)
def test_the_files_of_deepg_and_eran_hold_the_test_sets(tmp_path, table, arrays, shape):
    samples = read(tmp_path, (REFERENCE_DATA / "images" / table).read_bytes(), shape=shape)
    with np.load(REFERENCE_DATA / "images" / arrays) as known:
        assert [sample.label for sample in samples] == known["labels"][: len(samples)].tolist()
        wanted = known["images"][: len(samples)] / 255
    np.testing.assert_allclose([sample.values for sample in samples], wanted, atol=1e-6)
