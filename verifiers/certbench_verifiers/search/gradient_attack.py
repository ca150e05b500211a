"""Projected gradient descent on the margin of a clause (Madry et al., 2018)."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from certbench.sdk import Floats
from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.network.graph import Graph
from certbench_verifiers.network.operations.base import Operation
from certbench_verifiers.network.operations.piecewise import Rectifier
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.witnesses import WitnessCheck


def population(goal: Goal) -> int:
    """How many points to move at once: more are nearly free on a small network, or a GPU."""
    allowance = 2**22 if goal.device.type == "cuda" else 2**16
    return min(max(allowance // goal.precise_graph.total_size, 16), 1024)


def attack(
    goal: Goal, check: WitnessCheck, effort: Effort, steps: int, restart: int = 0
) -> Floats | None:
    """One batch of random starts. Successive restarts take every case and clause in turn."""
    count, clause_count = population(goal), len(goal.condition.clauses)
    turns = torch.arange(restart * count, (restart + 1) * count, device=goal.device)
    cases = turns // clause_count % len(goal.cases)
    boxes = goal.boxes[cases]
    lower, upper = boxes.lower.to(check.dtype), boxes.upper.to(check.dtype)
    shares = effort.uniform(lower)
    if restart % 2:  # violations often hug a face of the box, which uniform starts seldom do
        shares = 3 * shares.square() - 2 * shares**3
        shares = (1.4 * shares - 0.2).clamp(0, 1)
    elif restart:  # in many dimensions uniform starts are all alike, and may share one plateau
        shares = shares.lerp(effort.uniform(lower[:, :1]), effort.uniform(lower[:, :1]).sqrt())
    points = lower.lerp(upper, shares)
    # Where the clauses are too many for one batch, half the points go for whichever is nearest.
    free = effort.uniform(lower[:, 0]) < (0.5 if clause_count > count else 0.0)
    targets = (turns % clause_count).masked_fill(free, -1)
    return descend(goal, check, effort, steps, points, Interval(lower, upper), cases, targets)


def descend(
    goal: Goal,
    check: WitnessCheck,
    effort: Effort,
    steps: int,
    points: Tensor,
    boxes: Interval,
    cases: Tensor,
    targets: Tensor,
) -> Floats | None:
    """Move each point within its box towards its target clause, or the nearest if that is −1."""
    graph, sphere = goal.graph(check.dtype), goal.sphere
    widths = boxes.upper - boxes.lower
    momentum = torch.zeros_like(points)

    def measure(graph: Graph, points: Tensor) -> tuple[Tensor, Tensor]:
        margins = goal.condition.margins(graph(points), cases)
        nearest, aimed = margins.amin(1), margins.gather(1, targets.clamp(min=0)[:, None])[:, 0]
        return nearest, torch.where(targets < 0, nearest, aimed).sum()

    for step in range(steps + 1):
        if effort.exhausted:
            return None
        effort.spent += 1
        points = points.clamp(boxes.lower, boxes.upper)
        if sphere is not None:
            points = sphere.project(points)
        nearest, loss = measure(graph, points.requires_grad_())
        witness = check.best(goal, points, cases, nearest.detach())
        if witness is not None or step == steps:
            return witness
        gradient = torch.autograd.grad(loss, points)[0].nan_to_num(0.0)
        is_flat = ((gradient * widths) == 0).all(1, keepdim=True)
        if 2 * int(is_flat.sum()) > len(points):
            leaked = torch.autograd.grad(measure(_leaking(graph), points)[1], points)[0]
            gradient = leaked.nan_to_num(0.0).where(is_flat, gradient)
        points = points.detach()
        momentum = momentum.lerp(_unit(gradient), 0.6)
        # Long steps reach the corners, and short ones at the end settle into narrow valleys.
        length = 0.3 * math.pow(0.01, (step / steps) ** 1.5)
        if sphere is None:
            points = points - length * widths * momentum.sign()
        else:
            blocked = torch.where(momentum > 0, points <= boxes.lower, points >= boxes.upper)
            points = points - 4 * length * sphere.radius * _unit(momentum.masked_fill(blocked, 0))
    return None


@dataclass(frozen=True, eq=False)
class _Leaking(Operation):
    """A ReLU whose gradient does not vanish, and so points off a plateau of dead neurons."""

    def __call__(self, *values: Tensor) -> Tensor:
        below = values[0].clamp(max=0)
        return values[0].relu() + 0.05 * (below - below.detach())


def _leaking(graph: Graph) -> Graph:
    def is_relu(operation: Operation | None) -> bool:
        return isinstance(operation, Rectifier) and not operation.leak

    nodes = (replace(n, operation=_Leaking()) if is_relu(n.operation) else n for n in graph.nodes)
    return Graph(tuple(nodes))


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=1, eps=1e-30)
