"""Replaces a box that has infinite limits by finite ones. Proofs rest on it.

The *tail* of an input is where it lies beyond some limit, with the other inputs anywhere. A tail
can be cut off if each clause is refuted on it, or has rows that hardly change along it. For take
any violation. Its inputs are in no tail that refutes its clause. Move them out of the other tails,
one at a time: that raises each row by at most its drifts, which are added to the row's limit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from certbench_verifiers.goals.goal import Condition, Goal
from certbench_verifiers.goals.integers import with_boxes
from certbench_verifiers.goals.narrowing import with_clauses
from certbench_verifiers.goals.rays import Ray, Rays, rays_of
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.numerics.rounding import step_up

_CUTS = 2.0 ** torch.arange(41, dtype=torch.float64)  # times the input's own finite limit, if any
# Drifts, as shares of a row's limit or of 1: too small to be worth a larger box, and the most that
# is taken. A looser limit can cost the proof, and then the search would never end.
_NEGLIGIBLE_DRIFT, _MOST_DRIFT = 2.0**-20, 2.0**-10
# Powers of two to look for witnesses within. The far ones are for float64 networks.
_SCALES = [*range(0, 127, 6), *range(160, 1001, 60)]


def bounded(goal: Goal, largest: float) -> Iterator[Goal]:
    """Goals with finite boxes. Where none will do for a proof, some to find a witness in.

    `largest` is the largest number that the networks take.
    """
    is_finite = goal.boxes.magnitude.isfinite().all(1)
    if is_finite.all():
        yield goal
        return
    if is_finite.any():
        yield _with_cases(goal, is_finite)
    rays = rays_of(goal.precise_graph)
    left = []
    for case in goal.cases[~is_finite].tolist():
        own = _with_cases(goal, goal.cases[case : case + 1])
        if rays is None or (found := _without_tails(own, rays)) is None:
            left.append(case)
        else:
            yield from found
    if left:
        yield from _at_every_scale(_with_cases(goal, goal.cases[left]), largest)


def _with_cases(goal: Goal, cases: Tensor) -> Goal:
    return with_boxes(goal, goal.boxes[cases], cases)


def _without_tails(goal: Goal, rays: Rays) -> list[Goal] | None:
    """For a goal of one case. None if some tail cannot be cut off."""
    condition = Condition(*(part.cpu() for part in vars(goal.condition).values()))
    outer = goal.outer_boxes()
    box, still = Interval(outer.lower.cpu(), outer.upper.cpu()), torch.zeros_like(outer.lower).cpu()
    everywhere = rays.outputs(Ray(box, Interval(still, still), still)).range
    if not (is_open := ~condition.refuted(everywhere.lower, torch.tensor([0]))[0]).any():
        return []
    condition = replace(condition, clauses=condition.clauses[is_open])
    lower, upper, limits = goal.boxes.lower.clone(), goal.boxes.upper.clone(), condition.limits
    for side, ends in (-1, lower), (1, upper):
        for number in ends[0].isinf().nonzero()[:, 0].tolist():
            if (found := _cut(rays, box, number, side, condition)) is None:
                return None
            ends[0, number], drift = found
            limits = step_up(limits + drift).where(drift > 0, limits)
    loosened = replace(goal.condition, limits=limits.to(goal.device))
    core = replace(goal, boxes=Interval(lower, upper), condition=loosened)
    return [with_clauses(core, is_open.nonzero()[:, 0].to(goal.device))]


def _cut(
    rays: Rays, box: Interval, number: int, side: int, condition: Condition
) -> tuple[float, Tensor] | None:
    """Where to cut off an input's tail on this side, and how much each row's limit must rise."""
    other = (box.lower if side > 0 else box.upper)[0, number].abs().nan_to_num(posinf=0)
    cuts = side * _CUTS * (step_up(other).floor() + 1)
    if not len(cuts := cuts[cuts.isfinite()]):
        return None
    lower, upper = (end.repeat(len(cuts), 1) for end in (box.lower, box.upper))
    slope, drift = torch.zeros_like(lower), torch.zeros_like(lower)
    lower[:, number] = upper[:, number] = cuts
    slope[:, number], drift[:, number] = side, math.inf
    rows = rays.outputs(Ray(Interval(lower, upper), Interval(slope, slope), drift))
    is_open = ~condition.refuted(rows.range.lower, torch.tensor([0]))
    matters = torch.zeros_like(rows.drift).index_add_(
        1,
        condition.clauses.flatten(),
        is_open.double().repeat_interleave(condition.clauses.shape[1], 1),
    )
    # A row that holds on the whole tail holds where it is cut, too.
    drift = rows.drift.where((matters > 0) & ~(rows.range.upper < condition.limits), 0.0)
    shares = (drift / condition.limits.abs().clamp(min=1)).nan_to_num(math.inf).amax(1)
    if (least := float(shares.min())) > _MOST_DRIFT:
        return None
    first = int((shares <= max(2 * least, _NEGLIGIBLE_DRIFT)).nonzero()[0])
    return float(cuts[first]), drift[first]


def _at_every_scale(goal: Goal, largest: float) -> Iterator[Goal]:
    lower, upper = goal.boxes.lower, goal.boxes.upper
    number = int(goal.boxes.magnitude[0].isinf()[goal.witness_order].nonzero()[0])
    reason = f"input {number} is unbounded, and the property could not be decided far out"
    for reach in (2.0**power for power in _SCALES if 2.0**power < largest / 2):
        boxes = Interval(
            lower.where(lower.isfinite(), (upper.clamp(max=0) - reach).nan_to_num()),
            upper.where(upper.isfinite(), (lower.clamp(min=0) + reach).nan_to_num()),
        )
        yield replace(goal, boxes=boxes, shortfall=reason)
