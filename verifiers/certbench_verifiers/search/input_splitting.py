"""Branch and bound on the inputs, many boxes at a time."""

import math

import torch
from torch import Tensor

from certbench.sdk import Answer, Verdict
from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.propagation import LinearBound, Propagation, coefficient_allowance
from certbench_verifiers.goals.bounding import doubtful, row_bounds, rows_at_once
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.network.operations.base import Affine, Slopes
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.frontier import Batch, Frontier, count, pick
from certbench_verifiers.search.shrinking import shrink
from certbench_verifiers.search.witnesses import WitnessCheck


class InputSplitting:
    """A subproblem is a box of one case, with its open clauses and its parent's bounds.

    Boxes are kept in float64 and cover all that is not yet refuted. They are bounded in float32
    until rounding stands in the way; then they and their parts move on to float64.
    """

    def __init__(self, goal: Goal, check: WitnessCheck, effort: Effort) -> None:
        self._goal, self._check, self._effort = goal, check, effort
        graph, boxes = goal.precise_graph, goal.outer_boxes()
        by_width = coefficient_allowance(boxes.lower) // graph.widest**2
        by_rows = rows_at_once(graph, boxes.lower) // graph.nodes[-1].size
        self._batch_size = max(1, min(by_width, by_rows))
        clauses = len(goal.condition.clauses)
        is_open = boxes.lower.new_ones(len(goal.cases), clauses, dtype=torch.bool)
        self._frontiers = {torch.float32: Frontier(), torch.float64: Frontier()}
        self._frontiers[torch.float32].push(
            {"lower": boxes.lower, "upper": boxes.upper, "case": goal.cases, "open": is_open}
        )
        self._is_stuck = False
        self.boxes = 0

    def run(self, boxes: float = math.inf) -> Answer | None:
        """Search on for about so many boxes. None means that there is more to do."""
        stop = self.boxes + boxes
        rough, precise = self._frontiers.values()
        while rough or precise:
            if self._effort.exhausted or self.boxes >= stop:
                return None
            is_precise = not rough or len(precise) >= self._batch_size
            dtype = torch.float64 if is_precise else torch.float32
            batch = self._frontiers[dtype].pop(self._effort.affordable(self._batch_size))
            self._effort.spent += count(batch)
            self.boxes += count(batch)
            if (answer := self._step(batch, dtype)) is not None:
                return answer
        if self._is_stuck:
            return Answer(Verdict.UNKNOWN, reason="at some input the margin is within rounding")
        return Answer(Verdict.UNSAT)

    def _step(self, batch: Batch, dtype: torch.dtype) -> Answer | None:
        goal, condition, cases = self._goal, self._goal.condition, batch["case"]
        boxes = Interval(batch["lower"], batch["upper"])
        known = {
            node: Interval(*ends.unbind(1)).to(dtype)
            for node, ends in batch.items()
            if isinstance(node, int)
        }
        region = goal.region(boxes, dtype)
        propagation = Propagation(goal.graph(dtype), region, Slopes.ADAPTIVE, known)
        bounds, linear = row_bounds(propagation, condition)
        is_open = batch["open"] & ~condition.refuted(bounds.lower, cases)
        if goal.sphere is None:
            boxes, is_open = shrink(boxes, is_open, linear, condition, cases)
        else:
            is_open &= ~goal.sphere.misses(boxes)[:, None]
        if not (remains := is_open.any(1)).any():
            return None

        # Work on the row that comes nearest to refuting the clause that is furthest from it.
        everyone = torch.arange(len(cases), device=goal.device)
        margins, nearest = (bounds.lower - condition.limits[cases])[:, condition.clauses].max(2)
        clause = margins.masked_fill(~is_open, math.inf).argmin(1)
        row = condition.clauses[clause, nearest[everyone, clause]]

        corners = torch.where(linear.coefficients[everyone, row] > 0, boxes.lower, boxes.upper)
        points = torch.cat([corners[remains], boxes.centre[remains]]).to(self._check.dtype)
        if goal.sphere is not None:
            points = goal.sphere.project(points)
        owners = cases[remains].repeat(2)
        reached = condition.margins(goal.graph(self._check.dtype)(points), owners).amin(1)
        if (witness := self._check.best(goal, points, owners, reached)) is not None:
            return Answer(Verdict.SAT, witness)

        # The boxes that came nearest to a violation go on top of the stack.
        order = everyone[remains][reached.view(2, -1).amin(0).argsort(descending=True)]
        parents: Batch = {"lower": boxes.lower, "upper": boxes.upper}
        parents |= {"case": cases, "open": is_open}
        for node, interval in propagation.reusable().items():
            parents[node] = torch.stack([interval.lower, interval.upper], 1)
        if dtype == torch.float32:
            promoted = doubtful(bounds, condition, cases, is_open)[order]
            self._frontiers[torch.float64].push(pick(parents, order[promoted]))
            order = order[~promoted]
        blame = _blame(propagation, linear, row, (boxes.upper - boxes.lower).to(dtype))
        self._frontiers[dtype].push(self._halves(pick(parents, order), blame[order]))
        return None

    def _halves(self, parents: Batch, blame: Tensor) -> Batch:
        boxes = Interval(parents["lower"], parents["upper"])
        middle = boxes.lower / 2 + boxes.upper / 2
        written = self._goal.boxes[parents["case"]]
        divisible = (boxes.lower < middle) & (middle < boxes.upper) & (written.radius > 0)
        axis = blame.masked_fill(~divisible, -1).argmax(1)
        kept = divisible.any(1).nonzero()[:, 0]
        self._is_stuck |= len(kept) < len(axis)
        halves = pick(parents, kept.repeat_interleave(2))
        cut, axis = middle[kept, axis[kept], None], axis[kept, None]
        halves["upper"][0::2].scatter_(1, axis, cut)
        halves["lower"][1::2].scatter_(1, axis, cut)
        return halves


def _blame(propagation: Propagation, linear: LinearBound, row: Tensor, widths: Tensor) -> Tensor:
    """How much of what the relaxations cost each box's row is owed to each input's width.

    Every undecided value's loss is shared out by how far each input moves that value.
    """
    if linear.trace:
        everyone = torch.arange(len(row), device=row.device)
        trace = {index: rows[everyone, row][:, None] for index, rows in linear.trace.items()}
    else:
        trace = dict(
            propagation.linear_bound(propagation.graph.output, row[:, None], trace=True).trace
        )
    tangents = [torch.diag_embed(widths)]
    blame = torch.zeros_like(widths)
    for index, node in enumerate(propagation.graph.nodes[1:], start=1):
        sources = [tangents[source] for source in node.sources]
        if isinstance(node.operation, Affine):
            tangents.append(node.operation.multiply(sources))
            continue
        relaxation = propagation.relaxations[index]
        loss = relaxation.loss(trace[index])
        movement = sources[0].abs()
        blame += (movement * (loss / movement.sum(1, keepdim=True)).nan_to_num(0, 0, 0)).sum(2)
        tangents.append(relaxation.carry(sources[0]))
    # A little of it goes by width, so that no input stays unsplit for ever.
    blame = blame.nan_to_num(0, 0, 0).clamp(min=0)
    floor = (0.01 * blame.amax(1, keepdim=True)).clamp(min=1e-20)
    return blame + floor * (widths / widths.amax(1, keepdim=True)).nan_to_num(1)
