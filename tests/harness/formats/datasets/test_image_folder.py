import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from certbench.errors import InputError
from certbench.formats.suites.reading import read_suite
from tests.harness.formats.builders import labelled_suite, write

RAMP = np.arange(35, dtype=np.uint8).reshape(5, 7)


@pytest.fixture
def read(tmp_path):
    def read(files, shape=(1, 1, 5, 7), keys="", classes=2):
        for name, image in files.items():
            path = write(tmp_path / "my photos" / name, image if isinstance(image, bytes) else b"")
            if not isinstance(image, bytes):
                (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path)
        suite = labelled_suite(tmp_path, f"images = 'my photos'\n{keys}", shape, classes)
        return read_suite(suite).instances

    return read


@pytest.fixture
def pixels(read):
    def pixels(image, shape, keys="", name="x.png"):
        [instance] = read({f"a/{name}": image, "b/Thumbs.db": b""}, shape, keys)
        return (instance.question.sample.values * 255).round(6).tolist()

    return pixels


def labelled(instances):
    return [(each.index, each.name, each.question.sample.label) for each in instances]


def test_images_are_numbered_by_folder_and_name_whatever_the_classes(read):
    names = ["cat/9.png", "cat/10.PNG", "cat/0/z.bmp", "Dog/e\u0301.JPEG", ".cache/a.png", "a.png"]
    files = dict.fromkeys(names, RAMP) | {"cat/._9.png": b"", "cat/Thumbs.db": b""}
    order = ["Dog/é.JPEG", "cat/10.PNG", "cat/9.png", "cat/0/z.bmp"]
    assert labelled(read(files)) == list(zip(range(4), order, [0, 1, 1, 1], strict=True))
    keys = "classes = ['cat', 'bird', 'dog']\nselect = '0,2'"
    assert labelled(read({}, keys=keys, classes=3)) == [(0, order[0], 2), (2, order[2], 0)]


def test_numbered_folders_that_sort_two_ways_need_classes(read):
    files = {f"{number}/a.png": RAMP for number in range(11)}
    with pytest.raises(InputError, match=r"as text \(0, 1, 10, 2.*set classes"):
        read(files, classes=11)
    instances = read({}, keys=f"classes = {list(range(11))}", classes=11)
    assert labelled(instances)[2] == (2, "10/a.png", 10)


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (["a.png"], "", "a subfolder of images for each class"),
        (["cat/a.png"], "", "1 class folder .* 2 outputs; set classes"),
        (["cat/a.gif", "dog/a.gif"], "", "no PNG or JPEG"),
        (["train/cat/a.png", "test/cat/a.png"], "", "parts of a data set"),
        (["cats/a.png"], "classes = ['cat', 'dog']", "did you mean 'cat'"),
        (["cat/a.png"], "classes = ['cat']", "needs 2 different labels"),
        (["a/a.png", "b/a.png"], "resize = 10", r"come to \[10, 14\].*resize = \[5, 7\]"),
        (["a/a.png", "b/a.png"], "resize = 0", "resize"),
        (["a/a.png", "b/a.png"], "pixel_max = 65535", "read with 8 bits"),
        (["a/a.png", "b/a.png"], "labels = 'y.npy'", "labels is for a file of arrays"),
    ],
)
def test_open_choices_are_named(read, names, keys, message):
    with pytest.raises(InputError, match=message):
        read(dict.fromkeys(names, RAMP), keys=keys)


def test_a_link_to_its_own_folder(read, tmp_path):
    read({"a/a.png": RAMP, "b/a.png": RAMP})
    (tmp_path / "my photos/a/again").symlink_to(".")
    with pytest.raises(InputError, match="leads back"):
        read({})


def test_crops_round_halves_to_even_and_pad_the_odd_line_last(pixels):
    # 0.5 rounds to row 0, and 1.5 to column 2.
    assert pixels(RAMP, (1, 1, 4, 4), "crop = 4") == [RAMP[:4, 2:6].tolist()]
    assert pixels(RAMP, (1, 1, 8, 7), "crop = [8, 7]") == [np.pad(RAMP, [(1, 2), (0, 0)]).tolist()]


def test_resizing_is_antialiased_and_rounds_the_longer_side_down(pixels):
    # Halving weighs the neighbours 1, 3, 3, 1, and those at an edge 3, 3, 1.
    stripes = np.tile(np.uint8([0, 70, 140, 210]), (4, 1))
    assert pixels(stripes, (1, 1, 2, 2), "resize = 2") == [[[50, 160]] * 2]
    assert np.shape(pixels(RAMP, (1, 1, 4, 5), "resize = 4")) == (1, 4, 5)  # 5.6
    assert np.shape(pixels(RAMP.T, (1, 1, 5, 4), "resize = 4")) == (1, 5, 4)


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("1", (5, 5), 1), "x.png", [255, 255, 255]),
        (Image.new("LA", (5, 5), (9, 0)), "x.png", [9, 9, 9]),
        (Image.new("P", (5, 5), (10, 20, 30)), "x.png", [10, 20, 30]),
        (Image.new("RGBA", (5, 5), (10, 20, 30, 0)), "x.png", [10, 20, 30]),
        (Image.new("CMYK", (5, 5), (255, 0, 0, 0)), "x.jpg", [0, 255, 255]),
    ],
)
def test_every_mode_becomes_rgb(pixels, image, name, colour):
    assert [plane[0][0] for plane in pixels(image, (1, 3, 5, 5), name=name)] == colour


@pytest.mark.parametrize("shape", [(1, 1, 5, 5), (1, 5, 5, 1), (1, 25)])
def test_a_grey_network_gets_luma(pixels, shape):
    assert pixels(Image.new("RGB", (5, 5), (255, 0, 0)), shape) == [[[76] * 5] * 5]  # 0.299 × 255


def test_16_bits_are_scaled_and_never_cut_off(pixels):
    deep = RAMP.astype(np.uint16) * 257
    with pytest.raises(InputError, match="set pixel_max"):
        pixels(deep, (1, 3, 5, 7))
    assert pixels(deep, (1, 3, 5, 7), "pixel_max = 65535") == [RAMP.tolist()] * 3


def test_exif_rotation_is_ignored(pixels, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RAMP).save(tmp_path / "x.png", exif=exif)
    assert pixels((tmp_path / "x.png").read_bytes(), (1, 1, 5, 7)) == [RAMP.tolist()]


def test_a_bad_file_spoils_only_its_row(read, tmp_path):
    read({"a/good.png": RAMP, "b/thin.png": np.zeros((1, 9000), np.uint8)}, keys="select = '0'")
    png = (tmp_path / "my photos/a/good.png").read_bytes()

    def claiming(side):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]

    files = {"b/1.png": png[:45], "b/2.png": b"text"}
    files |= {"b/3.png": claiming(12_000), "b/4.png": claiming(100_000)}
    good, *bad = read(files, keys="resize = 256\ncrop = [5, 7]")
    assert good.question.sample.label == 0
    causes = ["truncated", "not a PNG", "limit", "limit", "limit"]
    assert [cause in each.question.reason for each, cause in zip(bad, causes, strict=True)] == [
        1
    ] * 5
