import math

import numpy as np
import pytest

from certbench.sdk import Deadline, UnsupportedError
from certbench_verifiers.operations.lowering import lower
from certbench_verifiers.programs.quadratic.multipliers import (
    checked_layers,
    find_multipliers,
    is_convex,
    per_neuron,
)
from tests.verifiers.exact import layers_of
from tests.verifiers.models import operator_model, perceptron

FOREVER = Deadline(math.inf)


def least_eigenvalue(layers, values):
    """Of the whole Hessian, scaled to a diagonal of twos."""
    multipliers = per_neuron(layers, values)
    squares = np.r_[np.ones(layers.inputs), multipliers]
    half = np.diag(squares)
    half[layers.inputs :] -= multipliers[:, None] * layers.weight.toarray()
    return np.linalg.eigvalsh((half + half.T) / np.sqrt(np.outer(squares, squares)))[0]


def test_one_hidden_layer_reaches_the_upper_limit():
    model = perceptron([5, 7, 3])
    found = find_multipliers(checked_layers(lower(model.network())), FOREVER)
    limit = 4 / np.linalg.norm(layers_of(model)[0][0], 2) ** 2
    assert found.limits == pytest.approx([limit])
    assert limit * (1 - 4e-4) < found.values[0] < limit


def test_a_chain_lies_between_the_limits_of_theorem_1():
    model = perceptron([4, 9, 6, 5, 3])
    products = np.cumprod([np.linalg.norm(weight, 2) ** -2 for weight, _ in layers_of(model)[:-1]])
    found = find_multipliers(checked_layers(lower(model.network())), FOREVER)
    assert found.limits == pytest.approx([4, 16, 64] * products)
    assert np.all((2 * products <= found.values) & (found.values < found.limits))


@pytest.mark.parametrize(
    "model",
    [
        perceptron([12, 5, 6, 3]),
        perceptron([3, 5, 12, 4, 4, 3]),
        perceptron([4, 6, 6, 6, 3], "LeakyRelu"),
        operator_model("residual"),
    ],
)
def test_multipliers_are_just_inside_the_convex_ones(model):
    layers = checked_layers(lower(model.network()))
    found = find_multipliers(layers, FOREVER)
    assert 1.9e-4 < least_eigenvalue(layers, found.values) < 1e-3
    random = np.random.default_rng(0)
    trials = found.values * random.uniform(0.5, 1.3, (40, len(found.values)))
    verdicts = [is_convex(layers, values) for values in trials]
    assert verdicts == [least_eigenvalue(layers, values) > 2e-4 for values in trials]
    assert len(set(verdicts)) == 2


def test_a_network_too_large_is_refused():
    with pytest.raises(UnsupportedError, match="this network has 20002"):
        checked_layers(lower(perceptron([2, 20_000, 2]).network()))
