"""Networks that cannot be lowered. In tox's `onnx2torch`, the extra gives them gradients."""

import json
import math
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy.special import erfinv

from certbench.network.operators import OPERATORS
from certbench.sdk import (
    Ball,
    Geometric,
    Radius,
    Runtime,
    Sample,
    Step,
    Task,
    UnsupportedError,
    replay,
)
from certbench_verifiers.attack import Attack
from certbench_verifiers.auto import Auto
from certbench_verifiers.crown import Crown
from certbench_verifiers.deepg import DeepG
from certbench_verifiers.interval import Interval
from certbench_verifiers.lp import LP
from certbench_verifiers.operations.black_box import BlackBox
from certbench_verifiers.operations.lowering import lower, opaque
from certbench_verifiers.polyhedra import Polyhedra
from certbench_verifiers.qprel import QPRel
from certbench_verifiers.sdp import SDP
from tests.verifiers.models import DEVICES, Model
from tests.verifiers.tasks import answer_of, load_task, write_property

needs_extra = pytest.mark.skipif(
    find_spec("onnx2torch") is None, reason="the onnx2torch extra is not installed"
)
attackers = pytest.mark.parametrize(
    "verifier", [Attack(restarts=2), Auto()], ids=["attack", "auto"]
)
NO_BOUNDS = "Erf at node 'n1': there are no bounds for this operator"
SIZE = 40  # too many inputs for random points to get near a corner
BORDER = erfinv(0.8)
STEPS = (Step("brightness", ((1, 1), (0, 0.1))),)


@pytest.fixture(autouse=True)
def _erf_has_no_bounds(monkeypatch):
    monkeypatch.delitem(OPERATORS, "Erf", raising=False)


def erf_of_mean():
    """The scores are 0.8 and erf(mean of x), so the class changes where the mean is `BORDER`."""
    model = Model((1, SIZE))
    mean = model.MatMul("x", np.full((SIZE, 1), 1 / SIZE))
    model.Gemm(model.Erf(mean), np.array([[0.0, 1.0]]), np.array([0.8, 0.0]))
    return model


def erf_property(folder, upper, **fields):
    erf_of_mean().save(folder / "n.onnx")
    question = write_property(folder / "p.vnnlib", [0] * SIZE, [upper] * SIZE, 2, "(>= Y_1 Y_0)")
    return load_task(folder / "n.onnx", question, budget=60, **fields)


def erf_task(kind, *fields):
    question = kind(Sample(np.full((1, 5, 8), 0.5), 0), *fields)
    return Task({"": erf_of_mean().network()}, question, budget=300)


def test_an_extra_that_fails_to_import_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "onnx2torch.py").write_text("raise RuntimeError('no torchvision::nms')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnx2torch", raising=False)
    assert answer_of(Auto(), erf_property(tmp_path, 1)).claim == "sat"


@pytest.mark.parametrize("kind", [Crown, DeepG, Interval, LP, Polyhedra, QPRel, SDP])
def test_verifiers_that_only_prove_refuse_it(kind):
    with pytest.raises(UnsupportedError, match=f"^{NO_BOUNDS}$"):
        answer_of(
            kind(), erf_task(Geometric, STEPS) if kind is DeepG else erf_task(Ball, "l2", 1, True)
        )


@needs_extra
def test_the_extra_is_not_imported_with_the_verifiers():
    code = "import sys, certbench_verifiers.auto; sys.exit('onnx2torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@attackers
@pytest.mark.parametrize("device", DEVICES)
def test_a_property_is_falsified_but_never_proved(verifier, device, tmp_path):
    assert answer_of(verifier, erf_property(tmp_path, BORDER + 0.01, device=device)).claim == "sat"
    answer = answer_of(verifier, erf_property(tmp_path, 0.1, device=device))
    assert (answer.claim, answer.reason) == ("unsupported", NO_BOUNDS)


@attackers
@pytest.mark.parametrize(("norm", "scale"), [("linf", 1), ("l2", math.sqrt(SIZE))])
def test_balls_and_radii_get_witnesses_only(verifier, norm, scale):
    distance = (BORDER - 0.5) * scale
    radius = erf_task(Radius, norm, True)
    for share, verdict in [(1.02, "sat"), (0.01, "unsupported")]:
        ball = replace(radius, question=radius.question.ball(share * distance), budget=60)
        assert answer_of(verifier, ball).claim == verdict
    answer = answer_of(verifier, radius)
    assert (answer.claim, answer.radius_lower, answer.reason) == ("bounded", None, NO_BOUNDS)
    assert replay({"": Runtime(radius.networks[""])}, radius.question, answer.witness).valid
    assert radius.question.distance(answer.witness) == pytest.approx(distance, rel=2e-3)


