"""A short try at copies of a network by their difference, before `auto` goes on as usual."""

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


def try_differences(paired: Goal, check: WitnessCheck, effort: Effort) -> Answer | None:
    if effort.exhausted:
        return effort.surrender()
    lower = bound_cases(paired, Method(Slopes.ADAPTIVE), effort.deadline)
    if paired.condition.refuted(lower, paired.cases).all():
        return Answer(Verdict.UNSAT)
    if int((paired.boxes.radius > 0).sum(1).max()) > _MOST_INPUTS:
        return None
    answer = InputSplitting(paired, check, effort).run(_BOXES)
    return answer if answer and answer.claim != Verdict.UNKNOWN else None
