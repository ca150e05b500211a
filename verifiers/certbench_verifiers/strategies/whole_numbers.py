"""The strategy of `auto` for whole inputs and for lookups, which neuron splitting cannot divide."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from certbench.sdk import Answer, Verdict
from certbench_verifiers.attacks.coordinates import search_coordinates
from certbench_verifiers.attacks.gradient import attack
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.branching.box_splitting import Boxes
from certbench_verifiers.branching.enumerating import Enumerating
from certbench_verifiers.branching.input_splitting import InputSplitting
from certbench_verifiers.branching.loop import combined
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.goals.integers import with_boxes
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.affine import Select
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.lookup import Lookup
from certbench_verifiers.operations.smooth import Smooth

_MOST_REALS_TO_SPLIT = 12  # with more free real inputs, only the whole ones are split
_MOST_WHOLES_TO_SPLIT = 64  # more, such as an image's bytes, are first taken for reals
_FIRST_WORK, _GROWTH = 128, 3  # of each method's turn
# On a smaller graph, linear bounds cost little more than points do.
_LEAST_SIZE_TO_ENUMERATE, _MOST_POINTS_TO_ENUMERATE = 2**13, 2**17
_ATTACK_STEPS = 20
_WORK_AFTER_FAILURE = 2000  # only a witness can still be found
_PROBED = 16  # of the boxes that are left, to name the cause
_FAILS = Answer(
    Verdict.UNKNOWN,
    reason="in part of the region an index is out of range, or an integer has no exact value",
)


@dataclass(frozen=True)
class WholeNumbers:
    check: WitnessCheck
    effort: Effort
    in_reals: Callable[[Goal], Answer]  # for a goal without lookups; it takes all inputs for reals

    def decide(self, goal: Goal) -> Answer:
        if not (points := _failures(goal, goal.outer_boxes()[:1])):
            return self._search(goal)
        for witness in (goal.witness(point, 0) for point in points):  # an integer may just wrap
            if self.check.confirms(witness):
                return Answer(Verdict.SAT, witness)
        with self.effort.limited(_WORK_AFTER_FAILURE):
            answer = self._search(goal)
        return answer if answer.claim == Verdict.SAT else _FAILS

    def _search(self, goal: Goal, *, is_part: bool = False) -> Answer:
        check, effort, (wholes, reals) = self.check, self.effort, _free_inputs(goal)
        if wholes and not reals and _suits_enumerating(goal):
            return Enumerating(goal, check, effort).run() or effort.surrender()
        relaxed = _without_lookups(goal, None if wholes else Slopes.ADAPTIVE)
        if relaxed is not None and not 0 < wholes <= _MOST_WHOLES_TO_SPLIT:
            answer = self.in_reals(relaxed)
            if not wholes or answer.claim != Verdict.UNKNOWN:
                return answer
        only_whole = wholes > 0 and reals > _MOST_REALS_TO_SPLIT and not is_part
        splitting = InputSplitting(goal, check, effort, only_whole=only_whole)
        for turn in itertools.count():
            if effort.exhausted:
                break
            work = _FIRST_WORK * _GROWTH**turn
            witness = search_coordinates(goal, check, effort, 2 * _MOST_WHOLES_TO_SPLIT)
            if witness is None and reals:
                witness = attack(goal, check, effort, _ATTACK_STEPS, turn)
            if witness is not None:
                return Answer(Verdict.SAT, witness)
            outcome, left = splitting.run(work), splitting.abandoned.batches
            is_over = outcome.claim == Verdict.UNKNOWN if outcome else self.effort.exhausted
            if is_over and left and _failures(goal, left[0].bounds[:_PROBED]):
                return _FAILS
            if outcome is not None:
                if only_whole and outcome.claim == Verdict.UNKNOWN:
                    return combined(self._in_parts(goal, left))
                return outcome
            if relaxed is not None and wholes + reals > _MOST_REALS_TO_SPLIT:
                with effort.limited(work):
                    answer = self.in_reals(relaxed)
                if answer.claim in (Verdict.SAT, Verdict.UNSAT):
                    return answer
        return effort.surrender()

    def _in_parts(self, goal: Goal, left: list[Boxes]) -> Iterator[Answer]:
        """Each of these boxes has its whole inputs fixed, and so is a goal in real numbers."""
        for box in (batch[number : number + 1] for batch in left for number in range(len(batch))):
            if self.effort.exhausted:
                yield self.effort.surrender()
                return
            yield self._search(_within(goal, box.bounds, box.cases), is_part=True)


def _failures(goal: Goal, boxes: Interval) -> list[Tensor]:
    """The ends of boxes at which the network breaks a guard, so that no proof can succeed."""
    operations = (node.operation for node in goal.precise_graph.nodes)
    if not any(isinstance(one, Smooth) and one.function.name == "guard" for one in operations):
        return []
    ends = torch.cat([boxes.lower, boxes.upper])
    return list(ends[goal.graph(torch.float64)(ends).isnan().any(1)])


def _free_inputs(goal: Goal) -> tuple[int, int]:
    """How many are whole, and how many are not."""
    is_free = (goal.boxes.radius > 0).any(0)
    wholes = 0 if goal.whole is None else int((is_free & goal.whole.mask).sum())
    return wholes, int(is_free.sum()) - wholes


def _suits_enumerating(goal: Goal) -> bool:
    widths = 2 * goal.outer_boxes().radius
    is_large = goal.precise_graph.total_size >= _LEAST_SIZE_TO_ENUMERATE
    return is_large and float((widths + 1).prod(1).sum()) <= _MOST_POINTS_TO_ENUMERATE


def _within(goal: Goal, box: Interval, case: Tensor) -> Goal:
    """The case with its whole inputs limited to the box."""
    assert goal.whole is not None
    own, mask = goal.boxes[case], goal.whole.mask
    lower, upper = (end.clamp(own.lower, own.upper) for end in (box.lower, box.upper))
    limits = Interval(lower.where(mask, own.lower), upper.where(mask, own.upper))
    return with_boxes(goal, limits, case)


def _without_lookups(goal: Goal, slopes: Slopes | None) -> Goal | None:
    """The goal with a constant for each lookup, if each is one throughout the region."""
    graph = goal.precise_graph
    places = [index for index, node in enumerate(graph.nodes) if isinstance(node.operation, Lookup)]
    if not places:
        return goal
    boxes, nodes = goal.outer_boxes(), list(graph.nodes)
    hull = Interval(boxes.lower.amin(0, keepdim=True), boxes.upper.amax(0, keepdim=True))
    head = replace(graph, nodes=goal.graph(torch.float64).nodes[: places[-1] + 1])
    intervals = Propagation(head, goal.region(hull), slopes).intervals
    for index in places:
        value, node = intervals[index].lower[0].cpu(), nodes[index]
        if not torch.equal(value, intervals[index].upper[0].cpu()):
            return None
        size = nodes[node.sources[0]].size
        nothing = torch.full((node.size,), size)
        constant = Select(value, value.abs(), 0, nothing, (size,), (value, value))
        nodes[index] = replace(node, operation=constant)
    return goal.with_graph(replace(graph, nodes=tuple(nodes)))
