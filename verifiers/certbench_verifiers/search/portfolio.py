"""The strategy of `auto`: cheap attempts first, then branching and attacks in turn."""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from certbench.sdk import Answer, Verdict
from certbench_verifiers.goals.bounding import Method, bound_cases
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.network.operations.base import Slopes
from certbench_verifiers.network.operations.maximum import Maximum
from certbench_verifiers.network.rewriting import without_maxima
from certbench_verifiers.search.branching import Branching
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.gradient_attack import attack
from certbench_verifiers.search.input_splitting import InputSplitting
from certbench_verifiers.search.neuron_splitting import NeuronSplitting
from certbench_verifiers.search.witnesses import WitnessCheck

# With more free inputs than this, it takes fewer splits to settle the neurons.
_MOST_INPUTS_TO_SPLIT = 12
_TUNING_STEPS = 15


def decide_all(goals: list[Goal], check: WitnessCheck, effort: Effort) -> Answer:
    return _combined(_decide(goal, check, effort) for goal in goals)


def _combined(answers: Iterable[Answer]) -> Answer:
    result = Answer(Verdict.UNSAT)
    for answer in answers:
        if answer.claim == Verdict.SAT:
            return answer
        if answer.claim != Verdict.UNSAT:
            result = answer
    return result


def _decide(goal: Goal, check: WitnessCheck, effort: Effort) -> Answer:
    if (witness := attack(goal, check, effort, steps=10)) is not None:
        return Answer(Verdict.SAT, witness)
    restarts = itertools.count(1)
    if int((goal.boxes.radius > 0).sum(1).max()) <= _MOST_INPUTS_TO_SPLIT:
        return _with_attacks(InputSplitting(goal, check, effort), goal, check, effort, restarts)
    lower = bound_cases(goal, Method(Slopes.ADAPTIVE), effort.deadline)
    is_open = ~goal.condition.refuted(lower, goal.cases)
    return _combined(
        _split_neurons(goal, case, is_open[case], check, effort, restarts)
        for case in is_open.any(1).nonzero()[:, 0].tolist()
    )


def _split_neurons(
    goal: Goal,
    case: int,
    is_open: Tensor,
    check: WitnessCheck,
    effort: Effort,
    restarts: Iterator[int],
) -> Answer:
    if (witness := attack(goal, check, effort, 40, next(restarts))) is not None:
        return Answer(Verdict.SAT, witness)
    if effort.exhausted:
        return effort.surrender()
    cases = goal.cases[case : case + 1]
    region = goal.region(goal.outer_boxes()[cases]).to(torch.float32)
    method = Method(Slopes.ADAPTIVE, _TUNING_STEPS, tune_intermediate=True)
    bounds = method(goal.graph(torch.float32), region, goal.condition, cases, effort.deadline)
    clauses = (is_open & ~goal.condition.refuted(bounds.lower, cases)[0]).nonzero()[:, 0]
    if not len(clauses):
        return Answer(Verdict.UNSAT)
    if any(isinstance(node.operation, Maximum) for node in goal.precise_graph.nodes):
        rewritten = goal.with_graph(without_maxima(goal.precise_graph))
        is_open = torch.zeros_like(is_open).index_fill_(0, clauses, True)
        return _split_neurons(rewritten, case, is_open, check, effort, restarts)
    splitting = NeuronSplitting(goal, case, bounds.known, clauses, check, effort)
    return _with_attacks(splitting, goal, check, effort, restarts)


def _with_attacks(
    branching: Branching, goal: Goal, check: WitnessCheck, effort: Effort, restarts: Iterator[int]
) -> Answer:
    """Ever longer turns of branching, with an attack after each."""
    for turn in itertools.count(1):
        if (answer := branching.run(boxes=2000 * turn)) is not None:
            return answer
        if (witness := attack(goal, check, effort, 60, next(restarts))) is not None:
            return Answer(Verdict.SAT, witness)
        if effort.exhausted:
            break
    return effort.surrender()
