"""Tells a violation that is the network's own from one that only the runtime's rounding makes."""

from collections.abc import Callable, Mapping

import numpy as np

from certbench.judging.probing import network_work
from certbench.judging.widening import NOISE, WideRuntime
from certbench.network.runtime import Runtime, evaluate, split_flat
from certbench.problem.row import Witness
from certbench.problem.task import Question

# A second run of a network this large takes a noticeable part of a job. It is spared where the
# violation is deeper than this share of the largest output, which is 10⁴ float32 roundings of it.
_LARGE_WORK, _DEEP = 2**22, 2**-10


def is_rounding_only(
    runtimes: Mapping[str, Runtime],
    widen: Callable[[Runtime], WideRuntime],
    question: Question,
    witness: Witness,
) -> bool:
    """Whether a valid witness is none in float64. In doubt it is not, so no fault is excused."""
    scale = float(np.abs(witness.outputs).max(initial=0.0))
    is_large = sum(network_work(one.network) for one in runtimes.values()) > _LARGE_WORK
    if is_large and question.depth(witness) > _DEEP * scale:
        return False
    inputs = question.network_input(witness.inputs)
    try:
        wide = {name: widen(runtime) for name, runtime in runtimes.items()}
        outputs = evaluate(wide, inputs)
        if not np.isfinite(outputs).all():
            return False
        precise = question.judge(witness.inputs, outputs)
        if precise.valid:
            return False
        # The point that onnxruntime ran may itself be a real violation.
        cast = witness.inputs.astype(np.float32).astype(np.float64)
        if question.judge(cast, evaluate(wide, question.network_input(cast))).valid:
            return False
        is_ordered = any(one.saturates for one in wide.values())
        if is_ordered and len(wide) > 1:  # no order was kept between the networks
            return False
        if not is_ordered and 0 < (precise.excess or 0) <= NOISE * scale:
            return False
        parts = split_flat(inputs, (one.network.input_size for one in wide.values()))
        return all(map(WideRuntime.is_faithful, wide.values(), parts))
    except Exception:  # the errors of onnx's evaluator share no narrower base
        return False
