"""QPRel's constraints, without and with bounds on the neurons. Proofs rest on it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from certbench.sdk import Floats, Indices
from certbench_verifiers.programs.layers import chords
from certbench_verifiers.programs.quadratic.program import Objective, QuadraticProgram


@dataclass(frozen=True, eq=False)
class Constraints:
    """What holds of every input within `reach`, whichever the rival."""

    objective: Objective
    reach: float
    bounds: tuple[Floats, Floats] | None  # on z

    def program(self, rival: int) -> QuadraticProgram:
        shared, objective = self._shared, self.objective
        lead = objective.z.stop + rival
        rows = shared.rows.copy()
        rows.indices[-1] = lead
        # Where the graph's lead is at most zero, that of `Layers` is at most the drift.
        limits = np.append(shared.limits[:-1], self._drift[rival])
        unit = abs(objective.lift(objective.start)[lead]) + 1e-12
        return replace(shared, rows=rows, limits=limits, units=np.append(shared.units[:-1], unit))

    @cached_property
    def _box(self) -> tuple[Floats, Floats]:
        lower, upper = self.objective.question.ball(self.reach).box()
        return np.nextafter(lower, -np.inf), np.nextafter(upper, np.inf)

    @cached_property
    def _drift(self) -> Floats:
        return self.objective.layers.drift(np.maximum(*map(abs, self._box)))[1]

    @cached_property
    def _shared(self) -> QuadraticProgram:
        """The program, with its last row still to be pointed at a rival."""
        objective, reach, question = self.objective, self.reach, self.objective.question
        x, t = np.arange(objective.layers.inputs), np.array([objective.size - 1])
        h, z = np.r_[objective.h], np.r_[objective.z]
        centre, is_linf = objective.centre[x], question.norm == "linf"
        width = np.sqrt(objective.squares[0] / objective.multipliers) * reach
        if is_linf:
            width = width * np.sqrt(len(x))
        floor, ceiling = np.full(objective.size, -np.inf), np.full(objective.size, np.inf)
        if self.bounds is None:
            on = off = np.zeros(len(h), bool)
            is_bounded, slope, offset = on, np.zeros(len(h)), np.zeros(len(h))
            if question.clip:
                floor[x], ceiling[x] = 0, 1
        else:
            lower, upper = self.bounds
            off = upper <= 0
            on = (lower >= 0) & ~off
            is_bounded = ~on & ~off
            slope, offset = chords(lower, upper)
            width = np.maximum(upper - lower, 1e-9 * width)
            floor = np.r_[self._box[0], lower.clip(min=0), 0]
            ceiling = np.r_[self._box[1], upper.clip(min=0), reach]
        # The clipping range matters only where it is within reach, if reach is a constraint.
        near = np.inf if self.bounds is None else reach
        groups = [
            _group(~on, [(h, -1)], 0, width, equal=off),
            _group(~off, [(h, -1), (z, 1)], 0, width, equal=on),
            _group(is_bounded, [(h, 1), (z, -slope)], offset, width),
            _group(question.clip & (centre < near), [(x, -1)], 0, reach),
            _group(question.clip & (1 - centre < near), [(x, 1)], 1, reach),
            _group(is_linf, [(x, 1), (t, -1)], centre, reach),
            _group(is_linf, [(x, -1), (t, -1)], -centre, reach),
            _group(is_linf and self.bounds is not None, [(t, 1)], reach, reach),
            _group(True, [(t, 1)], 0, 1),
        ]
        used, limits, units, equal, first, by_first, second, by_second = np.hstack(groups)
        slots = np.flatnonzero(used)
        places = np.tile(np.arange(len(slots)), 2), np.r_[first[slots], second[slots]].astype(int)
        shape = len(slots), objective.size + len(objective.bias)
        rows = sparse.csr_array((np.r_[by_first[slots], by_second[slots]], places), shape)
        parts = limits[slots], equal[slots] > 0, units[slots], slots
        return QuadraticProgram(objective, reach, rows, *parts, floor, ceiling)


def _group(
    used: ArrayLike,
    terms: list[tuple[Indices, ArrayLike]],
    limit: ArrayLike,
    unit: ArrayLike,
    equal: ArrayLike = False,
) -> Floats:
    """Rows Σ coefficient·variable ≤ limit with one or two terms, as an array (8, rows)."""
    first, second = [*terms, (terms[0][0], 0)][:2]
    return np.array(np.broadcast_arrays(used, limit, unit, equal, *first, *second), float)
