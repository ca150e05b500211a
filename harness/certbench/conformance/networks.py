"""Small networks that can be bounded in NumPy and written as ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from certbench.problem.arrays import Floats


@dataclass(frozen=True, eq=False)
class Dense:
    """Flattens its input first. Every layer's weights must be exact in float32."""

    weights: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Convolution:
    """3 × 3 kernels, with a padding of one zero."""

    kernels: Floats
    bias: Floats


@dataclass(frozen=True)
class Relu:
    pass


@dataclass(frozen=True)
class Residual:
    branch: "Sequence[Layer]"


Layer = Dense | Convolution | Relu | Residual


def bounds(layers: Sequence[Layer], lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Interval propagation. Its rounding is far below the margins that cases add."""
    for layer in layers:
        centre, radius = (upper + lower) / 2, (upper - lower) / 2
        match layer:
            case Dense(weights, bias):
                centre, radius = weights @ centre.ravel() + bias, abs(weights) @ radius.ravel()
                lower, upper = centre - radius, centre + radius
            case Convolution(kernels, bias):
                centre = _convolve(kernels, centre) + bias[:, None, None]
                radius = _convolve(abs(kernels), radius)
                lower, upper = centre - radius, centre + radius
            case Relu():
                lower, upper = lower.clip(min=0), upper.clip(min=0)
            case Residual(branch):
                least, most = bounds(branch, lower, upper)
                lower, upper = lower + least, upper + most
    return lower, upper


def evaluate(layers: Sequence[Layer], point: Floats) -> Floats:
    return bounds(layers, point, point)[0]


def to_onnx(layers: Sequence[Layer], shape: tuple[int, ...]) -> onnx.ModelProto:
    """`shape` is the input's, without the batch axis."""
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []

    def add(operator: str, *operands: str | Floats, **attributes: Any) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                weights = numpy_helper.from_array(operand.astype(np.float32), f"w{len(constants)}")
                constants.append(weights)
                operand = weights.name
            names.append(operand)
        name = f"{operator.lower()}{len(nodes)}"
        nodes.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def chain(layers: Sequence[Layer], value: str, flat: bool) -> str:
        for layer in layers:
            match layer:
                case Dense(weights, bias):
                    value, flat = value if flat else add("Flatten", value, axis=1), True
                    value = add("Gemm", value, weights, bias, alpha=1.0, beta=1.0, transB=1)
                case Convolution(kernels, bias):
                    window = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1]}
                    value = add("Conv", value, kernels, bias, pads=[1] * 4, group=1, **window)
                case Relu():
                    value = add("Relu", value)
                case Residual(branch):
                    value = add("Add", value, chain(branch, value, flat))
        return value

    output = chain(layers, "input", len(shape) == 1)
    ports = {"input": [1, *shape], output: [1, evaluate(layers, np.zeros(shape)).size]}
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)
        for name, sizes in ports.items()
    )
    graph = helper.make_graph(nodes, "check", [first], [last], constants)
    # Old versions, since tools bring their own onnxruntime.
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def _convolve(kernels: Floats, image: Floats) -> Floats:
    windows = sliding_window_view(np.pad(image, ((0, 0), (1, 1), (1, 1))), (3, 3), axis=(1, 2))
    result: Floats = np.einsum("ocij,chwij->ohw", kernels, windows)
    return result
