"""Branch and bound on the neurons of one case, many subproblems at a time."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from certbench.sdk import Answer, Verdict
from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.multipliers import weighted_bound
from certbench_verifiers.bounds.propagation import Propagation, coefficient_allowance
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.network.operations.base import Slopes
from certbench_verifiers.search.branching import Branching
from certbench_verifiers.search.dual_ascent import Dual, Minimum, Point
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.frontier import Batch, pick
from certbench_verifiers.search.gradient_attack import descend, population
from certbench_verifiers.search.leaves import Leaves
from certbench_verifiers.search.witnesses import WitnessCheck

_STEPS, _FIRST_STEPS = 10, 40
_CANDIDATES = 3  # of each of the two scores


class NeuronSplitting(Branching):
    """A subproblem is one clause, with intervals for the values that the root leaves undecided.

    Together the subproblems cover every input that could satisfy an open clause. One is dropped
    only when the engine has confirmed the bound that the unsound ascent proposed.
    """

    def __init__(
        self,
        goal: Goal,
        case: int,
        known: Mapping[int, Interval],
        clauses: Tensor,
        check: WitnessCheck,
        effort: Effort,
    ) -> None:
        self._goal, self._case, self._check = goal, case, check
        self._next_attack = 100
        self._leaves = Leaves(goal, case, effort)
        self._box = goal.outer_boxes()[case : case + 1]
        self._root = self._propagate(1, known, torch.float32)
        self._limits = goal.condition.limits[case]
        self._dual = dual = Dual(self._root, self._limits.float())
        rows = goal.condition.clauses[clauses]
        members = dual.root.lower.new_zeros(len(rows), len(self._limits)).scatter_(1, rows, 1.0)
        lower, upper = (end.expand(len(rows), -1) for end in (dual.root.lower, dual.root.upper))
        roots: Batch = {"lower": lower, "upper": upper, "clause": clauses, "members": members}
        roots["weights"] = members / members.sum(1, keepdim=True)
        roots["knobs"] = dual.point(Interval(lower, upper), members).lower_slope * dual.is_rectifier
        batch_size = coefficient_allowance(lower) // (4 * goal.precise_graph.total_size)
        super().__init__(effort, roots, min(batch_size, 8192 if lower.is_cuda else 512))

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
        point, found = dual.ascend(
            bounds, batch["knobs"], batch["weights"], batch["members"], steps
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
        found = Minimum(*(part[order] for part in vars(found).values()))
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
        column = self._choose(point, found, bounds, divisible)
        batch |= {
            "weights": point.weights,
            "knobs": point.lower_slope.where(dual.is_unstable(bounds), point.multiplier),
        }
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
        slopes, multipliers = {}, {}
        for index, site in self._dual.sites.items():
            columns = site.columns.expand(len(bounds.lower), -1)
            zero = torch.zeros_like(propagation.intervals[index].lower)
            slopes[index] = zero.scatter(1, columns, point.lower_slope[:, site.span].to(dtype))
            multipliers[index] = zero.scatter_(1, columns, point.multiplier[:, site.span].to(dtype))
        weights = point.weights
        minimum = weighted_bound(propagation, weights.to(dtype), slopes, multipliers).minimum[:, 0]
        return minimum > self._goal.condition.weighted_limit(weights, self._goal.cases[self._case])

    def _choose(self, point: Point, found: Minimum, bounds: Interval, divisible: Tensor) -> Tensor:
        """Shortlist by two estimates of a split's worth, then try each (De Palma et al., 2021)."""
        coefficients, neurons = found.coefficients, found.neurons.clamp(bounds.lower, bounds.upper)
        true = torch.cat(
            [site.activation(neurons[:, site.span]) for site in self._dual.sites.values()], 1
        )
        below = true - torch.addcmul(point.lower_offset, point.lower_slope, neurons)
        above = true - torch.addcmul(point.upper_offset, point.upper_slope, neurons)
        # What the lines give away where the relaxation is least, and at their widest.
        local = coefficients * below.where(coefficients > 0, above)
        gap = point.upper_offset - point.lower_offset
        middle = bounds.centre.masked_fill(self._dual.is_rectifier, 0)
        gap = gap + (point.upper_slope - point.lower_slope) * middle
        widest = gap * (coefficients.abs() * 1e-3 - coefficients.clamp(max=0))
        scores = [
            score.nan_to_num(0.0).masked_fill(~divisible, -math.inf)
            for score in (local + 1e-3 * widest, widest)
        ]
        if not self._dual.is_rectifier.all():
            return scores[0].argmax(1)
        count = min(_CANDIDATES, divisible.shape[1])
        first = scores[0].topk(count).indices
        shortlist = torch.cat(
            [first, scores[1].scatter(1, first, -math.inf).topk(count).indices], 1
        )
        worth = []
        for column in shortlist.T[..., None]:
            values = []
            for slope in (self._dual.leaks[0, column], torch.ones_like(neurons[:, :1])):
                child = replace(
                    point,
                    upper_slope=point.upper_slope.scatter(1, column, slope),
                    upper_offset=point.upper_offset.scatter(1, column, 0.0),
                )
                values.append(self._dual.minimise(child, bounds).value)
            worth.append(torch.minimum(*values) + 0.25 * torch.maximum(*values))
        tried = (
            torch.stack(worth, 1)
            .nan_to_num(neginf=-1e30)
            .masked_fill(~divisible.gather(1, shortlist), -math.inf)
        )
        return shortlist.gather(1, tried.argmax(1, keepdim=True))[:, 0]

    def _halves(
        self,
        parents: Batch,
        point: Point,
        found: Minimum,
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
            halves["knobs"][half::2].scatter_(1, column, start[:, None])
        return halves
