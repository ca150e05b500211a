import re
import subprocess
import sys

import pytest

from tests.verifiers.models import Model
from tests.verifiers.tasks import write_property

THIRD_PARTY = """
import time
from certbench.sdk import *

class Choosy(Verifier):
    name = "choosy"

    def supports(self, task):
        return "only \\x1b[31mboxes" if isinstance(task.question, Geometric) else None

    def solve(self, task, deadline, report):
        if isinstance(task.question, Property):
            time.sleep(60)
        if task.question.norm == "l2":
            raise UnsupportedError("found out late")
        return Answer(Verdict.UNKNOWN)
"""
WATCHED = """
import sys
from certbench.cli import main
try:
    main()
finally:
    assert not {"torch", "certbench_verifiers"} & set(sys.modules)
"""


def flowing(text):
    return re.sub(r"\s+", " ", text)


@pytest.fixture
def network(workspace):
    m = Model(("batch", 6, 5, 3))
    hidden = m.Relu(m.Conv(m.Transpose("x", perm=[0, 3, 1, 2]), m.normal(2, 3, 3, 3)))
    m.Softmax(m.dense(m.Tanh(m.dense(m.Reshape(hidden, [0, -1]), 24, 5)), 5, 3))
    return m.save(workspace / "net.onnx")


def test_a_network_and_the_installed_verifiers(workspace, network):
    command = [sys.executable, "-c", WATCHED, "inspect", "net.onnx", "--timeout", "60"]
    said = flowing(subprocess.check_output(command, cwd=workspace, text=True))
    for expected in (
        "Inputs: x float32 [1, 6, 5, 3]",
        "Layout: 3 channels of 6 × 5, channels-last",
        "Operators: Gemm 2, Transpose 1,",
        f"Neurons: {2 * 4 * 3 + 5} in 2 activation layers",
        f"Weights: {2 * 27 + 25 * 5 + 6 * 3}",
        "attack yes, but no proof in this trial: VNN-LIB",
        "auto yes: VNN-LIB, linf ball, l2 ball, linf radius, l2 radius, geometric",
        "deepg yes: geometric no: VNN-LIB,",
        "lp no: VNN-LIB, linf ball, l2 ball, linf radius, l2 radius (this method takes ReLU",
    ):
        assert expected in said
    assert "vnncomp" not in said


def test_a_third_partys_refusals_from_any_step(certbench, workspace, network):
    (workspace / "choosy.py").write_text(THIRD_PARTY)
    said = flowing(certbench("inspect net.onnx -v choosy.py --timeout 1")[0])
    assert (
        "choosy yes, but no proof in this trial: linf ball, linf radius not known: VNN-LIB" in said
    )
    assert "no: l2 ball, l2 radius (found out late)" in said
    assert r"no: geometric (only \x1b[31mboxes)" in said


def test_a_property_is_counted_without_expanding_it(certbench, workspace, network):
    boxes = "(or (<= X_0 0.2) (and (>= X_0 0.5) (<= X_1 0.5)))"
    outputs = " ".join(f"(or (>= Y_0 {n}) (>= Y_1 {n}) (>= Y_2 {n}))" for n in range(20))
    write_property(workspace / "p.vnnlib", [0, 0], [1, 1], 3, f"(and {boxes} {outputs})")
    said = flowing(certbench("inspect p.vnnlib -v scripted.py")[0])
    counts = f"Variables: 2 in, 3 out Input boxes: 2 Disjuncts: {2 * 3**20:,} Constraints: 60,"
    assert counts in said
    refusal = certbench("inspect p.vnnlib --network net.onnx -v scripted.py", status=2)[1]
    assert "declares 2 inputs, but" in refusal


def test_a_property_is_tried_on_a_stand_in(certbench, workspace):
    choices = " ".join(f"(or (>= Y_0 {n}) (>= Y_1 {n}))" for n in range(30))
    write_property(workspace / "p.vnnlib", [0, 0], [1, 1], 2, f"(and {choices})")
    said = flowing(certbench("inspect p.vnnlib -v crown")[0])
    assert "crown no: this property (as a disjunction of conjunctions, the property has" in said
    write_property(workspace / "p.vnnlib", [0, 0], [1, 1], 2, "(>= (* Y_0 Y_1) 2.0)")
    assert "crown yes: this property" in flowing(certbench("inspect p.vnnlib -v crown")[0])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("scripted.py", "expected a network"), ("gone.onnx -v scripted.py", "gone.onnx")],
)
def test_bad_input(certbench, arguments, cause):
    assert cause in certbench(f"inspect {arguments}", status=2)[1]
