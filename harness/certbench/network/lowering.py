"""Turns an ONNX network into nodes of a graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx.inliner

from certbench.errors import UnsupportedError
from certbench.network.builder import Builder, Constant, Value, Variable
from certbench.network.operators import OPERATORS
from certbench.network.operators.call import Call, Rule
from certbench.network.primitives import Array
from certbench.network.wiring import (
    ML_DOMAIN,
    domain_of,
    names_read,
    needed_nodes,
    opset_of,
    result_types,
)
from certbench.problem.network import Network


class NoBoundsError(UnsupportedError):
    """A node cannot be lowered, though the network may still be run, and so attacked."""


def final_softmax(network: Network) -> onnx.NodeProto | None:
    """The Softmax or LogSoftmax, if the network ends in one over all its outputs."""
    port, *others = network.outputs
    makers = {name: node for node in network.model.graph.node for name in node.output}
    node = makers.pop(port.name, None)
    while node is not None and node.op_type == "Identity" and not domain_of(node):
        node = makers.pop(node.input[0], None)
    if others or node is None or domain_of(node) or node.op_type not in ("Softmax", "LogSoftmax"):
        return None
    # Before opset 13 it spans every axis from this one on.
    is_old = opset_of(network.model) < 13
    axis = next((item.i for item in node.attribute), 1 if is_old else -1)
    spanned = port.shape[axis:] if is_old else port.shape[axis:][:1]
    return node if math.prod(spanned) == port.size else None


def append_network(
    builder: Builder,
    network: Network,
    inputs: Variable,
    *,
    order_only: bool,
    wanted: Array | None = None,
) -> Variable:
    """Apply the network to its flat inputs, and give its flat outputs.

    If only their order matters, a final softmax is left out. The caller pays for its rounding.
    `wanted` is a mask of the flat outputs. A tensor with none of those is given as zeros.
    """
    model = network.model
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    scope = _Scope(builder, model, {}, {}, _may_narrow(model.graph))
    start = 0
    for port in network.inputs:
        if port.element_type not in ("float32", "float64"):
            raise UnsupportedError(f"the input {port.name!r} has the type {port.element_type}")
        positions = np.arange(start, start + port.size).reshape(port.shape)
        scope.values[port.name] = builder.take(inputs, positions)
        scope.types[port.name] = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.element_type))
        start += port.size

    if order_only and (softmax := final_softmax(network)):
        (logits,) = scope.lower(model.graph, softmax.input)
        if logits.shape != network.outputs[0].shape:
            raise NoBoundsError(f"{softmax.op_type}: its shape is not the one that the file gives")
        return builder.flat([logits])
    names = [port.name for port in network.outputs]
    if wanted is not None:
        masks = np.split(wanted, np.cumsum([port.size for port in network.outputs])[:-1])
        names = [name for name, mask in zip(names, masks, strict=True) if mask.any()]
    results = dict(zip(names, scope.lower(model.graph, names), strict=True))
    return builder.flat([results.get(p.name, Constant(np.zeros(p.shape))) for p in network.outputs])


@dataclass(frozen=True)
class _Scope:
    """The results that a graph's nodes can read, with their element types."""

    builder: Builder
    model: onnx.ModelProto
    values: dict[str, Value]
    types: dict[str, int]
    narrows: bool

    def lower(self, graph: onnx.GraphProto, results: Sequence[str]) -> list[Value]:
        numbers = needed_nodes(graph, results)
        needed = {*results, *(name for n in numbers for name in names_read(graph.node[n]))}
        for tensor in graph.initializer:
            if tensor.name in needed:
                self.values[tensor.name] = Constant(onnx.numpy_helper.to_array(tensor))
                self.types[tensor.name] = tensor.data_type
        for number in numbers:
            node = graph.node[number]
            try:
                is_choice = node.op_type == "If" and not domain_of(node)
                made = self._chosen_branch(node) if is_choice else self._apply(node, needed)
                self.values.update(zip(node.output, made, strict=False))
                for name in needed.intersection(node.output):
                    self._look_up(name)
            except UnsupportedError as error:
                label = repr(node.name) if node.name else str(number)
                raise NoBoundsError(f"{node.op_type} at node {label}: {error}") from None
        return [self._look_up(name) for name in results]

    def _look_up(self, name: str) -> Value:
        if name not in self.values:
            raise UnsupportedError(f"{name!r} is a result that has no bounds")
        return self.values[name]

    def _apply(self, node: onnx.NodeProto, needed: set[str]) -> list[Value]:
        rule, opset = _rule(node), opset_of(self.model, domain_of(node))
        self.types.update(result_types(node, opset, self.types))
        call = Call(
            self.builder,
            [self._look_up(name) if name else None for name in node.input],
            opset,
            self.types[next(filter(None, node.output))],
            {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute},
            sum(map(bool, node.output)),
            self.narrows,
            tuple(self.types.get(name, 0) for name in node.input),
            tuple(name in needed for name in node.output),
        )
        made = rule(call)
        if call.attributes:
            raise UnsupportedError(f"its attribute {min(call.attributes)!r} is not understood")
        return made if isinstance(made, list) else [made]

    def _chosen_branch(self, node: onnx.NodeProto) -> list[Value]:
        condition = self._look_up(node.input[0])
        if not isinstance(condition, Constant):
            raise UnsupportedError("its condition depends on the input")
        side = "then_branch" if condition.array.all() else "else_branch"
        branch = onnx.helper.get_node_attr_value(node, side)
        inner = replace(self, values=dict(self.values), types=dict(self.types))
        names = [output.name for output in branch.output]
        made = inner.lower(branch, names)
        self.types.update(zip(node.output, (inner.types[name] for name in names), strict=False))
        return made


def _may_narrow(graph: onnx.GraphProto) -> bool:
    return any(node.op_type == "CastLike" for node in graph.node) or any(
        _may_narrow(item.g) if item.type == item.GRAPH else item.i == onnx.TensorProto.FLOAT
        for node in graph.node
        for item in node.attribute
        if item.name == "to" or item.type == item.GRAPH
    )


def _rule(node: onnx.NodeProto) -> Rule:
    home = ML_DOMAIN if onnx.defs.has(node.op_type, ML_DOMAIN) else ""
    if domain_of(node) != home or node.op_type not in OPERATORS:
        raise UnsupportedError("there are no bounds for this operator")
    return OPERATORS[node.op_type]
