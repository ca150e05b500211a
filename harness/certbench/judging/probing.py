"""Chooses a few points of a region on which to run the network before a proof is accepted."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.random import Generator

from certbench.problem.arrays import Floats
from certbench.problem.formula import And, Formula, Inequality, InputBounds
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network, Port
from certbench.problem.task import Question

_FEWEST_POINTS, _MOST_POINTS = 3, 24
# Work is counted in multiplications of a network. All points together get a few milliseconds.
_WORK = 2**24
_WORK_PER_INPUT = 2**7  # drawing it, comparing it with its limits, or rendering it
_WORK_PER_INEQUALITY = 2**14  # it is checked in exact arithmetic

_Constraints = tuple[InputBounds | Inequality, ...]  # on the inputs alone, and all in force


def network_work(network: Network) -> int:
    """Roughly the multiplications of one run. A kernel is used at many places of the image."""
    places = math.isqrt(network.input_size)
    return sum(
        math.prod(weight.dims) * (places if len(weight.dims) > 2 else 1)
        for weight in network.model.graph.initializer
    )


def probe_points(
    question: Question, networks: Iterable[Network], fewest: int = _FEWEST_POINTS
) -> Iterator[Floats]:
    """Candidate witnesses. The same question always gets the same ones, and a large one fewer."""
    random = np.random.default_rng(0)
    networks = list(networks)
    work = sum(network_work(one) + _WORK_PER_INPUT * one.input_size for one in networks)
    if isinstance(question, Labelled):
        points = map(question.pulled_inside, _in_box(*question.box(), random))
        return itertools.islice(points, _affordable(work, fewest))
    work += _WORK_PER_INEQUALITY * _count_inequalities(question.formula)
    count = _affordable(work, fewest)
    size = question.input_size
    ports = [port for network in networks for port in network.inputs]
    cases = _cases(question.formula, size, count, random)
    regions = [_meeting(case, ports, random) for case in cases]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*regions))
    return itertools.islice((point for point in in_turn if point is not None), count)


def _affordable(work: int, fewest: int) -> int:
    return min(max(_WORK // max(work, 1), fewest), _MOST_POINTS)


def _in_box(lower: Floats, upper: Floats, random: Generator) -> Iterator[Floats]:
    """The centre, the two extreme corners, and then random corners and inner points in turn."""
    yield (lower / 2 + upper / 2).clip(lower, upper)
    yield upper
    yield lower
    while True:
        yield np.where(random.random(lower.size) < 0.5, lower, upper)
        shares = random.random(lower.size)
        yield ((1 - shares) * lower + shares * upper).clip(lower, upper)


def _count_inequalities(formula: Formula) -> int:
    if isinstance(formula, InputBounds | Inequality):
        return 1
    return sum(map(_count_inequalities, formula.parts))


def _cases(formula: Formula, inputs: int, most: int, random: Generator) -> list[_Constraints]:
    """What the disjuncts say of the inputs. Of too many, a random choice."""
    if isinstance(formula, InputBounds):
        return [(formula,)]
    if isinstance(formula, Inequality):
        is_usable = all(
            len(monomial) == 1 and monomial[0] < inputs for monomial, _ in formula.terms
        )
        return [(formula,) if is_usable else ()]

    def some(count: int) -> Iterable[int]:
        return range(count) if count <= most else random.choice(count, most, replace=False)

    if not isinstance(formula, And):
        parts = (formula.parts[number] for number in some(len(formula.parts)))
        cases = list(dict.fromkeys(c for part in parts for c in _cases(part, inputs, most, random)))
        return [cases[number] for number in some(len(cases))]
    options = [_cases(part, inputs, most, random) for part in formula.parts]
    choices: Iterable[Iterable[_Constraints]] = itertools.product(*options)
    if math.prod(map(len, options)) > most:
        choices = ([own[random.integers(len(own))] for own in options] for _ in range(most))
    return [tuple(itertools.chain.from_iterable(choice)) for choice in choices]


def _meeting(constraints: _Constraints, ports: list[Port], random: Generator) -> Iterator[Floats]:
    """Points within the limits of each input, which also keep any order stated between two."""
    sizes = [port.size for port in ports]
    whole = np.repeat([port.is_whole for port in ports], sizes)
    lower, upper = np.full(whole.size, -math.inf), np.full(whole.size, math.inf)
    orders = []  # pairs of inputs, of which the first is at most the second
    for one in constraints:
        if isinstance(one, InputBounds):
            np.maximum.at(lower, one.variables, one.lower)
            np.minimum.at(upper, one.variables, one.upper)
            continue
        terms = sorted((coefficient, variable) for (variable,), coefficient in one.terms)
        if len(terms) == 2 and terms[0][0] == -terms[1][0] and not one.limit:
            orders.append((terms[1][1], terms[0][1]))
        elif len(terms) == 1 and abs(limit := one.limit / terms[0][0]) < 1e300:
            ((coefficient, variable),) = terms
            edge = float(limit)
            if one.strict or edge != limit:
                edge = math.nextafter(edge, -math.inf if coefficient > 0 else math.inf)
            if coefficient > 0:
                upper[variable] = min(upper[variable], edge)
            else:
                lower[variable] = max(lower[variable], edge)
    lesser, greater = np.array(orders, int).reshape(-1, 2).T
    np.minimum.at(upper, lesser, upper[greater])
    np.maximum.at(lower, greater, lower[lesser])
    # An input without a limit stays near the other one, or near zero.
    lower = np.where(lower == -math.inf, np.minimum(upper, 0) - 1, lower)
    upper = np.where(upper == math.inf, np.maximum(lower, 0) + 1, upper)
    least, greatest = np.repeat([port.limits for port in ports], sizes, axis=0)[whole].T
    lower[whole] = np.ceil(lower[whole]).clip(min=least)
    upper[whole] = np.floor(upper[whole]).clip(max=greatest)
    if not (np.isfinite(lower) & np.isfinite(upper) & (lower <= upper)).all():
        return
    for point in map(np.copy, _in_box(lower, upper, random)):
        point[whole] = point[whole].round()
        np.minimum.at(point, lesser, point[greater])
        yield point
