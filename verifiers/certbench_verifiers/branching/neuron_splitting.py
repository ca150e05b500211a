"""Branch and bound on the neurons of one case, many subproblems at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from certbench.sdk import Answer, Verdict
from certbench_verifiers.attacks.gradient import descend, population
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.branching.frontier import Batch, pick
from certbench_verifiers.branching.leaves import Leaves
from certbench_verifiers.branching.loop import Branching
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.heuristics.lagrangian import Lagrangian, Point
from certbench_verifiers.heuristics.lagrangian_ascent import (
    BestPoint,
    Clauses,
    ascend,
    best_touch,
    variables_of,
)
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Slopes

_STEPS, _FIRST_STEPS = 5, 20


@dataclass(frozen=True, eq=False)
class Root:
    """One case of a goal, with bounds on its nodes, and the clauses that are still open."""

    case: int
    known: Mapping[int, Interval]
    clauses: Tensor


class NeuronSplitting(Branching):
    """A subproblem is one clause, with intervals for the values that the root leaves undecided.

    Together the subproblems cover every input that could satisfy an open clause. One is dropped
    only when the engine has confirmed the bound that the unsound ascent proposed.
    """

    def __init__(self, goal: Goal, root: Root, check: WitnessCheck, effort: Effort) -> None:
        case, known, clauses = root.case, root.known, root.clauses
        self._goal, self._case, self._check = goal, case, check
        self._next_attack = 100
        self._leaves = Leaves(goal, case, effort)
        self._box = goal.outer_boxes()[case : case + 1]
        self._root = self._propagate(1, known, torch.float32)
        self._limits = goal.condition.limits[case]
        self._dual = dual = Lagrangian(self._root, self._root.graph.output)
        rows = goal.condition.clauses[clauses]
        members = dual.root.lower.new_zeros(len(rows), len(self._limits)).scatter_(1, rows, 1.0)
        lower, upper = (end.expand(len(rows), -1) for end in (dual.root.lower, dual.root.upper))
        roots: Batch = {"lower": lower, "upper": upper, "clause": clauses, "members": members}
        roots["weights"] = members / members.sum(1, keepdim=True)
        start = dual.point(dual.root, members)
        roots |= {"variables": variables_of(dual, start, dual.root), "anchors": start.anchors}
        roots["pace"] = torch.ones_like(members[:, :1])
        if (touch := best_touch(dual, roots["weights"])) is not None:
            roots["touch"] = touch
        batch_size = goal.batch_sizes.neuron_subproblems(goal.precise_graph.total_size)
        super().__init__(effort, goal.batch_sizes, roots, batch_size)

    @property
    def deep_neurons(self) -> int:
        """How many undecided values lie past the first layer, where bounds are not exact."""
        sites, depths = self._dual.sites.values(), self._root.graph.depths
        return sum(len(site.columns) for site in sites if depths[site.source])

    def open_clauses(self) -> Tensor:
        waiting = [*self._frontiers.values(), self.abandoned]
        clauses = [batch["clause"] for frontier in waiting for batch in frontier]
        return torch.cat([self._goal.cases[:0], *clauses]).unique()

    def _propagate(
        self, count: int, known: Mapping[int, Interval], dtype: torch.dtype
    ) -> Propagation:
        region = self._goal.region(self._box[self._goal.cases[:1].expand(count)]).to(dtype)
        known = {node: interval.to(dtype) for node, interval in known.items()}
        return Propagation(
            self._goal.graph(dtype), region, Slopes.ADAPTIVE, known, widest_substituted=0
        )

    def _step(self, batch: Batch, dtype: torch.dtype) -> Answer | None:
        dual, bounds = self._dual, Interval(batch["lower"], batch["upper"])
        steps = _FIRST_STEPS if self.boxes <= len(bounds.lower) else _STEPS
        start = dual.point(bounds, batch["weights"], batch.get("touch"))
        start = replace(start, anchors=batch["anchors"])
        clauses = Clauses(batch["members"], self._limits.float())
        point, found = ascend(
            dual, bounds, start, steps, batch["variables"], clauses, batch["pace"]
        )
        # Only the clause's own rows, with no negative weight, say anything about it.
        point = replace(point, weights=point.weights.clamp(min=0) * batch["members"])
        is_open = ~(found.value > 0)
        unconfirmed = (~is_open).nonzero()[:, 0]
        for precision in (torch.float32, torch.float64):
            if len(unconfirmed):
                confirmed = self._confirms(point[unconfirmed], bounds[unconfirmed], precision)
                unconfirmed = unconfirmed[~confirmed]
        is_open[unconfirmed] = True
        if not is_open.any():
            return None

        # The subproblems that are furthest from a proof go on top of the stack.
        kept = is_open.nonzero()[:, 0]
        order = kept[found.value[kept].argsort(descending=True)]
        found = found[order]
        batch, point, bounds = pick(batch, order), point[order], bounds[order]
        if (answer := self._try(found.inputs)) is not None:
            return answer
        if self.boxes >= self._next_attack and (
            answer := self._attack(found.inputs, batch["clause"])
        ):
            return answer
        cuts = bounds.centre.masked_fill(dual.is_rectifier, 0)
        divisible = (bounds.lower < cuts) & (cuts < bounds.upper)
        is_leaf = ~divisible.any(1)
        if is_leaf.any() and (answer := self._settle(pick(batch, is_leaf))) is not None:
            return answer
        if is_leaf.all():
            return None
        column = (
            self._worth(point, found, bounds, cuts).masked_fill(~divisible, -math.inf).argmax(1)
        )
        batch |= {
            "weights": point.weights,
            "variables": variables_of(dual, point, bounds),
            "anchors": point.anchors,
        }
        # Steps that gained nothing were too long, and would be so for the halves as well.
        batch["pace"] = (batch["pace"] * torch.where(found.gain > 0, 1.3, 0.4)[:, None]).clamp(
            0.01, 1
        )
        if "touch" in batch:
            batch["touch"] = batch["touch"].lerp(found.neurons.nan_to_num(0.0), 0.2)
        self._frontiers[dtype].push(self._halves(batch, point, found, column, cuts, ~is_leaf))
        return None

    def _settle(self, leaves: Batch) -> Answer | None:
        bounds = Interval(leaves["lower"], leaves["upper"])
        known = self._dual.known(bounds, self._root.intervals)
        propagation = self._propagate(len(bounds.lower), known, torch.float64)
        for number, clause in enumerate(leaves["clause"].tolist()):
            outcome = self._leaves.solve(propagation, number, clause)
            if outcome.refuted:
                continue
            if outcome.point is not None:
                point = torch.tensor(outcome.point[None], device=self._goal.device)
                if (answer := self._try(point)) is not None:
                    return answer
            self.abandoned.push(pick(leaves, slice(number, number + 1)))
        return None

    def _attack(self, inputs: Tensor, clauses: Tensor) -> Answer | None:
        """Descend from where the hardest subproblems' relaxations are least."""
        self._next_attack = 4 * self.boxes + 200
        goal, check = self._goal, self._check
        points = inputs[-population(goal) :].to(check.dtype)
        cases = goal.cases[self._case].expand(len(points))
        boxes = goal.boxes[cases].to(check.dtype)
        witness = descend(
            goal, check, self._effort, 30, points, boxes, cases, clauses[-len(points) :]
        )
        return None if witness is None else Answer(Verdict.SAT, witness)

    def _try(self, inputs: Tensor) -> Answer | None:
        cases = self._goal.cases[self._case].expand(len(inputs))
        witness = self._check.among(self._goal, inputs, cases)[0]
        return None if witness is None else Answer(Verdict.SAT, witness)

    def _confirms(self, point: Point, bounds: Interval, dtype: torch.dtype) -> Tensor:
        """Whether Σ weights·rows is sure to pass Σ weights·limits, which a violation cannot."""
        known = self._dual.known(bounds, self._root.intervals)
        propagation = self._propagate(len(bounds.lower), known, dtype)
        limit = self._goal.condition.weighted_limit(point.weights, self._goal.cases[self._case])
        return self._dual.confirm(propagation, point) > limit

    def _worth(self, point: Point, found: BestPoint, bounds: Interval, cuts: Tensor) -> Tensor:
        """What each value's lines cost the bound (Bunel et al., 2020).

        Trying out the best few, as FSB does, costs as many passes as it saves in subproblems.
        """
        coefficients = found.coefficients
        gap = point.upper_offset - point.lower_offset
        gap = gap.addcmul(point.upper_slope - point.lower_slope, cuts)
        widest = gap * (coefficients.abs() * 1e-3 - coefficients.clamp(max=0))
        if self._dual.is_rectifier.all():
            return widest.nan_to_num(0.0)
        # A curve's lines both give something away, and most so where the relaxation is least.
        neurons = found.neurons.clamp(bounds.lower, bounds.upper)
        true = torch.cat(
            [site.activation(neurons[:, site.span]) for site in self._dual.sites.values()], 1
        )
        below = true - torch.addcmul(point.lower_offset, point.lower_slope, neurons)
        above = true - torch.addcmul(point.upper_offset, point.upper_slope, neurons)
        return (coefficients * below.where(coefficients > 0, above) + 1e-3 * widest).nan_to_num(0.0)

    def _halves(
        self,
        parents: Batch,
        point: Point,
        found: BestPoint,
        column: Tensor,
        cuts: Tensor,
        kept: Tensor,
    ) -> Batch:
        numbers = kept.nonzero()[:, 0]
        at = numbers, column[numbers]
        halves, column = pick(parents, numbers.repeat_interleave(2)), column[numbers, None]
        halves["upper"][0::2].scatter_(1, column, cuts[at][:, None])
        halves["lower"][1::2].scatter_(1, column, cuts[at][:, None])
        # Where the lower line was in use, these multipliers start each half at its parent's bound.
        coefficient, slope = found.coefficients[at].relu(), point.lower_slope[at]
        for half, own in enumerate((self._dual.leaks[0, at[1]], torch.ones_like(slope))):
            start = (coefficient * (slope - own)).where(
                self._dual.is_rectifier[0, at[1]], point.multiplier[at]
            )
            halves["variables"][half::2].scatter_(1, column, start[:, None])
        return halves
