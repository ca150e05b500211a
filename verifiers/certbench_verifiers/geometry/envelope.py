"""DeepG's first step: for many functions at once, the highest plane below their samples."""

import torch
from torch import Tensor

# A pixel lies in [0, 1]. The first basis has its corners at this height, so that they all leave.
_ARTIFICIAL_HEIGHT = 100.0


def planes_below(points: Tensor, values: Tensor) -> Tensor:
    """Maximise each plane's mean over the points (samples × k) subject to plane ≤ values.

    `values` is functions × samples, and the result functions × (1 + k). Nothing is taken on
    trust: whatever plane comes out is then shifted by a proved amount.

    The dual asks for the cheapest convex combination of the points that gives their mean. All
    functions share its constraints, so the simplex method runs on them side by side.
    """
    count, dimensions = len(values), points.shape[1] + 1
    lifted = torch.cat([torch.ones_like(points[:, :1]), points], 1).double()
    # A simplex around the cube [−1, 1]ᵏ holds the mean, and so is a feasible first basis.
    corners = 2.0 * dimensions * torch.eye(dimensions).to(lifted) - 1.5
    corners[:, 0] = 1
    inverse = corners.T.inverse().repeat(count, 1, 1)
    weights = inverse @ lifted.mean(0)
    planes = lifted.new_zeros(count, dimensions)
    planes[:, 0] = _ARTIFICIAL_HEIGHT
    result, active = planes.clone(), torch.arange(count, device=values.device)
    columns = lifted.T.to(values.dtype)
    for _ in range(30 * dimensions):
        excess, entering = torch.addmm(values, planes.to(values.dtype), columns, alpha=-1).min(1)
        unfinished = excess < -1e-6
        if 4 * int(unfinished.sum()) <= 3 * len(active):
            result[active] = planes
            if not unfinished.any():
                return result
            state = active, values, planes, inverse, weights, excess, entering
            active, values, planes, inverse, weights, excess, entering = (
                part[unfinished] for part in state
            )
        direction = (inverse * lifted[entering][:, None]).sum(2)
        leaving = (weights / direction).where(direction > 1e-9, torch.inf).argmin(1, keepdim=True)
        pivot = direction.gather(1, leaving)
        row = inverse.gather(1, leaving[..., None].expand(-1, 1, dimensions))[:, 0] / pivot
        change = direction.scatter(1, leaving, pivot - 1)
        inverse = inverse - change[..., None] * row[:, None]
        weights = weights - change * (weights.gather(1, leaving) / pivot)
        planes = planes + excess[:, None] * row
    result[active] = planes
    return result
