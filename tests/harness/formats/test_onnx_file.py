import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from certbench.errors import InputError, UnsupportedError
from certbench.formats.onnx_file import read_network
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
        (model([helper.make_node("Split", "x", ["y", ""])], {}), "an output with no name"),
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
    before = read_network(external).digest
    write(external.with_name("w"), np.float32([1, 3]).tobytes())
    assert read_network(external).digest != before
    write(external.with_name("w"), b"1234")
    with pytest.raises(InputError, match="has 4 bytes"):
        read_network(external)


@pytest.mark.parametrize(
    "location", ["../w", "../absent", "../net-2/w", "ROOT", "link", "up/w", "loop/../link", "twin"]
)
def test_external_weights_stay_in_the_folder(external, tmp_path, location):
    outside = external.with_name("w").rename(tmp_path / "w")
    write(tmp_path / "net-2" / "w", outside.read_bytes())
    for name, target in {"link": outside, "twin.gz": outside, "up": "..", "loop": "loop"}.items():
        external.with_name(name).symlink_to(target)
    with pytest.raises(InputError, match="outside the network's folder"):
        read_edited(external, location=location.replace("ROOT", str(outside)))


def read_edited(path, **entries):
    network = onnx.load(path, load_external_data=False)
    for entry in network.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    return read_network(write(path, network))


def test_links_that_stay_in_the_folder_are_followed(external, tmp_path):
    external.with_name("link").symlink_to("w")
    (tmp_path / "alias").symlink_to(external.parent)
    (weights,) = read_edited(tmp_path / "alias" / "n.onnx", location="link").model.graph.initializer
    assert numpy_helper.to_array(weights).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "entries",
    [
        *({"offset": offset} for offset in ("-8", "1", "9" * 30, "x", "")),
        *({"length": length} for length in ("-1", "9", "4", "9" * 30)),
        *({"location": location} for location in ("", ".", "loop", "w\0", "w" * 5000)),
    ],
    ids=lambda entries: ascii(entries)[:30],
)
def test_bad_places_for_weights_are_refused(external, entries):
    external.with_name("loop").symlink_to("loop")
    with pytest.raises(InputError, match="tensor 'w'"):
        read_edited(external, **entries)


def _attribute(network):
    return network.graph.node[0].attribute.add(name="a")


HOLDERS = {
    "attribute": lambda n: _attribute(n).t,
    "list": lambda n: _attribute(n).tensors.add(),
    "sparse": lambda n: n.graph.sparse_initializer.add().values,
    "sparse attribute": lambda n: _attribute(n).sparse_tensor.indices,
    "sparse list": lambda n: _attribute(n).sparse_tensors.add().values,
    "subgraph": lambda n: _attribute(n).g.initializer.add(),
    "subgraphs": lambda n: _attribute(n).graphs.add().node.add().attribute.add().t,
    "function": lambda n: n.functions.add().node.add().attribute.add().t,
    "function's default": lambda n: n.functions.add().attribute_proto.add().t,
    "training": lambda n: n.training_info.add().initialization.initializer.add(),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_external_data_is_found_wherever_a_tensor_lies(external, tmp_path, holder):
    write(tmp_path / "w", external.with_name("w").read_bytes())
    network = onnx.load(external, load_external_data=False)
    tensor = HOLDERS[holder](network)
    tensor.CopyFrom(network.graph.initializer[0])
    assert b"location" not in read_network(write(external, network)).model.SerializeToString()
    tensor.external_data[0].value = "../w"
    with pytest.raises(InputError, match="outside the network's folder"):
        read_network(write(external, network))


def test_weights_count_as_often_as_they_are_used(external, monkeypatch):
    network = onnx.load(external, load_external_data=False)
    for _ in range(9):
        _attribute(network).t.CopyFrom(network.graph.initializer[0])
    monkeypatch.setattr("certbench.formats.onnx_file.MAX_FILE_BYTES", network.ByteSize() + 40)
    with pytest.raises(InputError, match="passes the limit"):
        read_network(write(external, network))


@pytest.mark.parametrize("levels", [30, 40])
def test_subgraphs_nest_thirty_deep(tmp_path, levels):
    network = linear(np.eye(2))
    graph = network.graph
    for _ in range(levels):
        graph = graph.node.add().attribute.add().g
    graph.name = "innermost"
    with pytest.raises(InputError, match="malformed") if levels > 30 else contextlib.nullcontext():
        assert read_network(write(tmp_path / "n.onnx", network)).input_size == 2
