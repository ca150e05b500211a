"""Elementwise arithmetic."""

from functools import partial, reduce

import numpy as np

from certbench.errors import UnsupportedError
from certbench.network.builder import Builder, Constant, Value, Variable
from certbench.network.functions import RECIPROCAL
from certbench.network.operators.call import Call, Rule

MINUS_ONE = Constant(np.array(-1.0))


def _is_integer(value: Value) -> bool:
    return isinstance(value, Constant) and np.issubdtype(value.array.dtype, np.integer)


def negated(builder: Builder, value: Value) -> Value:
    if isinstance(value, Constant):
        return Constant(np.asarray(-value.array), value.roundings)
    return builder.scale(value, MINUS_ONE)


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
    return Constant(np.asarray(left.foldable() + right.foldable()), roundings + 1)


def times(builder: Builder, left: Value, right: Value) -> Value:
    if isinstance(left, Variable):
        if isinstance(right, Variable):
            return builder.product(left, right)
        return builder.scale(left, right)
    if isinstance(right, Variable):
        return builder.scale(right, left)
    if _is_integer(left):
        return Constant(np.asarray(left.array * right.array))
    product = np.asarray(left.foldable() * right.foldable())
    return Constant(product, left.roundings + right.roundings + 1)


def minus(builder: Builder, left: Value, right: Value) -> Value:
    if isinstance(left, Variable) and isinstance(right, Variable):
        return builder.sum(left, right, subtract=True)
    return plus(builder, left, negated(builder, right))


def _reciprocal(builder: Builder, value: Value) -> Value:
    return value.inverted() if isinstance(value, Constant) else builder.activate(RECIPROCAL, value)


def divide(call: Call) -> Value:
    reciprocal = _reciprocal(call.builder, call.value(1))
    if _is_integer(call.value(0)):  # ONNX truncates, where NumPy would round down
        dividend, divisor = call.exact(0), call.exact(1)
        return Constant(np.asarray((dividend - np.fmod(dividend, divisor)) // divisor))
    return times(call.builder, call.value(0), reciprocal)


def power(call: Call) -> Value:
    exponent = call.exact(1)
    if exponent.size != 1 or exponent.item() not in (1, 2, 3, 4):
        raise UnsupportedError("its exponent is not 1, 2, 3 or 4")
    builder, base = call.builder, call.value(0)
    base = builder.rearrange([base], lambda array: np.broadcast_arrays(array, exponent)[0])
    pairs, odd = divmod(int(exponent.item()), 2)
    return reduce(partial(times, builder), [times(builder, base, base)] * pairs + [base] * odd)


OPERATORS: dict[str, Rule] = {
    "Add": lambda call: plus(call.builder, call.value(0), call.value(1)),
    "Div": divide,
    "Mul": lambda call: times(call.builder, call.value(0), call.value(1)),
    "Neg": lambda call: negated(call.builder, call.value(0)),
    "Pow": power,
    "Reciprocal": lambda call: _reciprocal(call.builder, call.value(0)),
    "Sub": lambda call: minus(call.builder, call.value(0), call.value(1)),
    "Sum": lambda call: reduce(partial(plus, call.builder), call.values()),
}
