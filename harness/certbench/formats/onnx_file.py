"""Reads an ONNX file, and refuses one that does not define a real-valued function."""

import os
from collections.abc import Iterable, Iterator
from graphlib import CycleError
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from certbench.errors import ChangedError, InputError, UnsupportedError
from certbench.formats.files import MAX_FILE_BYTES, as_hashed, locate, read_bytes
from certbench.formats.onnx_graph import sort_nodes
from certbench.formats.scikit_learn import class_names, drop_class_names, mend_declared_columns
from certbench.problem.network import Network, Port

# The inputs at which an infinity means "no limit" or "never chosen", and enters no arithmetic.
_MAY_BE_INFINITE = {"Clip": (1, 2), "Max": (0, 1), "Min": (0, 1), "Pad": (2,), "Where": (1, 2)}
# Attributes that mark a missing or unknown value, as NaN usually does.
_MARKS = (
    ("Imputer", "replaced_value_float"),
    ("LabelEncoder", "keys_floats"),
    ("LabelEncoder", "default_float"),
)
_MASKS = {"Add": (0, 1), "Attention": (3,)}  # where −∞ masks the scores of a softmax
_COPIES = {"Cast", "CastLike", "Identity", "Concat", "Expand", "Gather", "Reshape", "Slice"}
_COPIES |= {"Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"}


def read_network(path: Path, digest: str = "") -> Network:
    """Raises ChangedError if a `digest` is given, and what was read has another."""
    with as_hashed(path, digest):
        network = _read(locate(path))
    if digest and network.digest != digest:
        raise ChangedError.of(path)
    return network


def _read(path: Path) -> Network:
    contents = read_bytes(path)
    if not contents:
        raise InputError(f"{path}: the file is empty")
    if contents.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: this is a Git LFS pointer; `git lfs pull` gets the network")
    try:
        model = onnx.ModelProto.FromString(contents)
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: truncated or malformed ONNX file ({error})") from error
    graph = model.graph
    for part, present in (("graph outputs", graph.output), ("operator set", model.opset_import)):
        if not present:
            raise InputError(f"{path}: truncated or malformed ONNX file (it has no {part})")

    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    _check_wiring(path, graph, weights)
    try:
        sort_nodes(graph)
    except CycleError as error:
        node = graph.node[error.args[1][0]]
        raise InputError(f"{path}: {_describe(node)} depends on its own result") from None
    parts = list(_parts(model, ""))
    nodes = [part for _, part in parts if isinstance(part, onnx.NodeProto)]
    tensors = [(name, part) for name, part in parts if isinstance(part, onnx.TensorProto)]
    weight_files = _load_external_data(path, tensors, MAX_FILE_BYTES - len(contents))
    _check_numbers(path, nodes, tensors)
    if model.producer_name == "tf2onnx":  # it folds Keras's Normalization, but leaves its inputs
        _drop_unread_inputs(graph, nodes)
    classes = class_names(model)
    drop_class_names(path, graph)
    if model.producer_name == "skl2onnx":
        mend_declared_columns(graph)

    inputs = tuple(_port(path, value) for value in graph.input if value.name not in weights)
    if not inputs:
        raise InputError(f"{path}: the network has no input")
    outputs = tuple(_port(path, value) for value in _shaped_outputs(model, inputs))
    return Network(path, model, inputs, outputs, weight_files=weight_files, classes=classes)


