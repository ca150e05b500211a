"""A search that needs no gradients, for networks that have none or are flat between jumps.

It is a (1 + λ) evolution strategy, run in several families at once. A parent gives way to its best
child, also on a tie, and so wanders across plateaus. The children differ from it in a block of
inputs, as in the square attack (Andriushchenko et al., 2020). What they all show is kept as a
linear model, after Broyden, and a few children follow that instead.
"""

import math
from collections import Counter

import torch
from torch import Tensor

from certbench.sdk import Floats
from certbench_verifiers.attacks.mutations import Mutations
from certbench_verifiers.goals.goal import Goal
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.opaque import has_gradient

# With few inputs, many small families find more hollows. With many, one family needs every try.
_FEWEST_CHILDREN, _MOST_CHILDREN, _CHILDREN = 8, 32, 128
_FEWEST_INPUTS_FOR_ONE_FAMILY = 256
_GUIDED_SHARE = 1 / 8  # of the children follow the model
_MOST_STEPS = 30  # for each input; more seldom find what another start would not
_PATIENCE = 8  # steps for each input, after which a family that has gained nothing starts afresh


def evolve(
    goal: Goal,
    check: WitnessCheck,
    effort: Effort,
    steps: int,
    points: Tensor,
    boxes: Interval,
    cases: Tensor,
    targets: Tensor,
    turn: int = 0,
) -> Floats | None:
    """As `gradient.descend`, from the best of the points. A step tries one batch of children.

    Later turns go for other cases and clauses, as the nearest need not be the easiest to reach.
    """
    if effort.exhausted:
        return None
    boxes = Interval(*(end.expand_as(points) for end in (boxes.lower, boxes.upper)))
    free = max(1, int((boxes.lower < boxes.upper).sum(1).max()))
    children = min(max(free, _FEWEST_CHILDREN), _MOST_CHILDREN)
    steps = min(steps, _MOST_STEPS * free)
    families = 1 if free >= _FEWEST_INPUTS_FOR_ONE_FAMILY else _CHILDREN // children
    dtype = check.dtype if has_gradient(goal.precise_graph) else torch.float64  # costs no more

    def judged(points: Tensor, cases: Tensor, targets: Tensor) -> tuple[Floats | None, Tensor]:
        effort.spent += 1
        nearest, losses = _losses(goal, points.to(dtype), cases, targets)
        return check.best(goal, points, cases, nearest), losses

    points = points.detach().double().clamp(boxes.lower, boxes.upper)
    points = points if goal.sphere is None else goal.sphere.project(points)
    witness, losses = judged(points, cases, targets)
    order = _in_turns(losses, list(zip(cases.tolist(), targets.tolist(), strict=True)))
    chosen = order[(turn * families + torch.arange(families)) % len(order)]
    parents, losses, boxes = points[chosen, None], losses[chosen, None], boxes[chosen]
    cases, targets = (own[chosen].repeat_interleave(children) for own in (cases, targets))
    mutations, slopes = Mutations(goal, boxes, effort), torch.zeros_like(parents)
    guided, idle = round(_GUIDED_SHARE * children), torch.zeros_like(losses)
    for step in range(steps):
        if witness is not None or effort.exhausted:
            break
        blind = mutations.blind(parents, children - guided, step / steps)
        brood = torch.cat([blind, mutations.guided(parents, slopes, guided)], 1)
        witness, found = judged(brood.flatten(0, 1), cases, targets)
        found = found.view(families, children)
        slopes = _updated(slopes, (brood - parents) / mutations.widths, found - losses)
        least, place = found.min(1, keepdim=True)
        idle = (idle + 1).where(least >= losses, 0)
        is_stuck = idle * children > _PATIENCE * _FEWEST_CHILDREN * free
        is_taken = least <= losses
        parents = brood.take_along_dim(place[..., None], 1).where(is_taken[..., None], parents)
        losses = least.where(is_taken, losses)
        if is_stuck.any():
            parents = mutations.anywhere().where(is_stuck[..., None], parents)
            losses, idle = losses.masked_fill(is_stuck, math.inf), idle.masked_fill(is_stuck, 0)
    return witness


def _in_turns(losses: Tensor, aims: list[tuple[int, int]]) -> Tensor:
    """The points in order: the best for each aim, then the second best for each, and so on."""
    order, seen = losses.argsort(stable=True), Counter[tuple[int, int]]()
    ranks = []
    for number in order.tolist():
        ranks.append(seen[aims[number]])
        seen[aims[number]] += 1
    return order[torch.tensor(ranks).argsort(stable=True)]


@torch.no_grad()
def _losses(goal: Goal, points: Tensor, cases: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The margin of each point's nearest clause, and what the search makes least."""
    condition = goal.condition
    excess = goal.graph(points.dtype)(points).double() - condition.limits[cases]
    # Outputs such as a label often sit exactly on the limit of a strict row, which fails there.
    excess = excess.masked_fill(condition.strict & (excess == 0), 1e-30)
    excess = excess.nan_to_num(math.inf, math.inf, -1e300)[:, condition.clauses]
    margins = excess.amax(2)
    # The worst row of a clause may be flat, so progress on the others counts too.
    losses = margins + excess.relu().mean(2)
    aimed = losses.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    return margins.amin(1), losses.amin(1).where(targets < 0, aimed)


def _updated(slopes: Tensor, moves: Tensor, changes: Tensor) -> Tensor:
    """The least change of the slopes (families × 1 × inputs) that about explains the changes."""
    surprise = (changes[..., None] - moves @ slopes.mT).nan_to_num(0.0, 0.0, 0.0)
    gram = moves @ moves.mT
    lengths = gram.diagonal(dim1=1, dim2=2)
    damped = gram + (0.5 * lengths + 1e-30).diag_embed()
    weights = torch.linalg.solve_ex(damped, surprise * (lengths > 0)[..., None])[0]
    return (slopes + weights.mT @ moves).nan_to_num(0.0, 0.0, 0.0)
