"""A minimum-norm attack: descent in a ball that shrinks on success and grows on failure.

After Rony et al. (2019) and Pintor et al. (2021), with one start for each rival class.
"""

import math
from functools import partial

import torch
from torch import Tensor

from certbench.sdk import Floats, Radius, Task
from certbench_verifiers.attacks.evolution import evolve
from certbench_verifiers.attacks.gradient import step_length
from certbench_verifiers.goals.posing import ball_goal, classifier
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.batches import BatchSizes
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.operations.opaque import evaluated_size, has_gradient, may_be_flat

_MOST_RIVALS = 16  # the classes that trail further seldom hold the nearest violation
_OVERSHOOT, _RADIUS_STEP = 1.05, 0.05  # more would cross the boundary sooner, but further out
# Until it meets the boundary, a ball grows by at least the first of these and at most the second,
# or the third in the first few steps.
_LEAST_GROWTH, _MOST_GROWTH, _EARLY_GROWTH, _EARLY_STEPS = 1.02, 1.05, 1.5, 8
_PATIENCE = 20  # steps, after which a start that has met nothing tries afresh
# Without gradients: the first ball as a share of the sample's norm, and the steps in each ball.
_FIRST_RADIUS, _RADIUS_GROWTH, _BALL_STEPS = 0.03, 3.0, 40
_FIRST_GAP, _LAST_GAP = 0.2, 5e-4  # how much nearer than the last the next witness is to be


