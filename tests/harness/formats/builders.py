"""Small files for the readers' tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SCALARS = "(declare-const X_0 Real)(declare-const X_1 Real)(declare-const Y_0 Real)\n"


def model(nodes, weights, inputs=(1, 2), outputs=(1, 2), element_type=onnx.TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", element_type, inputs)],
        [helper.make_tensor_value_info("y", element_type, outputs)],
        [numpy_helper.from_array(np.float32(values), name) for name, values in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def linear(weights, shape=None):
    """y = flatten(x) · weights"""
    rows, columns = np.shape(weights)
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w"], ["y"]),
    ]
    return model(nodes, {"w": weights}, shape or (1, rows), (1, columns))


def write(path, contents):
    if isinstance(contents, onnx.ModelProto):
        contents = contents.SerializeToString()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def labelled_suite(folder, keys, shape, classes=2):
    """A suite of balls for a network that takes `shape`. `keys` name its samples."""
    write(folder / "n.onnx", linear(np.ones((np.prod(shape), classes)), shape))
    head = "[[benchmark]]\nname = 'b'\nnetwork = 'n.onnx'\nball = { norm = 'l2', epsilon = 1 }\n"
    return write(folder / "s.toml", head + keys)
