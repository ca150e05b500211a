"""Slopes as parameters, improved by gradient ascent on the bounds (α-CROWN; Xu et al., 2021)."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from certbench_verifiers.bounds.propagation import Tuner
from certbench_verifiers.operations.activation import Lines
from certbench_verifiers.operations.base import Relaxation


def inverse_root(squares: Tensor) -> Tensor:
    """Adam's step size. `sqrt` takes ten times as long on zeros, and most gradients are zero."""
    return squares.add(1e-24).rsqrt_()


class Ascent:
    """Adam, with parameters kept in [0, 1]. `torch.optim` takes over a second to import."""

    def __init__(self, rate: float, decay: float) -> None:
        self._rate, self._decay = rate, decay
        self._moments: dict[Tensor, tuple[Tensor, Tensor]] = {}
        self._steps = 0

    def step(self, objective: Tensor, parameters: Mapping[Tensor, float]) -> None:
        """Each parameter comes with its own multiple of the rate."""
        gradients = torch.autograd.grad(objective, list(parameters), allow_unused=True)
        self._steps += 1
        correction = (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        rate = self._rate * self._decay**self._steps * correction
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                if gradient is None:
                    continue
                gradient = gradient.nan_to_num(0.0, 0.0, 0.0)
                if parameter not in self._moments:
                    zeros = torch.zeros_like(parameter)
                    self._moments[parameter] = zeros, zeros.clone()
                mean, square = self._moments[parameter]
                mean.lerp_(gradient, 0.1)
                square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
                change = (mean * inverse_root(square)).nan_to_num_(0.0, 0.0, 0.0)
                parameter.add_(change, alpha=rate * parameters[parameter]).clamp_(0, 1)


class SlopeTuner(Tuner):
    """Gives every row of every backward pass its own slopes."""

    def __init__(self) -> None:
        self._shares: dict[tuple[int, ...], Tensor] = {}
        self._rows: dict[int, Tensor] = {}
        self.parameters: dict[Tensor, float] = {}

    def rows(self, node: int, chosen: Tensor) -> Tensor:
        # Slopes belong to rows, so the first choice of rows has to stay.
        return self._rows.setdefault(node, chosen)

    def relaxation(self, key: tuple[int, ...], default: Relaxation, rows: int) -> Relaxation:
        if key not in self._shares:
            shares = default.slope_shares()
            if shares is None:
                return default
            self._shares[key] = shares.detach().repeat(1, 1, rows, 1).requires_grad_()
            self.parameters[self._shares[key]] = default.share_step
        return default.tuned(self._shares[key])


@dataclass(frozen=True, eq=False)
class Tangents(Tuner):
    """Shifts where the tangents of squares touch. Lines of any slope are fitted soundly."""

    shifts: Mapping[int, Tensor]  # by node, boxes × 1 × values

    def relaxation(self, key: tuple[int, ...], default: Relaxation, rows: int) -> Relaxation:
        if (shift := self.shifts.get(key[-1])) is None:
            return default
        assert isinstance(default, Lines)
        return default.enclosure.lines((default.lower_slope + 2 * shift, default.upper_slope))
