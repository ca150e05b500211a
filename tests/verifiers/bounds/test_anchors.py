import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch

from certbench.sdk import Deadline, Runtime, Task
from certbench_verifiers.bounds import anchors as anchors_module
from certbench_verifiers.bounds.anchors import FirstLayer
from certbench_verifiers.bounds.multipliers import chosen_bound
from certbench_verifiers.bounds.propagation import LinearBound, Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.branching.refining import Refinement
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.lowering import lower
from tests.verifiers.exact import layers_of, least_greatest
from tests.verifiers.models import DEVICES, Model, perceptron

TYPES = [torch.float32, torch.float64]


def posed(model, low, high, dtype, device="cpu"):
    ends = (torch.tensor(np.array([end], float), device=device) for end in (low, high))
    return lower(model.network()).to(dtype, device), Box(Interval(*ends).to(dtype))


def fractions(values):
    return np.vectorize(Fraction, otypes=[object])(np.array(values.tolist()))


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


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("leak", [0.0, 0.25, -3.0])
def test_the_lines_hold_exactly_whatever_slope_and_bend_are_proposed(leak, dtype, monkeypatch):
    model = Model((1, 40))
    model.LeakyRelu(model.dense("x", 40, 12), alpha=leak)
    weight, bias = map(fractions, *layers_of(model))
    centre = model.normal(40) / 2
    posing = posed(model, centre - 0.1, centre + 0.1, dtype)
    propagation = Propagation(*posing, Slopes.ADAPTIVE)
    anchors = torch.tensor(centre + model.normal(1, 30, 40) / 3, dtype=dtype)
    proposal = torch.tensor(model.normal(2, 1, 30, 12), dtype=dtype)
    monkeypatch.setattr(anchors_module, "vee", lambda *_: proposal)
    first = FirstLayer.of(propagation)
    lines, bend = first.bound(propagation.relaxations[first.node], anchors, propagation.terms)
    # The source's rounding is paid for slopes up to this steepness, and a pull is never negative.
    assert lines.upper_slope.abs().max() <= max(1, -leak)
    assert bend.min() >= 0
    slope, offset, bend = (fractions(t[0]) for t in (lines.upper_slope, lines.upper_offset, bend))
    low, high = (fractions(end[0]) for end in (lines.enclosure.lower, lines.enclosure.upper))
    there = fractions(anchors[0]) @ weight.T + bias
    for z in (low, high, there.clip(low, high)):
        assert np.all(
            np.maximum(z, Fraction(leak) * z) <= offset + slope * z + bend * abs(z - there)
        )


@pytest.mark.parametrize(
    ("middle", "distance", "steepness", "factor", "size"),
    [
        pytest.param(0, 2, 1, 1, 1, id="anchors-on-both-sides"),
        pytest.param(1e4, 1, 0, 1, 1, id="a-far-box"),
        pytest.param(0, 1e5, 0, 1, 1, id="far-anchors"),
        pytest.param(1e4, 1, 1e4, 1, 1, id="steep-rows"),
        pytest.param(0, 1, 0, 2.0**120, 2.0**-80, id="a-pull-that-underflows"),
    ],
)
def test_the_minimum_is_below_the_exact_one(middle, distance, steepness, factor, size):
    def drawn(*shape, scale=1):
        return torch.tensor(model.normal(*shape) * scale, dtype=torch.float32)

    model = Model((1, 3))
    weight = drawn(3, 4, scale=size)
    model.Relu(model.MatMul(model.Mul("x", -float(factor)), weight.numpy()))
    low = middle + model.normal(3)
    propagation = Propagation(*posed(model, low, low + 1.3, torch.float32), Slopes.ADAPTIVE)
    first, zero = FirstLayer.of(propagation), torch.zeros(1, 100)
    anchors, rows = middle + drawn(1, 100, 3, scale=distance), drawn(1, 100, 3, scale=steepness)
    reached, bend = drawn(1, 100, 4, scale=size), drawn(1, 100, 4).abs()
    pull = fractions(-reached[0].clamp(max=0)) * fractions(bend[0]) @ fractions(weight.abs().T)
    pull *= Fraction(factor)
    # The search aims for rows that the pull cancels, and then their size hides no rounding.
    tilt = ((first.box.centre - anchors) / first.box.radius).clamp(-1, 1)
    rows += torch.tensor(pull.astype(float)) * tilt
    bound = LinearBound(rows, zero, zero, {first.node: reached})
    found = fractions(first.minimum(bound, bend, anchors, propagation.terms)[0])
    # Along each input the function is concave, and so is least at an end.
    at_ends = [
        fractions(rows[0]) * end - pull * abs(end - fractions(anchors[0]))
        for end in map(fractions, (first.box.lower, first.box.upper))
    ]
    assert np.all(found <= np.minimum(*at_ends).sum(1))


@pytest.mark.parametrize("place", range(3))
def test_an_overflow_at_the_input_proves_nothing(place):
    # The output is zero at the centre. Every node's bounds are finite, but one product of a
    # coefficient and an input is 2¹²⁸.
    model, weight, centre = Model((1, 3)), np.full((3, 1), -(2.0**33)), np.full(3, 2.0**66)
    weight[place] = 2.0**34
    model.MatMul(model.Relu(model.MatMul("x", weight)), np.array([[2.0**28]]))
    posing = posed(model, 0.999 * centre, 1.001 * centre, torch.float32)
    assert anchored(Propagation(*posing, Slopes.ADAPTIVE), [[1]], [centre], slope=1)[0] <= 0


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 3e38])
def test_a_wild_anchor_gives_no_false_bound(wild):
    model = Model((1, 2))
    model.Relu(model.MatMul("x", np.array([[1.0, 1.0], [1.0, -1.0]])))
    propagation = Propagation(*posed(model, [-1, -1], [1, 1], torch.float32), Slopes.ADAPTIVE)
    assert np.all(anchored(propagation, [[-1, -1], [1, 1]], [[wild, 0]] * 2) <= [-2, 0])


def test_a_layer_that_reads_two_paths_takes_no_anchors():
    model = Model((1, 2))
    model.Relu(model.dense(model.Concat("x", model.Mul("x", 5.0), axis=1), 4, 3))
    propagation = Propagation(*posed(model, [-1, -1], [1, 1], torch.float32), Slopes.ADAPTIVE)
    assert FirstLayer.of(propagation) is None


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
