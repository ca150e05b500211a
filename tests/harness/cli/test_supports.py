"""Holds the replies of `supports` to what `auto` does."""

import onnx
import pytest
from onnx import TensorProto, helper

from certbench.adapters.contract import Deadline
from certbench.cli.supports import CAPABILITIES
from certbench.errors import UnsupportedError
from certbench.formats.loading import load_question
from certbench.problem.suite import Instance
from certbench.problem.task import Task
from certbench_verifiers.auto import Auto

PORTS = "(declare-input X real [1]) (declare-output Y real [1])"
ONE = f"(declare-network f {PORTS})"
TWO = ONE + "(declare-network g {} (declare-input U real [1]) (declare-output V real [1]))"
PAIR = """(declare-network f (declare-input X real [1]) (declare-input U real [1])
    (declare-output Y real [1]) (declare-output V real [1]))"""
SECOND = "(and (>= U[0] 2.0) (<= U[0] 3.0) (>= Y[0] V[0]))"
# Every network is y = relu(x), and X is in [0, 1], so each of these is unsat.
THEORIES = {
    "NH": (ONE, "(>= Y[0] 2.0)"),
    "H": (ONE.replace("(declare-o", '(declare-hidden H real [1] "y") (declare-o'), "(> H[0] 2.0)"),
    "SIO": (ONE, "(>= Y[0] 2.0)"),
    "MIO": (PAIR, SECOND),
    "SNET": (ONE, "(>= Y[0] 2.0)"),
    "MENET": (TWO.format("(equal-to f)"), SECOND),
    "MINET": (TWO.format("(isomorphic-to f)"), SECOND),
    "MNET": (TWO.format(""), SECOND),
    "SNC": (ONE, "(>= Y[0] 2.0)"),
    "MNC": (ONE, "(>= (+ Y[0] X[0]) 3.0)"),
    "BND": (ONE, "(>= Y[0] 2.0)"),
    "OUTC": (PAIR, SECOND),
    "LIN": (PAIR, "(and (>= U[0] 0.0) (<= U[0] 1.0) (>= (+ (* 2.0 X[0]) U[0]) 4.0))"),
    "POLY": (ONE, "(>= (* Y[0] Y[0]) 2.0)"),
}


def proves(folder, declarations, condition, opset=13):
    pairs = ["xy", "uv"][: 1 + (declarations == PAIR)]
    ports = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, [1]) for n in p] for p in pairs]
    nodes = [helper.make_node("Relu", [x], [y]) for x, y in pairs]
    graph = helper.make_graph(nodes, "relu", *zip(*ports, strict=True))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(model, folder / "n.onnx")
    (query := folder / "q.vnnlib").write_text(
        f"(vnnlib-version <2.0>) {declarations}"
        f"(assert (>= X[0] 0.0)) (assert (<= X[0] 1.0)) (assert {condition})"
    )
    names = "fg"[: declarations.count("declare-network")]
    instance = Instance("", 0, "", dict.fromkeys(names, folder / "n.onnx"), query, 30)
    try:
        networks, question = load_question(instance)
        Auto().prepare(networks["f"])
        return Auto().solve(Task(networks, question), Deadline.after(30), print).claim == "unsat"
    except UnsupportedError:
        return False


def test_the_operators(certbench):
    listed = certbench("supports --onnx-operators")[0].split()
    assert listed == sorted(listed)
    assert {"Conv", "Relu", "Add", "Reshape", "Constant"} < set(listed)
    assert all(onnx.defs.has(name) or onnx.defs.has(name, "ai.onnx.ml") for name in listed)
    assert "NonMaxSuppression" not in listed


def test_the_theories(tmp_path):
    replies = [reply for option, reply in CAPABILITIES.items() if option.endswith("theories")]
    proved = {theory for theory, query in THEORIES.items() if proves(tmp_path, *query)}
    assert set(" ".join(replies).split()) == proved


@pytest.mark.parametrize("opset", CAPABILITIES["--onnx-opset-versions"].split())
def test_the_opsets(tmp_path, opset):
    assert proves(tmp_path, *THEORIES["BND"], int(opset))


def test_the_command_line(certbench):
    assert certbench("--name") == ("certbench\n", "")
    assert certbench("supports --vnnlib-versions") == ("1.0\n2.0\n", "")
    assert certbench("supports --serialise-assignments") == ("true\n", "")
    assert "unknown capability" in certbench("supports --magic", status=2)[1]
