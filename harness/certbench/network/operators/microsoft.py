"""The operators that onnxruntime's quantiser adds, in the domain com.microsoft.

Each dequantises its operands, applies a standard operator, and quantises the result.
"""

from dataclasses import replace
from functools import partial

import onnx

from certbench.errors import UnsupportedError
from certbench.network.builder import Value
from certbench.network.operators.arithmetic import times
from certbench.network.operators.call import Call, Rule
from certbench.network.operators.composing import apply
from certbench.network.operators.quantisation import (
    dequantise,
    quantise,
    refuse_overflow,
    refuse_saturation,
)

DOMAIN = "com.microsoft"
_FLOAT = onnx.TensorProto.FLOAT


def _as_floats(call: Call, inputs: list[Value | None], **attributes: int) -> Call:
    return replace(call, inputs=inputs, attributes=attributes, element_type=_FLOAT, input_types=())


def _operand(call: Call, start: int, axis: int = 1) -> Value:
    """From the three inputs that hold its levels, its scale and its zero point."""
    return dequantise(_as_floats(call, call.inputs[start : start + 3], axis=axis))


def _result(call: Call, operator: str, operands: list[Value], scale: int) -> Value:
    if call.take("channels_last", 0) or not call.has(scale):
        raise UnsupportedError("its channels come last, or its result is not quantised")
    attributes = {name: call.take(name) for name in list(call.attributes)}
    real = apply(call, operator, *operands, types=(_FLOAT,) * len(operands), **attributes)
    inner = _as_floats(call, [real, *call.inputs[scale:]])
    return quantise(replace(inner, element_type=call.element_type))


def _linear(operator: str, count: int, call: Call) -> Value:
    return _result(call, operator, [_operand(call, 3 * n) for n in range(count)], 3 * count)


def _gemm(call: Call) -> Value:
    """Its bias has the product of both scales, and is added before alpha is applied."""
    refuse_saturation(call, 3)
    refuse_overflow(call, call.value(0).shape[0 if call.attributes.get("transA") else -1], 6)
    operands = [_operand(call, 0), _operand(call, 3, 0 if call.attributes.get("transB") else 1)]
    if call.has(6):
        scale = times(call.builder, call.value(1), call.value(4))
        operands.append(dequantise(_as_floats(call, [call.value(6), scale], axis=-1)))
        call.attributes["beta"] = call.attributes.get("alpha", 1.0)
    return _result(call, "Gemm", operands, 7)


RULES: dict[str, Rule] = {
    "QGemm": _gemm,
    **{f"QLinear{name}": partial(_linear, name, 2) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": partial(_linear, name, 1)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}
