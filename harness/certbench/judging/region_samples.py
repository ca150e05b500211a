"""Chooses the inputs at which a verifier compares its reading of a network with onnxruntime."""

import itertools

import numpy as np

from certbench.judging.probing import probe_points
from certbench.problem.arrays import Floats
from certbench.problem.radius import Radius
from certbench.problem.task import Task

_FEWEST_POINTS = 5  # of a box, the first three are its centre and ends, and the others are random
_RADII = (0.01, 0.3)  # of the sample's own norm
# In a smaller region, outputs hardly differ from their rounding, and a fault could hide there. So
# two more points lie this far out. Both are shares of 1 + |x|.
_TINY, _AROUND = 1e-3, 0.1


def region_samples(task: Task) -> dict[str, Floats]:
    """For each network, points × inputs: what it gets at some points of the question's region."""
    question, regions = task.question, [task.question]
    if isinstance(question, Radius):
        norm = question.distance(np.zeros(question.witness_size)) or 1.0
        regions = [question.ball(share * norm) for share in _RADII]
    sizes = [network.input_size for network in task.networks.values()]
    draws = (probe_points(region, task.networks.values(), _FEWEST_POINTS) for region in regions)
    chosen = itertools.chain.from_iterable(draws)
    inputs = np.array([question.network_input(point) for point in chosen]).reshape(-1, sum(sizes))
    parts = np.split(inputs, np.cumsum(sizes)[:-1], axis=1)
    return dict(zip(task.networks, map(_with_surroundings, parts), strict=True))


def _with_surroundings(points: Floats) -> Floats:
    if not len(points):
        return points
    scale, widths = 1 + np.abs(points[0]), np.ptp(points, axis=0)
    if not widths.any() or (widths > _TINY * scale).any():
        return points
    step = _AROUND * scale * (widths > 0) * np.random.default_rng(0).choice([-1, 1], len(scale))
    return np.vstack([points, points[0] + step, points[0] - step])
