"""What holds of a builder's node on any input."""

from contextlib import suppress
from functools import cache

import numpy as np

from certbench.network import functions, primitives
from certbench.network.builder import Builder, Variable
from certbench.network.functions import Elementwise
from certbench.network.primitives import Activation, Scale
from certbench.problem.arrays import Floats

_DEEPEST = 16  # nodes to look back through for a square


class _MayBeNegativeError(Exception):
    pass


def least(builder: Builder, variable: Variable) -> float | None:
    """A number, 0 or more, that it cannot fall below on any input, as for a sum of squares."""

    @cache
    def floor(number: int, depth: int) -> Floats:
        node = builder.node(number)
        match operation := node.operation:
            case Activation(function=function):
                keeps_sign = function.runtime_error in (None, functions.RELATIVE)
                if function.range[0] < 0 or not keeps_sign:
                    raise _MayBeNegativeError
                return np.full(node.size, 0.0 if function.runtime_error else function.range[0])
            case primitives.Sum(subtract=False) | primitives.Select():
                signed = operation.bias
            case Scale(factor=weights) | primitives.Dense(weight=weights):
                signed = np.append(weights, operation.bias)
            case primitives.Convolution(weight=weights) | primitives.Sparse(entries=weights):
                signed = np.append(weights, operation.bias)
            case primitives.Product() | primitives.MatrixProduct() | primitives.Maximum():
                signed = np.zeros(1)
            case _:
                raise _MayBeNegativeError
        if not depth or not signed.min() >= 0:
            raise _MayBeNegativeError
        # Each of these rises with sources that are not negative, and no term of it cancels.
        return operation(*(floor(source, depth - 1) for source in node.sources))

    with suppress(_MayBeNegativeError):
        lowest = float(floor(variable.node, _DEEPEST).min())
        # The margin is for the rounding here, and in the runtime's sums.
        return min(lowest, 1e30) * (1 - 2**-10) if lowest > 1e-30 else 0.0
    return None


def is_whole(builder: Builder, number: int, unit: float = 1) -> bool:
    """Whether each of a node's values is a whole multiple of the unit, on any input."""
    node = builder.node(number)
    match operation := node.operation:
        case Activation(function=Elementwise(gives_whole=True)):
            return unit == 1
        case Activation(function=Elementwise(name="clip" | "rectifier") as function):
            is_plain = function.name == "clip" or not any(function.parameters)
            constants = np.array(function.parameters if is_plain else np.nan)
        case primitives.Maximum():
            constants = np.zeros(1)
        case primitives.Select() if not operation.roundings:
            constants = operation.bias
        case Scale() if not operation.roundings and (operation.factor == unit).all():
            is_plain = not np.fmod(operation.bias, unit).any()
            return is_plain and is_whole(builder, node.sources[0])
        case _:
            return False
    with np.errstate(invalid="ignore"):
        is_plain = not np.fmod(constants, unit).any()
    return is_plain and all(is_whole(builder, source, unit) for source in node.sources)
