"""Runs witnesses through onnxruntime, and checks them against the question as written."""

import math
import sys
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np

from certbench.network.runtime import Runtime, evaluate, split_flat
from certbench.problem.arrays import Floats
from certbench.problem.ball import Ball
from certbench.problem.formula import And, Formula, Inequality, InputBounds, Property
from certbench.problem.geometric import Geometric
from certbench.problem.radius import Radius
from certbench.problem.row import Replay, Witness
from certbench.problem.task import Labelled, Question

_LARGEST = sys.float_info.max


def network_input(question: Question, witness: Floats) -> Floats:
    if isinstance(question, Property):
        return witness
    perturbed = question.render(witness) if isinstance(question, Geometric) else witness
    return question.sample.network_input(perturbed)


def replay(runtimes: Mapping[str, Runtime], question: Question, witness: Floats) -> Replay:
    """Check a witness: its inputs before any cast, and the outputs that onnxruntime gives."""
    witness = np.asarray(witness, dtype=np.float64).ravel()
    size = question.input_size if isinstance(question, Property) else question.box()[0].size
    if witness.size != size:
        return Replay(False, f"the witness has {witness.size} values, not {size}")
    if not np.isfinite(witness).all():
        return Replay(False, "the witness is not finite")
    # Outside its range a transformation may have no inverse, and so no image to run.
    if isinstance(question, Geometric) and (outside := _outside_box(question, witness)) > 0:
        return Replay(False, f"the witness lies {outside:.3g} outside the transform's range")
    outputs = evaluate(runtimes, network_input(question, witness))
    if not np.isfinite(outputs).all():
        return Replay(False, "the network's output on the witness is not finite")
    return judged(question, witness, outputs)


def violates(runtimes: Mapping[str, Runtime], question: Question, point: Floats) -> bool:
    """As `replay`, for a finite point of the right size, but without measuring a miss."""
    outputs = evaluate(runtimes, network_input(question, point))
    if not np.isfinite(outputs).all():
        return False
    if isinstance(question, Property):
        return question.formula.holds(np.concatenate([point, outputs]))
    return judged(question, point, outputs).valid


def measure(
    runtimes: Mapping[str, Runtime], question: Question, witness: Witness, exact: Replay
) -> Replay:
    """Add what competitions' rules ask about a witness that ran: stated outputs, and casting."""
    claimed = witness.outputs if witness.claimed is None else witness.claimed
    measured = replace(exact, cast_excess=_cast_excess(runtimes, question, witness))
    if claimed.size != witness.outputs.size or not np.isfinite(claimed).all():
        return measured
    stated = exact if witness.claimed is None else judged(question, witness.inputs, claimed)
    with np.errstate(over="ignore"):
        error = float(np.abs(claimed - witness.outputs).max(initial=0.0))
    return replace(
        measured,
        claimed_excess=0.0 if stated.valid else _positive(stated.excess or 0.0),
        output_error=min(error, _LARGEST),
        output_scale=float(np.abs(claimed).max(initial=0.0)),
    )


def _cast_excess(
    runtimes: Mapping[str, Runtime], question: Question, witness: Witness
) -> float | None:
    if not isinstance(question, Property):
        # Its constraints are on the sample, which is cast only after it has been normalised.
        if question.sample.margin(witness.outputs) > 0:
            return None
        return _replay_labelled(question, witness.inputs, witness.outputs).input_excess
    ports = [port for runtime in runtimes.values() for port in runtime.network.inputs]
    parts = zip(ports, split_flat(witness.inputs, (port.size for port in ports)), strict=True)
    with np.errstate(over="ignore", invalid="ignore"):
        cast = [part.astype(port.element_type) for port, part in parts]
    values = np.concatenate([*cast, witness.outputs], dtype=np.float64)
    if not np.isfinite(values).all():
        return None
    if question.formula.holds(values):
        return 0.0
    excess = _excess(question.formula, values, question.input_size, enforce_rest=True)
    return _positive(excess) if excess < _LARGEST else None


def _positive(excess: float) -> float:
    """A strict inequality fails at its limit, so a tolerance of zero must not admit that."""
    return min(max(excess, math.ulp(0.0)), _LARGEST)


def judged(question: Question, inputs: Floats, outputs: Floats) -> Replay:
    """Whether a witness shows a violation, if these are the outputs."""
    if isinstance(question, Property):
        return _replay_property(question, np.concatenate([inputs, outputs]))
    return _replay_labelled(question, inputs, outputs)


def _replay_property(question: Property, values: Floats) -> Replay:
    if question.formula.holds(values):
        return Replay(True, input_excess=0.0, excess=0.0)
    input_excess = _excess(question.formula, values, question.input_size)
    return _refusal(input_excess, _excess(question.formula, values, values.size))


def _replay_labelled(question: Labelled, witness: Floats, scores: Floats) -> Replay:
    margin = question.sample.margin(scores)
    outside = _outside_box(question, witness)
    if question.contains(witness) if isinstance(question, Ball) else outside <= 0:
        if margin > 0:
            return _refusal(0.0, margin)
        found = min(question.distance(witness), _LARGEST) if isinstance(question, Radius) else None
        return Replay(True, input_excess=0.0, excess=0.0, distance=found)
    if isinstance(question, Ball) and question.norm == "l2":
        distance = float(np.linalg.norm(witness - question.sample.values.ravel()))
        outside = max(outside, distance - question.epsilon)
    return _refusal(outside, max(outside, margin))


def _outside_box(question: Labelled, witness: Floats) -> float:
    lower, upper = question.box()
    return float(np.maximum(lower - witness, witness - upper).max())


def _refusal(input_excess: float, excess: float) -> Replay:
    reason = (
        f"the witness lies {input_excess:.3g} outside the input region"
        if input_excess > 0
        else f"the witness misses the violation by {excess:.3g}"
    )
    return Replay(False, reason, input_excess, excess)


def _excess(formula: Formula, values: Floats, count: int, enforce_rest: bool = False) -> float:
    """The least tolerance that satisfies the constraints on the first `count` variables.

    The other constraints are ignored, or with `enforce_rest` must hold as they are.
    """
    if isinstance(formula, InputBounds):
        chosen = values[formula.variables]
        return float(np.maximum(formula.lower - chosen, chosen - formula.upper).max(initial=0.0))
    if isinstance(formula, Inequality):
        if any(max(monomial) >= count for monomial, _ in formula.terms):
            return _LARGEST if enforce_rest and not formula.holds(values) else 0.0
        return float(min(max(formula.excess(values), Fraction(0)), Fraction(_LARGEST)))
    parts = [_excess(part, values, count, enforce_rest) for part in formula.parts]
    return max(parts, default=0.0) if isinstance(formula, And) else min(parts, default=_LARGEST)
