"""Operators that make constants, or move values without changing them."""

import math
from collections.abc import Callable

import numpy as np
import onnx

from certbench.sdk import UnsupportedError
from certbench_verifiers.network.builder import Array, Constant, Value, Variable
from certbench_verifiers.network.operators.call import Call, Rule


def _moved(call: Call, function: Callable[[Array], Array]) -> Value:
    return call.builder.rearrange([call.value(0)], function)


def constant(call: Call) -> Value:
    for name, dtype in [("value_float", np.float32), ("value_int", np.int64)]:
        for spelling in (name, name + "s"):
            if spelling in call.attributes:
                return Constant(np.array(call.take(spelling), dtype))
    if "value" not in call.attributes:
        raise UnsupportedError("it is not a dense numeric tensor")
    return Constant(onnx.numpy_helper.to_array(call.take("value")))


def constant_of_shape(call: Call) -> Value:
    fill = call.take("value")
    value = np.float32(0) if fill is None else onnx.numpy_helper.to_array(fill).ravel()[0]
    return Constant(np.full(call.exact(0).tolist(), value))


def shape(call: Call) -> Value:
    return Constant(np.array(call.value(0).shape[call.take("start") : call.take("end")], np.int64))


def cast(call: Call) -> Value:
    target = onnx.helper.tensor_dtype_to_np_dtype(call.take("to"))
    call.take("saturate")  # concerns 8-bit floats only
    value = call.value(0)
    if isinstance(value, Variable):
        if target not in (np.float32, np.float64):
            raise UnsupportedError(f"it converts values to {target}")
        return value  # both types stand for the reals
    if value.roundings and target in (np.float32, np.float64):
        return value
    return Constant(call.exact(0).astype(target))


def dropout(call: Call) -> Value:
    for name in ("ratio", "seed"):
        call.take(name)
    if call.option(2, "training_mode", False) or not call.take("is_test", call.opset >= 7):
        raise UnsupportedError("it is in training mode")
    return call.value(0)


def flatten(call: Call) -> Value:
    rows = math.prod(call.value(0).shape[: call.take("axis", 1)])
    return _moved(call, lambda array: array.reshape(rows, -1))


def reshape(call: Call) -> Value:
    old, new = call.value(0).shape, call.option(1, "shape")
    if not call.take("allowzero", 0):
        new = [size or old[axis] for axis, size in enumerate(new)]
    return _moved(call, lambda array: array.reshape(new))


def squeeze(call: Call) -> Value:
    axes = call.option(1, "axes")
    return _moved(call, lambda array: array.squeeze(tuple(np.ravel(axes)) if axes else None))


def unsqueeze(call: Call) -> Value:
    axes = tuple(np.ravel(call.option(1, "axes")))
    return _moved(call, lambda array: np.expand_dims(array, axes))


def transpose(call: Call) -> Value:
    order = call.take("perm")
    return _moved(call, lambda array: array.transpose(order))


def expand(call: Call) -> Value:
    wide = np.broadcast_shapes(call.value(0).shape, tuple(call.exact(1)))
    return _moved(call, lambda array: np.broadcast_to(array, wide))


def gather(call: Call) -> Value:
    indices, axis = call.exact(1), call.take("axis", 0)
    return _moved(call, lambda array: array.take(indices, axis))


def concat(call: Call) -> Value:
    axis = call.take("axis", 1)
    operands = [call.value(position) for position in range(len(call.inputs))]
    return call.builder.rearrange(operands, lambda *arrays: np.concatenate(arrays, axis))


def slice_(call: Call) -> Value:
    sizes = call.value(0).shape
    starts, ends = call.option(1, "starts"), call.option(2, "ends")
    axes = call.option(3, "axes", range(len(starts)))
    steps = call.option(4, "steps", [1] * len(starts))
    cuts = [slice(None)] * len(sizes)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # ONNX clamps a start before the axis to its first element, also when walking backwards.
        cuts[axis] = slice(max(start, -sizes[axis]), end, step)
    return _moved(call, lambda array: array[tuple(cuts)])


def pad(call: Call) -> Value:
    value = call.value(0)
    amounts, mode = call.option(1, "pads"), call.take("mode", b"constant").decode()
    fill = Constant(np.array(call.option(2, "value", 0)).reshape(()))
    widths = np.zeros((len(value.shape), 2), int)
    widths[list(call.option(3, "axes", range(len(widths))))] = np.reshape(amounts, (2, -1)).T
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise UnsupportedError(f"it has the mode {mode}")
    if mode != "constant" and widths.min() < 0:
        raise UnsupportedError(f"it crops in the mode {mode}")

    def padded(array: Array, filler: Array) -> Array:
        options = {"constant_values": filler} if mode == "constant" else {}
        wide: Array = np.pad(array, widths.clip(min=0), mode, **options)
        return wide[tuple(slice(-start, end or None) for start, end in widths.clip(max=0))]

    return call.builder.rearrange([value, fill], padded)


OPERATORS: dict[str, Rule] = {
    "Cast": cast,
    "Concat": concat,
    "Constant": constant,
    "ConstantOfShape": constant_of_shape,
    "Dropout": dropout,
    "Expand": expand,
    "Flatten": flatten,
    "Gather": gather,
    "Identity": lambda call: call.value(0),
    "Pad": pad,
    "Reshape": reshape,
    "Shape": shape,
    "Slice": slice_,
    "Squeeze": squeeze,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
