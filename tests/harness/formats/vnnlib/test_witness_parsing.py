from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certbench.errors import InputError
from certbench.formats.vnnlib.witness import format_witness, parse_witness
from certbench.problem.formula import And, Declaration, Property
from certbench.problem.network import Port
from certbench.problem.row import Witness


def question(version, source, target):
    network = Declaration("", (Port(source, (1, 2), "real"),), (Port(target, (1,), "real"),))
    return Property(Path("p.vnnlib"), version, (network,), And(()))


OLD, NEW = question("1.0", "X", "Y"), question("2.0", "speed", "force")


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        (OLD, "((X_0 0.5) (X_1 -1.0) (Y_0 2.0))"),
        (OLD, "sat\r\n(\r\n( X_0  5e-1 )\r\n(X_1\t-1)\r\n(Y_0 +2.)\r\n)"),
        (OLD, "sat((X_1 (- 1.0))(X_0 .5)(Y_0 2E+00))"),
        (OLD, "((X_0 np.float32(0.5)) (X_1 tensor(-1.)) (Y_0 [2.]))"),
        (OLD, "Input assignment:\n\tx0 = 0.500000\n\tx1 = -1.000000\nOutput:\n\ty0 = 2.000000"),
        (NEW, "sat\nspeed float32 [1,2]\n0.5\n-1.0\nforce float32 [1]\n2.0\n"),
        (NEW, "speed real [1, 2]\r\n0.5\r\n-1\r\n\r\nforce Real [1]\r\n2\r\ndone in 3 s"),
        (NEW, "((X_0 0.5) (X_1 -1.0) (Y_0 2.0))"),
    ],
)
def test_as_tools_write_it(asked, text):
    inputs, outputs = parse_witness(text, asked)
    assert (inputs.tolist(), outputs.tolist()) == ([0.5, -1], [2])


def test_outputs_are_optional():
    assert parse_witness("((X_0 1) (X_1 2))", OLD)[1] is None
    assert parse_witness("speed real [1,2]\n1\n2", NEW)[1] is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sat", "no value for X_0"),
        ("((X_0 1) (X_1 1,5))", "no value for X_1"),
        ("((X_0 1) (X_1 1/3))", "no value for X_1"),
        ("((X_0 1) (X_1 1) (X_2 1))", "X_2, which is not declared"),
        ("((X_0 1) (X_1 1) (X_0 2))", "two values for X_0"),
        ("speed real [1,2]\n1\n2\n3", "3 values for speed, not 2"),
        ("speed real [1,2]\n1\nİnf", "1 values for speed, not 2"),
        ("((X_0 1) (X_1 1e5x))", "no value for X_1"),
    ],
)
def test_a_bad_witness_gets_a_message(text, message):
    with pytest.raises(InputError, match=message):
        parse_witness(text, NEW)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False), min_size=3, max_size=3), st.sampled_from([OLD, NEW]))
def test_what_is_written_is_read_exactly(values, asked):
    text = format_witness(asked, Witness(np.array(values[:2]), np.array(values[2:])))
    assert np.concatenate(parse_witness(text, asked)).tolist() == values
