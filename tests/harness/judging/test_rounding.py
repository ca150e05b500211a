"""Violations that are real, though float64 alone would seem to undo them."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from certbench.judging.referee import Referee
from certbench.problem.suite import Instance
from tests.verifiers.models import Model
from tests.verifiers.tasks import write_property


def replays(folder, proto, outputs, violation, points):
    onnx.save(proto, folder / "n.onnx")
    question = write_property(folder / "p.vnnlib", [0], [1], outputs, violation)
    instance, referee = Instance("t", 0, "t", {"": folder / "n.onnx"}, question, 10.0), Referee()
    found = [referee.check(instance, np.array([point]))[0] for point in points]
    return [replay.rounding_only for replay in found if replay.valid]


def test_saturated_sigmoids_keep_their_order_across_outputs(tmp_path):
    model = Model((1, 1))
    first = model.Sigmoid(model.Add("x", [[50.0, 60.0]]))
    model.Sigmoid(model.Add("x", [[45.0]]))
    proto = model.proto()
    proto.graph.output.insert(0, helper.make_tensor_value_info(first, TensorProto.FLOAT, [1, 2]))
    assert replays(tmp_path, proto, 3, "(>= Y_0 Y_2)", [0.5]) == [False]
    assert replays(tmp_path, proto, 3, "(>= Y_2 Y_0)", [0.5]) == [True]


def test_an_exact_tie_is_real(tmp_path):
    model = Model((1, 1))
    model.Sigmoid(model.Concat(model.Div(model.Mul("x", 3.0), 3.0), "x", axis=1))
    assert set(replays(tmp_path, model.proto(), 2, "(>= Y_1 Y_0)", np.linspace(0, 1, 101))) == {
        False
    }


def test_a_witness_whose_cast_is_a_real_violation_is_real(tmp_path):
    model = Model((1, 1))
    model.Sign(model.Sub("x", 0.5))
    assert replays(tmp_path, model.proto(), 1, "(>= Y_0 0)", [0.5 - 1e-9]) == [False]
