"""Relaxations with slopes that a heuristic has chosen. They are sound whatever it chooses."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from certbench_verifiers.bounds.propagation import Tuner
from certbench_verifiers.operations.activation import Lines
from certbench_verifiers.operations.product import McCormick

_TILT_STEP = 0.5  # against a ReLU's slope; more tilts than slopes settle between their ends


class SlopeTuner(Tuner):
    """Gives every row of every backward pass its own slopes."""

    def __init__(self) -> None:
        self._shares: dict[tuple[int, ...], Tensor] = {}
        self._rows: dict[int, Tensor] = {}
        self.parameters: dict[Tensor, float] = {}

    def rows(self, node: int, chosen: Tensor) -> Tensor:
        # Slopes belong to rows, so the first choice of rows has to stay.
        return self._rows.setdefault(node, chosen)

    def relaxation(self, key: tuple[int, ...], default: Lines, rows: int) -> Lines:
        if key not in self._shares:
            shares = default.slope_shares().detach().repeat(1, 1, rows, 1).requires_grad_()
            self._shares[key] = shares
            self.parameters[shares] = default.enclosure.activation.share_step
        return default.tuned(self._shares[key])

    def planes(self, key: tuple[int, ...], default: McCormick, rows: int) -> McCormick:
        factors = default.left_centre.detach(), default.right_centre.detach()
        if key not in self._shares:
            shares = torch.full_like(torch.cat(factors, 2), 0.5).repeat(1, rows, 1)
            self._shares[key] = shares.requires_grad_()
            self.parameters[shares] = _TILT_STEP
        tilts = 2 * self._shares[key] - 1
        return default.tilted(*tilts.split([factor.shape[2] for factor in factors], 2))


@dataclass(frozen=True, eq=False)
class Tangents(Tuner):
    """Shifts where the tangents of squares touch. Lines of any slope are fitted soundly."""

    shifts: Mapping[int, Tensor]  # by node, boxes × 1 × values

    def relaxation(self, key: tuple[int, ...], default: Lines, rows: int) -> Lines:
        if (shift := self.shifts.get(key[-1])) is None:
            return default
        return default.enclosure.lines((default.lower_slope + 2 * shift, default.upper_slope))
