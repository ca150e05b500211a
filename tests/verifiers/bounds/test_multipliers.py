import numpy as np
import pytest
import torch

from certbench_verifiers.bounds.multipliers import chosen_bound
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.lowering import lower
from tests.verifiers.models import Model


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("weight", "multiplier", "expected"),
    # z = 2x on [−1, 1] is split to [0.5, 1.5]. The bound is −2·|w + m| + the least of −m·z there.
    [(1, 0, -2), (1, -1, 0.5), (1, -3, -2.5), (1, 1, -5.5), (-1, 1, -1.5)],
)
def test_a_multiplier_on_a_split_gives_the_hand_calculated_bound(
    weight, multiplier, expected, dtype
):
    def one(number):
        return torch.tensor([[number]], dtype=dtype)

    model = Model((1, 1))
    model.Relu(model.Mul("x", 2.0))
    graph, region = lower(model.network()).to(dtype, "cpu"), Box(Interval(one(-1), one(1)))
    propagation = Propagation(graph, region, Slopes.ADAPTIVE, {1: Interval(one(0.5), one(1.5))})
    weights, slopes, multipliers = (one(number)[None] for number in (weight, 1, multiplier))
    bound = chosen_bound(propagation, 2, weights, {2: slopes}, {2: multipliers})
    assert expected - 1e-3 < bound.item() <= expected


def _propagation(model, low, high, known=None):
    region = Box(Interval(torch.tensor([[low]]), torch.tensor([[high]])))
    graph = lower(model.network()).to(torch.float32, "cpu")
    return Propagation(graph, region, Slopes.ADAPTIVE, known)


@pytest.mark.parametrize("slope", [-5.0, 0.0, 0.5, 5.0, np.nan])
@pytest.mark.parametrize(("operator", "least"), [("Relu", 0), ("Tanh", np.tanh(-1))])
@pytest.mark.parametrize("multiplier", [-5.0, 0.0, 0.5, np.inf])
def test_no_choice_lifts_the_bound_above_the_least_value(operator, least, slope, multiplier):
    model = Model((1, 1))
    getattr(model, operator)("x")
    weights, slopes, multipliers = (torch.tensor([[[n]]]) for n in (1.0, slope, multiplier))
    propagation = _propagation(model, -1.0, 2.0)
    assert chosen_bound(propagation, 1, weights, {1: slopes}, {1: multipliers}).item() <= least


@pytest.mark.parametrize("by_multipliers", [False, True])
def test_a_slope_or_a_multiplier_pays_for_the_rounding_of_its_source(by_multipliers):
    # At x = 3 every neuron is exactly zero, while the sums over the neurons are rounded.
    model = Model((1, 1))
    weight = np.round(model.normal(1, 500) * 2**18) / 2**8
    model.Relu(model.Gemm("x", weight, -3 * weight[0]))
    zero = torch.zeros(1, 500)
    propagation = _propagation(model, 3.0, 3.0, {1: Interval(zero, zero)})
    rows = torch.tensor(model.random.uniform(0, 1, (1, 200, 500)), dtype=torch.float32)
    weights, multipliers = (0 * rows, {2: rows}) if by_multipliers else (rows, {})
    assert chosen_bound(propagation, 2, weights, {2: zero[None] + 1}, multipliers).max() <= 0
