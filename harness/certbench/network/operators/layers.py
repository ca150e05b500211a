"""Operators that mix values: matrix products, convolution, pooling, sums and normalisation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from certbench.errors import UnsupportedError
from certbench.network.builder import (
    ZERO,
    Builder,
    Constant,
    Value,
    Variable,
    as_floats,
    bias_fields,
)
from certbench.network.operators.arithmetic import MINUS_ONE, minus, plus, times
from certbench.network.operators.call import Call, Rule
from certbench.network.operators.windows import Axis, padded_counts, read_axes, window_positions
from certbench.network.primitives import Array, Convolution, Maximum

# Folding two constant matrices sums each entry in Python, which is too slow beyond this.
_MOST_FOLDED_PRODUCTS = 10**6


def _matrix_product(builder: Builder, left: Value, right: Value) -> Value:
    if isinstance(left, Constant) and isinstance(right, Constant) and _is_foldable(left, right):
        # Products of two float32 are exact in float64, and `fsum` rounds their sum just once.
        products = left.array.astype(np.float64)[:, None] * right.array.T
        return Constant(np.apply_along_axis(math.fsum, 2, products), 1)
    if isinstance(right, Constant):
        return _times_matrix(builder, builder.as_variable(left), right)
    if isinstance(left, Constant) and isinstance(right, Variable):
        # W·x is the transpose of xᵀ·Wᵀ. A vector is its own transpose, and leaves one axis less.
        weight = Constant(_swap_last(left.array), left.roundings)
        product = _times_matrix(builder, builder.move(right, _swap_last), weight)
        is_matrix = min(len(left.shape), len(right.shape)) > 1
        return builder.move(product, _swap_last) if is_matrix else product
    if min(len(left.shape), len(right.shape)) < 2:
        raise UnsupportedError("it multiplies a vector by something else that depends on the input")
    return builder.matrix_product(builder.as_variable(left), right)


def _is_foldable(left: Constant, right: Constant) -> bool:
    are_exact = all(
        part.array.dtype == np.float32 and part.array.ndim == 2 for part in (left, right)
    )
    return are_exact and left.array.size * right.shape[1] <= _MOST_FOLDED_PRODUCTS


def _swap_last(array: Array) -> Array:
    return array.swapaxes(-1, -2) if array.ndim > 1 else array


def _times_matrix(builder: Builder, variable: Variable, weight: Constant) -> Variable:
    if math.prod(weight.shape[:-2]) != 1:
        raise UnsupportedError("its constant is a stack of matrices")
    is_vector = len(weight.shape) == 1
    matrix = weight.array[None] if is_vector else weight.array.reshape(weight.shape[-2:]).T
    product = builder.dense(variable, Constant(matrix, weight.roundings))
    if is_vector:
        return replace(product, shape=product.shape[:-1])
    missing = len(weight.shape) - max(len(variable.shape), 2)
    return replace(product, shape=(1,) * missing + product.shape)


def gemm(call: Call) -> Value:
    builder = call.builder
    left, right = (
        builder.rearrange([call.value(position)], np.transpose if call.take(name) else np.asarray)
        for position, name in enumerate(("transA", "transB"))
    )
    alpha, beta = call.take("alpha", 1.0), call.take("beta", 1.0)
    call.take("broadcast")  # before opset 7; it permits what is now always done
    product = _matrix_product(builder, left, right)
    if alpha != 1:
        product = times(builder, product, Constant(np.array(alpha)))
    if not call.has(2):
        return product
    bias = call.value(2) if beta == 1 else times(builder, call.value(2), Constant(np.array(beta)))
    return plus(builder, product, bias)


def _by_channel(array: Array, like: Variable) -> Array:
    return array.reshape(-1, *[1] * (len(like.shape) - 2))


def _is_one_image(source: Variable) -> bool:
    return len(source.shape) in (3, 4) and source.shape[0] == 1


def convolution(call: Call) -> Value:
    source, weight, groups = call.variable(), call.constant(1), call.take("group", 1)
    if not _is_one_image(source):
        raise UnsupportedError("only one image, of one or two dimensions, can be convolved")
    kernel = weight.shape[2:]
    if tuple(call.take("kernel_shape", kernel)) != kernel:
        raise UnsupportedError("its kernel_shape is not that of its weights")
    axes = read_axes(call, source.shape[2:], kernel)
    bias = call.constant(2) if call.has(2) else ZERO
    return _convolve(call.builder, source, axes, weight, bias, groups)


def _convolve(
    builder: Builder,
    source: Variable,
    axes: list[Axis],
    weight: Constant,
    bias: Constant,
    groups: int,
) -> Variable:
    result_shape = (1, weight.shape[0], *(axis.count for axis in axes))
    if any(axis.before != axis.after for axis in axes):
        widths = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]
        source = builder.move(
            source, lambda array, zero: np.pad(array, widths, constant_values=zero), ZERO
        )
        axes = [replace(a, size=a.size + a.before + a.after, before=0, after=0) for a in axes]
    rows, columns = [Axis(1, 1, 1, 1, 0, 0, 1), *axes][-2:]
    bias = Constant(_by_channel(bias.array, source), bias.roundings)
    operation = Convolution(
        *bias_fields(bias, result_shape, weight.roundings),
        weight=as_floats(weight.array).reshape(*weight.shape[:2], rows.kernel, columns.kernel),
        input_shape=(source.shape[1], rows.size, columns.size),
        output_shape=(weight.shape[0], rows.count, columns.count),
        stride=(rows.stride, columns.stride),
        padding=(rows.before, columns.before),
        dilation=(rows.dilation, columns.dilation),
        groups=groups,
    )
    return builder.add(operation, [source], result_shape)


def _pool_axes(call: Call, whole: bool) -> tuple[list[Axis], tuple[int, ...]]:
    shape = call.variable().shape
    axes = read_axes(call, shape[2:], shape[2:] if whole else call.take("kernel_shape"))
    if (window_positions(axes) < 0).all(1).any():
        raise UnsupportedError("one of its windows holds only padding")
    return axes, (*shape[:2], *(axis.count for axis in axes))


def max_pool(call: Call, whole: bool = False) -> Value:
    source, (axes, shape) = call.variable(), _pool_axes(call, whole)
    call.take("storage_order")  # concerns the output of indices only
    positions = window_positions(axes)
    # Padding never wins, so repeating a cell of the window takes its place.
    positions = np.where(positions < 0, positions.max(1, keepdims=True), positions)
    channel_starts = np.arange(0, source.size, math.prod(source.shape[2:]))
    windows = (channel_starts[:, None, None] + positions).reshape(-1, positions.shape[1])
    return call.builder.add(Maximum(windows), [source], shape)


def average_pool(call: Call, whole: bool = False) -> Value:
    source, (axes, shape) = call.variable(), _pool_axes(call, whole)
    positions = window_positions(axes)
    counts = padded_counts(axes) if call.take("count_include_pad") else (positions >= 0).sum(1)

    def cells(array: Array, zero: Array) -> Array:
        return np.where(positions < 0, zero, array.reshape(*shape[:2], -1)[..., positions])

    # As a convolution, it lets later neurons be bounded on patches.
    if _is_one_image(source) and len(positions) > 1 and not any(axis.overhangs for axis in axes):
        ones = Constant(np.ones((shape[1], 1, *(axis.kernel for axis in axes))))
        sums = _convolve(call.builder, source, axes, ones, ZERO, groups=shape[1])
        sums = replace(sums, shape=(*shape[:2], len(positions)))
    else:
        sums = call.builder.sum_last(call.builder.move(source, cells, ZERO))
    return replace(call.builder.scale(sums, Constant(counts).inverted()), shape=shape)


def _mean_last(builder: Builder, rows: Variable) -> Variable:
    return builder.scale(builder.sum_last(rows), Constant(np.array(rows.shape[-1])).inverted())


def _greatest_last(builder: Builder, rows: Variable) -> Variable:
    return builder.add(Maximum(np.arange(rows.size).reshape(rows.shape)), [rows], rows.shape[:1])


def _least_last(builder: Builder, rows: Variable) -> Variable:
    return builder.scale(_greatest_last(builder, builder.scale(rows, MINUS_ONE)), MINUS_ONE)


def reduce(of_rows: Callable[[Builder, Variable], Variable], call: Call) -> Value:
    source, keep = call.variable(), call.take("keepdims", 1)
    rank = len(source.shape)
    named: Sequence[int] = call.option(1, "axes")
    if call.take("noop_with_empty_axes", 0) and not named:
        return source
    axes = sorted({axis % rank for axis in named or range(rank)})
    count = math.prod(source.shape[axis] for axis in axes)
    last = range(rank - len(axes), rank)
    rows = call.builder.move(source, lambda a: np.moveaxis(a, axes, last).reshape(-1, count))
    sizes = enumerate(source.shape)
    shape = tuple(1 if axis in axes else size for axis, size in sizes if keep or axis not in axes)
    return replace(of_rows(call.builder, rows), shape=shape)


def batch_normalization(call: Call) -> Value:
    call.take("momentum")
    call.refuse_training(call.take("training_mode") or call.output_count > 1)
    if not call.take("spatial", 1):
        raise UnsupportedError("it is not spatial")
    builder, source = call.builder, call.variable()
    gain, bias, mean, variance = (
        Constant(_by_channel(call.exact(position), source)) for position in range(1, 5)
    )
    spread = variance.array.astype(np.float64) + call.take("epsilon", float(np.float32(1e-5)))
    if not (spread > 0).all():
        raise UnsupportedError("a variance is not positive")
    factor = times(builder, gain, Constant(np.sqrt(spread), 2).inverted())
    centred = minus(builder, source, mean)
    return plus(builder, times(builder, centred, factor), bias)


OPERATORS: dict[str, Rule] = {
    "AveragePool": average_pool,
    "BatchNormalization": batch_normalization,
    "Conv": convolution,
    "Gemm": gemm,
    "GlobalAveragePool": partial(average_pool, whole=True),
    "GlobalMaxPool": partial(max_pool, whole=True),
    "MatMul": lambda call: _matrix_product(call.builder, call.value(0), call.value(1)),
    "MaxPool": max_pool,
    "ReduceMax": partial(reduce, _greatest_last),
    "ReduceMean": partial(reduce, _mean_last),
    "ReduceMin": partial(reduce, _least_last),
    "ReduceSum": partial(reduce, Builder.sum_last),
}
