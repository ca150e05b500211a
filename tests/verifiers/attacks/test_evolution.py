"""Attacks without gradients. Where each violation lies is worked out by hand."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

from certbench.network.operators import OPERATORS
from certbench.sdk import Answer, Deadline, Radius, Runtime, Sample, Task, Verdict
from certbench_verifiers.attack import Attack
from certbench_verifiers.operations.black_box import black_box
from tests.verifiers.models import Model, perceptron
from tests.verifiers.tasks import answer_of, load_task, write_property


@pytest.fixture(autouse=True)
def _no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx2torch", None)


def box_task(folder, model, size, violation, lower=0, upper=1, **fields):
    model.save(folder / "n.onnx")
    outputs = model.network().output_size
    question = write_property(
        folder / "p.vnnlib", [lower] * size, [upper] * size, outputs, violation
    )
    return load_task(folder / "n.onnx", question, **fields)


class Stumps(Model):
    """A forest whose output counts the inputs that lie between 0.6 and 0.7."""

    def __init__(self, size):
        super().__init__((1, size))
        trees = np.repeat(range(2 * size), 3).tolist()
        self.TreeEnsembleRegressor(
            "x",
            n_targets=1,
            nodes_treeids=trees,
            nodes_nodeids=[0, 1, 2] * 2 * size,
            nodes_featureids=[tree // 2 for tree in trees],
            nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * 2 * size,
            nodes_values=[0.6, 0.0, 0.0, 0.7, 0.0, 0.0] * size,
            nodes_truenodeids=[1, 0, 0] * 2 * size,
            nodes_falsenodeids=[2, 0, 0] * 2 * size,
            target_treeids=range(2 * size),
            target_nodeids=[2] * 2 * size,
            target_ids=[0] * 2 * size,
            target_weights=[1.0, -1.0] * size,
        )
        self.nodes[0].domain = "ai.onnx.ml"

    def proto(self):
        ports = [("x", self.shape), ("n0", (1, 1))]
        ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, s)] for n, s in ports]
        opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", 3)]
        graph = helper.make_graph(self.nodes, "forest", *ports)
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def test_a_forest_is_climbed_across_its_plateaus(tmp_path):
    # One random point in 10¹² is a violation. A count of 12 is the most, and is not above 12.
    assert answer_of(Attack(), box_task(tmp_path, Stumps(12), 12, "(> Y_0 11)")).claim == "sat"
    answer = answer_of(Attack(), box_task(tmp_path, Stumps(12), 12, "(> Y_0 12)", budget=20))
    assert (answer.claim, answer.reason.split(":")[0]) == (
        "unsupported",
        "TreeEnsembleRegressor at node 'n0'",
    )


def test_a_seed_gives_one_witness_and_a_budget_stops_the_search(tmp_path):
    task = box_task(tmp_path, Stumps(12), 12, "(> Y_0 11)")
    first, again, other = (answer_of(Attack(), replace(task, seed=seed)) for seed in (1, 1, 2))
    assert first.witness.tolist() == again.witness.tolist() != other.witness.tolist()
    budget = first.statistics["work"]
    assert answer_of(Attack(), replace(task, seed=1, budget=budget)).claim == "sat"
    assert answer_of(Attack(), replace(task, seed=1, budget=budget - 1)).claim == "unsupported"


def test_the_search_leaves_time_to_say_what_has_no_bounds(tmp_path, monkeypatch):
    deadlines, reports = [], []

    def search(self, task, deadline, report):
        deadlines.append(deadline)
        return Answer(Verdict.TIMEOUT)

    monkeypatch.setattr(Attack, "solve_opaque", search)
    task, deadline = box_task(tmp_path, Stumps(2), 2, "(> Y_0 2)"), Deadline.after(1000)
    answer = Attack().solve(task, deadline, reports.append)
    assert deadlines[0].moment < deadline.moment
    assert [one.claim for one in (*reports, answer)] == ["unsupported"] * 2


def test_a_loop_is_attacked_into_a_narrow_window(tmp_path):
    """Five squarings give x³², which lies in the window only for x in [0.978572, 0.978579]."""
    info = helper.make_tensor_value_info
    state = [("go", TensorProto.BOOL, []), ("v", TensorProto.FLOAT, [1])]
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["go"], ["go2"]),
            helper.make_node("Mul", ["v", "v"], ["v2"]),
        ],
        "body",
        [info("i", TensorProto.INT64, []), *(info(*one) for one in state)],
        [info(name + "2", *rest) for name, *rest in state],
    )
    model = Model((1,))
    model.Reshape(model.Loop(np.array(5), np.array(True), "x", body=body), np.array([1]))
    task = box_task(tmp_path, model, 1, "(and (>= Y_0 0.5) (<= Y_0 0.5001))")
    assert answer_of(Attack(), task).witness == pytest.approx([0.5 ** (1 / 32)], abs=1e-5)


@pytest.mark.parametrize(("norm", "scale"), [("linf", 1), ("l2", 10)])
def test_the_radius_of_a_resampled_image_is_found(norm, scale):
    """The grid picks each pixel once. The class changes when they move by 0.1 along the signs."""
    model, places = Model((1, 1, 10, 10)), np.linspace(-1, 1, 10)
    grid = np.stack(np.meshgrid(places, places), -1)[None]
    image = model.GridSample("x", grid, mode="nearest", align_corners=1)
    signs = np.sign(model.normal(100))
    model.Gemm(model.Flatten(image), np.c_[0 * signs, signs], np.array([10 + signs.sum() / 2, 0]))
    question = Radius(Sample(np.full((1, 10, 10), 0.5), 0), norm, True)
    answer = answer_of(Attack(restarts=1, steps=50), Task({"": model.network()}, question))
    assert answer.reason.startswith("GridSample at node")
    assert question.distance(answer.witness) == pytest.approx(0.1 * scale, rel=0.02)


def test_points_at_which_onnxruntime_fails_do_not_stop_the_search(tmp_path, monkeypatch):
    monkeypatch.delitem(OPERATORS, "Gather")
    model = Model((1,))
    model.Gather(np.array([0.0, 0, 7, 0]), model.Cast("x", to=TensorProto.INT64))
    (witness,) = answer_of(Attack(), box_task(tmp_path, model, 1, "(>= Y_0 7)", 0, 400)).witness
    assert 2 <= witness < 3


def test_a_graph_whose_made_up_gradient_misleads_is_searched_without_it(tmp_path):
    """Σ (x − 0.9·⌊x⌋) seems to rise up to x = 3.5, where a term is 0.8. Just below 3 it is 1.2."""
    model = Model((1, 20))
    model.MatMul(model.Sub("x", model.Mul(model.Floor("x"), 0.9)), np.ones((20, 1)))
    task = box_task(tmp_path, model, 20, "(>= Y_0 23.5)", 0, 3.5)
    assert answer_of(Attack(restarts=1), task).claim == "unknown"
    assert answer_of(Attack(), task).claim == "sat"


def test_batches_are_used_only_where_they_change_nothing():
    plain, mixing, fixed = perceptron([4, 8, 3]), Model((1, 4)), Model((1, 4))
    mixing.Sub("x", mixing.ReduceMean("x"))
    fixed.Reshape("x", np.array([2, 2]))
    points = plain.normal(50, 4)
    for model in (plain, mixing, fixed):
        network = model.network()
        operation, runtime = black_box(network, points[:8]), Runtime(network)
        assert (operation.batched is not None) == (model is plain)
        expected = np.array([runtime(point) for point in points])
        assert operation(torch.tensor(points)).numpy() == pytest.approx(expected, abs=1e-5)
