"""Writes questions as VNN-LIB, for tools that take nothing else."""

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from functools import cache

import numpy as np

from certbench.problem.arrays import Floats
from certbench.problem.formula import And, Declaration, Formula, Inequality, InputBounds, Property
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network, Port

_DIGITS = 17
# Tools print six decimals or round to float32, which can leave a corner just outside its box.
_PRINTING_ERROR = 1e-6


def declare(network: Network, version: str) -> Declaration:
    """The declaration that the functions below write for a network."""
    if version == "1.0":
        inputs, outputs = (network.input_size,), (network.output_size,)
        return Declaration("", (Port("X", inputs, "real"),), (Port("Y", outputs, "real"),))
    # A comparison may not mix types, and an integer takes no decimals. Any tensor may be `real`.
    first, *others = {port.element_type for port in (*network.inputs, *network.outputs)}
    kind = "real" if others or network.inputs[0].is_whole else first
    return Declaration(
        "N", _renamed(network.inputs, "X", kind), _renamed(network.outputs, "Y", kind)
    )


def write_box(question: Labelled, network: Network, version: str) -> str:
    """A property over the network's own inputs, whose box contains all of the question's."""
    header, inputs, outputs = _variables(declare(network, version), version)
    lines = [header]
    limits = zip(inputs, _limits(question, False), _limits(question, True), strict=True)
    for name, lower, upper in limits:
        lines += [f"(assert (<= {name} {upper}))", f"(assert (>= {name} {lower}))"]
    violations = question.requirement.violations(question.sample, outputs)
    if len(violations) == 1:  # not every reader takes an `or` of one operand
        return "\n".join([*lines, f"(assert {violations[0]})\n"])
    return "\n".join([*lines, "(assert (or", *(f"    (and {v})" for v in violations), "))\n"])


def box_point(question: Labelled, inputs: Floats) -> Floats:
    """The perturbed sample behind a witness of `write_box`'s property.

    What rounding put outside the box is moved back. A value that is really outside stays there.
    """
    sample = question.sample
    normalised = np.empty_like(inputs)
    normalised[sample.network_order()] = inputs
    std = sample.spread(sample.std)
    with np.errstate(all="ignore"):  # replay refuses what is not finite
        point = normalised * std + sample.spread(sample.mean)
        inside = point.clip(*question.box())
        slack = _PRINTING_ERROR * np.abs(std) * np.maximum(1, np.abs(normalised))
        return np.where(np.isfinite(point) & (np.abs(point - inside) <= slack), inside, point)


def upgrade(question: Property, network: Network) -> str:
    """A 1.0 property, which was read with `exact`, in 2.0. Every number keeps its value."""
    header, inputs, outputs = _variables(declare(network, "2.0"), "2.0")
    names, formula = inputs + outputs, question.formula
    assertions = formula.parts if isinstance(formula, And) and formula.parts else [formula]
    return "\n".join([header, *(f"(assert {_formula(part, names)})" for part in assertions), ""])


def _formula(formula: Formula, names: list[str]) -> str:
    if isinstance(formula, Inequality):
        return _inequality(formula, names)
    assert not isinstance(formula, InputBounds)
    if not formula.parts:  # 2.0 has neither `true` nor `false`
        return f"({'<=' if isinstance(formula, And) else '<'} {names[0]} {names[0]})"
    parts = [_formula(part, names) for part in formula.parts]
    if isinstance(formula, And):
        return f"(and {' '.join(parts)})"
    # Many readers take only an `or` of `and`s.
    parts = [part if part.startswith("(and") else f"(and {part})" for part in parts]
    return f"(or {' '.join(parts)})"


def _inequality(inequality: Inequality, names: list[str]) -> str:
    """A variable against a number or against another one has the form that all readers take."""
    numbers = [inequality.limit, *(coefficient for _, coefficient in inequality.terms)]
    # There is no division, so this factor clears the denominators that decimals cannot show.
    scale = math.lcm(*(number.denominator for number in numbers))
    scale //= math.gcd(scale, 10 ** scale.bit_length())
    side = "<" if numbers[1] > 0 else ">"
    limit, *factors = (number * (scale if side == "<" else -scale) for number in numbers)
    products = [" ".join(names[at] for at in monomial) for monomial, _ in inequality.terms]
    is_linear = all(len(monomial) == 1 for monomial, _ in inequality.terms)
    if is_linear and factors == [1]:
        sides = f"{products[0]} {_exact(limit)}"
    elif is_linear and factors == [1, -1] and not limit:
        sides = " ".join(products)
    else:
        terms = [f"(* {_exact(x)} {product})" for x, product in zip(factors, products, strict=True)]
        total = f"(+ {' '.join(terms)})" if len(terms) > 1 else terms[0]
        sides = f"{total} {_exact(limit)}"
    return f"({side}{'' if inequality.strict else '='} {sides})"


def _exact(number: Fraction) -> str:
    """Its denominator has no factors but 2 and 5, so the quotient ends within this many digits."""
    digits = number.numerator.bit_length() + number.denominator.bit_length()
    return _plain(Context(digits).divide(number.numerator, number.denominator))


def _renamed(ports: Sequence[Port], letter: str, element_type: str) -> tuple[Port, ...]:
    """ONNX allows names that VNN-LIB does not."""
    return tuple(
        Port(letter if len(ports) == 1 else f"{letter}{number}", port.shape, element_type)
        for number, port in enumerate(ports)
    )


def _variables(network: Declaration, version: str) -> tuple[str, list[str], list[str]]:
    """The text that declares them, and the names of the flat inputs and outputs."""
    sides = network.inputs, network.outputs
    if version == "1.0":
        inputs, outputs = ([f"{port.name}_{i}" for i in range(port.size)] for (port,) in sides)
        header = "".join(f"(declare-const {name} Real)\n" for name in inputs + outputs)
        return header, inputs, outputs
    inputs, outputs = (
        [port.name + _indices(at) for port in ports for at in np.ndindex(port.shape)]
        for ports in sides
    )
    tensors = "".join(
        f"\n    (declare-{role} {port.name} {port.element_type} {_indices(port.shape) or '[]'})"
        for role, ports in zip(("input", "output"), sides, strict=True)
        for port in ports
    )
    return f"(vnnlib-version <2.0>)\n(declare-network {network.name}{tensors}\n)\n", inputs, outputs


def _indices(numbers: Sequence[int]) -> str:
    return f"[{','.join(map(str, numbers))}]" if numbers else ""


def _limits(question: Labelled, upper: bool) -> Iterator[str]:
    """One side of the normalised box, in the network's order.

    Each step increases with its first operand (deviations are positive) and rounds outward, so
    the limit holds in real arithmetic. It also covers the float64 corner that replay accepts.
    """
    sample, outward = question.sample, Context(_DIGITS, ROUND_CEILING if upper else ROUND_FLOOR)

    @cache
    def limit(edge: Decimal, mean: float, std: float, corner: float) -> str:
        exact = outward.divide(outward.subtract(edge, Decimal(mean)), Decimal(std))
        return _plain((max if upper else min)(exact, outward.plus(Decimal(corner))))

    order = sample.network_order()
    edges = np.fromiter(question.edges(upper, outward), object)
    columns = edges, sample.spread(sample.mean), sample.spread(sample.std)
    corners = sample.network_input(question.box()[upper])
    return map(limit, *(column[order].tolist() for column in columns), corners.tolist())


def _plain(number: Decimal) -> str:
    """With a point and no exponent, as 2.0 requires."""
    digits = f"{number if number else Decimal(0):f}"
    return digits if "." in digits else f"{digits}.0"
