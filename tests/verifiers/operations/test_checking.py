"""The comparison of a job's graph with onnxruntime, in the question's own region."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from certbench.network.operators import OPERATORS
from certbench.sdk import (
    Ball,
    Deadline,
    Geometric,
    Network,
    Port,
    Probes,
    Radius,
    Runtime,
    Sample,
    Step,
    Task,
    UnsupportedError,
    functions,
    graph_of,
)
from certbench_verifiers.auto import Auto
from certbench_verifiers.crown import Crown
from certbench_verifiers.deepg import DeepG
from certbench_verifiers.interval import Interval
from certbench_verifiers.lp import LP
from certbench_verifiers.polyhedra import Polyhedra
from certbench_verifiers.qprel import QPRel
from certbench_verifiers.sdp import SDP
from tests.verifiers.models import Model, perceptron
from tests.verifiers.tasks import load_task, write_property

DIFFERS = "differs from onnxruntime"


def refusal(verifier, task):
    """Why the task is unsupported, or "" if it is not."""
    try:
        for network in task.networks.values():
            verifier.prepare(network)
        answer = verifier.solve(task, Deadline.after(60), lambda _: None)
    except UnsupportedError as error:
        return str(error)
    return answer.reason if answer.claim == "unsupported" else ""


def box_task(folder, model, lower, upper, violation="(>= Y_0 1e6)"):
    model.save(folder / "n.onnx")
    outputs = model.network().output_size
    question = write_property(folder / "p.vnnlib", lower, upper, outputs, violation)
    return load_task(folder / "n.onnx", question)


def replace_relu(monkeypatch, function):
    def rule(call):
        return call.builder.activate(function, call.inputs[0])

    monkeypatch.setitem(OPERATORS, "Relu", rule)


@pytest.mark.parametrize("kind", [Auto, Crown, DeepG, Interval, LP, Polyhedra, QPRel, SDP])
def test_no_verifier_proves_anything_of_a_wrong_graph(kind, monkeypatch):
    network, values = perceptron([4, 8, 2]).network(), np.full((1, 2, 2), 0.5)
    sample = Sample(values, int(Runtime(network)(values.ravel()).argmax()))
    turn = Geometric(sample, (Step("rotation", ((0, 1e-3),)),))
    question = turn if kind is DeepG else Ball(sample, "l2", 1e-9, True)
    task = Task({"": network}, question, prepared={"": kind().prepare(network)})
    assert kind().solve(task, Deadline.after(60), print).claim == "unsat"
    replace_relu(monkeypatch, functions.rectifier(0.125))
    assert DIFFERS in refusal(kind(), task)


def test_a_fault_counts_in_whichever_box_it_lies_and_nowhere_else(tmp_path, monkeypatch):
    replace_relu(monkeypatch, functions.clip(0, 1000))
    model = Model((1,))
    model.Relu("x")
    assert not refusal(Interval(), box_task(tmp_path, model, [-900], [900]))
    for last, is_refused in [(990, False), (1990, True)]:
        boxes = "".join(f"(and (>= X_0 {x}) (<= X_0 {x + 5}))" for x in (0, 10, 20, last))
        task = box_task(tmp_path, model, [0], [2000], f"(and (>= Y_0 1e6) (or {boxes}))")
        assert (DIFFERS in refusal(Interval(), task)) == is_refused


def test_each_network_gets_its_own_inputs(tmp_path, monkeypatch):
    replace_relu(monkeypatch, functions.clip(0, 1000))
    model = Model((1,))
    model.Relu("x")
    model.save(tmp_path / "n.onnx")
    declared = (
        "(declare-network {0} (declare-input {1} float32 [1]) (declare-output {2} float32 [1]))"
    )
    for upper, is_refused in [(900, False), (2000, True)]:
        (tmp_path / "p.vnnlib").write_text(
            f"(vnnlib-version <2.0>) {declared.format(*'fXY')} {declared.format(*'gUV')}"
            "(assert (>= X[0] 0.0)) (assert (<= X[0] 1.0)) (assert (>= U[0] 0.0))"
            f"(assert (<= U[0] {upper}.0)) (assert (>= (+ Y[0] V[0]) 5000.0))"
        )
        task = load_task(dict.fromkeys("fg", tmp_path / "n.onnx"), tmp_path / "p.vnnlib")
        assert (DIFFERS in refusal(Interval(), task)) == is_refused


@pytest.mark.parametrize(
    "pose",
    [
        lambda sample: Ball(sample, "linf", 0.01, True),
        lambda sample: Radius(sample, "l2", True),
        lambda sample: Geometric(sample, (Step("brightness", ((1, 1), (0, 0.1))),)),
    ],
    ids=["ball", "radius", "geometric"],
)
def test_a_labelled_question_is_sampled_as_the_network_gets_it(pose, monkeypatch):
    replace_relu(monkeypatch, functions.clip(0, 1000))
    model = Model((1, 4))
    model.Gemm(model.Relu("x"), np.zeros((4, 2)) + 1e-3, np.array([9.0, 0.0]))
    for std, is_refused in [(1.0, False), (1e-4, True)]:
        task = Task(
            {"": model.network()}, pose(Sample(np.full((1, 2, 2), 0.5), 0, std=(std,))), budget=5
        )
        assert (DIFFERS in refusal(Auto(), task)) == is_refused


@pytest.mark.parametrize("offset", [0.0, 100.0])
def test_a_wrong_rule_is_caught_on_a_tiny_region(offset, tmp_path, monkeypatch):
    model = Model((1,))
    model.Add(model.Relu("x"), offset)
    task = box_task(tmp_path, model, [-1e-9], [1e-9])
    assert not refusal(Interval(), task)
    replace_relu(monkeypatch, functions.rectifier(-1.0))
    assert DIFFERS in refusal(Interval(), task)


def test_a_saturated_softmax_hides_no_fault_in_its_logits(monkeypatch):
    replace_relu(monkeypatch, functions.rectifier(1.0))
    model = Model((1, 2))
    model.Softmax(model.Relu("x"))
    with pytest.raises(UnsupportedError, match=DIFFERS):
        graph_of(model.network(), order_only=True, points=np.array([[30.0, -5.0]]))


def test_rounding_excuses_another_step_only_at_the_jump(monkeypatch):
    """Each x − 0.1·k is within rounding of zero, and onnxruntime does not fold the constants."""
    model, tenths = Model((1, 50)), np.arange(1.0, 51)
    model.Sign(model.Sub(model.Mul("x", 0.1), tenths / 10))
    network, points = model.network(), np.array([tenths, tenths + 0.5])
    graph = graph_of(network, points=points)
    assert (graph(points[0]) != Runtime(network)(points[0])).any()
    monkeypatch.setitem(OPERATORS, "Sign", OPERATORS["Relu"])
    with pytest.raises(UnsupportedError, match=DIFFERS):
        graph_of(network, points=points)


def test_a_sum_that_cancels_exactly_may_be_rounded_across_a_jump():
    model = Model((1, 16))
    model.Sign(model.MatMul("x", np.full((16, 1), 0.1)))
    graph_of(model.network(), points=model.random.permuted(np.tile([-1.0, 1], (40, 8)), axis=1))


def test_a_library_function_may_be_as_far_off_as_the_runtimes(tmp_path):
    model = Model((1,))
    model.Sigmoid("x")  # onnxruntime's is 0 here
    assert not refusal(Interval(), box_task(tmp_path, model, [-21], [-19]))


def test_whole_inputs_are_rounded_and_points_that_fail_are_dropped():
    model = Model((1,))
    model.Gather(np.arange(4.0), "x")
    proto = model.proto()
    proto.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    ports = Port("x", (1,), "int64"), Port("n0", (1,), "float32")
    network = Network(Path("lookup.onnx"), proto, ports[:1], ports[1:])
    probes = Probes(network, np.array([[0.8], [-5.0], [2.2]]))
    assert probes.points.tolist() == [[1], [2]]
    probes.check(probes.points, probes.points)
    with pytest.raises(UnsupportedError, match=DIFFERS):
        probes.check(probes.points + 1, probes.points + 1)


def test_outputs_that_are_not_numbers_are_passed_over():
    model = Model((1,))
    model.Sqrt("x")
    probes = Probes(model.network(), np.array([[-1.0], [4.0]]))
    probes.check(*[np.array([[7.0], [2.0]])] * 2)
    with pytest.raises(UnsupportedError, match=DIFFERS):
        probes.check(*[np.array([[7.0], [3.0]])] * 2)
    with pytest.raises(UnsupportedError, match="every input"):
        probes.check(*[np.full((2, 1), np.nan)] * 2)
