"""Fuzz targets for VNN-LIB, witnesses and transforms."""

import contextlib
import random
from pathlib import Path

import numpy as np

from certbench.errors import UnsupportedError
from certbench.formats.vnnlib import read_property
from certbench.formats.vnnlib.census import count_disjuncts
from certbench.formats.vnnlib.scanner import Scanner
from certbench.formats.vnnlib.witness import format_witness, parse_witness
from certbench.problem.formula import And, Declaration, Property
from certbench.problem.network import Port
from certbench.problem.row import Witness
from certbench.problem.transform_notation import format_transform, parse_transform
from certbench_verifiers.goals.normal_form import cases_of
from tests.fuzz import naive
from tests.harness.formats.builders import SCALARS, write

_BOX = "(assert (<= X_0 1))(assert (>= X_0 -1.0))(assert (<= X_1 1))(assert (>= X_1 -5e-1))"
_TENSORS = """(vnnlib-version <2.0>)
(declare-network f (declare-input a float32 [1, 2]) (declare-output b real []))
(declare-network g (equal-to f) (declare-input e float32 [1,2]) (declare-output inf real))
(assert (<= -1 a[0,0] 1)) (assert (<= -1 a [0, 1] 1.0))
"""
VNNLIB_SEEDS = [
    f"{SCALARS}{_BOX}(assert (or (and (>= Y_0 X_1)) (and (<= Y_0 0.5) (>= X_0 0)))) ; note",
    f"{SCALARS}{_BOX}(assert (or (<= X_0 0) (>= X_0 X_1) (< Y_0 0) (and (<= Y_0 Y_0))))",
    f"{SCALARS}{_BOX}(assert (> (+ (* 2 Y_0) (/ X_0 4) (- 0.5)) (- X_1 1)))(assert (!= X_0 0))",
    f"{SCALARS}(assert (or (and (>= X_0 0) (< X_0 1) (= X_0 X_1)) (<= 0 X_0 X_1 (* Y_0 Y_0))))",
    f"{SCALARS}(assert (or (and (>= X_0 0) (<= Y_0 1) (<= X_0 1) (<= X_1 0) (>= X_1 -1))\n"
    "(and (>= X_0 -1) (<= X_0 0) (>= X_1 0) (<= X_1 2) (>= Y_0 .5))))",
    f"{_TENSORS}(assert (and (== a[0,0] e[0,0]) (== e[0,1] a[0,1])))"
    "(assert (or (and (<= b inf) (>= a[0,0] 0)) (> b 0.5)))",
    f"(set-info :source |a ; (b|){SCALARS}{_BOX}(assert (not (=> (< X_0 0) (xor (> Y_0 1) false))))"
    '(assert (! (distinct X_0 |X_1| 2) :named a))(echo "x)")(check-sat)(exit)',
    f"{SCALARS}{_BOX}(define-fun a () Real 0.5)(define-fun f ((x Real) (p Bool)) Real (ite p x a))"
    "(assert (let ((a (- X_0)) (p (>= X_1 a))) (= p (< (f a p) (f Y_0 (not p))))))"
    "(assert (or (<= Y_0 a) (ite (>= X_0 0) true (> Y_0 0))))",
    "(vnnlib-version <2.0>)(declare-network f (declare-input a int8 [2]) (declare-hidden h real []"
    ' "x;\\"y") (declare-output b real [1]))(define-const c Bool (< h b[0]))(assert (not c))',
]


def vnnlib(data, folder):
    """What is accepted means the same as read, in normal form, and evaluated naively."""
    question = read_property(write(folder / "p.vnnlib", data))
    size = question.input_size + question.output_size
    if size > 100:
        return
    text = data.decode("utf-8-sig", "replace").replace("\r", "\n")
    commands = naive.parse(text)
    assert count_disjuncts(Scanner(folder, text).text) >= _disjuncts(commands)
    cases = None
    with contextlib.suppress(UnsupportedError):
        cases = cases_of(question)
    chance = random.Random(data)
    for _ in range(6):
        values = np.array(
            chance.choices(chance.sample([-1, -0.5, 0, 0.5, 1, 2.0], 3), k=size), float
        )
        with contextlib.suppress(naive.TooCloseError):
            expected = naive.holds(commands, values)
            assert question.formula.holds(values) == expected
            assert cases is None or any(_admits(case, values) for case in cases) == expected


def _disjuncts(tree):
    if not isinstance(tree, list) or not tree:
        return 0
    return sum(isinstance(part, list) for part in tree) * (tree[0] == "or") + sum(
        map(_disjuncts, tree)
    )


def _admits(case, values):
    inputs, point = values[: len(case.merged)], np.empty(len(case.lower))
    point[case.merged] = inputs
    inside = (point[case.merged] == inputs).all() and (point.clip(case.lower, case.upper) == point)
    return np.all(inside) and any(all(i.holds(values) for i in clause) for clause in case.clauses)


WITNESS_SEEDS = [
    "sat\n((X_0 0.5)\n (X_1 (- 1e-3)) (Y_0 inf))",
    "((X_0 np.float32(0.5)) (X_1 [-1.]) (Y_0 nan))",
    "x0 = 0.5\r\nx1: -1, y0 = 2",
    "sat\nX float32 [1,2]\n0.5\n-1.0\nY real [1]\n-infinity\n",
]


def witness(data, _folder):
    """What is accepted has the declared size, and reads the same once written in either form."""
    network = Declaration("", (Port("X", (1, 2), "real"),), (Port("Y", (1,), "real"),))
    for version in ("1.0", "2.0"):
        question = Property(Path("p.vnnlib"), version, (network,), And(()))
        inputs, outputs = parse_witness(data.decode(errors="replace"), question)
        assert inputs.shape == (2,)
        assert outputs is None or outputs.shape == (1,)
        written = format_witness(question, Witness(inputs, np.zeros(1)))
        assert np.array_equal(parse_witness(written, question)[0], inputs, equal_nan=True)


TRANSFORM_SEEDS = [
    "Sc(5), R(-10..30), B(5,0.01)",
    "T(±2, 0..1.5e0) + Sh(-2%..+3%); r(30°)",
    "Sc(0.9..1.2) R(+/-3 deg) B(-10%..+20%, −.1..0)",
]


def transform(data, _folder):
    """What is accepted is finite and ordered, and is read the same once written."""
    steps = parse_transform(data.decode(errors="replace"))
    assert all(-np.inf < low <= high < np.inf for step in steps for low, high in step.ranges)
    assert parse_transform(format_transform(steps)) == steps
