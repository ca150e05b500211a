"""Witnesses and probes where inputs are integers, or have no limits."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from certbench.judging.referee import Referee
from certbench.problem.suite import Instance
from tests.harness.formats.builders import SCALARS, model, write


@pytest.fixture
def instance(tmp_path):
    def build(assertions, element_type=TensorProto.FLOAT):
        """Y_0 = X_0 − X_1"""
        nodes = [
            helper.make_node("Cast", ["x"], ["real"], to=TensorProto.FLOAT),
            helper.make_node("MatMul", ["real", "w"], ["y"]),
        ]
        network = model(nodes, {"w": [[1], [-1]]}, outputs=(1, 1))
        network.graph.input[0].type.tensor_type.elem_type = element_type
        question = write(tmp_path / "p.vnnlib", f"{SCALARS}(assert (and {assertions}))")
        return Instance("b", 0, "p", {"": write(tmp_path / "n.onnx", network)}, question, 1)

    return build


@pytest.mark.parametrize(
    ("element_type", "value", "valid"),
    [
        (TensorProto.INT64, 3, True),
        (TensorProto.INT64, 2.5, False),
        (TensorProto.INT64, 3 + 1e-12, False),
        (TensorProto.INT64, 2.0**63, False),
        (TensorProto.INT8, 127, True),
        (TensorProto.INT8, 128, False),
        (TensorProto.UINT8, 255, True),
        (TensorProto.UINT8, 257, False),
        (TensorProto.UINT8, -1, False),
        (TensorProto.BOOL, 1, True),
        (TensorProto.BOOL, 2, False),
    ],
)
def test_a_witness_must_be_a_value_of_its_type(instance, element_type, value, valid):
    replay, _ = Referee().check(instance("(!= Y_0 0)", element_type), np.array([value, 0]))
    assert replay.valid == valid
    assert valid or ("the witness gives" in replay.reason and replay.excess is None)


@pytest.mark.parametrize("limits", ["(<= 0.5 X_0 2.5)", "(< 0 X_0 3)", "(<= 2 (* 2 X_0) 4)"])
def test_probes_of_integers_are_whole_and_reach_the_limits(instance, limits):
    region = f"{limits} (<= -0.5 X_1 0.5)"
    _, witness = Referee().probe(instance(f"{region} (> Y_0 1.5)", TensorProto.INT32))
    assert witness.inputs.tolist() == [2, 0]
    assert not Referee().probe(instance(f"{region} (< 1 Y_0 2)", TensorProto.INT32))


def test_inputs_without_limits_are_replayed_and_probed(instance):
    far = instance("(>= X_0 0) (>= Y_0 1000)")
    assert Referee().check(far, np.array([1e20, -5]))[0].valid
    assert not Referee().check(far, np.array([1e39, 0]))[0].valid  # float32 overflows
    assert Referee().probe(instance("(>= X_0 7) (>= Y_0 7.5)"))[0].valid


def test_an_index_out_of_range_makes_a_witness_invalid(tmp_path):
    nodes = [helper.make_node("Gather", ["w", "x"], ["y"])]
    network = model(nodes, {"w": [5, 7]}, inputs=(1,), outputs=(1,))
    network.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    text = "(declare-const X_0 Real)(declare-const Y_0 Real)(assert (and (<= 0 X_0 4) (< Y_0 6)))"
    paths = {"": write(tmp_path / "n.onnx", network)}
    instance = Instance("b", 0, "p", paths, write(tmp_path / "p.vnnlib", text), 1)
    replay, _ = Referee().check(instance, np.array([2]))
    assert (replay.valid, replay.checked) == (False, True)
    assert Referee().probe(instance)[1].inputs.tolist() == [0]
