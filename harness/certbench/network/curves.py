"""The records of further elementwise functions. `functions` says what a record is."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

from certbench.network.functions import (
    GELU,
    RELATIVE,
    SIGMOID,
    TANH,
    Elementwise,
    Error,
    Formula,
)

ERF = Elementwise(
    "erf",
    lambda maths, x: maths.erf(x),
    lambda maths, x: maths.exp(-x * x) * (2 / math.sqrt(math.pi)),
    range=(-1, 1),
    convex=(True, False),
    inflections=(0,),
    # Without MKL, torch's vectorised erf has an error that does not shrink near 0.
    value_error=Error(relative=1, absolute=1),
    derivative_error=Error(absolute=1),
    runtime_error=RELATIVE,
    turning_points=(),
)
SOFTPLUS = Elementwise(
    "softplus",
    lambda maths, x: maths.logaddexp(x, maths.zeros_like(x)),
    SIGMOID.value,
    range=(0, math.inf),
    convex=(True,),
    runtime_error=RELATIVE,
    turning_points=(),
    point_of_slope=lambda maths, slope, side: maths.logit(slope.clip(0, 1)),
)


@cache
def elu(alpha: float) -> Elementwise:
    """x above 0, and α·(eˣ − 1) below, for a float32 α. At the kink it has the left slope."""
    bends = () if 0 <= alpha <= 1 else (0,)
    return Elementwise(
        "elu",
        lambda maths, x: maths.where(x > 0, x, alpha * maths.expm1(x.clip(None, 0))),
        lambda maths, x: maths.where(x > 0, 1, alpha * maths.exp(x.clip(None, 0))),
        parameters=(alpha,),
        range=(min(-alpha, 0), math.inf),
        convex=(alpha > 0, alpha < 0) if bends else (True,),
        inflections=bends,
        runtime_error=Error(relative=1, absolute=abs(alpha)),  # it subtracts 1 from eˣ
        turning_points=(0,) if alpha < 0 else (),
    )


def _s_shaped(name: str, value: Formula, derivative: Formula, most: float) -> Elementwise:
    """An odd function that rises most steeply at 0."""
    return replace(
        TANH,
        name=name,
        value=value,
        derivative=derivative,
        range=(-most, most),
        point_of_slope=None,
    )


SOFTSIGN = _s_shaped("softsign", lambda m, x: x / (1 + abs(x)), lambda m, x: (1 + abs(x)) ** -2, 1)
ATAN = _s_shaped("atan", lambda m, x: m.arctan(x), lambda m, x: 1 / (1 + x * x), 1.5707964)
ASINH = _s_shaped(
    "asinh", lambda m, x: m.arcsinh(x), lambda m, x: 1 / m.hypot(x, m.ones_like(x)), math.inf
)
SINH = replace(
    _s_shaped("sinh", lambda m, x: m.sinh(x), lambda m, x: m.cosh(x), math.inf),
    convex=(False, True),
)
COSH = Elementwise(
    "cosh",
    SINH.derivative,
    SINH.value,
    range=(1, math.inf),
    convex=(True,),
    runtime_error=RELATIVE,
    turning_points=(0,),
)
ATANH = replace(
    SINH,
    name="atanh",
    value=lambda maths, x: maths.arctanh(x),
    derivative=lambda maths, x: 1 / ((1 - x) * (1 + x)),
    domain=(-1, 1),
)
ASIN = replace(
    ATANH,
    name="asin",
    value=lambda maths, x: maths.arcsin(x),
    derivative=lambda maths, x: ((1 - x) * (1 + x)) ** -0.5,
    runtime_error=Error(relative=2),
)
ACOS = replace(
    ASIN,
    name="acos",
    value=lambda maths, x: maths.arccos(x),
    derivative=lambda maths, x: -ASIN.derivative(maths, x),
    convex=(True, False),
)
ACOSH = Elementwise(
    "acosh",
    lambda maths, x: maths.arccosh(x),
    lambda maths, x: (x - 1) ** -0.5 * (x + 1) ** -0.5,
    domain=(1, math.inf),
    convex=(False,),
    runtime_error=RELATIVE,
    turning_points=(),
)


def _gated(
    name: str, gate: Formula, slope: Formula, turn: float, bends: tuple[float, float], least: float
) -> Elementwise:
    """x·gate(x), for a gate that rises from 0 to 1. Its shape and its errors are like GELU's."""
    return replace(
        GELU,
        name=name,
        value=lambda maths, x: x * gate(maths, x),
        derivative=lambda maths, x: gate(maths, x) + x * slope(maths, x),
        range=(least, math.inf),
        inflections=bends,
        turning_points=(turn,),
    )


GELU_LINEAR = math.sqrt(8 / math.pi)  # (1 + tanh t) / 2 = σ(2t), so these are twice the usual
GELU_CUBIC = 0.044715 * GELU_LINEAR


def _gelu_logit(x: Any) -> Any:
    return x * (GELU_LINEAR + GELU_CUBIC * x * x)


GELU_TANH = _gated(
    "gelu_tanh",
    lambda maths, x: maths.expit(_gelu_logit(x)),
    lambda m, x: SIGMOID.derivative(m, _gelu_logit(x)) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x),
    turn=-0.7524614220710163,
    bends=(-1.4185040087908283, 1.4185040087908283),
    least=-0.1701,
)
SILU = _gated(
    "silu",
    SIGMOID.value,
    SIGMOID.derivative,
    turn=-1.2784645427610737,
    bends=(-2.3993572805154675, 2.3993572805154675),
    least=-0.2785,
)
MISH = _gated(
    "mish",
    lambda maths, x: maths.tanh(SOFTPLUS.value(maths, x)),
    lambda maths, x: TANH.derivative(maths, SOFTPLUS.value(maths, x)) * maths.expit(x),
    turn=-1.1924312145154952,
    bends=(-2.256376396360793, 1.4905711794854284),
    least=-0.3089,
)
# Its inflections are kinks. The parabola's slope there gives a tangent to both stretches.
HARD_SWISH = _gated(
    "hard_swish",
    lambda maths, x: (x / 6 + 0.5).clip(0, 1),
    lambda maths, x: maths.ones_like(x) * (abs(x) <= 3) / 6,
    turn=-1.5,
    bends=(-3, 3),
    least=-0.375,
)
