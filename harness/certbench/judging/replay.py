"""Runs witnesses through onnxruntime, and checks them against the question as written."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from certbench.errors import InputError
from certbench.network.runtime import Runtime, evaluate, split_flat
from certbench.problem.arrays import Floats
from certbench.problem.row import LARGEST, Replay, Witness, positive_excess
from certbench.problem.task import Question


def replay(runtimes: Mapping[str, Runtime], question: Question, witness: Floats) -> Replay:
    """Check a witness: its inputs before any cast, and the outputs that onnxruntime gives."""
    witness = np.asarray(witness, dtype=np.float64).ravel()
    if witness.size != (size := question.witness_size):
        return Replay(False, f"the witness has {witness.size} values, not {size}")
    if not np.isfinite(witness).all():
        return Replay(False, "the witness is not finite")
    if obstacle := question.obstacle(witness):
        return Replay(False, obstacle)
    inputs = question.network_input(witness)
    if misfit := _misfit(runtimes, inputs):
        return Replay(False, misfit)
    try:
        outputs = evaluate(runtimes, inputs)
    except InputError as error:
        # If the network runs elsewhere, the fault is the witness's, such as an index out of range.
        checked = _runs(runtimes, np.zeros(inputs.size))
        return Replay(False, f"the witness cannot be replayed: {error}", checked=checked)
    if not np.isfinite(outputs).all():
        return Replay(False, "the network's output on the witness is not finite")
    return question.judge(witness, outputs)


def violates(runtimes: Mapping[str, Runtime], question: Question, point: Floats) -> bool:
    """As `replay`, for a finite point of the right size, but without measuring a miss."""
    inputs = question.network_input(point)
    if _misfit(runtimes, inputs):
        return False
    try:
        outputs = evaluate(runtimes, inputs)
    except InputError:
        return False
    return bool(np.isfinite(outputs).all()) and question.is_violation(point, outputs)


def _runs(runtimes: Mapping[str, Runtime], inputs: Floats) -> bool:
    try:
        evaluate(runtimes, inputs)
    except InputError:
        return False
    return True


def _misfit(runtimes: Mapping[str, Runtime], inputs: Floats) -> str:
    """A cast to integers would run another point than the one that is checked."""
    ports = [port for runtime in runtimes.values() for port in runtime.network.inputs]
    if not any(port.is_whole for port in ports):
        return ""
    for port, values in zip(ports, split_flat(inputs, (port.size for port in ports)), strict=True):
        if port.is_whole:
            least, greatest = port.limits
            for wrong in values[values.round().clip(least, greatest) != values][:1]:
                return f"the witness gives {wrong} to {port.name!r}, which is {port.element_type}"
    return ""


def measure(
    runtimes: Mapping[str, Runtime], question: Question, witness: Witness, exact: Replay
) -> Replay:
    """Add what competitions' rules ask about a witness that ran: stated outputs, and casting."""
    claimed = witness.outputs if witness.claimed is None else witness.claimed
    ports = [port for runtime in runtimes.values() for port in runtime.network.inputs]
    measured = replace(exact, cast_excess=question.cast_excess(witness, ports))
    if claimed.size != witness.outputs.size or not np.isfinite(claimed).all():
        return measured
    stated = exact if witness.claimed is None else question.judge(witness.inputs, claimed)
    with np.errstate(over="ignore"):
        error = float(np.abs(claimed - witness.outputs).max(initial=0.0))
    return replace(
        measured,
        claimed_excess=0.0 if stated.valid else positive_excess(stated.excess or 0.0),
        output_error=min(error, LARGEST),
        output_scale=float(np.abs(claimed).max(initial=0.0)),
    )
