import pytest
import torch

from certbench_verifiers.bounds.interval import Interval
from certbench_verifiers.bounds.multipliers import chosen_bound
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.network.lowering import lower
from certbench_verifiers.network.operations.base import Slopes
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
