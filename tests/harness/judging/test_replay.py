import numpy as np
import pytest
from onnx import helper

from certbench.errors import InputError
from certbench.formats.onnx_file import read_network
from certbench.formats.vnnlib import read_property
from certbench.judging.replay import replay
from certbench.network.runtime import Runtime, evaluate
from certbench.problem.ball import Ball
from certbench.problem.sample import Sample
from tests.harness.formats.builders import SCALARS, linear, model, write


@pytest.fixture
def runtime(tmp_path):
    return lambda network: Runtime(read_network(write(tmp_path / "n.onnx", network)))


@pytest.fixture
def check(tmp_path, runtime):
    """Replays on Y_0 = X_0 + 2 X_1."""

    def run(formula, witness):
        question = read_property(write(tmp_path / "p.vnnlib", f"{SCALARS}(assert {formula})"))
        return replay({"": runtime(linear([[1], [2]]))}, question, np.array(witness))

    return run


@pytest.mark.parametrize(
    ("witness", "expected"),
    [
        ([1, 0.5], (True, 0, 0)),
        ([1, 0.25], (False, 0, 0.5)),
        ([1.25, 1], (False, 0.25, 0.25)),
        ([0, -0.25], (False, 0, 0.5)),  # nearer to the second disjunct
        ([1], (False, None, None)),
        ([np.nan, 0], (False, None, None)),
        ([0, 1e300], (False, None, None)),  # overflows float32
    ],
)
def test_property_witnesses(check, witness, expected):
    result = check("(and (>= X_0 0) (<= X_0 1) (or (>= Y_0 2) (<= Y_0 -1)))", witness)
    assert (result.valid, result.input_excess, result.excess) == expected


def test_inputs_are_checked_before_the_cast(check):
    assert check("(== X_0 0.1)", [0.1, 0]).valid
    assert not check("(<= X_0 1)", [1 + 1e-12, 0]).valid


def test_equality_does_not_satisfy_a_strict_comparison(check):
    assert not check("(> Y_0 2)", [1, 0.5]).valid


@pytest.mark.parametrize(
    ("norm", "witness", "expected"),
    [
        ("linf", [0.5, 0.5], (True, 0, 0)),  # a tie
        ("linf", [0.75, 0.5], (False, 0, 0.25)),
        ("linf", [0.375, 0.75], (False, 0.25, 0.25)),
        ("l2", [0.375, 0.75], (False, 0.375, 0.375)),  # at distance 5/8
    ],
)
def test_ball_witnesses(runtime, norm, witness, expected):
    ball = Ball(Sample(np.array([0.75, 0.25]), 0), norm, 0.25, True)
    result = replay({"": runtime(linear(np.eye(2)))}, ball, np.array(witness))
    assert (result.valid, result.input_excess, result.excess) == expected


def test_each_network_gets_its_own_inputs(runtime):
    runtimes = {"f": runtime(linear([[1], [2]])), "g": runtime(linear([[3, 4]]))}
    assert evaluate(runtimes, np.array([1.0, 2.0, 5.0])).tolist() == [5, 15, 20]


def test_an_unknown_operator_is_a_message(runtime):
    with pytest.raises(InputError, match="onnxruntime cannot load"):
        runtime(model([helper.make_node("Nonsense", "x", "y")], {}))
