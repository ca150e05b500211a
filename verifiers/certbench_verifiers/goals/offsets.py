"""Turns what a case says of differences between inputs into a box. Proofs rest on it.

If x − y must lie in a range, then the input x, the *follower*, gives way to the offset x − y from
its *base* y. The graph adds the two up again, and clips the sum to x's own limits. Every violation
has such an offset, and is left as it is by clipping.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from certbench.sdk import Constant, Floats, Indices, Inequality, Variable, functions
from certbench_verifiers.goals.consequences import rounded_up, widened
from certbench_verifiers.goals.normal_form import Case, as_difference
from certbench_verifiers.operations.translation import Builder

_Pair = tuple[int, int]
_STRICTNESS = Fraction(1, 2**1100)  # less than any two floats differ by
_WIDEST = Fraction(1001, 1000)  # an offset's range against its follower's; ordered inputs give 1
_PROBES = 12  # enough that neurons do not agree by chance


@dataclass(frozen=True)
class Link:
    follower: int
    base: int
    # The offset's range. Strict limits are moved inwards, which only matters to a witness.
    least: Fraction
    most: Fraction


@dataclass(frozen=True, eq=False)
class Offsets:
    links: list[Link]
    lower: Floats  # the box as it was
    upper: Floats
    case: Case  # as it is now

    @property
    def positions(self) -> Indices:
        """Of the followers, and of their bases."""
        return np.array([(link.follower, link.base) for link in self.links]).T

    def restored(self, builder: Builder) -> Variable:
        """The inputs as they were."""
        size, zero = len(self.lower), Constant(np.zeros(1))
        followers, bases = self.positions

        def spread(values: Variable, places: Indices) -> Variable:
            sources = np.full(size, values.size)
            sources[places] = np.arange(values.size)
            return builder.move(values, lambda own, fill: np.r_[own, fill][sources], zero)

        result = sums = builder.sum(
            builder.input, spread(builder.take(builder.input, bases), followers)
        )
        boxes = zip(
            (-1.0, 1.0),
            widened(self.lower, self.upper),
            (self.case.lower, self.case.upper),
            strict=True,
        )
        for side, limits, ends in boxes:
            reach = ends[bases] + ends[followers]
            passes = side * (reach - limits[followers]) > 1e-12 * abs(reach)
            if passes.any():
                # Clipping leaves a base as it is, but gives its follower's neuron a twin.
                places = np.union1d(followers[passes], bases[passes])
                line = Constant(np.array(side)), Constant(-side * limits[places])
                excess = builder.scale(builder.take(sums, places), *line)
                excess = builder.activate(functions.rectifier(), excess)
                result = builder.sum(result, spread(excess, places), subtract=side > 0)
        return result

    def witness(self, point: Floats) -> Floats:
        """The inputs as they were, moved so that their exact differences are in range."""
        point, lower, upper = point.copy(), self.lower, self.upper
        for link in self.links:
            x, y = link.follower, link.base
            point[y] = _within(
                point[y], Fraction(lower[x]) - link.most, Fraction(upper[x]) - link.least
            )
            point[y] = point[y].clip(lower[y], upper[y])
        for link in self.links:
            base, total = Fraction(point[link.base]), point[link.base] + point[link.follower]
            point[link.follower] = _within(total, base + link.least, base + link.most)
        return point.clip(lower, upper)


def _within(number: float, least: Fraction, most: Fraction) -> float:
    return min(max(number, rounded_up(least)), -rounded_up(-most))


def offsets_of(case: Case) -> Offsets | None:
    """None if no range of a difference is as narrow as its follower's own."""
    if not (stated := _stated(case)) or not (abs(np.r_[case.lower, case.upper]) < 1e300).all():
        return None
    low, high = (list(map(Fraction, end)) for end in widened(case.lower, case.upper))
    lower, upper, links = case.lower.copy(), case.upper.copy(), list[Link]()
    followers, bases, boxed = set[int](), set[int](), set[Inequality]()
    for pair in sorted({tuple(sorted(pair)) for pair in stated}):
        y, x = sorted(pair, key=lambda variable: high[variable] - low[variable])
        above, below = stated.get((x, y)), stated.get((y, x))
        most = min([high[x] - low[y], *([above.limit] if above else [])])
        least = max([low[x] - high[y], *([-below.limit] if below else [])])
        if x in followers or x in bases or y in followers:
            continue
        if not 0 <= most - least <= _WIDEST * (high[x] - low[x]):
            continue
        followers.add(x)
        bases.add(y)
        boxed.update(filter(None, (above, below)))
        lower[x], upper[x] = -rounded_up(-least), rounded_up(most)
        # Further out, clipping would break the offset's range.
        lower[y] = max(lower[y], -rounded_up(most - low[x]))
        upper[y] = min(upper[y], rounded_up(high[x] - least))
        inwards = [_STRICTNESS if row and row.strict else 0 for row in (below, above)]
        links.append(Link(x, y, least + inwards[0], most - inwards[1]))
    if not links or (lower > upper).any():
        return None
    clauses = [tuple(row for row in clause if row not in boxed) for clause in case.clauses]
    return Offsets(links, case.lower, case.upper, Case(lower, upper, case.merged, clauses))


def _stated(case: Case) -> dict[_Pair, Inequality]:
    """For positions x and y in the box, the weakest row on x − y, if every clause has one."""
    common: dict[_Pair, Inequality] | None = None
    for clause in case.clauses:
        own: dict[_Pair, Inequality] = {}
        for row in clause:
            if (pair := as_difference(row)) and max(pair) < len(case.merged):
                x, y = case.merged[list(pair)].tolist()
                if x != y:
                    own[x, y] = min(own.get((x, y), row), row, key=_weakness)
        earlier = own if common is None else common
        common = {
            pair: max(own[pair], earlier[pair], key=_weakness) for pair in own if pair in earlier
        }
        if not common:
            break
    return common or {}


def _weakness(row: Inequality) -> tuple[Fraction, bool]:
    return row.limit, not row.strict


def diagonal_of(merged: Indices, offsets: Offsets | None) -> Floats | None:
    """Points, in the box or not, at which two copies of a network would get the same inputs."""
    is_shared = np.bincount(merged) > 1
    if offsets is None and not is_shared.any():
        return None
    shares = np.random.default_rng(0).random((_PROBES, len(is_shared) + 1))
    # Nothing tells which of the other inputs correspond, so they all get one value.
    points = np.where(is_shared, 2 * shares[:, 1:] - 1, shares[:, :1])
    if offsets is not None:
        pair = followers, bases = offsets.positions
        low, high = offsets.lower[pair].max(0), offsets.upper[pair].min(0)
        points[:, bases], points[:, followers] = low + shares[:, 1 + bases] * (high - low), 0
    return points
