"""Each source of doubt alone, against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.affine import Scale
from certbench_verifiers.operations.smooth import Square
from certbench_verifiers.operations.units import Combinations, Units

fractions = np.vectorize(Fraction, otypes=[object])


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def unit_square():
    return Units(Interval(tensor([0, 0]), tensor([1, 1])), room=4)


def assert_rewriting_holds(arguments, argument_doubt=0, sum_doubt=0):
    """For a² − b² at (1, 1), with a and the sum as far off as their doubts allow."""
    units = unit_square()
    weights = torch.nn.functional.pad(tensor(arguments), (0, 4))
    squares = units.activated(Square(), Combinations(weights, tensor([argument_doubt, 0])))
    value = Combinations(tensor([[1, -1]]) @ squares.weights, tensor([sum_doubt]))
    rewritten = units.diagonalised(value)

    point = fractions([1, 1, 1, 0, 0, 0, 0])
    a, b = fractions(weights.numpy()) @ point
    point[3:] = (fractions(units.arguments.weights[3:].numpy()) @ point) ** 2
    found = fractions(rewritten.weights[0].numpy()) @ point
    assert abs((a + argument_doubt) ** 2 - b**2 + sum_doubt - found) <= float(rewritten.doubt)


@pytest.mark.parametrize("doubts", [(1, 0), (0, 1)])
def test_a_rewritten_sum_inherits_its_doubts(doubts):
    assert_rewriting_holds([[1, 2, 3], [0, 1, -1]], *doubts)


def test_squares_that_cancel_pay_for_their_rounding():
    assert_rewriting_holds([[1e9 + 0.1, 1, 0], [1e9 + 0.3, 1, 0]])


def test_any_axes_will_do(monkeypatch):
    wrong = tensor([[0.5, 1, -1]]), tensor([-1])
    monkeypatch.setattr(Units, "_principal_axes", lambda *_: wrong)
    assert_rewriting_holds([[1, 2, 3], [0, 1, -1]])


def test_a_bias_that_was_folded_from_large_terms_stays_in_doubt():
    units, ones = unit_square(), tensor([1, 1])
    folded = Scale(bias=0 * ones, bias_magnitude=2.0**53 * ones, roundings=100, factor=ones)
    assert (units.through(folded, [units.inputs]).doubt >= 100).all()
