"""A short try at copies of a network by their difference, before `auto` goes on as usual."""

import torch

from certbench.sdk import Answer, Verdict
from certbench_verifiers.branching.input_splitting import InputSplitting
from certbench_verifiers.goals.bounding import Method, bound_cases
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.operations.base import Slopes

# Splitting neurons cannot use differences, so inputs are split for a while even if there are more
# than suits that otherwise.
_MOST_INPUTS, _BOXES = 32, 4000


def try_differences(goal: Goal, paired: Goal, check: WitnessCheck, effort: Effort) -> Answer | None:
    """`paired` is the goal by its differences, whose bounds are dearer."""
    is_refuted = torch.tensor(False, device=goal.device)
    for form in (goal, paired):
        if effort.exhausted:
            return effort.surrender()
        lower = bound_cases(form, Method(Slopes.ADAPTIVE), effort.deadline)
        if (is_refuted := is_refuted | goal.condition.refuted(lower, goal.cases)).all():
            return Answer(Verdict.UNSAT)
    if int((paired.boxes.radius > 0).sum(1).max()) > _MOST_INPUTS:
        return None
    answer = InputSplitting(paired, check, effort).run(_BOXES)
    return answer if answer and answer.claim != Verdict.UNKNOWN else None
