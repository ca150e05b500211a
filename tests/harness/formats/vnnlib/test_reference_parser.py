"""The standard's own parser, the `vnnlib` package, against our reader and our writers."""

import itertools
import random
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
import vnnlib

from certbench.formats.vnnlib import read_property
from certbench.formats.vnnlib.writing import upgrade, write_box
from certbench.problem.ball import Ball
from certbench.problem.network import Network, Port
from certbench.problem.sample import Sample
from tests.fuzz import naive
from tests.harness.formats.builders import SCALARS, write
from tests.harness.formats.vnnlib.formulas import GRID, random_commands

SYMBOLS = {
    "And": "and",
    "Or": "or",
    "Plus": "+",
    "Minus": "-",
    "Negate": "-",
    "Multiply": "*",
    "LessThan": "<",
    "LessEqual": "<=",
    "GreaterThan": ">",
    "GreaterEqual": ">=",
    "Equal": "==",
    "NotEqual": "!=",
}
TWO_NETWORKS = """(vnnlib-version <2.0>) ; a comment
(declare-network f (declare-input a float32 [2, 2]) (declare-input k int64 [])
  (declare-hidden h float32 [1,2] "relu;1") (declare-output b float32 [2]))
(declare-network g (equal-to f) (declare-input c float32 [2,2]) (declare-input m int64 [])
  (declare-output d float32 [2]))
(assert (or (!= k m) (< k 1) (== a[1,0] c[0,1])))
(assert (or (and (> (- h[0,1] b[0] -0.5) (* 2.0 d[1] a[0,1])) (>= (+ c[1,1] 0.5) (- b[1])))
  (<= a[0,0] -0.5)))
"""


def as_tree(node):
    if isinstance(node, vnnlib.Var):
        return node.name, tuple(node.indices)
    if (symbol := SYMBOLS.get(type(node).__name__)) is None:
        return node.lexeme
    return [symbol, *map(as_tree, node.children())]


def compare(path, points):
    """Asserts that both read the same tensors and truths, and gives the truths."""
    ours, theirs = read_property(path), vnnlib.parse_query_file(str(path))
    inputs = [tensor for network in theirs.networks for tensor in network.inputs]
    outputs = [t for network in theirs.networks for t in (*network.hidden, *network.outputs)]
    for our, their in zip(ours.declarations, theirs.networks, strict=True):
        assert (our.name, our.equal_to or "") == (their.name, their.equal_to or "")
        assert list(our.hidden) == [tensor.onnx_name[1:-1] for tensor in their.hidden]
        assert [(port.name, list(port.shape)) for port in (*our.inputs, *our.outputs)] == [
            (tensor.name, tensor.shape) for tensor in (*their.inputs, *their.hidden, *their.outputs)
        ]
    names = [(t.name, at) for t in inputs + outputs for at in np.ndindex(*t.shape)]
    trees, truths = [as_tree(assertion.expr) for assertion in theirs.assertions], []
    for point in points:
        known = dict(zip(names, map(Fraction, point), strict=True))
        truths.append(all(naive.value(tree, known) for tree in trees))
        assert ours.formula.holds(np.array(point)) == truths[-1]
    return truths


def network(inputs, *outputs):
    return Network(Path("n.onnx"), onnx.ModelProto(), (inputs,), outputs)


def test_both_read_every_construct_alike(tmp_path):
    points = np.random.default_rng(0).choice(GRID, (200, 16))
    assert set(compare(write(tmp_path / "p.vnnlib", TWO_NETWORKS), points)) == {False, True}


@pytest.mark.parametrize(
    ("taken", "given", "shape"),
    [
        ("float32", "float32", (1, 1)),
        ("float64", "float32", ()),
        ("int64", "float32", (1,)),
        ("int32", "int32", (1,)),
    ],
)
def test_it_accepts_every_upgrade_with_the_same_meaning(tmp_path, taken, given, shape):
    chance, points = random.Random(taken), list(itertools.product(GRID, repeat=3))
    texts = [random_commands(chance, ["X_0", "X_1", "Y_0"]) for _ in range(30)]
    texts += ["(ASSERT (<= (/ x_0 3) (/ y_0 14) 25e-2))", "(assert true)", "(assert (< 1 0))"]
    for text in texts:
        path = write(tmp_path / "1.vnnlib", SCALARS + text)
        original, sample = read_property(path).formula, chance.sample(points, 8)
        fitting = network(Port("x", (1, 2), taken), Port("y", shape, given))
        upgraded = write(tmp_path / "2.vnnlib", upgrade(read_property(path, exact=True), fitting))
        assert compare(upgraded, sample) == [original.holds(np.array(point)) for point in sample]


@pytest.mark.parametrize("element_type", ["float16", "float32", "float64"])
@pytest.mark.parametrize("classes", [2, 3])
def test_it_accepts_every_ball(tmp_path, element_type, classes):
    ball = Ball(Sample(np.array([0.0, -1e-30]), 1), "linf", 0.75, clip=False)
    fitting = network(Port("x:0", (1, 2), element_type), Port("y", (1, classes), "float32"))
    path = write(tmp_path / "p.vnnlib", write_box(ball, fitting, "2.0"))
    assert set(compare(path, itertools.product([0.0, 1.0], repeat=2 + classes))) == {False, True}
