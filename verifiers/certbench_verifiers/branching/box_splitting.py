"""Branch and bound on boxes, many at a time: what inputs and parameters have in common."""

import torch
from torch import Tensor

from certbench_verifiers.branching.frontier import Batch, count, pick
from certbench_verifiers.branching.loop import Branching
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval


class BoxSplitting(Branching):
    """A subproblem is a box of one case, with the clauses that are still open on it.

    Boxes are kept in float64 and cover all that is not yet refuted. They are bounded in float32
    until rounding stands in the way; then they and their parts move on to float64.

    A tiny batch takes as long as a small one, so halves are halved again until about
    `least_batch` boxes are waiting.
    """

    def __init__(
        self,
        goal: Goal,
        effort: Effort,
        boxes: Interval,
        cases: Tensor,
        batch_size: int,
        least_batch: int = 0,
    ) -> None:
        self._goal, self._least_batch = goal, least_batch
        is_open = cases.new_ones(len(cases), len(goal.condition.clauses), dtype=torch.bool)
        super().__init__(effort, goal.batch_sizes, subproblems(boxes, cases, is_open), batch_size)

    def _branch(self, parents: Batch, blame: Tensor, doubtful: Tensor, dtype: torch.dtype) -> None:
        """Halve each box where its blame is greatest, but never where that is negative.

        The last ones go on top of the stack.
        """
        if dtype == torch.float32 and doubtful.any():
            self._frontiers[torch.float64].push(pick(parents, doubtful))
            parents, blame = pick(parents, ~doubtful), blame[~doubtful]
        halves, blame, whole = _halved(parents, blame)
        self.abandoned.push(whole)
        while 0 < 2 * count(halves) <= self._least_batch - len(self._frontiers[dtype]):
            halves, blame, whole = _halved(halves, blame)
            self._frontiers[dtype].push(whole)
        self._frontiers[dtype].push(halves)


def _halved(parents: Batch, blame: Tensor) -> tuple[Batch, Tensor, Batch]:
    """The halves, a guess at their blame, and the boxes that cannot be halved."""
    lower, upper = parents["lower"], parents["upper"]
    middle = lower / 2 + upper / 2
    worst, axis = blame.masked_fill(~((lower < middle) & (middle < upper)), -1).max(1)
    kept = (worst >= 0).nonzero()[:, 0]
    halves = pick(parents, kept.repeat_interleave(2))
    cut, axis = middle[kept, axis[kept], None], axis[kept, None]
    halves["upper"][0::2].scatter_(1, axis, cut)
    halves["lower"][1::2].scatter_(1, axis, cut)
    blame = blame[kept].scatter_(1, axis, worst[kept, None] / 2).repeat_interleave(2, 0)
    return halves, blame, pick(parents, ~(worst >= 0))


def subproblems(boxes: Interval, cases: Tensor, is_open: Tensor) -> Batch:
    return {"lower": boxes.lower, "upper": boxes.upper, "case": cases, "open": is_open}


def shared_out(loss: Tensor, movement: Tensor) -> Tensor:
    """Divide each value's loss (boxes × 1 × values) among the axes, by how far each moves it."""
    movement = movement.abs()
    return (movement * (loss / movement.sum(1, keepdim=True)).nan_to_num(0, 0, 0)).sum(2)


def with_floor(blame: Tensor, widths: Tensor) -> Tensor:
    """A little of the blame goes by width, so that no axis stays unsplit for ever."""
    blame = blame.nan_to_num(0, 0, 0).clamp(min=0)
    floor = (0.01 * blame.amax(1, keepdim=True)).clamp(min=1e-20)
    return blame + floor * (widths / widths.amax(1, keepdim=True)).nan_to_num(1)
