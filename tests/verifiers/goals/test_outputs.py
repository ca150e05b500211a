"""Outputs that a property does not name, and those of a final softmax."""

import numpy as np
import onnx
import pytest
import torch

from certbench_verifiers.goals.posing import pose
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.operations.activation import Activation
from tests.verifiers.goals.asking import ask, task_of
from tests.verifiers.models import Model

BOX = "(<= 0 X_0 1) (<= 0 X_1 1)"


def classifier(head):
    """Y_0 is the head. Y_1 to Y_3 are the softmax of 2 + X_0, X_1 and −X_1."""
    model = Model((1, 2))
    logits = model.Gemm("x", [[1.0, 0, 0], [0, 1, -1]], [2.0, 0, 0])
    first = head(model, model.Softmax(logits))
    proto = model.proto()
    scores = onnx.helper.make_tensor_value_info("n1", onnx.TensorProto.FLOAT, (1, 3))
    assert proto.graph.output[0].name == first
    proto.graph.output.append(scores)
    return proto


def label(model, scores):
    return model.Cast(model.ArgMax(scores, axis=1), to=onnx.TensorProto.FLOAT)


def determinant(model, scores):
    return model.Det(model.Reshape(model.ReduceSum(scores), [1, 1, 1]))


@pytest.mark.parametrize("head", [label, determinant])
def test_scores_beside_another_output_are_compared_by_their_logits(tmp_path, head):
    formula = f"{BOX} (or (>= Y_2 Y_1) (>= Y_3 Y_1))"
    (goal,) = pose(task_of(tmp_path, classifier(head), formula, 4))
    assert not any(isinstance(node.operation, Activation) for node in goal.precise_graph.nodes)
    assert ask(tmp_path, classifier(head), formula, 4).claim == "unsat"


@pytest.mark.parametrize(
    ("violation", "expected"),
    [  # Y_1 is least at (0, 1), where it is e² / (e² + e + 1/e) = 0.7054
        ("(<= Y_1 0.7)", "unsat"),
        ("(<= Y_1 0.71)", "sat"),
        ("(or (<= Y_1 0.7) (>= Y_2 Y_1))", "unsat"),
        ("(or (<= Y_1 0.71) (>= Y_2 Y_1))", "sat"),
        ("(or (<= Y_1 0.7) (>= Y_2 Y_3))", "sat"),
        ("(<= Y_1 0.75) (>= Y_3 Y_2)", "unsat"),  # at X_1 = 0 it is at least 0.787
        ("(<= Y_1 0.79) (>= Y_3 Y_2)", "sat"),
        ("(>= (+ Y_2 Y_3) Y_1)", "unsat"),
    ],
)
def test_thresholds_on_probabilities_mix_with_comparisons(tmp_path, violation, expected):
    assert ask(tmp_path, classifier(determinant), f"{BOX} {violation}", 4).claim == expected


def test_a_point_is_replayed_if_it_misses_by_the_error_of_a_large_result(tmp_path):
    model = Model((1, 1))
    model.Exp("x")
    task = task_of(tmp_path, model, "(<= 19 X_0 20) (>= Y_0 485165000)")  # e²⁰ is 485,165,195
    (goal,), point = pose(task), torch.tensor([[20.0]])
    found = [
        WitnessCheck(task).best(goal, point, goal.cases, torch.tensor([m])) for m in (64.0, 1e4)
    ]
    assert np.array_equal(found[0], [20])
    assert found[1] is None
