"""Quantised networks. A quantiser is a staircase, whose argument the runtime has rounded."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from certbench.errors import UnsupportedError
from certbench.network import facts, functions, operators, primitives
from certbench.network.builder import ZERO, Builder, Constant, Value
from certbench.network.operators.arithmetic import (
    is_integer,
    minus,
    negated,
    plus,
    quotient,
    sole_number,
    times,
)
from certbench.network.operators.call import Call, Rule
from certbench.network.operators.logic import exceeds, negation

# Among thousands of values some lie near a riser, where the rounding of the runtime's sums picks
# the level. So both are allowed within this share of the whole range: 1/128 of an 8-bit step.
_DOUBT = 2.0**-15


def _limits(element_type: int) -> tuple[int, int]:
    name = onnx.TensorProto.DataType.Name(element_type)
    if not is_integer(element_type):
        raise UnsupportedError(f"it quantises to {name}, which is not an integer type")
    count = 2 ** int(name.partition("INT")[2])
    return (0, count - 1) if name.startswith("U") else (-count // 2, count // 2 - 1)


def _real(value: Value) -> Value:
    return replace(value, array=value.array.astype(float)) if isinstance(value, Constant) else value


def _parameter(call: Call, position: int, like: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point, for the tensor, for each slice on an axis, or for blocks."""

    def spread(array: np.ndarray) -> np.ndarray:
        if array.size == 1:
            return array.reshape(())
        if block:
            return array.take(np.arange(like.shape[axis]) // block, axis)
        later = len(like.shape) - axis % len(like.shape) - 1
        return array.reshape(-1, *[1] * later) if array.ndim == 1 else array

    return (
        _real(call.builder.rearrange([call.value(position)], spread))
        if call.has(position)
        else ZERO
    )


def _quantised(builder: Builder, x: Value, scale: Value, zero: Value, element_type: int) -> Value:
    low, high = _limits(element_type)
    if isinstance(x, Constant) and isinstance(scale, Constant) and isinstance(zero, Constant):
        # A stored weight gets the level that the runtime gives it.
        levels = np.rint(x.array.astype(np.float32) / scale.array.astype(np.float32))
        return Constant(np.asarray((levels + zero.array).clip(low, high), np.int64))
    unit, source = sole_number(scale), builder.as_variable(x)
    steps = builder.as_variable(quotient(builder, source, scale))
    # Exporters quantise again after each pooling or reshaping, which changes nothing.
    if not unit or not facts.is_whole(builder, source.node, unit):
        blur = functions.blur(functions.Error(1, _DOUBT * (high - low) / functions.FLOAT_UNIT))
        blurred = builder.activate(blur.as_run(onnx.TensorProto.FLOAT), steps)
        steps = builder.activate(functions.ROUND, blurred)
    shifted = builder.as_variable(plus(builder, steps, zero))
    return builder.activate(replace(functions.clip(low, high), gives_whole=True), shifted)


def _parameters(call: Call) -> list[Value]:
    if set(call.input_types[:2]) & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}:
        raise UnsupportedError("its rounding is known in float32 only")
    call.take("output_dtype")  # it is the call's element type
    layout = call.take("axis", 1), call.take("block_size", 0)
    return [_parameter(call, position, call.value(0), *layout) for position in (1, 2)]


def quantise(call: Call) -> Value:
    call.take("saturate")  # it concerns float8 only
    if call.take("precision", 0) not in (0, onnx.TensorProto.FLOAT):
        raise UnsupportedError("its rounding is known in float32 only")
    scale, zero = _parameters(call)
    return _quantised(call.builder, _real(call.value(0)), scale, zero, call.element_type)


def _centred(builder: Builder, levels: Value, zero: Value) -> Value:
    if isinstance(levels, Constant) and isinstance(zero, Constant):
        return Constant(np.asarray(levels.array.astype(float) - zero.array))  # which is exact
    return minus(builder, _real(levels), zero)


