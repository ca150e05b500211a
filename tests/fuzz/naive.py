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
CONNECTIVES = {
    "and": all,
    "or": any,
    "not": lambda truths: not truths[0],
    "=>": lambda truths: reduce(lambda then, given: then or not given, reversed(truths)),
    "xor": lambda truths: sum(truths) % 2 == 1,
    "ite": lambda operands: operands[1] if operands[0] else operands[2],
}
DECLARING = ("declare-const", "declare-fun")


class TooCloseError(Exception):
    """Two sides differ by less than float64 tells apart, so a rounded input bound may differ."""


def _unquoted(found):
    if found[0][0] == ";":
        return ""
    is_name = re.fullmatch(r"\|[A-Za-z_][\w.]*\|", found[0])
    return f" {found[0][1:-1]} " if is_name else f" '{found[0].encode().hex()} "


def parse(text):
    escaped = "vnnlib-version" in re.sub(r";[^\r\n]*", "", text)
    string = r'"(?:[^"\\]|\\.)*"' if escaped else r'"[^"]*"'
    text = re.sub(rf";[^\r\n]*|{string}|\|[^|]*\|", _unquoted, text)
    if not re.search(r"\(\s*(declare-network|define-|let\b)", text.lower()):
        text = text.lower().replace("x_", "X_").replace("y_", "Y_")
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
    scalars = [command[1] for command in commands if command[0] in DECLARING]
    names = [(name, ()) for name in sorted(scalars, key=lambda name: (name[0], int(name[2:])))]
    networks = [command[2:] for command in commands if command[0] == "declare-network"]
    parts = [part for own in networks for part in sorted(own, key=lambda p: "output" in p[0])]
    for roles in (["declare-input"], ["declare-hidden", "declare-output"]):
        for _, name, kind, *_ in (part for part in parts if part[0] in roles):
            shape = kind[1] if isinstance(kind, tuple) else ()
            names += [(name, at) for at in itertools.product(*map(range, shape))]
    return names


def holds(commands, values):
    point = dict(zip(variables(commands), map(Fraction, values), strict=True))
    known = {"true": True, "false": False, **point}
    known |= {name: number for (name, at), number in point.items() if not at}
    truths = []
    for command, *rest in commands:
        if command == "assert":
            truths.append(value(rest[0], known))
        elif command == "define-fun" and rest[1]:
            known = known | {("function", rest[0]): ([name for name, _ in rest[1]], rest[3], known)}
        elif command in ("define-fun", "define-const"):
            known = known | {rest[0]: value(rest[-1], known)}
    return all(truths)


def value(tree, known):
    if not isinstance(tree, list):
        return known[tree] if tree in known else Fraction(tree)
    symbol = tree[0]
    if symbol == "let":
        return value(tree[2], known | {name: value(term, known) for name, term in tree[1]})
    if symbol == "!":
        return value(tree[1], known)
    operands = [value(operand, known) for operand in tree[1:]]
    if ("function", symbol) in known:
        parameters, body, scope = known["function", symbol]
        return value(body, scope | dict(zip(parameters, operands, strict=True)))
    if symbol in CONNECTIVES:
        return CONNECTIVES[symbol](operands)
    if symbol == "distinct":
        return len(set(operands)) == len(operands)
    if symbol in ARITHMETIC:
        if symbol == "-" and len(operands) == 1:
            return -operands[0]
        return reduce(ARITHMETIC[symbol], operands)
    pairs = list(itertools.pairwise(operands))
    if any(0 < abs(a - b) <= abs(a) * Fraction(math.ulp(1.0)) for a, b in pairs):
        raise TooCloseError
    return all(COMPARISONS[symbol](a, b) for a, b in pairs)
