"""Projected gradient descent on the margin of a clause (Madry et al., 2018)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from certbench.sdk import Floats
from certbench_verifiers.attacks import surrogates
from certbench_verifiers.attacks.evolution import evolve
from certbench_verifiers.goals.goal import Goal, Sphere
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.opaque import evaluated_size, has_gradient, may_be_flat

_MOST_HASTY_STEPS = 10  # a first attack that is no longer than this may give up early
_BLIND_STEPS = 4  # steps without a gradient, in place of one with it
_POINTS_FOR_BLIND_STEPS = 128  # about so many are tried in one
_STEPS_FROM_LEADS = 30  # such starts are near a violation, or of no use
# With so many inputs the best points are near corners. With fewer, all starts would meet there.
_FEWEST_INPUTS_TO_LEAP = 16
_LEAK, _LEAKY_SHARE = 0.1, 0.3  # a slope that revives dead ReLUs, and for what share of the steps
_PLATEAU_LEAK = 0.05  # the same for points with no gradient at all
_NEW_GRADIENT_SHARE = 0.6  # in the momentum; less would damp zigzags, but turn corners late
# Long steps reach the corners, and short ones at the end settle into narrow valleys.
_SHORTEST_STEP, _SLOWING = 0.003, 1.5


@dataclass(frozen=True)
class Pace:
    """How a descent moves. By default it suits starts that are promising already."""

    longest: float = 0.3  # the first step, as a share of the region's width
    leak: float = 0.0  # early on, half of the points see this slope on dead ReLUs
    is_hasty: bool = False  # whether to stop once the tangents promise nothing


_CAREFUL = Pace()


def step_length(longest: float, progress: float) -> float:
    return longest * math.pow(_SHORTEST_STEP / longest, progress**_SLOWING)


def population(goal: Goal) -> int:
    """How many points to move at once: more are nearly free on a small network, or a GPU."""
    return goal.batch_sizes.attack_points(evaluated_size(goal.precise_graph))


def attack(
    goal: Goal, check: WitnessCheck, effort: Effort, steps: int, restart: int = 0
) -> Floats | None:
    """One batch of random starts. Successive restarts take every case and clause in turn.

    A first attack of few steps is there for the easy counterexamples, and gives up early.
    """
    count, clause_count = population(goal), len(goal.condition.clauses)
    turns = torch.arange(restart * count, (restart + 1) * count, device=goal.device)
    cases, targets = turns // clause_count % len(goal.cases), turns % clause_count
    boxes = goal.boxes[cases]
    lower, upper = boxes.lower.to(check.dtype), boxes.upper.to(check.dtype)
    shares = effort.uniform(lower)
    if restart % 2:  # violations often hug a face of the box, which uniform starts seldom do
        shares = 3 * shares.square() - 2 * shares**3
        shares = (1.4 * shares - 0.2).clamp(0, 1)
    elif restart:  # in many dimensions uniform starts are all alike, and may share one plateau
        shares = shares.lerp(effort.uniform(lower[:, :1]), effort.uniform(lower[:, :1]).sqrt())
    points = lower.lerp(upper, shares)
    if clause_count > count:
        # The nearest clauses come first. Later, half the points still go for whichever is nearest.
        distinct, places = cases.unique(return_inverse=True)
        rows = goal.graph(check.dtype)(goal.boxes[distinct].centre.to(check.dtype))
        targets = goal.condition.margins(rows, distinct).argsort(stable=True)[places, targets]
        if restart:
            targets = targets.masked_fill(effort.uniform(lower[:, 0]) < 0.5, -1)
    leaps = restart % 3 < 2 and int((lower[0] < upper[0]).sum()) >= _FEWEST_INPUTS_TO_LEAP
    pace = Pace(
        longest=1.0 if leaps else _CAREFUL.longest,
        leak=_LEAK if restart else 0.0,
        is_hasty=not restart and steps <= _MOST_HASTY_STEPS,
    )
    starts, graph = (points, Interval(lower, upper), cases, targets), goal.precise_graph
    if not has_gradient(graph):
        return evolve(goal, check, effort, _BLIND_STEPS * steps, *starts, restart)
    witness = descend(goal, check, effort, steps, *starts, pace)
    if witness is None and restart and not restart % 2 and may_be_flat(graph):
        # On a large network a step of that costs far more, so it gets its full length only later.
        share = min(restart * count / _POINTS_FOR_BLIND_STEPS, _BLIND_STEPS / 2)
        return evolve(goal, check, effort, int(share * steps), *starts, restart // 2 - 1)
    return witness


def descend_from(
    goal: Goal, check: WitnessCheck, effort: Effort, case: int, points: Tensor, clauses: Tensor
) -> Floats | None:
    """A short descent from the last of these points of one case, each towards its own clause."""
    points = points[-population(goal) :].to(check.dtype)
    cases, clauses = goal.cases[case].expand(len(points)), clauses[-len(points) :]
    boxes = goal.boxes[cases].to(check.dtype)
    return descend(goal, check, effort, _STEPS_FROM_LEADS, points, boxes, cases, clauses)


def descend(
    goal: Goal,
    check: WitnessCheck,
    effort: Effort,
    steps: int,
    points: Tensor,
    boxes: Interval,
    cases: Tensor,
    targets: Tensor,
    pace: Pace = _CAREFUL,
) -> Floats | None:
    """Move each point (a row) in its box towards its target clause, or for −1 the nearest."""
    if not has_gradient(goal.precise_graph):
        return evolve(goal, check, effort, _BLIND_STEPS * steps, points, boxes, cases, targets)
    sphere, widths = goal.sphere, boxes.upper - boxes.lower
    graph = early_graph = _surrogate(goal, boxes, effort)
    if pace.leak:
        early_graph = surrogates.leaking(graph, pace.leak * effort.uniform(points[:, :1]).round())
    is_free, aims = targets < 0, targets.clamp(min=0)[:, None]
    momentum = torch.zeros_like(points)

    def measure(graph: Graph, points: Tensor) -> tuple[Tensor, Tensor]:
        margins = goal.condition.margins(graph(points), cases)
        nearest = margins.amin(1)
        return nearest, nearest.where(is_free, margins.gather(1, aims)[:, 0])

    for step in range(steps + 1):
        if effort.exhausted:
            return None
        effort.spent += 1
        points = points.clamp(boxes.lower, boxes.upper)
        if sphere is not None:
            points = sphere.project(points)
        nearest, aimed = measure(
            early_graph if step < _LEAKY_SHARE * steps else graph, points.requires_grad_()
        )
        witness = check.best(goal, points, cases, nearest.detach())
        if witness is not None or step == steps:
            return witness
        gradient = torch.autograd.grad(aimed.sum(), points)[0].nan_to_num(0.0)
        is_flat = (gradient * widths).abs().amax(1, keepdim=True) == 0
        if 2 * int(is_flat.sum()) > len(points):
            leaky = surrogates.leaking(graph, _PLATEAU_LEAK * is_flat.to(points))
            gradient = torch.autograd.grad(measure(leaky, points)[1].sum(), points)[0].nan_to_num(
                0.0
            )
        points = points.detach()
        if pace.is_hasty and step and (_promise(gradient, points, boxes, sphere) < aimed / 2).all():
            return None
        momentum = momentum.lerp(_unit(gradient), _NEW_GRADIENT_SHARE)
        length = step_length(pace.longest, step / steps)
        if sphere is None:
            points = points.addcmul(widths, momentum.sign(), value=-length)
        else:
            blocked = torch.where(momentum > 0, points <= boxes.lower, points >= boxes.upper)
            points = points - 4 * length * sphere.radius * _unit(momentum.masked_fill(blocked, 0))
    return None


def _surrogate(goal: Goal, boxes: Interval, effort: Effort) -> Graph:
    graph = goal.graph(boxes.lower.dtype)
    if not surrogates.has_signs(graph):
        return graph
    lower, upper = boxes.lower[:1].expand(4, -1), boxes.upper[:1]
    corners = lower.where(effort.uniform(lower) < 0.5, upper)
    return surrogates.with_fitted_signs(
        graph, corners if goal.sphere is None else goal.sphere.project(corners)
    )


def _promise(gradient: Tensor, points: Tensor, boxes: Interval, sphere: Sphere | None) -> Tensor:
    """How far each point's tangent falls within the region."""
    fall = (gradient * (points - boxes.lower.where(gradient > 0, boxes.upper))).sum(1)
    if sphere is None:
        return fall
    to_centre = (gradient * (points - sphere.centre.to(points))).sum(1)
    return fall.minimum(to_centre + sphere.radius * gradient.norm(dim=1))


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=1, eps=1e-30)
