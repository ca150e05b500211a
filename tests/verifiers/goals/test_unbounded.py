import math

import numpy as np
import pytest
import torch

from certbench_verifiers.crown import Crown
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.goals.rays import Ray, rays_of
from certbench_verifiers.lp import LP
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.lowering import lower
from tests.verifiers.goals.asking import ask, task_of
from tests.verifiers.models import Model, perceptron


def layers(first, activation, second, dtype=np.float32):
    model = Model((1, 2), dtype=dtype)
    hidden = getattr(model, activation)(model.MatMul("x", np.array(first, float)))
    model.MatMul(hidden, np.array(second, float)[:, None])
    return model


DISTANCE = layers([[1, -1], [-1, 1]], "Relu", [1, 1])  # |X_0 − X_1|
BLIND = layers([[0, 0, 0], [1, 1, -1]], "Relu", [2, -1, 1])  # |X_1|, which intervals get wrong
SATURATING = layers([[1, 0, 0], [0, 1, 1]], "Tanh", [1, 2, -1])  # tanh X_0 + tanh X_1
RISING = layers([[2, 1], [0, 1]], "Relu", [1, -1])  # X_0 − X_1, where both are positive
UNIT = "(<= -1 X_1 1)"


@pytest.mark.parametrize(
    ("model", "formula", "expected"),
    [
        (DISTANCE, "(< Y_0 0)", "unsat"),
        (DISTANCE, f"{UNIT} (<= Y_0 2) (>= X_0 3.01)", "unsat"),
        (DISTANCE, f"{UNIT} (<= Y_0 2) (>= X_0 2.99)", "sat"),
        (DISTANCE, "(>= Y_0 1e30)", "sat"),
        (DISTANCE, f"{UNIT} (<= X_0 0) (<= 1000000 Y_0 1000100)", "sat"),
        (BLIND, f"{UNIT} (>= Y_0 1.01)", "unsat"),
        (BLIND, f"{UNIT} (>= Y_0 0.99) (> X_0 12345)", "sat"),
        (SATURATING, f"{UNIT} (>= Y_0 1.77)", "unsat"),  # 1 + tanh 1 is 1.7616
        (SATURATING, f"{UNIT} (>= Y_0 1.7615)", "sat"),
        (SATURATING, "(>= Y_0 2.01)", "unsat"),
        (RISING, f"{UNIT} (>= X_0 0) (<= Y_0 -1.01)", "unsat"),
        (RISING, f"{UNIT} (>= X_0 0) (<= (* 1e6 Y_0) (- X_0 2e6))", "unsat"),
        (RISING, f"{UNIT} (>= X_0 0) (<= Y_0 (- (* 1.001 X_0) 1e6))", "sat"),
        (layers([[1], [0]], "Relu", [1], np.float64), "(>= Y_0 1e200)", "sat"),
    ],
)
def test_unbounded_inputs_are_decided(tmp_path, model, formula, expected):
    assert ask(tmp_path, model, formula).claim == expected


@pytest.mark.parametrize("verifier", [None, Crown(), LP()])
@pytest.mark.parametrize("far", ["(>= Y_0 1e60)", "(>= (+ X_1 (* 1e-200 1e-200 X_0)) 2)"])
def test_what_only_fails_beyond_every_float_is_not_certified(tmp_path, verifier, far):
    answer = ask(tmp_path, DISTANCE, f"{UNIT} {far}", verifier=verifier)
    assert (answer.claim, answer.reason[:20]) == ("unknown", "input 0 is unbounded")


def test_a_tail_that_is_cut_off_is_paid_for(tmp_path):
    model = Model((1, 1))
    model.Neg(model.Reciprocal("x"))  # it passes −10⁻⁹ only far beyond any cut that is worth making
    (goal,) = pose(task_of(tmp_path, model, "(>= X_0 1) (>= Y_0 -1e-9)"))
    assert not goal.shortfall
    assert goal.condition.margins(goal.precise_graph(goal.boxes.upper), goal.cases) <= 0


def test_a_weight_of_zero_does_not_hide_a_value_that_may_be_nan(tmp_path):
    model = layers([[1, 0], [0, 1]], "Sqrt", [0, 1])
    assert pose(task_of(tmp_path, model, "(<= 1 X_1 2) (>= X_0 1) (>= Y_0 3)")) == []
    assert pose(task_of(tmp_path, model, "(<= 1 X_1 2) (>= X_0 -1) (>= Y_0 3)"))


@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Abs", "Tanh", "Softplus", "Sin"])
@pytest.mark.parametrize("width", [0.0, 1.0, math.inf])
def test_sampled_values_lie_on_their_rays(activation, width):
    graph = lower(perceptron([2, 5, 5, 3], activation).network())
    cuts = torch.tensor([-1e9, -30, -0.5, 0.5, 4, 30, 1e9], dtype=torch.float64)[:, None]
    zero = torch.zeros_like(cuts)
    start = Interval(torch.cat([cuts, zero - width], 1), torch.cat([cuts, zero + width], 1))
    slope, drift = torch.cat([cuts.sign(), zero], 1), torch.cat([zero + math.inf, zero], 1)
    ray = rays_of(graph).outputs(Ray(start, Interval(slope, slope), drift))
    generator = torch.Generator().manual_seed(0)
    for t in [0, 1e-3, 1, 1e3, 1e12, 1e100]:
        other = min(width, 1e6) * (2 * torch.rand(50, 7, 1, generator=generator).double() - 1)
        first = torch.cat([cuts.expand_as(other), other], 2)
        values = graph(first + t * slope)
        room = 1e-14 * (values.abs() + 1)  # for this test's own rounding
        assert (ray.start.lower + t * ray.slope.lower <= values + room).all()
        assert (ray.start.upper + t * ray.slope.upper >= values - room).all()
        assert ((values - graph(first)).abs() <= ray.drift + room).all()


def test_a_sum_along_a_ray_pays_for_rounding():
    model = Model((1, 3), dtype=np.float64)
    model.MatMul("x", np.ones((3, 1)))
    point = torch.tensor([[1.0, 2.0**-60, -1.0]], dtype=torch.float64)
    both = Interval(point, point)
    ray = rays_of(lower(model.network())).outputs(Ray(both, both, 0 * point))
    assert min(ray.start.upper, ray.slope.upper) >= 2.0**-60
    assert (ray.range.lower, ray.range.upper) == (-math.inf, math.inf)  # its sign is in doubt