def _describe(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def _drop_unread_inputs(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> None:
    """The first input always stays."""
    read = {name for node in nodes for name in node.input} | {item.name for item in graph.output}
    for value in graph.input[1:]:
        if value.name not in read:
            graph.input.remove(value)


def _check_wiring(path: Path, graph: onnx.GraphProto, weights: set[str]) -> None:
    defined = {"", *weights, *(value.name for value in graph.input)}
    for node in graph.node:
        if node.op_type == "Split" and "" in node.output:  # which crashes onnxruntime
            raise InputError(f"{path}: {_describe(node)} has an output with no name")
        for name in filter(None, node.output):
            if name in defined:
                raise InputError(f"{path}: {_describe(node)} defines {name!r} a second time")
            defined.add(name)
    for node in graph.node:
        for name in node.input:
            if name not in defined:
                raise InputError(f"{path}: {_describe(node)} reads {name!r}, which is not defined")
    for output in graph.output:
        if output.name not in defined:
            raise InputError(f"{path}: no node computes the output {output.name!r}")


def _parts(message: Message, name: str) -> Iterator[tuple[str, Message]]:
    """The message and all that it holds, each with the name by which nodes read its value.

    It follows every field. A tensor that it missed would keep its external location, which
    onnxruntime would then look for under the working directory.
    """
    if isinstance(message, onnx.TensorProto):
        yield name or message.name, message
        return
    if isinstance(message, onnx.NodeProto):
        name = next(iter(message.output), "")
    elif isinstance(message, onnx.GraphProto):
        name = ""
    yield name, message
    for field, value in message.ListFields():
        if field.message_type not in (None, onnx.ValueInfoProto.DESCRIPTOR):
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part, name)


def _load_external_data(
    path: Path, tensors: list[tuple[str, onnx.TensorProto]], room: int
) -> tuple[Path, ...]:
    """Moves it into the model, which may grow by `room` bytes. Returns the files that held it."""
    files: dict[str, bytes] = {}
    unread = MAX_FILE_BYTES
    for name, tensor in tensors:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            if location not in files:
                # Checked again once found: a gzipped twin may be a link, and a loop may hide one.
                source = _inside(path.parent, locate(_inside(path.parent, Path(location))))
                files[location] = read_bytes(source, unread)
                unread -= len(files[location])
            available = len(files[location])
            start = int(entries.get("offset", 0))
            end = start + int(entries["length"]) if "length" in entries else available
            if not 0 <= start <= end <= available:
                raise InputError(f"{location!r} has {available} bytes, not {start} to {end}")
            room -= end - start
            if room <= 0:
                raise InputError("with its weights, the network passes the limit of 2 GiB")
        except (InputError, TypeError, ValueError) as error:
            raise InputError(f"{path}: external data of tensor {name!r}: {error}") from error
        tensor.raw_data = files[location][start:end]
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return tuple(path.parent / location for location in files)


def _inside(folder: Path, location: Path) -> Path:
    """The real path. Path.resolve would raise on a loop of links."""
    folder = Path(os.path.realpath(folder))
    target = Path(os.path.realpath(folder / location))
    if not target.is_relative_to(folder):
        raise InputError(f"{str(location)!r} lies outside the network's folder")
    return target


def _check_numbers(
    path: Path, nodes: list[onnx.NodeProto], tensors: list[tuple[str, onnx.TensorProto]]
) -> None:
    infinite: dict[str, bool] = {}  # whether all its infinities are negative
    for name, tensor in tensors:
        try:
            values = numpy_helper.to_array(tensor)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: tensor {name!r} is malformed ({error})") from error
        if values.dtype != object and not np.isfinite(values).all():
            if np.isnan(values).any():
                raise InputError(f"{path}: tensor {name!r} holds NaN")
            infinite[name] = bool((values < np.inf).all())
    for node in nodes:
        for attribute in node.attribute:
            if not (attribute.f or attribute.floats) or (node.op_type, attribute.name) in _MARKS:
                continue
            values = np.array([attribute.f, *attribute.floats])
            if np.isfinite(values).all():
                continue
            if np.isnan(values).any() or node.op_type not in ("Clip", "Constant", "Pad"):
                raise InputError(f"{path}: {attribute.name!r} of {_describe(node)} is not finite")
            if node.op_type == "Constant":
                infinite |= dict.fromkeys(node.output, bool((values < np.inf).all()))
    for node in nodes if infinite else ():
        for position, name in enumerate(node.input):
            if name not in infinite or position in _MAY_BE_INFINITE.get(node.op_type, ()):
                continue
            if infinite[name] and position in _MASKS.get(node.op_type, ()):
                continue
            if node.op_type not in _COPIES:
                raise InputError(f"{path}: tensor {name!r} of {_describe(node)} holds an infinity")
            infinite |= {out: infinite[name] and infinite.get(out, True) for out in node.output}


def _shaped_outputs(
    model: onnx.ModelProto, inputs: tuple[Port, ...]
) -> Iterable[onnx.ValueInfoProto]:
    """The outputs, with inferred shapes if the file leaves more than the batch axis open."""
    shapes = [output.type.tensor_type.shape.dim for output in model.graph.output]
    if all(shape and all(axis.dim_value > 0 for axis in shape[1:] or shape) for shape in shapes):
        return list(model.graph.output)
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    sizes = {port.name: port.shape for port in inputs}
    for value in fixed.graph.input:
        for axis, size in zip(
            value.type.tensor_type.shape.dim, sizes.get(value.name, ()), strict=False
        ):
            axis.dim_value = size
    try:
        return list(onnx.shape_inference.infer_shapes(fixed, data_prop=True).graph.output)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return list(model.graph.output)


def _port(path: Path, value: onnx.ValueInfoProto) -> Port:
    if value.type.WhichOneof("value") not in ("tensor_type", None):
        raise UnsupportedError(f"{path}: {value.name!r} is not a tensor")
    tensor = value.type.tensor_type
    try:
        element_type = helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    except KeyError as error:
        raise InputError(f"{path}: {value.name!r} has no valid element type") from error
    shape = tuple(max(axis.dim_value, 1) for axis in tensor.shape.dim)
    return Port(value.name, shape, element_type)
