"""The inputs of a goal for which whole numbers stand for all values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from certbench_verifiers.numerics.interval import Interval


@dataclass(frozen=True, eq=False)
class WholeInputs:
    """Each tensor is a mask of the inputs."""

    integers: Tensor  # these take no other values
    # Real inputs that the graph reads only through one rounding. That rises, and keeps a whole
    # number as it is, so the graph cannot tell x from x rounded.
    roundings: dict[Callable[[Tensor], Tensor], Tensor]
    is_single: Tensor  # the runtime rounds these to float32, which may carry one over a step

    @cached_property
    def mask(self) -> Tensor:
        return torch.stack([self.integers, *self.roundings.values()]).any(0)

    def limits(self, boxes: Interval, outer: Interval) -> Interval:
        """The outer boxes, with whole limits for these inputs.

        Rounding to float32 keeps order, so what the runtime gets lies between the rounded limits.
        """
        low, high = (
            end.float().double().where(self.is_single & end.float().isfinite(), end)
            for end in (boxes.lower, boxes.upper)
        )
        inner = self.tightened(Interval(outer.lower.minimum(low), outer.upper.maximum(high)))
        lower, upper = inner.lower, inner.upper
        for rounding, mask in self.roundings.items():
            lower = rounding(boxes.lower.minimum(low)).where(mask, lower)
            upper = rounding(boxes.upper.maximum(high)).where(mask, upper)
        return Interval(lower, upper)

    def tightened(self, boxes: Interval) -> Interval:
        lower, upper = boxes.lower, boxes.upper
        return Interval(lower.ceil().where(self.mask, lower), upper.floor().where(self.mask, upper))

    def rounded(self, points: Tensor) -> Tensor:
        return points.round().where(self.integers, points)
