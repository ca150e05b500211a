"""Turns an ONNX network into nodes of a graph."""

import math

import numpy as np
import onnx

from certbench.errors import UnsupportedError
from certbench.network.builder import Builder, Constant, Value, Variable
from certbench.network.operators import OPERATORS
from certbench.network.operators.call import Call, Rule
from certbench.problem.network import Network

_STANDARD_DOMAINS = ("", "ai.onnx")
_SOFTMAXES = ("Softmax", "LogSoftmax")


class NoBoundsError(UnsupportedError):
    """A node cannot be lowered, though the network may still be run, and so attacked."""


def _opset(model: onnx.ModelProto) -> int:
    return max((i.version for i in model.opset_import if i.domain in _STANDARD_DOMAINS), default=0)


def final_softmax(network: Network) -> onnx.NodeProto | None:
    """The Softmax or LogSoftmax, if the network ends in one over all its outputs."""
    port, *others = network.outputs
    name = port.name
    for node in reversed(network.model.graph.node):
        if name not in node.output:
            continue
        if others or node.domain not in _STANDARD_DOMAINS:
            break
        if node.op_type in _SOFTMAXES:
            # Before opset 13 it spans every axis from this one on.
            is_old = _opset(network.model) < 13
            axis = next((item.i for item in node.attribute), 1 if is_old else -1)
            spanned = port.shape[axis:] if is_old else port.shape[axis:][:1]
            return node if math.prod(spanned) == port.size else None
        if node.op_type != "Identity":
            break
        name = node.input[0]
    return None


def append_network(
    builder: Builder, network: Network, inputs: Variable, *, order_only: bool
) -> Variable:
    """Apply the network to its flat inputs, and give its flat outputs.

    If only their order matters, a final softmax is left out. The caller pays for its rounding.
    """
    skipped = final_softmax(network) if order_only else None
    model = network.model
    values: dict[str, Value] = {
        tensor.name: Constant(onnx.numpy_helper.to_array(tensor))
        for tensor in model.graph.initializer
    }
    types = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    start = 0
    for port in network.inputs:
        if port.element_type not in ("float32", "float64"):
            raise UnsupportedError(f"the input {port.name!r} has the type {port.element_type}")
        positions = np.arange(start, start + port.size).reshape(port.shape)
        values[port.name] = builder.take(inputs, positions)
        types[port.name] = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.element_type))
        start += port.size

    opset, narrows = _opset(model), any(map(_may_narrow, model.graph.node))
    for number, node in enumerate(model.graph.node):
        try:
            if skipped is not None and node.output[0] == skipped.output[0]:
                values[node.output[0]] = logits = _look_up(values, node.input[0])
                if logits.shape != network.outputs[0].shape:
                    raise UnsupportedError("its shape is not the one that the file declares")
                continue
            rule, element_type = _rule(node), _element_type(node, types)
            types |= dict.fromkeys(node.output, element_type)
            operands = [_look_up(values, name) if name else None for name in node.input]
            unread = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
            outputs = sum(map(bool, node.output))
            made = rule(Call(builder, operands, opset, element_type, unread, outputs, narrows))
            if unread:
                raise UnsupportedError(f"its attribute {min(unread)!r} is not understood")
            values |= zip(node.output, made if isinstance(made, list) else [made], strict=False)
        except UnsupportedError as error:
            name = repr(node.name) if node.name else str(number)
            raise NoBoundsError(f"{node.op_type} at node {name}: {error}") from None
    return builder.flat([_look_up(values, port.name) for port in network.outputs])


def _may_narrow(node: onnx.NodeProto) -> bool:
    return node.op_type == "CastLike" or (
        node.op_type == "Cast" and _element_type(node, {}) == onnx.TensorProto.FLOAT
    )


def _look_up(values: dict[str, Value], name: str) -> Value:
    if name not in values:
        raise UnsupportedError(f"{name!r} is a result that has no bounds")
    return values[name]


def _element_type(node: onnx.NodeProto, types: dict[str, int]) -> int:
    """The type of a node's results."""
    for item in node.attribute:
        if item.name == "to" or item.type == item.TENSOR:
            return int(item.i or item.t.data_type)
    if node.op_type == "Shape" or any(item.name.startswith("value_int") for item in node.attribute):
        return onnx.TensorProto.INT64
    if node.op_type == "Equal":
        return onnx.TensorProto.BOOL
    if not node.input or node.op_type == "ConstantOfShape":
        return onnx.TensorProto.FLOAT
    return types.get(node.input[-1 if node.op_type in ("CastLike", "Where") else 0], 0)


def _rule(node: onnx.NodeProto) -> Rule:
    if node.op_type in _SOFTMAXES:
        raise UnsupportedError(
            "it has no bounds, and can be left out only at the end of the network, where the"
            " question just compares outputs"
        )
    if node.domain not in _STANDARD_DOMAINS or node.op_type not in OPERATORS:
        raise UnsupportedError("there are no bounds for this operator")
    return OPERATORS[node.op_type]