class NearestViolation:
    """Keeps the nearest witness that has replayed."""

    def __init__(self, task: Task, effort: Effort) -> None:
        assert isinstance(task.question, Radius)
        self._task, self._question, self._effort = task, task.question, effort
        (network,) = task.networks.values()
        self._check = WitnessCheck(task)
        dtype = self._check.dtype
        margins = classifier(task.question, network, task.device, for_proofs=False)
        self._precise_graph = margins[0]
        self._goal_of = partial(
            ball_goal, network=network, device=task.device, margins=lambda *_: margins
        )
        self._graph = self._precise_graph.to(dtype, task.device)
        self._precise_centre = task.question.sample.values.ravel()
        self._centre = torch.tensor(self._precise_centre, dtype=dtype, device=task.device)
        self._room = -self._centre, 1 - self._centre  # under clipping
        self.witness: Floats | None = None
        self.distance = math.inf
        self._searches = 0

    def offer(self, point: Floats) -> None:
        """Keep the point, or one just beyond it if rounding needs that, if it is the nearest."""
        offset = point - self._precise_centre
        for stretch in (0.0, 1e-6, 1e-5, 1e-4, 1e-3):
            beyond = point + stretch * offset
            beyond = beyond.clip(0, 1) if self._question.clip else beyond
            distance = self._question.distance(beyond)
            if not distance < self.distance:
                return
            # One that only onnxruntime's rounding makes a violation would undercut an exact bound.
            is_real = self._precise_graph(torch.from_numpy(beyond)).min() <= 0
            if is_real and self._check.confirms(beyond):
                self.witness, self.distance = beyond, distance
                return

    def _norm(self, offsets: Tensor) -> Tensor:
        if self._question.norm == "linf":
            return offsets.abs().amax(1, keepdim=True)
        return offsets.norm(dim=1, keepdim=True)

    def _project(self, offsets: Tensor, radii: Tensor) -> Tensor:
        if self._question.clip:
            offsets = offsets.clamp(*self._room)
        if self._question.norm == "linf":
            return offsets.clamp(-radii, radii)
        return offsets * (radii / self._norm(offsets)).nan_to_num(1.0).clamp(max=1)

    def _scattered(self, like: Tensor, radii: Tensor) -> Tensor:
        noise = 2 * self._effort.uniform(like) - 1
        return self._project(noise * radii / self._norm(noise), radii)

    def _direction(self, gradient: Tensor, offsets: Tensor) -> Tensor:
        """The steepest descent of unit norm, along the coordinates that are free to move."""
        if self._question.clip:
            blocked = torch.where(gradient > 0, offsets <= self._room[0], offsets >= self._room[1])
            gradient = gradient.masked_fill(blocked, 0)
        if self._question.norm == "linf":
            return -gradient.sign()
        return -torch.nn.functional.normalize(gradient, dim=1, eps=1e-30)

    def search(self, steps: int) -> None:
        if has_gradient(self._graph):
            self._descend(steps)
        if may_be_flat(self._graph):
            with self._effort.limited(steps if has_gradient(self._graph) else 3 * steps):
                self._evolve()

    def _evolve(self) -> None:
        """Without gradients: search ever larger balls for a witness, and then smaller ones."""
        self.offer(self._precise_centre)
        radius = _FIRST_RADIUS * (0.1 + float(self._norm(self._centre[None])))
        gap = _FIRST_GAP
        while self.distance > 0 and gap > _LAST_GAP and not self._effort.exhausted:
            radius = radius if self.witness is None else (1 - gap) * self.distance
            goal = self._goal_of(self._question.ball(min(radius, self._question.reach)))
            start = self._precise_centre if self.witness is None else self.witness
            point, before = torch.tensor(start[None], device=goal.device), self.distance
            aims = goal.boxes, goal.cases, goal.cases - 1
            witness = evolve(goal, self._check, self._effort, _BALL_STEPS, point, *aims)
            if witness is not None:
                offset = self._to_boundary(
                    torch.from_numpy(witness).to(self._centre) - self._centre
                )
                self.offer(witness)
                self.offer(self._precise_centre + offset.double().cpu().numpy())
            if self.witness is None:
                radius *= _RADIUS_GROWTH
            elif self.distance == before:
                gap /= 3

    def _descend(self, steps: int) -> None:
        """The first search starts at the input itself, and later ones at random around it."""
        leads = self._graph(self._centre[None])[0]
        targets = leads.argsort()[:_MOST_RIVALS, None]
        if self._searches:  # a batch costs little more than one point, so fill it
            batch = BatchSizes(leads.device).nearest_points(evaluated_size(self._graph))
            targets = targets.repeat(max(1, batch // len(targets)), 1)
        offsets = self._centre.new_zeros(len(targets), len(self._centre))
        is_found = torch.zeros_like(targets, dtype=torch.bool)
        radii = torch.zeros_like(offsets[:, :1])
        self._searches += 1
        spread = (0.1 + float(self._norm(self._centre[None]))) * 10.0 ** min(self._searches - 2, 12)
        if self._searches > 1:
            radii += min(spread, self._question.reach) if self.witness is None else self.distance
            offsets = self._scattered(offsets, radii)
        best, nearest = offsets.clone(), torch.full_like(radii, math.inf)
        momentum = torch.zeros_like(offsets)
        for step in range(steps):
            if self._effort.exhausted:
                break
            self._effort.spent += 1
            leads = self._graph(self._centre + offsets.requires_grad_())
            aimed = leads.gather(1, targets)
            gradient = torch.autograd.grad(aimed.sum(), offsets)[0].nan_to_num(0.0)
            offsets, aimed, norms = offsets.detach(), aimed.detach(), self._norm(offsets.detach())
            is_nearer = (leads.detach().amin(1, keepdim=True) <= 0) & (norms < nearest)
            best, nearest = offsets.where(is_nearer, best), norms.where(is_nearer, nearest)
            is_found |= aimed <= 0

            pace = step_length(1.0, step / steps)
            momentum = momentum.lerp(gradient, 0.5 if step else 1.0)
            direction = self._direction(momentum, offsets)
            # Until the boundary is met, go a little past where the tangent puts it.
            descent = -(self._direction(gradient, offsets) * gradient).sum(1, keepdim=True)
            reach = norms + (_OVERSHOOT * aimed / descent).nan_to_num(0.0, 0.0, 0.0).clamp(min=0)
            if step:
                growth = _EARLY_GROWTH if step < _EARLY_STEPS else _MOST_GROWTH
                reach = reach.minimum(growth * radii).maximum(_LEAST_GROWTH * radii)
            # With a witness in hand, only a nearer one is of use.
            reach = reach.clamp(max=0.99 * self.distance)
            change = _RADIUS_STEP * pace
            adjusted = radii * torch.where(aimed <= 0, 1 - change, 1 + change)
            radii = adjusted.where(is_found, reach)
            offsets = self._project(offsets + pace * radii * direction, radii)
            if (step + 1) % _PATIENCE == 0 and 2 * step < steps:
                # A start that has met nothing is in a hollow or on a plateau. It tries afresh, no
                # further out than the best so far, or if there is none, further out than before.
                spread *= 1.5
                limit = min(self.distance, float(nearest.min()))
                radii = radii.where(
                    is_found, min(spread, self._question.reach) if limit == math.inf else limit
                )
                offsets = offsets.where(is_found, self._scattered(offsets, radii))
        for number in nearest[:, 0].argsort()[:2]:
            if nearest[number] < math.inf:
                offset = self._to_boundary(best[number]).double().cpu().numpy()
                self.offer(self._precise_centre + offset)

    def _to_boundary(self, offset: Tensor) -> Tensor:
        """The nearest violation among points on the way to this one."""
        shares = 1 - torch.cat([offset.new_zeros(1), torch.logspace(-5, -0.05, 31).to(offset)])
        violates = self._graph(self._centre + shares[:, None] * offset).amin(1) <= 0
        return offset * shares.where(violates, 1.0).min()
