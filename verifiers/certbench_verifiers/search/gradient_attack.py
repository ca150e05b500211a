"""Projected gradient descent on the margin of a clause (Madry et al., 2018)."""

import math

import torch
from torch import Tensor

from certbench.sdk import Floats
from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.goals.goal import Goal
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
    for step in range(steps + 1):
        if effort.exhausted:
            return None
        effort.spent += 1
        points = points.clamp(boxes.lower, boxes.upper)
        if sphere is not None:
            points = sphere.project(points)
        with torch.enable_grad():
            margins = goal.condition.margins(graph(points.requires_grad_()), cases)
            nearest = margins.amin(1)
            aimed = margins.gather(1, targets.clamp(min=0)[:, None])[:, 0]
            loss = torch.where(targets < 0, nearest, aimed).sum()
        witness = check.best(goal, points, cases, nearest.detach())
        if witness is not None or step == steps:
            return witness
        gradient = torch.autograd.grad(loss, points)[0].nan_to_num(0.0)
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


def _unit(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors, dim=1, eps=1e-30)
