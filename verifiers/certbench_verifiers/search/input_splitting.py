"""Branch and bound on the inputs, many boxes at a time."""

import math

import torch
from torch import Tensor

from certbench.sdk import Answer, Verdict
from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.propagation import LinearBound, Propagation, coefficient_allowance
from certbench_verifiers.goals.bounding import doubtful, row_bounds, rows_at_once
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.network.operations.base import Affine, Slopes, unit_rows
from certbench_verifiers.search.box_splitting import (
    BoxSplitting,
    shared_out,
    subproblems,
    with_floor,
)
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.frontier import Batch, pick
from certbench_verifiers.search.joint import joint_weights
from certbench_verifiers.search.shrinking import shrink, within_limits
from certbench_verifiers.search.witnesses import WitnessCheck


class InputSplitting(BoxSplitting):
    """A box also carries its parent's bounds, so that what was decided there stays so."""

    def __init__(self, goal: Goal, check: WitnessCheck, effort: Effort) -> None:
        graph, boxes = goal.precise_graph, goal.outer_boxes()
        by_size = coefficient_allowance(boxes.lower) // (4 * graph.total_size)
        by_rows = rows_at_once(graph, boxes.lower) // graph.nodes[-1].size
        super().__init__(goal, effort, boxes, goal.cases, min(by_size, by_rows))
        self._check = check

    def _step(self, batch: Batch, dtype: torch.dtype) -> Answer | None:
        goal, condition, cases = self._goal, self._goal.condition, batch["case"]
        boxes = Interval(batch["lower"], batch["upper"])
        known = {
            node: Interval(*ends.unbind(1)).to(dtype)
            for node, ends in batch.items()
            if isinstance(node, int)
        }
        region = goal.region(boxes).to(dtype)
        propagation = Propagation(goal.graph(dtype), region, Slopes.ADAPTIVE, known)
        bounds, linear = row_bounds(propagation, condition)
        is_open = batch["open"] & ~condition.refuted(bounds.lower, cases)
        if goal.sphere is None:
            boxes, is_open = shrink(boxes, is_open, linear, condition, cases)
        else:
            is_open &= ~goal.sphere.misses(boxes)[:, None]
        if not is_open.any():
            return None

        # Work on the clause that is furthest from being refuted.
        everyone = torch.arange(len(cases), device=goal.device)
        margins = condition.margins(bounds.lower, cases).nan_to_num(posinf=1e30)
        clause = margins.masked_fill(~is_open, math.inf).argmin(1)
        weights = joint_weights(linear, boxes, condition.clauses[clause], condition.limits[cases])
        focus = propagation.weighted_bound(weights)
        limit = condition.weighted_limit(weights, cases)
        is_alone = is_open.sum(1, keepdim=True) == 1
        is_open[everyone, clause] &= ~(focus.minimum[:, 0] > limit)
        if goal.sphere is None:
            part = within_limits(Interval(batch["lower"], batch["upper"]), focus, limit[:, None])
            boxes &= Interval(
                part.lower[:, 0].where(is_alone, -math.inf),
                part.upper[:, 0].where(is_alone, math.inf),
            )
            is_open &= ~(boxes.lower > boxes.upper).any(1, keepdim=True)
        if not (remains := is_open.any(1)).any():
            return None

        corners = torch.where(focus.coefficients[:, 0] > 0, boxes.lower, boxes.upper)
        points = torch.cat([corners[remains], boxes.centre[remains]]).to(self._check.dtype)
        if goal.sphere is not None:
            points = goal.sphere.project(points)
        witness, reached = self._check.among(goal, points, cases[remains].repeat(2))
        if witness is not None:
            return Answer(Verdict.SAT, witness)

        # The boxes that came nearest to a violation go on top of the stack.
        order = everyone[remains][reached.view(2, -1).amin(0).argsort(descending=True)]
        parents = subproblems(boxes, cases, is_open)
        for node, interval in propagation.reusable().items():
            parents[node] = torch.stack([interval.lower, interval.upper], 1)
        is_fixed = goal.boxes[cases].radius == 0
        widths = (boxes.upper - boxes.lower).masked_fill(is_fixed, 0).to(dtype)
        blame = _blame(propagation, focus, widths).masked_fill(is_fixed, -1)
        unsure = doubtful(bounds, condition, cases, is_open)
        hoped = focus.minimum + 4 * propagation.rounding_cost(focus)
        unsure |= (is_alone & (hoped > limit[:, None]))[:, 0]
        self._branch(pick(parents, order), blame[order], unsure[order], dtype)
        return None


def _blame(propagation: Propagation, focus: LinearBound, widths: Tensor) -> Tensor:
    """How much of what the relaxations cost each box's bound is owed to each input's width.

    Every undecided value's loss is shared out by how far each input moves that value.
    """
    # Of many inputs, often only a few are free.
    free = (widths.amax(0) > 0).nonzero()[:, 0]
    tangents = [widths[:, None] * unit_rows(free, widths)]
    blame = torch.zeros_like(widths[:, free])
    for index, node in enumerate(propagation.graph.nodes[1:], start=1):
        sources = [tangents[source] for source in node.sources]
        if isinstance(node.operation, Affine):
            tangents.append(node.operation.multiply(sources))
            continue
        relaxation = propagation.relaxations[index]
        loss = relaxation.loss(focus.trace[index])
        blame += shared_out(loss, sources[0])
        tangents.append(relaxation.carry(sources[0]))
    return with_floor(torch.zeros_like(widths).index_copy_(1, free, blame), widths)
