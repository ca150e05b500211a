"""Staircases against exact fractions, on both sides of every riser."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from certbench.sdk import functions
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.bounds.undecided import Undecided
from certbench_verifiers.branching.risers import assuming, cuts_of
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.elementwise import activation_of
from certbench_verifiers.operations.graph import Graph, Node

STAIRCASES = {
    "floor": (functions.FLOOR, math.floor),
    "ceiling": (functions.CEILING, math.ceil),
    "round": (functions.ROUND, round),
    "truncate": (functions.TRUNCATE, math.trunc),
    "sign": (functions.SIGN, lambda x: (x > 0) - (x < 0)),
    "above": (functions.step(0.5), lambda x: int(x > 0.5)),
    "at least": (functions.step(-1, True), lambda x: int(x >= -1)),
}
HAIR = Fraction(1, 2**1100)  # less than any float


def intervals(dtype):
    """Ending on risers and between them, from single points to beyond where floats are whole."""
    random = np.random.default_rng(0)
    starts = np.r_[random.normal(0, 2, 16), random.integers(-5, 5, 16) / 2, -3e7, 9e6, -1e17, 0]
    widths = random.choice([0, 1e-7, 0.5, 1, 1.7, 3, 6.2, 4e7, 1e18], len(starts))
    return Interval(*torch.tensor(np.array([starts, starts + widths])[..., None]).to(dtype))


def corners(low, high):
    marks = [Fraction(round(2 * x) + step, 2) for x in (low, 0, high) for step in range(-3, 4)]
    points = {x + side * HAIR for x in (low, *marks, high) for side in (-1, 0, 1)}
    return [x for x in points if low <= x <= high]


def fractions(*tensors):
    return zip(*(map(Fraction, part.ravel().tolist()) for part in tensors), strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", STAIRCASES)
def test_intervals_and_lines_hold_every_step(name, dtype):
    torch.manual_seed(0)
    function, exact = STAIRCASES[name]
    activation, source = activation_of(function), intervals(dtype)
    bounds = activation.interval(source)
    for low, high, *levels in fractions(source.lower, source.upper, bounds.lower, bounds.upper):
        assert levels == [exact(low), exact(high)]
    drawn = activation.relax(source, 0 * source.lower, Slopes.ADAPTIVE, 1)
    for lines in drawn, drawn.tuned(torch.rand_like(drawn.slope_shares()) ** 2):
        parts = lines.lower_slope, lines.lower_offset, lines.upper_slope, lines.upper_offset
        for low, high, a, b, c, d in fractions(source.lower, source.upper, *parts):
            assert all(a * x + b <= exact(x) <= c * x + d for x in corners(low, high))


def test_over_many_steps_floor_lies_between_x_minus_one_and_x():
    source = Interval(*torch.tensor([[[-3.3]], [[7.6]]], dtype=torch.float64))
    lines = activation_of(functions.FLOOR).relax(source, 0 * source.lower, Slopes.ADAPTIVE, 1)
    found = lines.lower_slope, lines.lower_offset, lines.upper_slope, lines.upper_offset
    assert [part.item() for part in found] == pytest.approx([1, -1, 1, 0], abs=1e-9)


@pytest.mark.parametrize("name", STAIRCASES)
def test_the_halves_of_a_cut_are_decided_and_hold_every_real_number(name):
    function, exact = STAIRCASES[name]
    graph = Graph((Node(None, (), 1), Node(activation_of(function), (0,), 1)))
    region = Box(Interval(torch.tensor([[-1.75]]), torch.tensor([[1.25]])))
    undecided = Undecided(Propagation(graph, region, Slopes.ADAPTIVE), 1)
    waiting, leaves = [undecided.root], []
    while waiting:
        bounds = waiting.pop()
        end, start = cuts_of(undecided, bounds, torch.full((1, 1), math.nan))
        if not end.isnan():
            waiting += [Interval(bounds.lower, end), Interval(start, bounds.upper)]
            continue
        held, closed = assuming(graph, undecided, bounds, torch.float64)
        levels = held.nodes[1].operation.interval(closed.to(torch.float64))
        leaves += fractions(closed.lower, closed.upper, levels.lower, levels.upper)
    assert sorted(leaf[2:] for leaf in leaves) == [
        (k, k) for k in range(exact(-1.75), exact(1.25) + 1)
    ]
    for x in corners(Fraction(-1.75), Fraction(1.25)):
        assert any(low <= x <= high and level == exact(x) for low, high, level, _ in leaves)
