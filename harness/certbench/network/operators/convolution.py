"""Convolutions and their transposes, of any rank, written with the two-dimensional primitive."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
from certbench.network.operators.arithmetic import plus
from certbench.network.operators.call import Call, Rule
from certbench.network.operators.composing import moved
from certbench.network.operators.windows import Axis, read_axes, window_cells
from certbench.network.primitives import Array, Convolution

HEADING = "Layers"


def convolve(
    builder: Builder,
    source: Variable,
    axes: Sequence[Axis],
    weight: Value,
    bias: Value,
    groups: int,
) -> Variable:
    """The source is images × channels × one size for each axis. The bias is a vector, or zero."""
    images, channels = source.shape[0], weight.shape[0]
    shape = (images, channels, *(axis.count for axis in axes))
    bias = builder.rearrange([bias], lambda array: array.reshape(-1, *[1] * len(axes)))
    if isinstance(weight, Variable) or isinstance(bias, Variable):
        cells = builder.move(
            window_cells(builder, source, axes),
            lambda array: array.swapaxes(2, 3).reshape(images, groups, -1, array.shape[2]),
        )
        filters = builder.as_variable(weight)
        filters = replace(filters, shape=(groups, channels // groups, cells.shape[2]))
        product = builder.matrix_product(filters, cells)
        return builder.as_variable(plus(builder, replace(product, shape=shape), bias))

    # The primitive takes one image of two dimensions. Along any axes before those, the cells of
    # a window become channels. Then each image, and each such window, is a group of its own.
    outer, (rows, columns) = axes[:-2], [Axis(1, 1, 1, 1, 0, 0, 1), *axes][-2:]
    source = replace(source, shape=(*source.shape[: 2 + len(outer)], rows.size, columns.size))
    source = builder.move(window_cells(builder, source, outer), lambda a: a.swapaxes(1, 2))
    if rows.before != rows.after or columns.before != columns.after:
        widths = [(0, 0)] * 4 + [(axis.before, axis.after) for axis in (rows, columns)]
        source = builder.move(source, lambda a, zero: np.pad(a, widths, constant_values=zero), ZERO)
        rows, columns = (replace(axis, before=0, after=0) for axis in (rows, columns))
    windows, size = source.shape[1], (rows.count, columns.count)
    copies, kernels = (
        images * windows,
        weight.array.reshape(channels, -1, rows.kernel, columns.kernel),
    )
    bias = Constant(bias.array.reshape(-1, 1, 1), bias.roundings)
    operation = Convolution(
        *bias_fields(bias, (copies, channels, *size), weight.roundings),
        weight=as_floats(np.tile(kernels, (copies, 1, 1, 1))),
        input_shape=(copies * groups * kernels.shape[1], source.shape[4], source.shape[5]),
        output_shape=(copies * channels, *size),
        stride=(rows.stride, columns.stride),
        padding=(rows.before, columns.before),
        dilation=(rows.dilation, columns.dilation),
        groups=copies * groups,
    )
    result = builder.add(operation, [source], (images, windows, channels, *size))
    return builder.move(result, lambda array: array.swapaxes(1, 2).reshape(shape))


def _read_kernel(call: Call) -> tuple[int, ...]:
    kernel = call.value(1).shape[2:]
    if tuple(call.take("kernel_shape", kernel)) != kernel:
        raise UnsupportedError("its kernel_shape is not that of its weights")
    return kernel


def convolution(call: Call) -> Value:
    source, bias = call.variable(), call.value(2) if call.has(2) else ZERO
    axes = read_axes(call, source.shape[2:], _read_kernel(call))
    return convolve(call.builder, source, axes, call.value(1), bias, call.take("group", 1))


def _transposed_axes(call: Call) -> list[Axis]:
    """The axes of the convolution whose transpose it is, so that `size` is that of its result."""
    counts, kernel = call.value(0).shape[2:], _read_kernel(call)
    rank, automatic = len(counts), call.take("auto_pad", "NOTSET")
    strides, dilations = call.take("strides", [1] * rank), call.take("dilations", [1] * rank)
    pads, extras = call.take("pads", [0] * 2 * rank), call.take("output_padding", [0] * rank)
    stated = call.take("output_shape", [])[-rank:]
    axes = []
    for axis, (count, cells, stride) in enumerate(zip(counts, kernel, strides, strict=True)):
        whole = (count - 1) * stride + (cells - 1) * dilations[axis] + 1 + extras[axis]
        before, size = pads[axis], whole - pads[axis] - pads[rank + axis]
        if stated or automatic.startswith("SAME"):
            size = stated[axis] if stated else count * stride
            if size > whole and not stated:  # onnxruntime gives a smaller result than the standard
                raise UnsupportedError("auto_pad is ambiguous with its stride or dilation")
            before = (max(whole - size, 0) + (automatic != "SAME_UPPER")) // 2
        axes.append(
            Axis(size, cells, stride, dilations[axis], before, whole - size - before, count)
        )
    return axes


def transposed_convolution(call: Call) -> Value:
    """A sub-pixel convolution (Shi et al., 2016), which multiplies by no inserted zeros.

    Along an axis, input i and kernel cell j add to position i·stride + j·dilation. Write that as
    q·stride + r. For each phase r, only the cells with j·dilation = t·stride + r take part, and
    they meet the input q − t. So each phase is a plain convolution, with channels of its own.
    """
    builder, source, groups = call.builder, call.variable(), call.take("group", 1)
    weight, axes = call.value(1), _transposed_axes(call)
    channels, strides = groups * weight.shape[1], [axis.stride for axis in axes]
    plain, taps, phases, places = [], [], [], []
    for axis in axes:
        dilation = axis.dilation if axis.stride == 1 else 1
        reach, phase = np.divmod(np.arange(axis.kernel) * axis.dilation, axis.stride)
        span = int(reach[-1])
        cells = np.full((axis.stride, span // dilation + 1), -1)  # phases × taps: j, if any
        cells[phase, (span - reach) // dilation] = np.arange(axis.kernel)
        place, phase = np.divmod(np.arange(axis.size) + axis.before, axis.stride)
        # A padding of `span` gives every q. Those that are cropped at both ends are left out.
        skipped = int(min(place[0], axis.count + span - 1 - place[-1], span))
        padding, count = span - skipped, axis.count + span - 2 * skipped
        plain.append(Axis(axis.count, cells.shape[1], 1, dilation, padding, padding, count))
        taps.append(cells)
        phases.append(phase)
        places.append(place - skipped)

    def by_phase(array: Array, zero: Array) -> Array:
        """(groups × outputs × phases) × inputs × taps, from (groups × inputs) × outputs × cells."""
        array = array.reshape(groups, -1, *array.shape[1:]).swapaxes(1, 2)
        array = array.reshape(channels, *array.shape[2:])
        array = np.pad(array, [(0, 0)] * 2 + [(0, 1)] * len(axes), constant_values=zero)  # at −1
        for done, cells in enumerate(taps):
            array = np.moveaxis(array.take(cells, 2 + 2 * done), 2 + 2 * done, 1 + done)
        return array.reshape(-1, *array.shape[1 + len(axes) :])

    def interleaved(array: Array) -> Array:
        array = array.reshape(len(array), channels, *strides, *array.shape[2:])
        index: Any = (..., *np.ix_(*phases), *np.ix_(*places))
        return np.asarray(array[index])

    bias = moved(call, call.value(2), lambda a: a.repeat(np.prod(strides))) if call.has(2) else ZERO
    kernels = builder.rearrange([weight, ZERO], by_phase)
    return builder.move(convolve(builder, source, plain, kernels, bias, groups), interleaved)


OPERATORS: dict[str, Rule] = {"Conv": convolution, "ConvTranspose": transposed_convolution}
