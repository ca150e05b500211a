"""Says what a network or a property holds."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx

from certbench.formats.layout import image_shape, squeeze
from certbench.network.runtime import Runtime
from certbench.problem.formula import And, Formula, Inequality, InputBounds, Property
from certbench.problem.network import Network, Port
from certbench.text import counted

Fact = tuple[str, str]  # a heading and its text

_ACTIVATIONS = frozenset(
    [
        "Abs",
        "Celu",
        "Clip",
        "Cos",
        "Elu",
        "Erf",
        "Gelu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "Max",
        "Min",
        "Mish",
        "PRelu",
        "Relu",
        "Selu",
        "Sigmoid",
        "Sign",
        "Sin",
        "Softplus",
        "Softsign",
        "Swish",
        "Tanh",
        "ThresholdedRelu",
    ]
)
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


def describe_network(network: Network) -> Iterator[Fact]:
    graph = network.model.graph
    opsets = [str(item.version) for item in network.model.opset_import if not item.domain]
    producer = f"{network.model.producer_name} {network.model.producer_version}".strip()
    yield "Network", f"ONNX opset {', '.join(opsets)}" + (f", from {producer}" if producer else "")
    yield "Inputs", _ports(network.inputs)
    yield "Layout", _layout(network)
    yield "Outputs", _ports(network.outputs)
    operators = Counter(node.op_type for node in graph.node)
    yield "Operators", ", ".join(f"{name} {count}" for name, count in operators.most_common())
    sizes = _activation_sizes(network)
    yield "Neurons", f"{sum(sizes):,} in {counted(len(sizes), 'activation layer')}"
    stored = [*graph.initializer, *(item.t for node in graph.node for item in node.attribute)]
    yield "Weights", f"{sum(math.prod(t.dims) for t in stored if t.data_type in _FLOATS):,}"


def _ports(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name} {port.element_type} {list(port.shape)}" for port in ports)


def _layout(network: Network) -> str:
    if len(network.inputs) > 1:
        return f"{len(network.inputs)} tensors"
    taken = squeeze(network.inputs[0].shape)
    if len(taken) < 2:
        return f"a flat vector of {network.input_size:,}"
    if (shape := image_shape(network)) is None:
        return "its shape does not show which axis, if any, holds channels"
    order = "" if shape[0] == 1 else ", channels-first" if taken == shape else ", channels-last"
    return f"{counted(shape[0], 'channel')} of {shape[1]} × {shape[2]}{order}"


def _activation_sizes(network: Network) -> list[int]:
    """Measured by onnxruntime, since shape inference gives up after a computed Reshape."""
    model = onnx.ModelProto()
    model.CopyFrom(network.model)
    del model.graph.output[:]
    ports = []
    for node in network.model.graph.node:
        if node.op_type in _ACTIVATIONS:
            name = f"size of {node.output[0]}"
            model.graph.node.append(onnx.helper.make_node("Size", node.output[:1], [name]))
            model.graph.output.add(name=name)
            ports.append(Port(name, (), "int64"))
    if not ports:
        return []
    sizes = Runtime(replace(network, model=model, outputs=tuple(ports)))
    return [int(size) for size in sizes(np.zeros(network.input_size))]


def describe_property(question: Property) -> Iterator[Fact]:
    yield "Property", f"VNN-LIB {question.version}"
    for network in question.declarations:
        heading = f"Network {network.name}".strip()
        same = f"; equal to {network.equal_to}" if network.equal_to else ""
        count = len(network.hidden)
        stages = filter(None, (network.inputs, network.outputs[:count], network.outputs[count:]))
        yield heading, " → ".join(map(_ports, stages)) + same
    yield "Variables", f"{question.input_size:,} in, {question.output_size:,} out"
    boxes, disjuncts, inequalities = _census(question.formula)
    yield "Input boxes", _large(boxes)
    yield "Disjuncts", _large(disjuncts)
    yield "Constraints", f"{inequalities:,}, besides the bounds on inputs"


def _census(formula: Formula) -> tuple[float, float, int]:
    """The boxes and the disjuncts once it is multiplied out, and its inequalities as written."""
    if isinstance(formula, InputBounds | Inequality):
        return float(isinstance(formula, InputBounds)), 1.0, isinstance(formula, Inequality)
    parts = [_census(part) for part in formula.parts]
    boxes, disjuncts, inequalities = ([part[place] for part in parts] for place in range(3))
    count = int(sum(inequalities))
    if isinstance(formula, And):
        return any(boxes) * math.prod(filter(None, boxes)), math.prod(disjuncts), count
    return sum(boxes) + (any(boxes) and not all(boxes)), sum(disjuncts), count


def _large(count: float) -> str:
    return f"{count:,.0f}" if count < 1e15 else "over 10¹⁵"
