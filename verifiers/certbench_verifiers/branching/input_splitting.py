"""Branch and bound on the inputs, many boxes at a time."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from certbench.sdk import Answer, Verdict
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Planes
from certbench_verifiers.branching.box_splitting import (
    BoxSplitting,
    subproblems,
    with_floor,
)
from certbench_verifiers.branching.frontier import Batch, pick
from certbench_verifiers.goals.bounding import doubtful, row_bounds
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.goals.narrowing import on_condensed_graph, with_clauses
from certbench_verifiers.goals.shrinking import shrink, within_limits
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.heuristics.joint import joint_weights
from certbench_verifiers.heuristics.sensitivity import blame_of, moves_of
from certbench_verifiers.heuristics.tangents import best_tangents
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Nonlinear, Slopes, unit_rows
from certbench_verifiers.operations.graph import Graph

# Substitution costs two rows for each value of a layer. Forms that are carried forwards are looser,
# but cost one row for each free input.
_WIDEST_SUBSTITUTED, _MOST_CARRIED = 512, 32
_FEW_CLAUSES = 32  # too few to be worth leaving out
_MOST_WASTED = 2**13  # bounds on closed clauses that cost about as much as one more batch


class InputSplitting(BoxSplitting):
    """A box also carries its parent's bounds, so that what was decided there stays so."""

    def __init__(self, goal: Goal, check: WitnessCheck, effort: Effort) -> None:
        self._original, self._check = goal, check
        goal = on_condensed_graph(goal)
        graph, boxes = goal.precise_graph, goal.outer_boxes()
        inputs, rows = graph.nodes[0].size, graph.nodes[-1].size
        batch_size, least_batch = goal.batch_sizes.input_boxes(graph.total_size, inputs, rows)
        super().__init__(goal, effort, boxes, goal.cases, batch_size, least_batch)
        self._free = _free_inputs(goal.boxes)
        self._carries_forms = (
            _is_wide(graph) and goal.sphere is None and len(self._free) <= _MOST_CARRIED
        )

    def _propagation(
        self, goal: Goal, boxes: Interval, known: Mapping[int, Interval], dtype: torch.dtype
    ) -> Propagation:
        graph, region = goal.graph(dtype), goal.region(boxes).to(dtype)
        if not self._carries_forms:
            return Propagation(graph, region, Slopes.ADAPTIVE, known)
        planes = as_planes(region.hull, self._free)
        return Propagation(
            graph, planes, Slopes.ADAPTIVE, known, widest_substituted=_WIDEST_SUBSTITUTED
        )

    def _step(self, batch: Batch, dtype: torch.dtype) -> Answer | None:
        """A clause is bounded on all boxes of a batch or on none, so unlike boxes go apart."""
        is_open = batch["open"]
        boxes, everything = is_open.shape
        clauses = is_open.any(0).nonzero()[:, 0]
        if everything > _FEW_CLAUSES and boxes * len(clauses) - is_open.sum() > _MOST_WASTED:
            below, above = pick(batch, slice(boxes // 2)), pick(batch, slice(boxes // 2, None))
            return self._step(below, dtype) or self._step(above, dtype)
        if everything - len(clauses) > _FEW_CLAUSES:
            return self._bound(batch, with_clauses(self._goal, clauses), clauses, dtype)
        return self._bound(batch, self._goal, torch.arange(everything).to(clauses), dtype)

    def _bound(
        self, batch: Batch, goal: Goal, clauses: Tensor, dtype: torch.dtype
    ) -> Answer | None:
        """The goal has these of the whole goal's clauses, among them all that are open."""
        condition, cases = goal.condition, batch["case"]
        boxes = whole = Interval(batch["lower"], batch["upper"])
        known = {
            node: Interval(*ends.unbind(1)).to(dtype)
            for node, ends in batch.items()
            if isinstance(node, int)
        }
        propagation = self._propagation(goal, boxes, known, dtype)
        bounds, linear = row_bounds(propagation, condition)
        is_open = batch["open"][:, clauses] & ~condition.refuted(bounds.lower, cases)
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
        limit = condition.weighted_limit(weights, cases)
        is_alone = is_open.sum(1, keepdim=True) == 1
        is_fixed = goal.boxes[cases].radius == 0
        free = _free_inputs(goal.boxes[cases])
        moves = moves_of(propagation, free)
        focuses = [propagation.weighted_bound(weights)]
        if tangents := best_tangents(propagation, focuses[0], moves):
            focuses.append(propagation.weighted_bound(weights, tangents))
        for focus in focuses:
            is_open[everyone, clause] &= ~(focus.minimum[:, 0] > limit)
            if goal.sphere is None:
                part = within_limits(whole, focus, limit[:, None])
                boxes &= Interval(
                    part.lower[:, 0].where(is_alone, -math.inf),
                    part.upper[:, 0].where(is_alone, math.inf),
                )
        is_open &= ~(boxes.lower > boxes.upper).any(1, keepdim=True)

        unsure = doubtful(bounds, condition, cases, is_open)
        hoped = focus.minimum + 4 * propagation.rounding_cost(focus)
        unsure |= (is_alone & (hoped > limit[:, None]))[:, 0] & is_open.any(1)
        if dtype == torch.float64 and self._goal is not self._original and unsure.any():
            is_open[unsure] &= ~self._refuted_as_written(boxes[unsure], cases[unsure])[:, clauses]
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
        is_open = torch.zeros_like(batch["open"]).index_copy_(1, clauses, is_open)
        parents = subproblems(boxes, cases, is_open)
        for node, interval in propagation.reusable().items():
            parents[node] = torch.stack([interval.lower, interval.upper], 1)
        widths = (boxes.upper - boxes.lower).masked_fill(is_fixed, 0).to(dtype)
        kept = (boxes.radius / whole.radius)[:, free, None].nan_to_num(0, 0, 0).to(dtype)
        blame = torch.zeros_like(widths)
        blame[:, free] = blame_of(propagation, focus, moves, kept)
        blame = with_floor(blame, widths).masked_fill(is_fixed, -1)
        self._branch(pick(parents, order), blame[order], unsure[order], dtype)
        return None

    def _refuted_as_written(self, boxes: Interval, cases: Tensor) -> Tensor:
        """The original graph is looser than the condensed one, but pays less for rounding."""
        propagation = self._propagation(self._original, boxes, {}, torch.float64)
        condition = self._original.condition
        return condition.refuted(row_bounds(propagation, condition)[0].lower, cases)


def as_planes(boxes: Interval, free: Tensor) -> Planes:
    """The boxes, with a parameter for each free input. The others' widths are left as spread."""
    axes = boxes.radius[:, None] * unit_rows(free, boxes.lower)
    middle = torch.cat([boxes.centre[:, None], axes], 1)
    spread = torch.zeros_like(middle)
    spread[:, 0] = boxes.radius.index_fill(1, free, 0)
    return Planes(boxes, middle, spread)


def _free_inputs(boxes: Interval) -> Tensor:
    """Of many inputs, often only a few are free. If none is, the first stands in."""
    free = (boxes.radius > 0).any(0).nonzero()[:, 0]
    return free if len(free) else free.new_zeros(1)


def _is_wide(graph: Graph) -> bool:
    return any(
        depth > 1 and graph.nodes[node.sources[0]].size > _WIDEST_SUBSTITUTED
        for node, depth in zip(graph.nodes, graph.depths, strict=True)
        if isinstance(node.operation, Nonlinear)
    )
