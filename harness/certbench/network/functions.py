"""Elementwise functions. Each is one record, from which a verifier can derive all its bounds.

A formula is `(maths, x)`. It may use arithmetic, and any function that NumPy and torch, or their
`special` modules, offer under one name, such as `maths.tanh` or `maths.erf`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import onnx

from certbench.errors import UnsupportedError

Formula = Callable[[Any, Any], Any]

# Library functions such as sigmoid and tanh are within a few units in the last place, on the
# CPU and on CUDA. Sixteen units are allowed.
LIBRARY_ROUNDINGS = 32

# How far onnxruntime's library functions may be off. Each is over twice the worst measured, which
# is 5.5 units of roundoff in float32 and 9 in float64.
_RUNTIME_UNITS: dict[int, float] = {
    onnx.TensorProto.FLOAT: 12 * 2.0**-24,
    onnx.TensorProto.DOUBLE: 32 * 2.0**-53,
}


@dataclass(frozen=True)
class Error:
    """A result y at x is off by at most relative·|y| + absolute + of_argument·|x| units."""

    relative: float = 0
    absolute: float = 0
    of_argument: float = 0


@cache
def _numpy_maths() -> SimpleNamespace:
    import scipy.special  # slow to load, and few commands need it

    return SimpleNamespace(**vars(scipy.special) | vars(np))


@dataclass(frozen=True)
class Elementwise:
    name: str
    value: Formula
    derivative: Formula
    parameters: tuple[float, ...] = ()
    range: tuple[float, float] = (-math.inf, math.inf)

    # The inflections and poles are where it changes between convex and concave, and nowhere else.
    # An inflection is given to within two float64 roundings, and a pole exactly.
    starts_convex: bool = True
    inflections: tuple[float, ...] = ()
    poles: tuple[float, ...] = ()
    # For a function with too many inflections to list: a bound on |f″|.
    curvature: float | None = None

    # What the formulas can lose, in roundings.
    value_error: Error = Error(LIBRARY_ROUNDINGS)
    derivative_error: Error = Error(2 * LIBRARY_ROUNDINGS + 8)
    # What onnxruntime's version can lose, in units that `as_run` sets for a network's type.
    runtime_error: Error = Error()
    runtime_unit: float = 0.0

    def __call__(self, values: Any) -> Any:
        """Its values on a NumPy array."""
        return self.value(_numpy_maths(), values)

    def as_run(self, element_type: int) -> Self:
        """This with the allowance for onnxruntime's error, on an ONNX type."""
        if self.runtime_error == Error():
            return self
        if element_type not in _RUNTIME_UNITS:
            raise UnsupportedError("its error is known in float32 and float64 only")
        return replace(self, runtime_unit=_RUNTIME_UNITS[element_type])


def rectifier(leak: float = 0.0) -> Elementwise:
    """max(x, leak·x). The leak is at most 1, and is a float32."""
    return Elementwise(
        "rectifier",
        lambda maths, x: maths.where(x > 0, x, leak * x) if leak else x.clip(0, None),
        lambda maths, x: maths.where(x > 0, 1, maths.full_like(x, leak)),
        parameters=(leak,),
        range=(0 if leak <= 0 else -math.inf, math.inf),
    )


def clip(floor: float, ceiling: float) -> Elementwise:
    """min(max(x, floor), ceiling), where floor ≤ ceiling and either may be infinite."""
    return Elementwise(
        "clip",
        lambda maths, x: x.clip(floor, ceiling),
        lambda maths, x: maths.ones_like(x) * ((floor < x) & (x < ceiling)),
        parameters=(floor, ceiling),
        range=(floor, ceiling),
    )


SIGN = Elementwise(
    "sign", lambda maths, x: maths.sign(x), lambda maths, x: maths.zeros_like(x), range=(-1, 1)
)
SIGMOID = Elementwise(
    "sigmoid",
    lambda maths, x: maths.expit(x),
    lambda maths, x: maths.expit(x) * maths.expit(-x),  # σ·(1 − σ) would cancel
    range=(0, 1),
    inflections=(0,),
    runtime_error=Error(absolute=1),  # onnxruntime's is 0 at −20
)
TANH = Elementwise(
    "tanh",
    lambda maths, x: maths.tanh(x),
    lambda maths, x: 4 * SIGMOID.derivative(maths, 2 * x),  # tanh x = 2·σ(2x) − 1
    range=(-1, 1),
    inflections=(0,),
    runtime_error=Error(relative=1),
)
RECIPROCAL = Elementwise(
    "reciprocal",
    lambda maths, x: maths.reciprocal(x),
    lambda maths, x: -maths.square(maths.reciprocal(x)),
    starts_convex=False,
    poles=(0,),
)
SQUARE = Elementwise(
    "square", lambda maths, x: maths.square(x), lambda maths, x: 2 * x, range=(0, math.inf)
)
SINE = Elementwise(
    "sine",
    lambda maths, x: maths.sin(x),
    lambda maths, x: maths.cos(x),
    range=(-1, 1),
    curvature=1,
    runtime_error=Error(absolute=1),
)
COSINE = replace(
    SINE,
    name="cosine",
    value=lambda maths, x: maths.cos(x),
    derivative=lambda maths, x: -maths.sin(x),
)
