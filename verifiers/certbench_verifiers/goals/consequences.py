"""What follows from a clause's inequalities whatever the network: contradictions, and a box.

All arithmetic is exact. A box comes with the limits that the reader gives, each of which may be
one step inside the true one unless it is zero. Limits that are derived are rounded outwards.
"""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from certbench.sdk import Floats, Inequality
from certbench_verifiers.goals.simplex import Allowance, Tableau

_PROGRAM_WORK = 40_000  # what the smallest linear program takes from an `Allowance`


def rounded_up(number: Fraction) -> float:
    numerator, denominator = number.as_integer_ratio()
    try:
        nearest = numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -sys.float_info.max
    above, below = nearest.as_integer_ratio()
    return math.nextafter(nearest, math.inf) if above * denominator < numerator * below else nearest


def widened(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    with np.errstate(over="ignore"):
        return (
            np.where(lower == 0, lower, np.nextafter(lower, -math.inf)),
            np.where(upper == 0, upper, np.nextafter(upper, math.inf)),
        )


def with_signs(rows: Sequence[Inequality], lower: Floats, upper: Floats) -> Sequence[Inequality]:
    """The rows, and what the signs of their products' factors say of those products."""
    if not (products := {m for row in rows for m, _ in row.terms if len(m) > 1}):
        return rows
    signs: dict[int, set[int]] = defaultdict(lambda: {-1, 0, 1})  # those that a variable can have
    for row in [*rows, *_box_rows(rows, lower, upper)]:
        if len(row.terms) == 1 and len(row.terms[0][0]) == 1 and row.limit <= 0:
            (x,), factor = row.terms[0]
            signs[x] -= {1 if factor > 0 else -1, *([0] if row.strict or row.limit else [])}
    known = list(rows)
    for monomial in sorted(products):
        own = {1}
        for x, power in Counter(monomial).items():
            own = {before * sign**power for before in own for sign in signs[x]}
        for side in {-1, 1} - own:
            known.append(Inequality(((monomial, Fraction(side)),), Fraction(0), 0 not in own))
    return known


def opposed(rows: Sequence[Inequality], inputs: int) -> tuple[Inequality, ...]:
    """The rows that may take part in a contradiction. Those on outputs come first.

    A row cannot if it has an output or a product that no other row pushes the opposite way.
    """
    while True:
        pushes = {(monomial, f.numerator > 0) for row in rows for monomial, f in row.terms}
        kept = [
            row
            for row in rows
            if all(
                (len(monomial) == 1 and monomial[0] < inputs)
                or (monomial, f.numerator < 0) in pushes
                for monomial, f in row.terms
            )
        ]
        if len(kept) in (0, len(rows)):
            return tuple(sorted(kept, key=lambda row: is_on_inputs(row, inputs)))
        rows = kept


def is_on_inputs(row: Inequality, inputs: int) -> bool:
    return all(max(monomial) < inputs for monomial, _ in reversed(row.terms))


def contradict(rows: Sequence[Inequality], lower: Floats, upper: Floats, work: Allowance) -> bool:
    """Whether the rows are sure not to hold together anywhere in the box."""
    if not rows or work.left <= 0:
        return False
    return Tableau([*rows, *_box_rows(rows, lower, upper)], work).is_contradictory()


def _box_rows(rows: Sequence[Inequality], lower: Floats, upper: Floats) -> Iterator[Inequality]:
    """The box's limits on the inputs that these rows name."""
    named = sorted({x for row in rows for m, _ in row.terms for x in m if x < len(lower)})
    for variable, low, high in zip(named, *widened(lower[named], upper[named]), strict=True):
        for sign, limit in (-1, -low), (1, high):
            if math.isfinite(limit):
                yield Inequality((((variable,), Fraction(sign)),), Fraction(limit))


def implied_box(
    rows: Sequence[Inequality], lower: Floats, upper: Floats, work: Allowance
) -> tuple[Floats, Floats]:
    """The box, with limits that these rows on the inputs give, above all where it has none."""
    low, high = widened(lower, upper)
    missing = math.inf
    while (now := int(np.isinf(low).sum() + np.isinf(high).sum())) < missing:
        missing, rows = now, rows[::-1]  # so that a chain takes two sweeps, whichever way it runs
        for row in rows:
            _tighten(row, low, high)
    # What is left takes several rows at once, as for the corners of |x| + |y| ≤ 1.
    if missing and not _enclose(rows, low, high, work) and work.left > 0:
        tableau = Tableau([*rows, *_box_rows(rows, low, high)], work)
        if tableau.is_contradictory():
            return np.ones_like(low), np.zeros_like(high)
        for sign, ends in (-1, low), (1, high):
            for variable in np.flatnonzero(np.isinf(ends)).tolist():
                if (limit := tableau.greatest(variable, sign)) is not None:
                    ends[variable] = sign * rounded_up(limit)
    return np.maximum(lower, low), np.minimum(upper, high)


def _enclose(rows: Sequence[Inequality], low: Floats, high: Floats, work: Allowance) -> bool:
    """Give a polytope all its missing limits, or none. This is far quicker than exact pivots.

    A linear program proposes multipliers ≥ 0 for the rows. Their exact sum says ±x ≤ c + r·M, with
    r the coefficients that failed to cancel and M the largest |input|. If that is so of every
    missing limit, with r ≤ 1/2, then M is at most twice the greatest c or present limit.
    """
    linear = [row for row in rows if all(len(monomial) == 1 for monomial, _ in row.terms)]
    linear += list(_box_rows(linear, low, high))
    named = sorted({x for row in linear for (x,), _ in row.terms})
    ends = {-1: low, 1: high}
    missing = [(x, sign) for x in named for sign in ends if math.isinf(ends[sign][x])]
    if (
        not missing
        or (cost := len(missing) * (_PROGRAM_WORK + len(linear) * len(named))) > work.left
    ):
        return not missing
    from scipy.optimize import linprog  # slow to import, and seldom needed

    work.left -= cost
    matrix, limits = np.zeros((len(linear), len(named))), [rounded_up(row.limit) for row in linear]
    for line, row in zip(matrix, linear, strict=True):
        line[np.searchsorted(named, [x for (x,), _ in row.terms])] = [f for _, f in row.terms]
    sums = []
    for x, sign in missing:
        aim = -sign * (np.array(named) == x)
        found = linprog(aim, matrix, np.clip(limits, -1e300, 1e300), bounds=(None, None))
        if not found.success:
            return False
        limit, left = Fraction(0), defaultdict(Fraction, {x: Fraction(sign)})
        for number in np.flatnonzero(found.ineqlin.marginals < 0):
            weight = Fraction(-found.ineqlin.marginals[number])
            limit += weight * linear[number].limit
            for (other,), factor in linear[number].terms:
                left[other] -= weight * factor
        sums.append((limit, sum(map(abs, left.values()))))
    if max(rest for _, rest in sums) > Fraction(1, 2):
        return False
    present = [Fraction(end) for end in np.r_[-low[named], high[named]] if math.isfinite(end)]
    largest = 2 * max([Fraction(0), *present, *(limit for limit, _ in sums)])
    for (x, sign), (limit, rest) in zip(missing, sums, strict=True):
        ends[sign][x] = sign * rounded_up(limit + rest * largest)
    return True


def _tighten(row: Inequality, low: Floats, high: Floats) -> None:
    """If the row is a sum of parts a·x² + b·x, each is at most the limit less the others' least."""
    parts: dict[int, list[Fraction]] = defaultdict(lambda: [Fraction(0), Fraction(0)])
    for monomial, factor in row.terms:
        if len(monomial) > 2 or monomial[0] != monomial[-1]:
            return
        parts[monomial[0]][2 - len(monomial)] = factor
    least = {x: _least(a, b, low[x], high[x]) for x, (a, b) in parts.items()}
    if len(unlimited := [x for x, value in least.items() if value is None]) > 1:
        return
    spare = row.limit - sum(filter(None, least.values()))
    for x in unlimited or parts:
        a, b = parts[x]
        if a > 0 and math.isfinite(square := rounded_up(spare / a)):
            # The part exceeds its least by a·(x − centre)².
            reach = Fraction(math.nextafter(math.sqrt(max(square, 0)), math.inf))
            low[x] = max(low[x], -rounded_up(reach + b / (2 * a)))
            high[x] = min(high[x], rounded_up(reach - b / (2 * a)))
        elif not a:
            limit = rounded_up((spare + (least[x] or 0)) / abs(b))
            if b > 0:
                high[x] = min(high[x], limit)
            else:
                low[x] = max(low[x], -limit)


def _least(a: Fraction, b: Fraction, low: float, high: float) -> Fraction | None:
    """A lower bound on a·x² + b·x between these limits, if there is one."""
    if a > 0:
        return -b * b / (4 * a)
    ends = (low, high) if a else (low if b > 0 else high,)
    if not all(map(math.isfinite, ends)):
        return None
    return min((a * end + b) * end for end in map(Fraction, ends))