def dequantise(call: Call) -> Value:
    if call.element_type != onnx.TensorProto.FLOAT:
        raise UnsupportedError("its rounding is known in float32 only")
    scale, zero = _parameters(call)
    return times(call.builder, _centred(call.builder, call.value(0), zero), scale)


def refuse_saturation(call: Call, second: int) -> None:
    """For a product of its first input with this one.

    On x86 without VNNI, onnxruntime multiplies unsigned by signed bytes with VPMADDUBSW, which adds
    each two products in 16 bits, and saturates.
    """
    types = call.input_types[0], call.input_types[second]
    if types != (onnx.TensorProto.UINT8, onnx.TensorProto.INT8):
        return
    left, right = (
        abs(value.array.astype(float)).max() if isinstance(value, Constant) else most
        for value, most in [(call.value(0), 255), (call.value(second), 128)]
    )
    if 2 * left * right >= 2**15:
        raise UnsupportedError(
            "on some processors onnxruntime's products of unsigned with signed bytes saturate;"
            " quantise with reduce_range=True, or in the QDQ format"
        )


def refuse_overflow(call: Call, terms: int, bias: int) -> None:
    """The runtime adds so many products of two bytes, and this input, in 32 bits."""
    start = abs(call.exact(bias).astype(float)).max() if call.has(bias) else 0
    if start + terms * 255**2 >= 2**31:
        raise UnsupportedError("its sums may overflow 32 bits; quantise in the QDQ format")


def _on_levels(name: str, call: Call, zeros: tuple[int, int] = (2, 3), second: int = 1) -> Value:
    """A convolution or a matrix product of two operands, less their zero points."""
    refuse_saturation(call, second)
    operands, axes = [call.value(0), call.value(second)], (-2, 0 if name == "Conv" else -1)
    centred: list[Value | None] = [
        _centred(call.builder, operand, _parameter(call, zero, operand, axis))
        for operand, zero, axis in zip(operands, zeros, axes, strict=True)
    ]
    real = onnx.TensorProto.DOUBLE
    own = replace(call, inputs=centred, element_type=real, input_types=(real, real))
    result = operators.OPERATORS[name](own)
    assert not isinstance(result, list)
    return result


def _requantised(name: str, call: Call) -> Value:
    terms = math.prod(call.value(3).shape[1:]) if name == "Conv" else call.value(0).shape[-1]
    refuse_overflow(call, terms, 8)
    builder, sums = call.builder, _on_levels(name, call, (2, 5), 3)
    sums = plus(builder, sums, _parameter(call, 8, sums, 1))
    scales = _parameter(call, 1, sums, -2), _parameter(call, 4, sums, 1 if name == "Conv" else -1)
    scale, zero = (_parameter(call, position, sums, -2) for position in (6, 7))
    real = builder.as_variable(times(builder, sums, times(builder, *scales)))
    return _quantised(builder, real, scale, zero, call.element_type)


def quantise_dynamically(call: Call) -> list[Value]:
    """To bytes, over the least range that holds the tensor and 0."""
    builder, x = call.builder, call.variable()
    windows = np.arange(x.size + 1)[None]
    depth, height = (
        builder.add(primitives.Maximum(windows), [builder.flat([side, ZERO])], ())
        for side in (negated(builder, x), x)
    )
    span = builder.sum(depth, height)
    is_empty = negation(builder, exceeds(builder, span, ZERO))  # then the scale is 1
    scale = builder.sum(builder.scale(span, Constant(np.array(255.0)).inverted()), is_empty)
    zero = _quantised(builder, depth, scale, ZERO, call.element_type)
    return [_quantised(builder, x, scale, zero, call.element_type), scale, zero]


OPERATORS: dict[str, Rule] = {
    "ConvInteger": partial(_on_levels, "Conv"),
    "DequantizeLinear": dequantise,
    "DynamicQuantizeLinear": quantise_dynamically,
    "MatMulInteger": partial(_on_levels, "MatMul"),
    "QLinearConv": partial(_requantised, "Conv"),
    "QLinearMatMul": partial(_requantised, "MatMul"),
    "QuantizeLinear": quantise,
}
