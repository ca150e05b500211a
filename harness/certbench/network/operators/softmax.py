"""Softmax, as exp(y) / Σ exp(y), where y is a row of scores less any one number.

Less their maximum, nothing overflows. But where the scores move little, it is far tighter to take
off their mean, weighted by the typical result: the sum is then constant to first order, and so
only the exponentials' own curvature is lost. Either way some y is at least 0, so the sum is at
least 1.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import onnx

from certbench.errors import UnsupportedError
from certbench.network import functions
from certbench.network.builder import Builder, Constant, Value, Variable
from certbench.network.masks import unmasked
from certbench.network.operators.activations import runtime_type
from certbench.network.operators.call import Call, Rule
from certbench.network.primitives import Array, Maximum

HEADING = "Transformers"

_NARROW = 4.0  # the most that scores move between samples, for their mean to be the better choice
_WEIGHT_STEP = 2.0**-20  # multiples of this add up to 1 exactly, in float32 too
# The runtime also rounds each score less the maximum, which until exp underflows costs up to 88
# roundings. So its exp is allowed this many times the usual error.
_EXP_ALLOWANCES = 9
_LEAST_SUM, _MOST = 1 - 2.0**-10, 1 + 2.0**-10  # past 1 by more than those allowances


def softmax(
    builder: Builder,
    scores: Variable,
    element_type: int = onnx.TensorProto.FLOAT,
    is_kept: Array | None = None,
) -> Variable:
    """Along the last axis. What is not kept gives 0, and counts for nothing."""
    is_kept = np.broadcast_to(True if is_kept is None else is_kept, scores.shape)
    _, powers, total = _spelt_out(builder, scores, element_type, is_kept)
    # Its allowance is for the runtime's division, by which a result can be rounded up to 1.
    inverse = replace(functions.RECIPROCAL, runtime_error=functions.RELATIVE)
    return builder.scale_rows(powers, builder.activate(inverse.as_run(element_type), total), _MOST)


def _spelt_out(
    builder: Builder, scores: Variable, element_type: int, is_kept: Array
) -> tuple[Variable, Variable, Variable]:
    """y, exp(y), and its sums."""
    masked = partial(builder.masked, is_kept=is_kept)
    if (weights := _typical_result(builder, scores, is_kept)) is None:
        places = np.arange(scores.size).reshape(scores.shape)
        first = np.take_along_axis(places, is_kept.argmax(-1, keepdims=True), -1)
        windows = np.where(is_kept, places, first).reshape(-1, scores.shape[-1])
        top = builder.add(Maximum(windows), [scores], first.shape)
        shifted = masked(builder.sum(scores, top, subtract=True))
        shifted = builder.activate(functions.clip(-math.inf, 0.0), shifted)  # as it is already
    else:
        mean = builder.sum_last(builder.scale(scores, Constant(weights)), keep=True)
        shifted = masked(builder.sum(scores, mean, subtract=True))
    exp = functions.EXP.as_run(element_type)
    exp = replace(exp, runtime_unit=_EXP_ALLOWANCES * exp.runtime_unit, runtime_largest=math.inf)
    powers = masked(builder.activate(exp, shifted))
    floor = functions.clip(_LEAST_SUM if weights is None else 0.5, math.inf)
    return shifted, powers, builder.activate(floor, builder.sum_last(powers, keep=True))


@np.errstate(all="ignore")
def _typical_result(builder: Builder, scores: Variable, is_kept: Array) -> Array | None:
    """Weights that add up to 1 in each row. None unless the scores are known to move little."""
    if (samples := builder.sampled(scores)) is None:
        return None
    typical = np.where(is_kept, samples[0], -np.inf)
    weights = np.exp(typical - typical.max(-1, keepdims=True))
    weights = np.floor(weights / weights.sum(-1, keepdims=True) / _WEIGHT_STEP) * _WEIGHT_STEP
    is_top = np.arange(scores.shape[-1]) == typical.argmax(-1, keepdims=True)
    weights += is_top * (1 - weights.sum(-1, keepdims=True))
    moves = samples - samples[0]
    moves -= (moves * weights).sum(-1, keepdims=True)
    return weights if np.abs(moves).max() <= _NARROW else None  # which a NaN fails too


def along_axis(of_rows: Callable[[Call, Variable], Variable], call: Call) -> Value:
    """Before opset 13 a row spans every axis from the given one on."""
    source, move = call.variable(), call.builder.move
    if call.opset < 13:
        length = math.prod(source.shape[call.take("axis", 1) :])
        rows = replace(source, shape=(source.size // length, length))
        return replace(of_rows(call, rows), shape=source.shape)
    swap = partial(np.swapaxes, axis1=call.take("axis", -1), axis2=-1)
    return move(of_rows(call, move(source, swap)), swap)


def _softmax(call: Call, scores: Variable) -> Variable:
    scores, is_kept = unmasked(call.builder, scores)
    if not is_kept.any(-1).all():
        raise UnsupportedError("all scores of a row are masked")
    return softmax(call.builder, scores, runtime_type(call), is_kept)


def _log_softmax(call: Call, scores: Variable) -> Variable:
    builder, everything = call.builder, np.ones(scores.shape, bool)
    shifted, _, total = _spelt_out(builder, scores, runtime_type(call), everything)
    logarithm = builder.activate(functions.LOG.as_run(runtime_type(call)), total)
    # The logarithm's allowance is shared, so each result needs its own for two of them to tie.
    rounding = functions.blur(functions.Error(relative=1, absolute=1)).as_run(runtime_type(call))
    return builder.activate(rounding, builder.sum(shifted, logarithm, subtract=True))


OPERATORS: dict[str, Rule] = {
    "LogSoftmax": partial(along_axis, _log_softmax),
    "Softmax": partial(along_axis, _softmax),
}
