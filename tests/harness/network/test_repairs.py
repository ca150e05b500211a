"""Each piece of advice is followed, and must give a file that computes the right values."""

import gzip
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from certbench.errors import InputError
from certbench.formats.onnx_file import read_network
from certbench.network.runtime import Runtime
from tests.harness.formats.builders import model, write


def dense(opset, shape=(1, 2), ir_version=3):
    """relu((x − 1) · [[1, 2], [3, 4]] + [1, −9]), as old exporters wrote it."""
    old = {"broadcast": 1} if opset < 7 else {}
    nodes = [
        helper.make_node("Sub", ["x", "mean"], ["centred"], **old),
        helper.make_node("Gemm", ["centred", "w", "b"], ["z"], **old),
        helper.make_node("Relu", ["z"], ["y"]),
    ]
    made = model(nodes, {"mean": np.ones(shape), "w": [[1, 2], [3, 4]], "b": [1, -9]}, shape)
    for weight in made.graph.initializer:
        made.graph.input.append(helper.make_tensor_value_info(weight.name, 1, weight.dims))
    made.opset_import[0].version, made.ir_version = opset, ir_version
    return made


def run(path):
    return Runtime(read_network(path))(np.array([2.0, 3.0])).tolist()


def advice(path):
    with pytest.raises(InputError, match="To repair it, ") as refusal:
        run(path)
    return str(refusal.value).partition("To repair it, ")[2]


def follow(text):
    _, *arguments = shlex.split(re.search("`(.*)`", text)[1])
    subprocess.run([sys.executable, *arguments], check=True)
    return Path(arguments[-1])


@pytest.mark.parametrize(
    ("opset", "ir_version", "name"), [(6, 3, "it's $old.onnx"), (13, 99, "new.onnx.gz")]
)
def test_versions(tmp_path, opset, ir_version, name):
    contents = dense(opset, ir_version=ir_version).SerializeToString()
    path = write(tmp_path / name, gzip.compress(contents) if name.endswith("gz") else contents)
    assert run(follow(advice(path))) == [8, 1]


def test_a_gemm_on_an_image_in_an_old_opset(tmp_path):
    broken = dense(6, (1, 1, 1, 2))
    text = advice(write(tmp_path / "n.onnx", broken))
    assert re.match("put a Flatten node before each Gemm.*, and then convert", text)
    broken.graph.node[1].input[0] = "flat"
    broken.graph.node.insert(1, helper.make_node("Flatten", ["centred"], ["flat"]))
    onnx.save(broken, tmp_path / "n.onnx")
    assert run(follow(text)) == [8, 1]


def test_a_conv_on_a_vector(tmp_path):
    weights = {"w": np.reshape([1, 2, 3, 4], (2, 2, 1, 1))}
    broken = model([helper.make_node("Conv", ["x", "w"], ["y"])], weights, outputs=(1, 2, 1, 1))
    assert "Reshape node before each Conv" in advice(write(tmp_path / "n.onnx", broken))
    broken.graph.node[0].input[0] = "image"
    broken.graph.node.insert(0, helper.make_node("Reshape", ["x", "shape"], ["image"]))
    broken.graph.initializer.append(numpy_helper.from_array(np.array([1, 2, 1, 1]), "shape"))
    assert run(write(tmp_path / "n.onnx", broken)) == [8, 18]
