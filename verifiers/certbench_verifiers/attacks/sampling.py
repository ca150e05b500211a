"""Random search, which suits a region of few dimensions."""

import torch

from certbench.sdk import Floats
from certbench_verifiers.attacks.gradient import descend, population
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval

_REFINED = 4  # the best samples, which are descended from; others lie in the same few hollows


def sample(
    goal: Goal,
    check: WitnessCheck,
    effort: Effort,
    samples: int,
    steps: int = 0,
    ends: bool = False,
) -> Floats | None:
    """Try uniform samples of the first case, then descend from the best for so many steps.

    With `ends`, a third of the coordinates lie at an end of their range, where margins are low.
    """
    boxes = goal.boxes[goal.cases[:1]].to(check.dtype)
    kept, margins = boxes.lower[:0], boxes.lower.new_zeros(0)
    for start in range(0, samples, batch := 4 * population(goal)):
        if effort.exhausted:
            return None
        effort.spent += 1
        shares = effort.uniform(boxes.lower.expand(min(batch, samples - start), -1))
        points = boxes.lower.lerp(
            boxes.upper, (1.5 * shares - 0.25).clamp(0, 1) if ends else shares
        )
        cases = goal.cases[:1].expand(len(points))
        witness, found = check.among(goal, points, cases)
        if witness is not None:
            return witness
        margins, order = torch.cat([margins, found]).sort()
        kept, margins = torch.cat([kept, points])[order[:_REFINED]], margins[:_REFINED]
    if not steps:
        return None
    # Stay within a few times the samples' spacing, or the first long steps would lose the place.
    reach = 4 * boxes.radius * samples ** (-1 / kept.shape[1])
    near = boxes & Interval(kept - reach, kept + reach)
    cases = goal.cases[:1].expand(len(kept))
    return descend(goal, check, effort, steps, kept, near, cases, torch.full_like(cases, -1))
