"""Evaluates VNN-LIB text directly and exactly, with nothing from the reader under test."""

import itertools
import math
import operator
import re
from fractions import Fraction
from functools import reduce

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
}


class TooCloseError(Exception):
    """Two sides differ by less than float64 tells apart, so a rounded input bound may differ."""


def parse(text):
    text = re.sub(r";[^\r\n]*", "", text)
    text = re.sub(r"\[[^\]]*\]", lambda at: "".join(at[0].split()) + " ", text)
    stack = [[]]
    for word in text.replace("(", " ( ").replace(")", " ) ").replace("[", " [").split():
        if word == "(":
            stack.append([])
        elif word == ")":
            closed = stack.pop()
            stack[-1].append(closed)
        elif word[0] == "[":
            stack[-1][-1] = (stack[-1][-1], tuple(map(int, re.findall("[0-9]+", word))))
        else:
            stack[-1].append(word)
    (commands,) = stack
    return commands


def variables(commands):
    """In the order of their values: inputs, then outputs."""
    scalars = [command[1] for command in commands if command[0] == "declare-const"]
    names = [(name, ()) for name in sorted(scalars, key=lambda name: (name[0], int(name[2:])))]
    parts = [part for c in commands if c[0] == "declare-network" for part in c[2:]]
    for role in ("declare-input", "declare-output"):
        for _, name, kind in (part for part in parts if part[0] == role):
            shape = kind[1] if isinstance(kind, tuple) else ()
            names += [(name, at) for at in itertools.product(*map(range, shape))]
    return names


def holds(commands, values):
    point = dict(zip(variables(commands), map(Fraction, values), strict=True))
    return all(_value(command[1], point) for command in commands if command[0] == "assert")


def _value(tree, point):
    if isinstance(tree, tuple):
        return point[tree]
    if isinstance(tree, str):
        return point[tree, ()] if (tree, ()) in point else Fraction(tree)
    symbol, operands = tree[0], [_value(operand, point) for operand in tree[1:]]
    if symbol in ("and", "or"):
        return all(operands) if symbol == "and" else any(operands)
    if symbol in ARITHMETIC:
        if symbol == "-" and len(operands) == 1:
            return -operands[0]
        return reduce(ARITHMETIC[symbol], operands)
    pairs = list(itertools.pairwise(operands))
    if any(0 < abs(a - b) <= abs(a) * Fraction(math.ulp(1.0)) for a, b in pairs):
        raise TooCloseError
    return all(COMPARISONS[symbol](a, b) for a, b in pairs)
