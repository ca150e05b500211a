"""Branch and bound on the parameters of a transformation."""

import math

import torch
from torch import Tensor

from certbench.sdk import Answer, Floats, Verdict
from certbench_verifiers.bounds.propagation import LinearBound, Propagation
from certbench_verifiers.bounds.regions import Planes
from certbench_verifiers.branching.box_splitting import (
    BoxSplitting,
    shared_out,
    subproblems,
    with_floor,
)
from certbench_verifiers.branching.frontier import Batch, pick
from certbench_verifiers.geometry.pixels import half_widths, pixel_planes, with_noise
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.goals.bounding import RowBounds, doubtful
from certbench_verifiers.goals.shrinking import shrink
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import trusted
from certbench_verifiers.operations.base import Slopes

# Substitution costs about forty times as much a box, and `_probe` overestimates what it saves.
_WORTHWHILE_SAVING = 1000


class ParameterSplitting(BoxSplitting):
    """Each clause is one rival class, and is one row."""

    def __init__(self, problem: Problem, check: WitnessCheck, effort: Effort) -> None:
        goal, boxes = problem.on_pixels, problem.first_boxes()
        batch_size = goal.batch_sizes.parameter_boxes(goal.precise_graph.total_size)
        super().__init__(goal, effort, boxes, goal.cases.expand(len(boxes.lower)), batch_size)
        self._problem, self._check = problem, check
        self._whole = self._volume(boxes)
        # Noise is not a parameter, so forms carry it no better than intervals do.
        self._substitutes = bool(problem.question.noise)
        self._next_probe = 24

    def unproved(self) -> tuple[Floats, float]:
        """The boxes that are still open, and the share of the range that is proved."""
        batches = [batch for part in (*self._frontiers.values(), self.abandoned) for batch in part]
        lower, upper = (
            torch.cat([self._problem.range.lower[:0], *(batch[end] for batch in batches)])
            for end in ("lower", "upper")
        )
        share = 1 - self._volume(Interval(lower, upper)) / self._whole
        return torch.stack([lower, upper], 1).cpu().numpy(), max(share, 0.0)

    def _volume(self, boxes: Interval) -> float:
        shares = (boxes.radius / self._problem.range.radius).nan_to_num(1.0)
        shares[:, self._problem.question.whole_shifts] = 1  # each whole shift counts the same
        return float(shares.prod(1).sum())

    def _bound(
        self, planes: Planes, chosen: Tensor, substitutes: bool
    ) -> tuple[Propagation, LinearBound]:
        graph, widest = self._goal.graph(planes.middle.dtype), math.inf if substitutes else 0
        propagation = Propagation(graph, planes, Slopes.ADAPTIVE, widest_substituted=widest)
        return propagation, propagation.linear_bound(graph.output, chosen, trace=True)

    def _step(self, batch: Batch, dtype: torch.dtype) -> Answer | None:
        problem, condition, cases = self._problem, self._goal.condition, batch["case"]
        boxes, is_open = Interval(batch["lower"], batch["upper"]), batch["open"]
        planes = with_noise(pixel_planes(problem.canvas, boxes), problem.question.noise).to(dtype)
        # Classes that a larger box has dealt with are left out.
        chosen = is_open.float().topk(int(is_open.sum(1).max())).indices
        propagation, linear = self._bound(planes, chosen, self._substitutes)

        def by_class(values: Tensor, fill: float) -> Tensor:
            whole = values.new_full((*is_open.shape, *values.shape[2:]), fill)
            return whole.index_put_((everyone[:, None], chosen), values)

        everyone = torch.arange(len(cases), device=cases.device)
        lower = by_class(linear.minimum, -math.inf)
        is_open = is_open & ~condition.refuted(lower, cases)
        # Per unit of a parameter the slopes are smaller than these by more than their rounding.
        slopes = planes.in_parameters(linear.coefficients, propagation.terms)[..., 1:].double()
        slopes = (slopes / half_widths(boxes)[:, None] * (1 - 1e-12)).nan_to_num(0, 0, 0)
        in_parameters = LinearBound(by_class(slopes, 0.0), lower, trusted(lower))
        boxes, is_open = shrink(boxes, is_open, in_parameters, condition, cases)
        if not len(remaining := everyone[is_open.any(1)]):
            return None

        row = linear.minimum.masked_fill(~is_open.gather(1, chosen), math.inf).argmin(1)
        on_pixels = linear.coefficients[everyone, row]
        points = torch.where(slopes[everyone, row] > 0, boxes.lower, boxes.upper)
        if problem.question.noise:
            points = torch.cat([points, -problem.question.noise * on_pixels.sign()], 1)
        witness, reached = self._check.among(
            problem.on_witnesses, points[remaining], cases[remaining]
        )
        if witness is not None:
            return Answer(Verdict.SAT, witness)

        order = remaining[reached.argsort(descending=True)]
        if self.boxes >= self._next_probe and not self._substitutes:
            last = order[-1:]
            one, rows = planes.at(lambda part: part[last]), chosen[last, row[last], None]
            if self._probe(one, rows, float(reached.min())):
                # The boxes so far are much smaller than they now need to be.
                self._start_over()
                return None
        blame = shared_out((on_pixels.abs() * planes.spread[:, 0])[:, None], planes.middle[:, 1:])
        for index, relaxation in propagation.relaxations.items():
            form = propagation.forms[propagation.graph.nodes[index].sources[0]]
            blame += shared_out(
                relaxation.loss(linear.trace[index][everyone, row, None]), form.plane[:, 1:]
            )
        relative = (boxes.radius / problem.range.radius).nan_to_num(0.0)
        blame = with_floor(blame, relative * problem.sweeps_tensor).masked_fill(
            self._is_spent(boxes), -1
        )
        bounds = RowBounds(lower, by_class(propagation.rounding_cost(linear), 0.0))
        unsure = doubtful(bounds, condition, cases, is_open)
        self._branch(
            pick(subproblems(boxes, cases, is_open), order), blame[order], unsure[order], dtype
        )
        return None

    def _is_spent(self, boxes: Interval) -> Tensor:
        """Marks the parameters that move pixels too little, beside the noise, to be halved."""
        problem = self._problem
        sweep = (boxes.radius / problem.range.radius).nan_to_num(0.0) * problem.sweeps_tensor
        return sweep <= max(problem.question.noise / 8, 1e-7)

    def _probe(self, planes: Planes, row: Tensor, reached: float) -> bool:
        """Whether to change to substitution, as forward bounds explode in a deep network.

        What a bound loses falls with the square of a box's width. So losing r times less takes
        r^(k/2) times fewer boxes, for k parameters that matter.
        """
        self._next_probe = 8 * self.boxes + 200
        forward, backward = (
            max(reached - float(self._bound(planes, row, substitutes)[1].minimum), 1e-30)
            for substitutes in (False, True)
        )
        dimensions = sum(sweep > 0.1 * max(self._problem.sweeps) for sweep in self._problem.sweeps)
        gain = (math.log(forward) - math.log(backward)) * dimensions / 2
        self._substitutes = not gain <= math.log(_WORTHWHILE_SAVING)
        return self._substitutes
