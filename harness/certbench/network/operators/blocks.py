"""Operators that trade channels for positions in an image, or keep a triangle of a matrix."""

import numpy as np

from certbench.network.builder import Constant, Value
from certbench.network.operators.call import Call, Rule
from certbench.network.operators.composing import moved, picked, result_dtype
from certbench.network.primitives import Array

HEADING = "Movement"


def depth_to_space(call: Call) -> Value:
    side, (images, _, height, width) = call.take("blocksize"), call.value(0).shape
    if call.take("mode", "DCR") == "DCR":
        depth, order = (side, side, -1), (0, 3, 4, 1, 5, 2)
    else:
        depth, order = (-1, side, side), (0, 1, 4, 2, 5, 3)

    def spread(array: Array) -> Array:
        array = array.reshape(images, *depth, height, width).transpose(order)
        return array.reshape(images, -1, height * side, width * side)

    return moved(call, call.value(0), spread)


def space_to_depth(call: Call) -> Value:
    side, (images, channels, height, width) = call.take("blocksize"), call.value(0).shape
    order = (0, 3, 5, 1, 2, 4) if call.take("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)

    def stacked(array: Array) -> Array:
        array = array.reshape(images, channels, height // side, side, width // side, side)
        return array.transpose(order).reshape(images, -1, height // side, width // side)

    return moved(call, call.value(0), stacked)


def triangle(call: Call) -> Value:
    rows, columns = call.value(0).shape[-2:]
    offsets, diagonal = np.arange(columns) - np.arange(rows)[:, None], call.option(1, "k", 0)
    kept = offsets >= diagonal if call.take("upper", 1) else offsets <= diagonal
    return picked(call, kept, call.value(0), Constant(np.zeros((), result_dtype(call))))


OPERATORS: dict[str, Rule] = {
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": space_to_depth,
    "Trilu": triangle,
}
