"""Fuzz targets for suites, and for the lists, tables and images that they name."""

import io
import re
import struct
from functools import cache

import numpy as np
from PIL import Image

from certbench.formats.suites.reading import read_suite
from certbench.formats.vnncomp.results_csv import read_results
from certbench.formats.vnncomp.witness_verdicts import read_witness_verdicts
from certbench.problem.suite import Broken
from tests.harness.formats.builders import linear, write

# Inputs that could name a path outside the target's own folder are passed over.
_ESCAPE = re.compile(rb"(?<!\w)[/\\]|\\[uUx]|\.\.|~")
_PIXELS = np.uint8([[[0, 255], [7, 128]], [[1, 2], [3, 200]]])
_IDX = struct.pack(">4B3I", 0, 0, 8, 3, 2, 2, 2) + _PIXELS.tobytes()
_IDX_LABELS = struct.pack(">4BI2B", 0, 0, 8, 1, 2, 1, 0)
_HEAD = '[[benchmark]]\nname = "b"\n'
_BALL = f'{_HEAD}network = "n.onnx"\nball = {{ norm = "l2", epsilon = 0.1 }}\n'


def _saved(save, *arrays):
    save(buffer := io.BytesIO(), *arrays)
    return buffer.getvalue()


@cache
def _furnished(folder):
    write(folder / "n.onnx", linear(np.ones((4, 2)), (1, 1, 2, 2)))
    write(folder / "onnx" / "a.onnx", "")
    write(folder / "p.vnnlib", "")
    write(folder / "list.csv", "n.onnx,p.vnnlib,5\n" * 3)
    write(folder / "known.csv", EXPECTED_SEEDS[0])
    write(folder / "table.csv", "a,b,c,d,label\n.1,.2,.3,.4,cat\n.5,.6,.7,.8,dog\n")
    write(folder / "pixels", _IDX)
    write(folder / "labels", _IDX_LABELS)
    write(folder / "both.npz", ARCHIVE_SEEDS[0])
    for name, pixels in zip(("cat", "dog"), _PIXELS, strict=True):
        write(folder / "pets" / name / "0.png", _saved(Image.fromarray(pixels).save, "png"))
    return folder


def _check(suite):
    assert suite.instances
    for instance in suite.instances:
        assert 0 < instance.timeout < np.inf
        if isinstance(instance.question, Broken):
            assert instance.question.reason
        elif sample := getattr(instance.question, "sample", None):
            assert sample.values.size == 4


def _named_by(suite, name):
    """A target whose input is the file `name`, which a fixed suite names."""

    def target(data, folder):
        write(_furnished(folder) / name, data)
        _check(read_suite(write(folder / "s.toml", suite)))

    return target


def _as_suite(name):
    def target(data, folder):
        if not _ESCAPE.search(data):
            _check(read_suite(write(_furnished(folder) / name, data)))

    return target


toml = _as_suite("s.toml")
TOML_SEEDS = [
    f'{_HEAD}instances = "list.csv"\nexpected = "known.csv"\nselect = "0:2,2::1"\ntimeout = 5\n'
    '[verifier.a]\nuse = "crown"\nsteps = [1, 2]\n[verifier.a.benchmark.b]\nsteps = 5\n',
    f'{_BALL}images = "pixels"\nlabels = "labels"\npixel_max = 255\nclip = false\n'
    "normalize = { mean = [0.5], std = 2.0 }\nimage_shape = [1, 2, 2]\n",
    f'{_BALL}images = "pets"\nclasses = ["dog", "cat"]\nresize = [3, 3]\ncrop = 2\n',
    f'{_HEAD}network = "n.onnx"\nimages = "both.npz"\narrays = ["arr_0", "arr_1"]\nfill = 0.5\n'
    'transform = "R(5)"\nimage_layout = "channels-last"\nnetwork_layout = "channels-first"\n',
    f'{_HEAD}network = "n.onnx"\ntable = "table.csv"\nradius = "linf"\nheader = true\n'
    'label_column = -1\nclasses = ["cat", "dog"]\nfeatures = ["d", "c", "b", "a"]\n',
]

