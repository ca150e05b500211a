"""The strategy of `auto`: cheap attempts first, then branching and attacks in turn."""

import itertools

from certbench.sdk import Answer, Verdict
from certbench_verifiers.goals.bounding import Method, bound_cases
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.network.operations.base import Slopes
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.gradient_attack import attack
from certbench_verifiers.search.input_splitting import InputSplitting
from certbench_verifiers.search.witnesses import WitnessCheck

# Halving each of more inputs than this even once is out of reach.
_MOST_INPUTS_TO_SPLIT = 64


def decide_all(goals: list[Goal], check: WitnessCheck, effort: Effort) -> Answer:
    result = Answer(Verdict.UNSAT)
    for goal in goals:
        answer = _decide(goal, check, effort)
        if answer.claim == Verdict.SAT:
            return answer
        if answer.claim != Verdict.UNSAT:
            result = answer
    return result


def _decide(goal: Goal, check: WitnessCheck, effort: Effort) -> Answer:
    if (witness := attack(goal, check, effort, steps=10)) is not None:
        return Answer(Verdict.SAT, witness)
    if goal.boxes.lower.shape[1] > _MOST_INPUTS_TO_SPLIT:
        return _bound_or_attack(goal, check, effort)
    splitting = InputSplitting(goal, check, effort)
    for restart in itertools.count(1):
        if (answer := splitting.run(boxes=2000 * restart)) is not None:
            return answer
        if (witness := attack(goal, check, effort, 60, restart)) is not None:
            return Answer(Verdict.SAT, witness)
        if effort.exhausted:
            break
    return effort.surrender()


def _bound_or_attack(goal: Goal, check: WitnessCheck, effort: Effort) -> Answer:
    lower = bound_cases(goal, Method(Slopes.ADAPTIVE, 20, tune_intermediate=True), effort.deadline)
    if goal.condition.refuted(lower, goal.cases).all():
        return Answer(Verdict.UNSAT)
    for restart in range(1, 6):
        if (witness := attack(goal, check, effort, 100, restart)) is not None:
            return Answer(Verdict.SAT, witness)
    if effort.exhausted:
        return effort.surrender()
    return Answer(
        Verdict.UNKNOWN, reason="bounds and attacks fail, and there are too many inputs to split"
    )