@attackers
def test_a_geometric_range_gets_witnesses_only(verifier):
    sample = Sample(np.full((1, 5, 8), 0.5), 0)
    for brightness, verdict in [(0.45, "sat"), (0.3, "unsupported")]:
        question = Geometric(sample, (Step("brightness", ((1, 1), (0, brightness))),))
        assert (
            answer_of(verifier, Task({"": erf_of_mean().network()}, question, budget=60)).claim
            == verdict
        )


@attackers
def test_the_values_of_a_final_softmax_are_attacked(verifier, tmp_path, monkeypatch):
    monkeypatch.delitem(OPERATORS, "Softmax")
    model = Model((1, 2))
    model.Softmax("x")
    model.save(tmp_path / "n.onnx")
    # On the unit square the most is e / (1 + e) = 0.7311.
    for limit, verdict in [(0.73, "sat"), (0.74, "unsupported")]:
        question = write_property(tmp_path / "p.vnnlib", [0, 0], [1, 1], 2, f"(>= Y_0 {limit})")
        assert (
            answer_of(verifier, load_task(tmp_path / "n.onnx", question, budget=60)).claim
            == verdict
        )


def _resize(m):
    larger = m.Resize("x", "", np.array([1.0, 1, 2, 2]), mode="linear")
    m.Reshape(m.Conv(larger, m.normal(2, 2, 3, 3)), np.array([1, -1]))


def _attention(m):
    rows = m.Reshape("x", np.array([6, 4]))
    m.MatMul(m.Softmax(m.MatMul(rows, m.normal(4, 6) / 50)), rows)


def _mean_of_erf(m):
    m.ReduceMean(m.Erf("x"), np.array([2]))


@needs_extra
@pytest.mark.parametrize(
    ("build", "opset"),
    [
        (_resize, 13),
        (_resize, 19),
        (_attention, 11),
        (_attention, 21),
        (_mean_of_erf, 18),
        (lambda m: m.Gelu(m.Reshape("x", np.array([1, 24]))), 20),
        (lambda m: m.Softmax(m.Erf(m.Flatten("x"))), 9),
        (lambda m: m.LayerNormalization("x", m.normal(4), m.normal(4)), 17),
        (lambda m: m.Cast(m.ArgMax(m.Flatten("x"), axis=1), to=1), 13),
    ],
)
def test_batches_agree_with_onnxruntime(build, opset):
    model = Model((1, 2, 3, 4), opset=opset)
    build(model)
    network, points = model.network(), model.normal(5, 24)
    ours = lower(opaque(network))(torch.tensor(points, requires_grad=True))
    ours = ours.softmax(1) if model.nodes[-1].op_type == "Softmax" else ours
    assert ours.requires_grad
    expected = np.array([Runtime(network)(point) for point in points])
    assert ours.detach().numpy() == pytest.approx(expected, abs=1e-4)


@needs_extra
def test_a_module_that_cannot_be_batched_runs_point_by_point(monkeypatch):
    monkeypatch.setattr(torch, "vmap", None)
    task = erf_task(Radius, "linf", True)
    assert answer_of(Attack(), replace(task, question=task.question.ball(0.42))).claim == "sat"


@needs_extra
def test_a_module_that_differs_from_onnxruntime_is_refused(monkeypatch):
    monkeypatch.setattr("onnx2torch.node_converters.activations.torch.erf", torch.sin)
    assert isinstance(opaque(erf_of_mean().network()).operation, BlackBox)


@needs_extra
def test_an_operator_that_onnx2torch_lacks_is_left_to_onnxruntime():
    model = Model((1, 2))
    model.Hardmax("x")
    assert isinstance(opaque(model.network()).operation, BlackBox)


def test_a_run_gives_sat_or_unsupported_with_the_reason(tmp_path):
    model = Model((1, 2))
    model.Det(model.Mul(model.Reshape("x", np.array([2, 1])), np.eye(2)))  # x₀·x₁
    model.save(tmp_path / "n.onnx")
    for name, upper in [("easy", 1), ("safe", 0.9)]:
        write_property(tmp_path / f"{name}.vnnlib", [0, 0], [upper] * 2, 1, "(>= Y_0 0.9)")
    (tmp_path / "instances.csv").write_text("n.onnx,easy.vnnlib,120\nn.onnx,safe.vnnlib,120\n")
    for words in (["run", ".", "-v", "auto", "--budget", "30", "--out", "out"], ["export", "out"]):
        command = [sys.executable, "-m", "certbench", *words]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    easy, safe = map(json.loads, done.stdout.splitlines())
    assert (easy["verdict"], safe["verdict"]) == ("sat", "unsupported")
    assert safe["reason"].startswith("Det at node 'n2'")
