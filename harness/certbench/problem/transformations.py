"""The transformations of an image. Each is defined here once, for the harness and every verifier.

A definition may add, subtract and multiply, and call `maths.sin`, `maths.cos` and
`maths.reciprocal`. It is run on NumPy arrays to render, and on enclosures to prove.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Number = Any  # an array, a tensor or an enclosure


@dataclass(frozen=True)
class Parameter:
    name: str
    neutral: float
    unit: float  # of the short notation: R(30) is ±30 × 1 and Sc(5) is 1 ± 5 × 0.01
    least: float = -1e6


@dataclass(frozen=True)
class Transformation:
    """It has either `source` or `shade`."""

    symbol: str
    parameters: tuple[Parameter, ...]
    # (maths, x, y, *parameters) gives the point that is moved to (x, y): the inverse map.
    source: Callable[..., tuple[Number, Number]] | None = None
    # (value, *parameters) gives the new value of a pixel, before clipping.
    shade: Callable[..., Number] | None = None


@dataclass(frozen=True)
class Step:
    name: str  # in TRANSFORMATIONS
    ranges: tuple[tuple[float, float], ...]  # one for each parameter


def _unrotate(maths: Any, x: Number, y: Number, degrees: Number) -> tuple[Number, Number]:
    angle = degrees * (math.pi / 180)
    cos, sin = maths.cos(angle), maths.sin(angle)
    return x * cos + y * sin, y * cos - x * sin


def _unscale(maths: Any, x: Number, y: Number, factor: Number) -> tuple[Number, Number]:
    inverse = maths.reciprocal(factor)
    return x * inverse, y * inverse


TRANSFORMATIONS = {
    "rotation": Transformation("R", (Parameter("degrees", 0, 1),), _unrotate),
    "translation": Transformation(
        "T",
        (Parameter("right", 0, 1), Parameter("down", 0, 1)),
        lambda maths, x, y, right, down: (x - right, y - down),
    ),
    "scale": Transformation("Sc", (Parameter("factor", 1, 0.01, least=1e-3),), _unscale),
    "shear": Transformation(
        "Sh", (Parameter("shear", 0, 0.01),), lambda maths, x, y, shear: (x - shear * y, y)
    ),
    "brightness": Transformation(
        "B",
        (Parameter("contrast", 1, 0.01), Parameter("brightness", 0, 1)),
        shade=lambda value, contrast, brightness: contrast * value + brightness,
    ),
}
