import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from certbench.errors import InputError, UnsupportedError
from certbench.formats.onnx_file import network_digest, read_network
from certbench.problem.network import Port
from tests.harness.formats.builders import linear, model, write
from tests.locations import CASES


def test_ports_leave_out_weights_and_fix_open_axes(tmp_path):
    network = linear(np.ones((2, 3)), ("batch", 2))
    network.graph.input.append(helper.make_tensor_value_info("w", 1, (2, 3)))
    network.graph.output[0].type.tensor_type.ClearField("shape")
    read = read_network(write(tmp_path / "n.onnx", network))
    assert read.inputs == (Port("x", (1, 2), "float32"),)
    assert read.outputs == (Port("y", (1, 3), "float32"),)


def test_every_truncation_is_refused(tmp_path):
    contents = linear(np.eye(2)).SerializeToString()
    for length in range(len(contents)):
        with pytest.raises(InputError, match=r"n\.onnx"):
            read_network(write(tmp_path / "n.onnx", contents[:length]))


def test_damaged_bytes_give_a_message_or_a_network(tmp_path):
    chance = random.Random(0)
    originals = [path.read_bytes() for path in sorted(CASES.glob("*.onnx"))]
    accepted = 0
    for _ in range(1500):
        contents = bytearray(chance.choice(originals))
        contents[chance.randrange(len(contents))] = chance.randrange(256)
        with contextlib.suppress(InputError, UnsupportedError):
            accepted += bool(read_network(write(tmp_path / "n.onnx", contents)).inputs)
    assert 0 < accepted < 1500


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (linear([[np.nan, 0], [0, 1]]), "'w' holds NaN"),
        (linear([[np.inf, 0], [0, 1]]), "'w' of MatMul node 'y' holds an infinity"),
        (model([helper.make_node("LeakyRelu", "x", "y", alpha=np.inf)], {}), "'alpha' of Leaky"),
        (model([helper.make_node("Clip", "xw", "y")], {"w": np.nan}), "'w' holds NaN"),
        (model([helper.make_node("Relu", "z", "y")], {}), "reads 'z'"),
        (model([helper.make_node("Relu", "x", "z")], {}), "the output 'y'"),
        (model([helper.make_node("Relu", "x", "y")] * 2, {}), "a second time"),
    ],
)
def test_networks_without_a_value_are_refused(tmp_path, network, cause):
    with pytest.raises(InputError, match=cause):
        read_network(write(tmp_path / "n.onnx", network))


def test_clip_may_be_unlimited(tmp_path):
    nodes = [helper.make_node("Identity", "a", "b"), helper.make_node("Clip", "xbc", "y")]
    path = write(tmp_path / "n.onnx", model(nodes, {"a": -np.inf, "c": np.inf}))
    assert read_network(path).output_size == 2


@pytest.fixture
def external(tmp_path):
    (tmp_path / "net").mkdir()
    path = tmp_path / "net" / "n.onnx"
    onnx.save(linear([[1, 2]]), path, save_as_external_data=True, location="w", size_threshold=0)
    return path


def test_external_weights_are_loaded_and_digested(external):
    (weights,) = read_network(external).model.graph.initializer
    assert numpy_helper.to_array(weights).tolist() == [[1, 2]]
    before = network_digest(external)
    write(external.with_name("w"), np.float32([1, 3]).tobytes())
    assert network_digest(external) != before
    write(external.with_name("w"), b"1234")
    with pytest.raises(InputError, match="has 4 bytes"):
        read_network(external)


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_external_weights_stay_in_the_folder(external, tmp_path, route):
    outside = external.with_name("w").rename(tmp_path / "w")
    external.with_name("link").symlink_to(outside)
    network = onnx.load(external, load_external_data=False)
    location = {"relative": "../w", "absolute": str(outside), "link": "link"}[route]
    network.graph.initializer[0].external_data[0].value = location
    with pytest.raises(InputError, match="outside the network's folder"):
        read_network(write(external, network))
