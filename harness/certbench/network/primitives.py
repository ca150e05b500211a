"""The operations that a graph is made of.

Values are flat: each source is an array of … × its size, and the result is … × the node's size.
Any leading axes are a batch. Constants are stored in float64, and results have the sources' type.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from certbench.network.functions import Elementwise
from certbench.problem.arrays import Floats, Indices

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Primitive(ABC):
    @abstractmethod
    def __call__(self, *values: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Affine(Primitive):
    """y = W·x + b, for some way of storing W.

    Folding constants rounds them. Each stored weight is within `roundings` float64 roundings of
    the true one. So is each bias relative to `bias_magnitude`, which bounds the terms summed in it.
    """

    bias: Floats  # one for each result
    bias_magnitude: Floats
    roundings: int

    @abstractmethod
    def multiply(self, values: Sequence[Array], absolute: bool = False) -> Array:
        """W·x, or |W|·x."""

    def scaled(self, factor: Floats) -> Self | None:
        """This with each row of W multiplied by its factor, if that can be stored."""
        return None

    def __call__(self, *values: Array) -> Array:
        return self.multiply(values) + _like(values, self.bias)


def _like(values: Sequence[Array], constants: Floats, absolute: bool = False) -> Array:
    return (abs(constants) if absolute else constants).astype(values[0].dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Dense(Affine):
    """One matrix, applied to each consecutive block of the source."""

    weight: Floats  # outputs × inputs, of one block

    def multiply(self, values: Sequence[Array], absolute: bool = False) -> Array:
        blocks = values[0].reshape(-1, self.weight.shape[1])
        return (blocks @ _like(values, self.weight, absolute).T).reshape(*values[0].shape[:-1], -1)

    def scaled(self, factor: Floats) -> Self | None:
        is_one_block = len(factor) == len(self.weight)
        return replace(self, weight=self.weight * factor[:, None]) if is_one_block else None


@dataclass(frozen=True, eq=False)
class Sparse(Affine):
    """As `Dense`, for a matrix that is zero but for W[rows[i], columns[i]] = entries[i]."""

    shape: tuple[int, int]  # outputs × inputs, of one block
    rows: Indices
    columns: Indices
    entries: Floats

    def multiply(self, values: Sequence[Array], absolute: bool = False) -> Array:
        from scipy.sparse import coo_array  # slow to import, and seldom needed

        entries = _like(values, self.entries, absolute)
        matrix: Array = coo_array((entries, (self.rows, self.columns)), self.shape)
        return (values[0].reshape(-1, self.shape[1]) @ matrix.T).reshape(*values[0].shape[:-1], -1)

    def scaled(self, factor: Floats) -> Self | None:
        is_one_block = len(factor) == self.shape[0]
        return replace(self, entries=self.entries * factor[self.rows]) if is_one_block else None


@dataclass(frozen=True, eq=False)
class Convolution(Affine):
    """In two dimensions, with the same padding of zeros at both ends of each."""

    weight: Floats  # output channels × input channels per group × height × width
    input_shape: tuple[int, int, int]  # channels × height × width
    output_shape: tuple[int, int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    groups: int

    def multiply(self, values: Sequence[Array], absolute: bool = False) -> Array:
        weight = _like(values, self.weight, absolute)
        images = values[0].reshape(-1, self.groups, weight.shape[1], *self.input_shape[1:])
        images = np.pad(images, [(0, 0)] * 3 + [(width, width) for width in self.padding])
        spans = (np.array(weight.shape[2:]) - 1) * self.dilation + 1
        windows = np.lib.stride_tricks.sliding_window_view(images, tuple(spans), (3, 4))
        (down, across), (tall, wide) = self.stride, self.dilation
        windows = windows[..., ::down, ::across, ::tall, ::wide]
        kernels = weight.reshape(self.groups, -1, *weight.shape[1:])
        result: Array = np.einsum("ngcyxij,gocij->ngoyx", windows, kernels, optimize=True)
        return result.reshape(*values[0].shape[:-1], -1)

    def scaled(self, factor: Floats) -> Self | None:
        by_channel = factor.reshape(len(self.weight), -1)
        if not (by_channel == by_channel[:, :1]).all():
            return None
        return replace(self, weight=self.weight * by_channel[:, 0, None, None, None])


@dataclass(frozen=True, eq=False)
class Scale(Affine):
    """Each value times its own factor."""

    factor: Floats

    def multiply(self, values: Sequence[Array], absolute: bool = False) -> Array:
        return values[0] * _like(values, self.factor, absolute)

    def scaled(self, factor: Floats) -> Self:
        return replace(self, factor=self.factor * factor)


@dataclass(frozen=True, eq=False)
class Sum(Affine):
    """The sum or the difference of two sources."""

    subtract: bool

    def multiply(self, values: Sequence[Array], absolute: bool = False) -> Array:
        left, right = values
        return left - right if self.subtract and not absolute else left + right


@dataclass(frozen=True, eq=False)
class Select(Affine):
    """Picks from the sources laid end to end: a transpose, slice, padding, concatenation and so on.

    The position just past the sources holds zero. Only results that pick it may have a bias.
    """

    positions: Indices  # one for each result
    source_sizes: tuple[int, ...]

    def multiply(self, values: Sequence[Array], absolute: bool = False) -> Array:
        return np.concatenate([*values, np.zeros_like(values[0][..., :1])], -1)[..., self.positions]


@dataclass(frozen=True, eq=False)
class Activation(Primitive):
    """One function, applied to each value."""

    function: Elementwise

    def __call__(self, *values: Array) -> Array:
        return np.asarray(self.function(values[0]))


@dataclass(frozen=True, eq=False)
class Product(Primitive):
    """Two sources of one size, multiplied value by value."""

    def __call__(self, *values: Array) -> Array:
        return values[0] * values[1]


@dataclass(frozen=True, eq=False)
class MatrixProduct(Primitive):
    """Sources of count × n × k and count × k × m values give count × n × m."""

    left_shape: tuple[int, int, int]
    right_shape: tuple[int, int, int]
    limit: float = math.inf  # on each result's magnitude, if known from how the factors are made

    def __call__(self, *values: Array) -> Array:
        left, right = values
        product = left.reshape(-1, *self.left_shape) @ right.reshape(-1, *self.right_shape)
        return product.reshape(*left.shape[:-1], -1)


@dataclass(frozen=True, eq=False)
class Maximum(Primitive):
    """The greatest value of each window."""

    windows: Indices  # results × window size: positions in the source, which may repeat

    def __call__(self, *values: Array) -> Array:
        return np.asarray(values[0][..., self.windows].max(-1))


@dataclass(frozen=True, eq=False)
class Lookup(Primitive):
    """For each value, the row whose number is nearest to it, modulo the number of rows."""

    table: Floats  # rows × width

    def __call__(self, *values: Array) -> Array:
        rows = np.nan_to_num(values[0].astype(np.float64)).round() % len(self.table)
        chosen: Array = self.table[rows.astype(int)].astype(values[0].dtype)
        return chosen.reshape(*rows.shape[:-1], -1)
