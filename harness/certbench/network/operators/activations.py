"""Activations, and the operators that can be written exactly with them."""

import math
from functools import partial, reduce

import numpy as np
import onnx

from certbench.errors import UnsupportedError
from certbench.network import functions
from certbench.network.builder import ONE, Builder, Constant, Value, Variable
from certbench.network.functions import Elementwise, rectifier
from certbench.network.operators.arithmetic import minus, negated, plus, times
from certbench.network.operators.call import Call, Rule


def activate(function: Elementwise, call: Call) -> Variable:
    # A float64 sigmoid saturates as a float32 one does, once its result is cast.
    is_narrowed = call.narrows and call.element_type == onnx.TensorProto.DOUBLE
    as_run = function.as_run(onnx.TensorProto.FLOAT if is_narrowed else call.element_type)
    return call.builder.activate(as_run, call.variable())


def elementwise(function: Elementwise, **defaults: object) -> Rule:
    """The rule for an operator that is this function while its attributes have these defaults."""

    def rule(call: Call) -> Value:
        for name, default in defaults.items():
            if call.take(name, default) != default:
                raise UnsupportedError(f"its attribute {name!r} is not {default!r}")
        return activate(function, call)

    return rule


def _attribute(call: Call, name: str, default: float) -> Constant:
    """Attributes are float32, and so are their defaults."""
    return Constant(np.array(call.take(name, default), np.float32))


def _sole_number(value: Value) -> float | None:
    """The one number that an exact constant holds throughout, if it does."""
    if isinstance(value, Variable) or value.roundings or value.array.min() != value.array.max():
        return None
    return float(value.array.min())


def _leaky(builder: Builder, source: Variable, leak: Value) -> Value:
    number = _sole_number(leak)
    if number is not None and number <= 1 and number == float(np.float32(number)):
        return builder.activate(rectifier(number), builder.broadcast(source, leak.shape))
    bend = times(builder, builder.activate(rectifier(), source), minus(builder, ONE, leak))
    return plus(builder, times(builder, source, leak), bend)  # leak·x + (1 − leak)·relu(x)


def _unless_constant(exact: np.ufunc, function: Elementwise, call: Call) -> Value:
    """For the sign and the magnitude, which add nothing to a constant's relative error."""
    value = call.value(0)
    if isinstance(value, Constant):
        return Constant(np.asarray(exact(value.array)), value.roundings)
    return activate(function, call)


def clip(call: Call) -> Value:
    # A limit that is left out is the type's largest number, and not infinity.
    is_double = call.element_type == onnx.TensorProto.DOUBLE and call.opset >= 11
    largest = np.finfo(np.float64 if is_double else np.float32).max
    floor = float(np.ravel(call.option(1, "min", -largest))[0])
    ceiling = float(np.ravel(call.option(2, "max", largest))[0])
    return activate(functions.clip(min(floor, ceiling), ceiling), call)


def hard_sigmoid(call: Call, alpha: float = 0.2) -> Value:
    line = _attribute(call, "alpha", alpha), _attribute(call, "beta", 0.5)
    return call.builder.activate(
        functions.clip(0.0, 1.0), call.builder.scale(call.variable(), *line)
    )


def _chosen(choice: np.ufunc, left: Constant, right: Constant) -> Constant:
    """The greater or the lesser. t ± γ·|t| rises with t, so the error stays relative."""
    roundings = max(left.roundings, right.roundings)
    return Constant(np.asarray(choice(left.array, right.array)), roundings)


def _greater(builder: Builder, left: Value, right: Value) -> Value:
    if isinstance(left, Constant):
        if isinstance(right, Constant):
            return _chosen(np.maximum, left, right)
        left, right = right, left
    assert isinstance(left, Variable)
    if floor := _sole_number(right):  # a floor of zero is better served by the ReLU below
        return builder.activate(
            functions.clip(floor, math.inf), builder.broadcast(left, right.shape)
        )
    if isinstance(right, Constant) and not np.isfinite(right.array).all():
        raise UnsupportedError("some of its limits are infinite")
    excess = builder.as_variable(minus(builder, left, right))
    return plus(builder, builder.activate(rectifier(), excess), right)


def maximum(call: Call) -> Value:
    return reduce(partial(_greater, call.builder), call.values())


def minimum(call: Call) -> Value:
    constants = [value for value in call.values() if isinstance(value, Constant)]
    if len(constants) == len(call.inputs):  # an integer's type may not hold its opposite
        return reduce(partial(_chosen, np.minimum), constants)
    opposites = [negated(call.builder, value) for value in call.values()]
    return negated(call.builder, reduce(partial(_greater, call.builder), opposites))


OPERATORS: dict[str, Rule] = {
    "Abs": partial(_unless_constant, np.abs, rectifier(-1.0)),
    "Clip": clip,
    "Cos": elementwise(functions.COSINE),
    "Gelu": elementwise(functions.GELU, approximate="none"),
    "HardSigmoid": hard_sigmoid,
    # ONNX defines it by a HardSigmoid, so its 1/6 is a float32.
    "HardSwish": lambda call: times(call.builder, call.value(0), hard_sigmoid(call, 1 / 6)),
    "LeakyRelu": lambda call: _leaky(
        call.builder, call.variable(), _attribute(call, "alpha", 0.01)
    ),
    "Max": maximum,
    "Min": minimum,
    "PRelu": lambda call: _leaky(call.builder, call.variable(), call.value(1)),
    "Relu": elementwise(rectifier()),
    "Sigmoid": elementwise(functions.SIGMOID),
    "Sign": partial(_unless_constant, np.sign, functions.SIGN),
    "Sin": elementwise(functions.SINE),
    "Tanh": elementwise(functions.TANH),
}
