from fractions import Fraction

import numpy as np

from certbench.problem.ball import Ball
from certbench.problem.formula import And, Inequality, InputBounds, Or
from certbench.problem.sample import Sample


def test_inequalities_do_not_round():
    # The float 0.1 is slightly above one tenth.
    assert not Inequality((((0,), Fraction(1)),), Fraction(1, 10)).holds(np.array([0.1]))
    terms = (((0, 1), Fraction(2)), ((1,), Fraction(-1)))  # 2 · 3 · 4 − 4 = 20
    point = np.array([3.0, 4.0])
    assert Inequality(terms, Fraction(18)).excess(point) == 2
    assert Inequality(terms, Fraction(20)).holds(point)
    assert not Inequality(terms, Fraction(20), strict=True).holds(point)


def test_every_listed_bound_counts():
    bounds = InputBounds(np.array([1, 1]), np.array([0, -np.inf]), np.array([5.0, 2.0]))
    inside = [bounds.holds(np.array([9, value])) for value in (-1, 0, 2, 3, np.nan)]
    assert inside == [False, True, True, False, False]


def test_connectives():
    true, false, point = And(()), Or(()), np.zeros(1)
    assert Or((false, true)).holds(point)
    assert not And((true, false)).holds(point)


def test_normalisation_follows_the_channel():
    values = np.array([[[1.0, 2.0]], [[3.0, 4.0]]])
    for channels_last, expected in ((False, [0, 0.5, 4, 8]), (True, [0, 4, 0.5, 8])):
        sample = Sample(values, 0, (1, 2), (2, 0.25), channels_last)
        assert sample.network_input(values).tolist() == expected


def test_margin_is_over_the_best_rival():
    assert Sample(np.zeros(1), 1).margin(np.array([2.0, 5.0, 4.0])) == 1


def test_balls():
    sample = Sample(np.array([0.25, 0.5]), 0)
    square, disc = Ball(sample, "linf", 0.625, True), Ball(sample, "l2", 0.625, False)
    assert np.array_equal(square.box(), [[0, 0], [0.875, 1]])
    assert np.array_equal(disc.box(), [[-0.375, -0.125], [0.875, 1.125]])
    edge, corner = np.array([-0.125, 1.0]), np.array([0.875, 1.0])  # offsets 3/8, 4/8 and 5/8, 4/8
    assert [square.contains(edge), square.contains(corner)] == [False, True]
    assert [disc.contains(edge), disc.contains(corner)] == [True, False]
