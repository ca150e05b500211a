import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

from certbench.sdk import Deadline, Runtime, Task
from certbench_verifiers.bounds.anchors import FirstLayer
from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.multipliers import chosen_bound
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.network.lowering import lower
from certbench_verifiers.network.operations.base import Slopes
from certbench_verifiers.search.effort import Effort
from certbench_verifiers.search.refining import Refinement
from tests.verifiers.exact import layers_of, least_greatest
from tests.verifiers.models import DEVICES, Model, perceptron

TYPES = [torch.float32, torch.float64]


def posed(model, low, high, dtype, device="cpu"):
    ends = (torch.tensor(np.array([end], float), device=device) for end in (low, high))
    return lower(model.network()).to(dtype, device), Box(Interval(*ends).to(dtype))


def anchored(propagation, weights, anchors, slope=0.5):
    like, nodes = propagation.region.hull.lower, propagation.graph.nodes
    slopes = {index: like.new_full((1, 1, nodes[index].size), slope) for index in range(len(nodes))}
    weights, anchors = (like.new_tensor(np.array([part], float)) for part in (weights, anchors))
    bound = chosen_bound(propagation, propagation.graph.output, weights, slopes, {}, anchors)
    return bound[0].cpu().numpy()


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("anchor", "expected"),
    # On [−1, 1]², relu(x + y) + relu(x − y) is at most 2. The chords give 2 + x. From (1, 0) each
    # is at most z + (1 − z + |x − 1| + |y|) / 3, from (−1, 0) at most (z + 1 + |x + 1| + |y|) / 3.
    [((0, 0), 3), ((1, 0), 8 / 3), ((-1, 0), 10 / 3)],
)
def test_an_anchor_gives_the_hand_calculated_bound(anchor, expected, dtype):
    model = Model((1, 2))
    model.Relu(model.MatMul("x", np.array([[1.0, 1.0], [1.0, -1.0]])))
    propagation = Propagation(*posed(model, [-1, -1], [1, 1], dtype), Slopes.ADAPTIVE)
    assert expected <= -anchored(propagation, [[-1, -1]], [anchor])[0] < expected + 1e-3


def _dense(m):
    return m.dense(m.Relu(m.dense(m.Mul(m.Flatten("x"), m.normal(8)), 8, 7)), 7, 3)


def _leaky(m):
    return m.dense(m.LeakyRelu(m.dense(m.Flatten("x"), 8, 7), alpha=-0.4), 7, 3)


def _convolution_and_shortcut(m):
    moved = m.Transpose(m.Sub("x", 0.3), perm=[0, 3, 1, 2])
    hidden = m.Relu(m.Conv(moved, m.normal(2, 2, 2, 2), m.normal(2), pads=[1, 0, 0, 1]))
    return m.dense(m.Relu(m.Flatten(m.Add(hidden, moved))), 8, 3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("build", [_dense, _leaky, _convolution_and_shortcut])
@pytest.mark.parametrize("seed", range(3))
def test_any_anchor_gives_a_bound_below_onnxruntime(seed, build, dtype, device):
    model = Model((1, 2, 2, 2), seed)
    build(model)
    low = model.normal(8) / 2 - 0.5
    high = low + model.random.uniform(0, 2, 8) * (np.arange(8) > 0)
    corners = np.array(list(itertools.product([0, 1], repeat=8)))
    points = low + (high - low) * np.concatenate([corners, model.random.random((100, 8))])
    runtime, weights = Runtime(model.network()), model.normal(300, 3)
    values = weights @ np.array([runtime(point) for point in points]).T
    # At the minimiser, where the bound is tightest, then anywhere, even outside the box.
    anchors = np.concatenate([points[values[:200].argmin(1)], model.normal(100, 8)])
    propagation = Propagation(*posed(model, low, high, dtype, device), Slopes.ADAPTIVE)
    assert FirstLayer.of(propagation) is not None
    assert np.all(anchored(propagation, weights, anchors) <= values.min(1) + 1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_rounding_is_paid_for_where_the_bound_is_exact(seed):
    # Anchored at the opposite corner, the bound on one rectifier meets it at its highest corner.
    model = Model((1, 30), seed)
    model.Relu(model.dense("x", 30, 1))
    ((weight, bias),) = layers_of(model)
    centre = model.normal(30) * 1000
    centre -= weight[0] * (weight[0] @ centre) / (weight[0] @ weight[0])
    low, high = (np.float32(centre + shift) for shift in (-1, 1))
    top, bottom = np.where(weight[0] > 0, high, low), np.where(weight[0] > 0, low, high)
    exact = sum(Fraction(w) * Fraction(float(x)) for w, x in zip(weight[0], top, strict=True))
    propagation = Propagation(*posed(model, low, high, torch.float32), Slopes.ADAPTIVE)
    for bound in anchored(propagation, [[-1], [-1]], [top, bottom]):
        assert 0 <= Fraction(-float(bound)) - exact - Fraction(bias[0]) < 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(3))
def test_refined_neurons_lie_between_crown_and_the_exact_bounds(seed, device):
    sizes, low, high = [14, 8, 6, 4], [-1] * 14, [1] * 14
    model = perceptron(sizes, seed=seed)
    exact = [least_greatest(model, low, high, row[None]) for row in np.r_[np.eye(4), -np.eye(4)]]
    model.Relu(model.nodes[-1].output[0])
    graph, region = posed(model, low, high, torch.float32, device)
    effort = Effort(Task({}, None), Deadline.after(60))
    plain, refined = (
        torch.cat([ends.lower[0], -ends.upper[0]]).cpu().numpy()
        for ends in (
            Propagation(graph, region, Slopes.ADAPTIVE).intervals[-2],
            Refinement(graph, region, {}, effort).intervals[-2],
        )
    )
    assert np.all(refined <= np.array(exact) + 1e-6)
    assert (exact - refined).sum() < 0.7 * (exact - plain).sum()
