"""Looks for a witness by changing one whole input at a time, which needs no gradient."""

import torch

from certbench.sdk import Floats
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort

_MOST_VALUES = 4096  # of one input in one step


def search_coordinates(
    goal: Goal, check: WitnessCheck, effort: Effort, steps: int
) -> Floats | None:
    """From a random point, each step gives one input its value that is nearest to a violation."""
    if goal.whole is None:
        return None
    case = goal.cases[(effort.uniform(goal.boxes.lower[0, :1]) * len(goal.cases)).long()]
    box = goal.outer_boxes()[case]
    lower, upper, is_whole = box.lower[0], box.upper[0], goal.whole.mask
    axes = (is_whole & (lower < upper)).nonzero()[:, 0]
    point = lower.lerp(upper, effort.uniform(lower))
    point = point.round().where(is_whole, point)
    batch = goal.batch_sizes.fitting(goal.precise_graph.total_size / 8)
    for axis in axes[effort.uniform(axes.float()).argsort()].repeat(2)[:steps]:
        if effort.exhausted:
            break
        effort.spent += 1
        count = int(min(float(upper[axis] - lower[axis]) + 1, batch, _MOST_VALUES))
        # One value from each of so many equal parts, and so all values if there are no more.
        shares = (torch.arange(count).to(lower) + effort.uniform(lower[:1])) / count
        points = point.repeat(count + 1, 1)
        points[1:, axis] = lower[axis] + (shares * (upper[axis] - lower[axis] + 1)).floor()
        witness, margins = check.among(goal, points, case.expand(count + 1))
        if witness is not None:
            return witness
        point = points[margins.nan_to_num(torch.inf).argmin()]
    return None
