"""What skl2onnx adds to a classifier's scores: the names of its classes."""

import math
from collections.abc import Iterable
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from certbench.errors import UnsupportedError
from certbench.formats.onnx_graph import keep_outputs


def class_names(model: onnx.ModelProto) -> tuple[str, ...]:
    """In the order of the scores, or none if the file has no names."""
    lists: list[Iterable[object]] = [
        item.strings or item.ints
        for node in model.graph.node
        for item in node.attribute
        if item.name in ("classlabels_strings", "classlabels_ints", "classlabels_int64s")
    ]
    if model.producer_name == "skl2onnx":
        lists += [
            numpy_helper.to_array(t).flat for t in model.graph.initializer if t.name == "classes"
        ]
    names = lists[-1] if lists else ()
    return tuple(x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in names)


def drop_class_names(path: Path, graph: onnx.GraphProto) -> None:
    """Leaves only numbers: a ZipMap gives way to the scores that it names, and text goes."""
    zipped = {
        name: helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, [None, count])
        for node in graph.node
        if (node.domain, node.op_type, len(node.input)) == ("ai.onnx.ml", "ZipMap", 1)
        for count in [sum(len(item.strings) + len(item.ints) for item in node.attribute)]
        for name in node.output
    }
    outputs = [
        zipped.get(value.name, value)
        for value in graph.output
        if value.type.tensor_type.elem_type != onnx.TensorProto.STRING
    ]
    if not outputs:
        raise UnsupportedError(f"{path}: its only outputs are text; export its scores too")
    if outputs != list(graph.output):
        keep_outputs(graph, outputs)


def mend_declared_columns(graph: onnx.GraphProto) -> None:
    """A RidgeClassifier of two classes declares two scores, but picks out one."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    columns = {
        name: sizes[node.input[-1]]
        for node in graph.node
        if node.op_type == "ArrayFeatureExtractor" and node.input and node.input[-1] in sizes
        for name in node.output
    }
    for value in graph.output:
        if value.name in columns and len(axes := value.type.tensor_type.shape.dim) == 2:
            axes[1].dim_value = columns[value.name]
