"""The DeepG paper's scheme: cut the range into a grid, and certify each split with DeepPoly."""

import math
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from certbench.sdk import Answer, Deadline, Statistics, UnsupportedError, Verdict
from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.propagation import coefficient_allowance
from certbench_verifiers.bounds.regions import Box, Planes
from certbench_verifiers.geometry.pixels import noisy_hull, pixel_planes, with_noise
from certbench_verifiers.geometry.problem import Problem, grid
from certbench_verifiers.goals.bounding import Method, bound_regions
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.network.operations.base import Slopes

# By default a split moves a typical pixel by this much.
_DEFAULT_STEP = 0.4
_MOST_SPLITS = 10**9

PixelBounds = Callable[[Interval], Planes | Box]


def joined_intervals(problem: Problem, inner_splits: int | None) -> PixelBounds:
    """Interval bounds on each pixel, joined over a grid inside each split."""
    free = (problem.range.radius[0] > 0).tolist()
    each = inner_splits or max(1, round(100 ** (1 / max(1, sum(free)))))
    counts = [each if is_free else 1 for is_free in free]

    def bounds(splits: Interval) -> Box:
        size = len(splits.lower) * problem.question.sample.values.size
        chunk = max(1, coefficient_allowance(splits.lower) // (32 * size))
        lower, upper = splits.lower.new_ones(()), splits.lower.new_zeros(())
        for start in range(0, math.prod(counts), chunk):
            hull = pixel_planes(problem.canvas, grid(splits, counts, start, start + chunk)).hull
            lower = lower.minimum(hull.lower.unflatten(0, (len(splits.lower), -1)).amin(1))
            upper = upper.maximum(hull.upper.unflatten(0, (len(splits.lower), -1)).amax(1))
        return Box(Interval(lower, upper))

    return bounds


def certify_splits(
    problem: Problem, pixel_bounds: PixelBounds, splits: int | None, deadline: Deadline
) -> Answer:
    """Stops at the first batch with a split that fails. The statistics cover those it reached."""
    counts = problem.counts(_DEFAULT_STEP)
    if splits is not None:
        counts = [splits if lower < upper else 1 for lower, upper in problem.question.ranges]
    if (total := math.prod(counts)) > _MOST_SPLITS:
        raise UnsupportedError(f"{total:,} splits are too many")
    goal, noise = problem.on_pixels, problem.question.noise
    most = max(1, coefficient_allowance(goal.boxes.lower) // (4 * goal.precise_graph.total_size))
    claim, done, gap, on_constraints, on_network = Verdict.UNSAT, 0, 0.0, 0.0, 0.0
    while done < total and claim == Verdict.UNSAT:
        started = time.perf_counter()
        # A failure tends to show in the very first split, which is at a corner of the range.
        boxes = grid(problem.range, counts, done, done + (most if done else 1))
        region = pixel_bounds(boxes)
        if isinstance(region, Planes):
            gap += 2 * float(region.spread[:, 0].mean(1).sum())
            region = with_noise(region, noise)
        else:
            gap += 2 * float(region.hull.radius.mean(1).sum())
            region = Box(noisy_hull(region.hull, noise))
        bounded = time.perf_counter()
        cases = goal.cases.expand(len(boxes.lower))
        if not _all_certified(goal, region, cases, deadline):
            claim = Verdict.UNKNOWN
        done += len(cases)
        on_constraints += bounded - started
        on_network += time.perf_counter() - bounded
        if deadline.expired:
            claim = Verdict.TIMEOUT
    statistics: Statistics = {
        "splits": "×".join(map(str, counts)),
        "approximation_error": gap / done,
        "constraint_seconds": on_constraints,
        "network_seconds": on_network,
    }
    return Answer(claim, statistics=statistics)


def _all_certified(goal: Goal, region: Planes | Box, cases: Tensor, deadline: Deadline) -> bool:
    # Most splits are settled by the looser bounds that come forwards, at a fraction of the cost.
    forward = Method(Slopes.DEEPPOLY, widest_substituted=0)
    lower = forward(
        goal.graph(torch.float32), region.to(torch.float32), goal.condition, cases, deadline
    ).lower
    failed = (~goal.condition.refuted(lower, cases).all(1)).nonzero()
    # The worst goes first, as one failure ends the matter.
    for split in failed[lower.amin(1)[failed[:, 0]].argsort()]:
        one = region.at(partial(torch.index_select, dim=0, index=split))
        lower = bound_regions(goal, one, cases[split], Method(Slopes.DEEPPOLY), deadline)
        if not goal.condition.refuted(lower, cases[split]).all():
            return False
    return True
