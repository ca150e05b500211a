"""Robustness to a range of geometric transformations, and the reference renderer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.sample import Sample
from certbench.problem.transformations import TRANSFORMATIONS, Number, Transformation

Interpolation = Literal["bilinear", "nearest"]


@dataclass(frozen=True)
class Step:
    name: str  # in TRANSFORMATIONS
    ranges: tuple[tuple[float, float], ...]  # one for each parameter


@dataclass(frozen=True, eq=False)
class Geometric:
    """Does another class tie or win for some parameters in range?

    A pixel is clip(shade(the image at the pixel's source)). Noise is then added, and clipped too.
    A witness is the parameters in the order of the steps, followed by the noise if there is any.
    """

    sample: Sample
    steps: tuple[Step, ...]
    interpolation: Interpolation = "bilinear"
    fill: float = 0.0  # the value outside the image, in [0, 1]
    noise: float = 0.0  # l∞

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [limits for step in self.steps for limits in step.ranges]

    def box(self) -> tuple[Floats, Floats]:
        """The limits of each value of a witness."""
        pixels = self.sample.values.size if self.noise else 0
        lower, upper = np.array(self.ranges + [(-self.noise, self.noise)] * pixels, float).T
        return lower, upper

    def _with_parameters(
        self, parameters: Sequence[Number]
    ) -> Iterator[tuple[Transformation, list[Number]]]:
        remaining = iter(parameters)
        for step in self.steps:
            yield TRANSFORMATIONS[step.name], [next(remaining) for _ in step.ranges]

    def source(
        self, maths: Any, x: Number, y: Number, parameters: Sequence[Number]
    ) -> tuple[Number, Number]:
        """Where (x, y) comes from. Both are measured from the image's centre, y downwards."""
        for transformation, own in reversed(list(self._with_parameters(parameters))):
            if transformation.source:
                x, y = transformation.source(maths, x, y, *own)
        return x, y

    @property
    def is_shaded(self) -> bool:
        return any(TRANSFORMATIONS[step.name].shade for step in self.steps)

    def shade(self, value: Number, parameters: Sequence[Number]) -> Number:
        for transformation, own in self._with_parameters(parameters):
            if transformation.shade:
                value = transformation.shade(value, *own)
        return value

    @property
    def whole_shifts(self) -> list[int]:
        """The parameters of a lone translation under nearest interpolation, or none."""
        moving = [step.name for step in self.steps if TRANSFORMATIONS[step.name].source]
        if self.interpolation != "nearest" or moving != ["translation"]:
            return []
        names = [step.name for step in self.steps for _ in step.ranges]
        return [axis for axis, name in enumerate(names) if name == "translation"]

    @staticmethod
    def whole_shift(pixels: float) -> int:
        """The whole number that such a parameter shifts the image by, without rounding."""
        return math.ceil(Fraction(pixels) - Fraction(1, 2))

    def render(self, witness: Floats) -> Floats:
        """The transformed image, channels × height × width."""
        image, count = self.sample.values, len(self.ranges)
        parameters = list(np.asarray(witness[:count], float))
        # Near a half pixel, rounding would otherwise shift some columns and not others.
        for axis in self.whole_shifts:
            parameters[axis] = np.float64(self.whole_shift(parameters[axis]))
        middle_row, middle_column = (np.array(image.shape[1:]) - 1) / 2
        rows, columns = np.indices(image.shape[1:])
        x, y = self.source(np, columns - middle_column, rows - middle_row, parameters)
        values = self._interpolate(y + middle_row, x + middle_column)
        rendered: Floats = np.clip(self.shade(values, parameters), 0, 1)
        if self.noise:
            rendered = (rendered + witness[count:].reshape(image.shape)).clip(0, 1)
        return rendered

    def _interpolate(self, rows: Floats, columns: Floats) -> Floats:
        _, height, width = self.sample.values.shape
        framed = np.pad(self.sample.values, [(0, 0), (1, 1), (1, 1)], constant_values=self.fill)

        def pixel(row: Floats, column: Floats) -> Floats:
            inside = row.clip(-1, height).astype(int), column.clip(-1, width).astype(int)
            return framed[:, inside[0] + 1, inside[1] + 1]

        if self.interpolation == "nearest":
            return pixel(np.floor(rows + 0.5), np.floor(columns + 0.5))
        top, left = np.floor(rows), np.floor(columns)
        down, right = rows - top, columns - left
        above = (1 - right) * pixel(top, left) + right * pixel(top, left + 1)
        below = (1 - right) * pixel(top + 1, left) + right * pixel(top + 1, left + 1)
        return (1 - down) * above + down * below
