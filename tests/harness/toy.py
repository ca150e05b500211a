"""Tiny instances on the identity network, whose answers can be seen by eye."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from certbench.problem.ball import Ball
from certbench.problem.row import Row
from certbench.problem.sample import Sample
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict


def identity_network(path, size=1):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "toy", [x], [y])
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def threshold_property(path, threshold):
    """Can x in [0, 1] give y ≥ threshold? Yes, exactly if the threshold is at most 1."""
    path.write_text(
        "(declare-const X_0 Real) (declare-const Y_0 Real)\n"
        f"(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= Y_0 {threshold}))\n"
    )
    return path


def threshold_instance(folder, threshold=0.5, index=0):
    network = identity_network(folder / "net.onnx")
    question = threshold_property(folder / f"{index}.vnnlib", threshold)
    return Instance("toy", index, question.name, {"": network}, question, 10.0)


def ball_instance(folder, values, label=0, epsilon=0.25):
    network = identity_network(folder / "classifier.onnx", len(values))
    ball = Ball(Sample(np.array(values), label), "linf", epsilon, clip=True)
    return Instance("balls", 0, "point", {"": network}, ball, 10.0)


def make_row(index=0, verifier="a", verdict="unsat", benchmark="toy", **fields):
    fields = {"network_digest": benchmark, "question_digest": str(index)} | fields
    return Row(benchmark, index, f"instance {index}", verifier, Verdict(verdict), **fields)
