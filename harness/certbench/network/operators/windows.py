"""Where the windows of a convolution or a pooling lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from certbench.errors import UnsupportedError
from certbench.network.builder import ZERO, Builder, Variable
from certbench.network.operators.call import Call
from certbench.network.primitives import Array
from certbench.problem.arrays import Indices


@dataclass(frozen=True)
class Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int  # padding
    after: int
    count: int  # of windows

    @property
    def overhangs(self) -> bool:
        """Whether the last window passes the padding, as with ceil_mode."""
        return bool(self.cells().max() >= self.size + self.after)

    def cells(self) -> Indices:
        """Windows × kernel: the position of each cell, which may lie in the padding or beyond."""
        starts = np.arange(self.count) * self.stride - self.before
        return starts[:, None] + np.arange(self.kernel) * self.dilation


def read_axes(call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    rank = len(sizes)
    strides, dilations = call.take("strides", [1] * rank), call.take("dilations", [1] * rank)
    pads, automatic = call.take("pads", [0] * 2 * rank), call.take("auto_pad", "NOTSET")
    ceil_mode = call.take("ceil_mode", 0)
    if automatic != "NOTSET" and (any(pads) or ceil_mode):
        raise UnsupportedError("it has auto_pad as well as pads or ceil_mode")
    axes = []
    for size, cells, stride, dilation, before, after in zip(
        sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True
    ):
        span = (cells - 1) * dilation + 1
        if automatic in ("SAME_UPPER", "SAME_LOWER"):
            total = (math.ceil(size / stride) - 1) * stride + span - size
            # Here onnxruntime departs from the standard, so the network has no one meaning.
            if total < -1 or (dilation > 1 and cells > 1):
                raise UnsupportedError("auto_pad is ambiguous with its stride or dilation")
            total = max(total, 0)
            before = total // 2 if automatic == "SAME_UPPER" else total - total // 2
            after = total - before
        room = size + before + after - span
        if room < 0 or min(before, after) < 0:
            raise UnsupportedError("its window does not fit its input")
        count = room // stride + 1
        # The extra window of ceil_mode may not start in the padding at the end.
        if ceil_mode and room % stride and count * stride < size + before:
            count += 1
        axes.append(Axis(size, cells, stride, dilation, before, after, count))
    return axes


def window_positions(axes: Sequence[Axis]) -> Indices:
    """Windows × cells: flat positions in one channel, and −1 for a cell outside it."""
    positions = np.zeros((1, 1), np.int64)
    for axis in axes:
        old, new = positions[:, None, :, None], axis.cells()[None, :, None, :]
        inside = (old >= 0) & (new >= 0) & (new < axis.size)
        joined = np.where(inside, old * axis.size + new, -1)
        positions = joined.reshape(len(positions) * axis.count, -1)
    return positions


def window_cells(builder: Builder, source: Variable, axes: Sequence[Axis]) -> Variable:
    """Images × channels × windows × cells × any sizes after these axes. Padding is zero."""
    positions, rest = window_positions(axes), source.shape[2 + len(axes) :]
    outside = (positions < 0).reshape(*positions.shape, *[1] * len(rest))

    def cells(array: Array, zero: Array) -> Array:
        return np.where(outside, zero, array.reshape(*source.shape[:2], -1, *rest)[:, :, positions])

    return (
        builder.move(source, cells, ZERO)
        if axes
        else replace(source, shape=(*source.shape[:2], 1, 1, *rest))
    )


def padded_counts(axes: Sequence[Axis]) -> Indices:
    """For each window, how many of its cells lie in the input or its padding."""
    counts = np.ones(1, np.int64)
    for axis in axes:
        counts = np.outer(counts, (axis.cells() < axis.size + axis.after).sum(1)).ravel()
    return counts
