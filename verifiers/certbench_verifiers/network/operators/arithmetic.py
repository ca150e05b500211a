"""Elementwise operators: arithmetic and activations."""

from functools import partial

import numpy as np
import onnx

from certbench.sdk import UnsupportedError
from certbench_verifiers.network.builder import Builder, Constant, Value, Variable, is_moderate
from certbench_verifiers.network.operations.base import Nonlinear
from certbench_verifiers.network.operations.piecewise import Clip, Rectifier, Sign
from certbench_verifiers.network.operations.smooth import Reciprocal, Sigmoid, Square, Tanh, Wave
from certbench_verifiers.network.operators.call import Call, Rule

MINUS_ONE = Constant(np.array(-1.0))


def _is_integer(value: Value) -> bool:
    return isinstance(value, Constant) and np.issubdtype(value.array.dtype, np.integer)


def _foldable(constant: Constant) -> np.ndarray:
    if not is_moderate(constant.array):
        raise UnsupportedError("a constant is too large or too small to be folded")
    return constant.array.astype(np.float64)


def negated(builder: Builder, value: Value) -> Value:
    if isinstance(value, Constant):
        return Constant(np.asarray(-value.array), value.roundings)
    return builder.scale(value, MINUS_ONE)


def inverted(constant: Constant) -> Constant:
    if not constant.array.all():
        raise UnsupportedError("it divides by zero")
    return Constant(np.asarray(1 / _foldable(constant)), constant.roundings + 1)


def plus(builder: Builder, left: Value, right: Value) -> Value:
    if isinstance(left, Variable):
        if isinstance(right, Variable):
            return builder.sum(left, right)
        return builder.scale(left, bias=right)
    if isinstance(right, Variable):
        return builder.scale(right, bias=left)
    if _is_integer(left):
        return Constant(np.asarray(left.array + right.array))
    roundings = max(left.roundings, right.roundings)
    if roundings and np.any(np.sign(left.array) * np.sign(right.array) < 0):
        # Cancellation could make the error large relative to the sum.
        return builder.scale(builder.as_variable(left), bias=right)
    return Constant(np.asarray(_foldable(left) + _foldable(right)), roundings + 1)


def times(builder: Builder, left: Value, right: Value) -> Value:
    if isinstance(left, Variable):
        if isinstance(right, Variable):
            return _product(builder, left, right)
        return builder.scale(left, right)
    if isinstance(right, Variable):
        return builder.scale(right, left)
    if _is_integer(left):
        return Constant(np.asarray(left.array * right.array))
    product = np.asarray(_foldable(left) * _foldable(right))
    return Constant(product, left.roundings + right.roundings + 1)


def _product(builder: Builder, left: Variable, right: Variable) -> Variable:
    """x·y = ((x + y)² − (x − y)²) / 4. Squares can be bounded and split like any activation."""

    def squared(variable: Variable) -> Variable:
        return builder.add(Square(), [variable], variable.shape)

    if left == right:
        return squared(left)
    plus, minus = (squared(builder.sum(left, right, subtract)) for subtract in (False, True))
    return builder.scale(builder.sum(plus, minus, subtract=True), Constant(np.array(0.25)))


def subtract(call: Call) -> Value:
    left, right = call.value(0), call.value(1)
    if isinstance(left, Variable) and isinstance(right, Variable):
        return call.builder.sum(left, right, subtract=True)
    return plus(call.builder, left, negated(call.builder, right))


def divide(call: Call) -> Value:
    left, right = call.value(0), call.value(1)
    if isinstance(right, Variable):
        return times(call.builder, left, call.builder.add(Reciprocal(), [right], right.shape))
    reciprocal = inverted(right)
    if _is_integer(left):
        dividend = call.exact(0)  # ONNX truncates, where NumPy would round down
        return Constant(np.asarray((dividend - np.fmod(dividend, right.array)) // right.array))
    return times(call.builder, left, reciprocal)


def activate(operation: Nonlinear, call: Call) -> Variable:
    source = call.variable()
    return call.builder.add(operation, [source], source.shape)


def leaky_relu(call: Call) -> Value:
    leak = call.take("alpha", float(np.float32(0.01)))
    if leak <= 1:
        return activate(Rectifier(leak), call)
    # A steeper left side is concave: leak·x + (1 − leak)·relu(x).
    builder = call.builder
    bend = builder.scale(activate(Rectifier(), call), Constant(np.array(1 - leak), 1))
    return builder.sum(builder.scale(call.variable(), Constant(np.array(leak))), bend)


def sign(call: Call) -> Value:
    value = call.value(0)
    if isinstance(value, Constant):  # a relative error changes no sign
        return Constant(np.asarray(np.sign(value.array)))
    return activate(Sign(), call)


def clip(call: Call) -> Value:
    # A limit that is left out is the type's largest number, and not infinity.
    is_double = call.element_type == onnx.TensorProto.DOUBLE and call.opset >= 11
    largest = np.finfo(np.float64 if is_double else np.float32).max
    floor = float(np.ravel(call.option(1, "min", -largest))[0])
    ceiling = float(np.ravel(call.option(2, "max", largest))[0])
    return activate(Clip(min(floor, ceiling), ceiling), call)


OPERATORS: dict[str, Rule] = {
    "Add": lambda call: plus(call.builder, call.value(0), call.value(1)),
    "Clip": clip,
    "Cos": partial(activate, Wave(is_cosine=True)),
    "Div": divide,
    "LeakyRelu": leaky_relu,
    "Mul": lambda call: times(call.builder, call.value(0), call.value(1)),
    "Neg": lambda call: negated(call.builder, call.value(0)),
    "Reciprocal": partial(activate, Reciprocal()),
    "Relu": partial(activate, Rectifier()),
    "Sigmoid": partial(activate, Sigmoid()),
    "Sign": sign,
    "Sin": partial(activate, Wave(is_cosine=False)),
    "Sub": subtract,
    "Tanh": partial(activate, Tanh()),
}