instances = _as_suite("instances.csv")
INSTANCES_SEEDS = [
    "network,property,timeout\r\nonnx/a.onnx,p.vnnlib,116\r\n# note\r\nTotal,,116\r\n",
    "\ufeffonnx\\A.onnx;p.vnnlib;1,5\n\nn.onnx\tp.vnnlib\t1 200\n",
    "\"[('f', 'onnx/a.onnx'), ('g', 'n.onnx')]\",p.vnnlib,100.0\n",
]

expected = _named_by(f'{_HEAD}instances = "list.csv"\nexpected = "e.csv"', "e.csv")
EXPECTED_SEEDS = [
    "benchmark,index,verdict,property\nb,0,unsat,p.vnnlib\nb,2.0,SAT,\nc,9,\n",
    'Known\n\nVerdict;Index;note\nholds;1;"a;b"\n',
]

table = _named_by(f'{_BALL}table = "t.csv"', "t.csv")
TABLE_SEEDS = [
    "0.1,0.2,-3.5,4e-1,1\n0.5,0.6,0.7,1.800,0\n",
    'Title\n;a;b;"c\nd";e;Label\n0;0,5;1.200,5;−3;4;1\n# note\n1;1,5;2;3;4;0.0\n',
]

images = _named_by(f'{_BALL}images = "i.csv"', "i.csv")
IMAGES_SEEDS = ["1,0,255,7,128\n0,1,2,3,200\n", "label\ta\tb\tc\td\n1\t0.5\t0\t1\t.25\n"]

arrays = _named_by(f'{_BALL}images = "array"\nlabels = "labels"', "array")
labels = _named_by(f'{_BALL}images = "pixels"\nlabels = "array"', "array")
archive = _named_by(f'{_BALL}images = "a.npz"', "a.npz")
ARRAY_SEEDS = [_IDX, _saved(np.save, _PIXELS / 255)]
LABELS_SEEDS = [_IDX_LABELS, _saved(np.save, np.eye(2)), _saved(np.save, ["1", "0"])]
ARCHIVE_SEEDS = [_saved(save, _PIXELS, [1, 0]) for save in (np.savez, np.savez_compressed)]

RESULTS_SEEDS = [
    "b,./onnx/a.onnx,p.vnnlib,.025,unsat,3.5\nb,test_nano.onnx,t.vnnlib,-1,error_exit_code_1,-1\n",
    "benchmark;network;property;prepare;result;run\nb;[('f', 'a.onnx')];p.vnnlib;0,5;Violated;1\n",
]


def results(data, folder):
    rows = read_results(write(folder / "results.csv", data), "tool")
    assert len({(row.benchmark, row.index) for row in rows}) == len(rows) > 0
    assert all(0 <= row.seconds < np.inf for row in rows)


FINDINGS_SEEDS = ['benchmark,index,rejected_tools,strict\nb,0,"x;y",yes\nb,1,,unknown\n']


def findings(data, folder):
    assert all(index >= 0 for _, index in read_witness_verdicts(write(folder / "v", data), ["b"]))


DEEPG_SEEDS = [
    "dataset mnist\nnoise 0\nchunks 2\nmethod polyhedra # note\nnum_tests 1\npoly_eps 1e-5\n"
    "spatial_transform Rotation(-30,30);Translation(-4,4,0,2.);Scale(0.9,1.1);Shear(0,.1)\n"
    "pixel_transform Brightness(0.95,1.05,-0.01,0.01)\nset test\npoly_degree 1\n"
]


@cache
def _digits(folder):
    network = write(folder / "digits.onnx", linear(np.ones((784, 2)), (1, 1, 28, 28)))
    return network, write(folder / "digits.csv", "1" + ",200" * 784)


def deepg(data, folder):
    assert read_suite(write(folder / "config.txt", data), *_digits(folder)).instances
