"""Properties that hold in real numbers and fail in onnxruntime."""

import csv
from contextlib import suppress

import numpy as np
import pytest
import torch
from onnx import TensorProto
from scipy.special import erf, expit, ndtr

from certbench.problem.geometric import Step
from certbench.sdk import (
    Ball,
    Geometric,
    Radius,
    Runtime,
    Sample,
    Task,
    UnsupportedError,
)
from certbench_verifiers.auto import Auto
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.crown import Crown
from certbench_verifiers.deepg import DeepG
from certbench_verifiers.interval import Interval
from certbench_verifiers.lp import LP
from certbench_verifiers.numerics.interval import Interval as Ends
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.lowering import lower
from certbench_verifiers.polyhedra import Polyhedra
from certbench_verifiers.qprel import QPRel
from certbench_verifiers.sdp import SDP
from tests.locations import CASES
from tests.verifiers.models import Model
from tests.verifiers.tasks import answer_of, load_task, write_property

FOLDER = CASES / "float32"
ROWS = list(csv.DictReader((FOLDER / "expected.csv").read_text().splitlines()))
PROVERS = [Interval(), Polyhedra(), Crown(), Crown(slopes="fixed"), LP(), SDP()]


def softplus(x):
    return np.logaddexp(x, 0)


def elu(x, alpha):
    return np.where(x > 0, x, alpha * np.expm1(x.clip(None, 0)))


def gelu_by_tanh(x):
    return x * expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


def spelt_gelu(model):
    model.Mul("x", model.Mul(model.Add(model.Erf(model.Div("x", 2**0.5)), 1.0), 0.5))


# Each is the true function, and how a model calls it if not just by its name.
IN_BOTH_TYPES = {
    "Sigmoid": (expit, None),
    **{
        name: (getattr(np, name.lower()), None)
        for name in ("Tanh", "Sin", "Cos", "Exp", "Log", "Sqrt")
    },
    "Gelu by tanh": (gelu_by_tanh, lambda m: m.Gelu("x", approximate="tanh")),
    "SiLU": (lambda x: x * expit(x), lambda m: m.Mul("x", m.Sigmoid("x"))),
    **{f"Pow {p}": (lambda x, p=p: x**p, lambda m, p=p: m.Pow("x", p)) for p in (-0.5, 1.25, 3.0)},
}
# onnxruntime has none of these in float64. Should that change, their error must be measured.
FUNCTIONS = IN_BOTH_TYPES | {
    "Gelu": (lambda x: x * ndtr(x), None),
    "Gelu by Erf": (lambda x: x * ndtr(x), spelt_gelu),
    "Erf": (erf, None),
    "Elu": (lambda x: elu(x, 1.75), lambda m: m.Elu("x", alpha=1.75)),
    "Celu": (lambda x: elu(x, 1), None),
    "Selu": (lambda x: elu(x, 1.625), lambda m: m.Selu("x", alpha=1.625, gamma=1.0)),
    "Softplus": (softplus, None),
    "Mish": (lambda x: x * np.tanh(softplus(x)), None),
    "HardSwish": (lambda x: x * np.clip(x / 6 + 0.5, 0, 1), None),
    "Softsign": (lambda x: x / (1 + abs(x)), None),
    "Sinh": (np.sinh, None),
    "Cosh": (np.cosh, None),
    **{
        f"A{name}": (getattr(np, f"arc{name}"), None)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}


def claims(verifiers, task):
    found = []
    for verifier in verifiers:
        with suppress(UnsupportedError):
            found.append(answer_of(verifier, task).claim)
    assert found
    return set(found)


def ending_in(last, biases, slopes=None, inputs=1):
    """The logits are the biases, plus the slopes times the first input."""
    model, weight = Model((1, inputs)), np.zeros((inputs, len(biases)))
    weight[0] = slopes or 0
    getattr(model, last)(model.Gemm("x", weight, np.array(biases, float)))
    return model


def property_task(folder, model, violation):
    network = model.save(folder / "n.onnx")
    spec = write_property(folder / "p.vnnlib", [0], [1], network.output_size, violation)
    return load_task(network.path, spec, budget=2000)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["onnx"].removesuffix(".onnx"))
def test_no_verifier_certifies_what_the_runtime_violates(row):
    task = load_task(FOLDER / row["onnx"], FOLDER / row["vnnlib"], budget=2000)
    assert answer_of(Auto(), task).claim == "sat", row["why"]
    assert claims(PROVERS, task) == {"unknown"}, row["why"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_bounds_hold_the_runtimes_library_functions_with_room_to_spare(name, dtype):
    random = np.random.default_rng(0)
    sizes = random.choice([-1, 1], 10_000) * 10 ** random.uniform(-20, 6, 10_000)
    points = np.r_[random.uniform(-25, 25, 40_000), random.uniform(-2, 2, 20_000), sizes]
    points, (function, call) = points.astype(dtype).astype(float), FUNCTIONS[name]
    with np.errstate(all="ignore"):
        points = points[abs(function(points)) < 1e30]
    model = Model(points.shape, dtype=dtype, opset=20)
    call(model) if call else getattr(model, name)("x")
    if dtype == np.float64 and name not in IN_BOTH_TYPES:
        with pytest.raises(Exception, match=r"implementation for|INVALID_GRAPH"):
            model.network()
        return
    network = model.network()
    true = function(points)
    twice_as_wrong = torch.tensor(true + 2 * (Runtime(network)(points) - true))
    ends = torch.tensor(points[None])
    bounds = Propagation(lower(network), Box(Ends(ends, ends)), Slopes.ADAPTIVE)
    interval, lines = bounds.intervals[-1], bounds.relaxations[1]
    assert ((interval.lower <= twice_as_wrong) & (twice_as_wrong <= interval.upper)).all()
    assert (lines.lower_slope * ends + lines.lower_offset <= twice_as_wrong).all()
    assert (lines.upper_slope * ends + lines.upper_offset >= twice_as_wrong).all()


@pytest.mark.parametrize(
    ("last", "biases", "slopes", "violation"),
    [
        # In each, the runtime ties near one end of the range, and not at its centre.
        ("Sigmoid", [-2, -4], [-20, -20], "(>= Y_1 Y_0)"),
        ("Tanh", [2, 1], [10, 10], "(>= Y_1 Y_0)"),
        ("Softmax", [10, 5, 0], [110, 0, 0], "(>= Y_2 Y_1)"),
        ("Softmax", [10, 5, 0], [110, 0, 0], "(and (>= Y_2 Y_1) (>= Y_0 Y_1))"),
        ("Softmax", [1e-9, 0], [1e-3, 0], "(>= Y_1 Y_0)"),
        ("LogSoftmax", [1e-9, 0], [1e-3, 0], "(>= Y_1 Y_0)"),
        ("LogSoftmax", [1, 0.01, 0], [4e5, 0, 0], "(>= Y_2 Y_1)"),
        # These leads would survive at the top, and are lost in subtracting a far larger logit.
        ("Softmax", [1, 3e-6, -3e-6], [70, 0, 0], "(>= Y_2 Y_1)"),
        ("LogSoftmax", [1, 2e-5, 0], [900, 0, 0], "(>= Y_2 Y_1)"),
    ],
)
def test_a_tie_in_part_of_the_region_is_found(tmp_path, last, biases, slopes, violation):
    task = property_task(tmp_path, ending_in(last, biases, slopes), violation)
    assert answer_of(Auto(), task).claim == "sat"
    assert claims(PROVERS, task) == {"unknown"}


@pytest.mark.parametrize(
    ("last", "biases", "violation"),
    [
        ("Sigmoid", [9, 8, -30], "(or (>= Y_1 Y_0) (>= Y_2 Y_0))"),
        ("Softmax", [500, 10, -500], "(or (>= Y_1 Y_0) (>= Y_2 Y_0))"),
        ("Softmax", [500, 10, -500], "(and (>= Y_1 Y_0) (>= Y_1 Y_2))"),
        ("Softmax", [50, 0.001, 0], "(>= Y_2 Y_1)"),
        ("LogSoftmax", [500, 0.01, 0], "(>= Y_2 Y_1)"),
    ],
)
def test_an_order_that_survives_rounding_is_certified(tmp_path, last, biases, violation):
    task = property_task(tmp_path, ending_in(last, biases), violation)
    assert claims([Auto(), *PROVERS], task) == {"unsat"}


@pytest.mark.parametrize(
    ("last", "biases", "slopes"),
    [
        ("Sigmoid", [-2, -4], [-20, -20]),
        ("Softmax", [2e-9, 0], [-1e-9, 0]),
        ("LogSoftmax", [2e-9, 0], [-1e-9, 0]),
    ],
)
def test_a_label_that_the_runtime_ties_is_not_certified(last, biases, slopes):
    networks = {"": ending_in(last, biases, slopes, inputs=4).network()}
    sample = Sample(np.full((1, 2, 2), 0.25), 0)
    scores = Runtime(networks[""])(np.ones(4))
    assert scores[0] <= scores[1]
    for norm in ("linf", "l2"):
        task = Task(networks, Ball(sample, norm, 0.75, True), budget=300)
        assert "unsat" not in claims([Auto(), QPRel(), *PROVERS], task)
        task = Task(networks, Radius(sample, norm, True), budget=300)
        for verifier in (Auto(), QPRel()):
            with suppress(UnsupportedError):
                assert (answer_of(verifier, task).radius_lower or 0) < 0.75
    brighter = Geometric(sample, (Step("brightness", ((1.0, 1.0), (0.0, 0.75))),))
    verifiers = [Auto(), Interval(splits=2), Polyhedra(splits=2), DeepG(splits=2)]
    assert "unsat" not in claims(verifiers, Task(networks, brighter, budget=300))


@pytest.mark.parametrize("last", ["Sigmoid", "Softmax", "LogSoftmax"])
def test_a_classifier_with_ordinary_logits_keeps_its_radius(last):
    networks = {"": ending_in(last, [3, -1, -200], [-4, 4, 0]).network()}  # they cross at 0.5
    task = Task(networks, Radius(Sample(np.zeros(1), 0), "linf", True))
    assert 0.498 < answer_of(Auto(), task).radius_lower < 0.5


@pytest.mark.parametrize("function", ["Sigmoid", "Tanh"])
def test_a_float64_function_saturates_in_its_cast_to_float32(tmp_path, function):
    model = Model((1, 1))
    peak = model.Gemm(model.Abs(model.Sub("x", 0.3)), np.array([[-200.0]]), np.array([19.0]))
    logit = model.Mul(peak, 1.0 if function == "Sigmoid" else 0.5)
    wide = getattr(model, function)(model.Cast(logit, to=TensorProto.DOUBLE))
    model.Cast(wide, to=TensorProto.FLOAT)
    task = property_task(tmp_path, model, "(>= Y_0 1)")
    assert Runtime(task.networks[""])(np.array([0.3])) == 1
    assert "unsat" not in claims([*PROVERS, Auto()], task)


def test_scores_that_may_underflow_do_not_hide_a_witness(tmp_path):
    model = ending_in("Softmax", [80, 0, 0.1], [15, 0, -5])
    assert answer_of(Auto(), property_task(tmp_path, model, "(>= Y_2 Y_1)")).claim == "sat"


def test_a_radius_closes_where_a_softmax_leads_by_little():
    """The logits 0.01 − x + 0.3y and x − 0.3y meet at an l∞ distance of 0.01 / 2.6."""
    model = Model((1, 2))
    model.Softmax(model.Gemm("x", np.array([[-1.0, 1.0], [0.3, -0.3]]), np.array([0.01, 0.0])))
    question = Radius(Sample(np.zeros(2), 0), "linf", False)
    answer = answer_of(Auto(), Task({"": model.network()}, question, budget=3000))
    assert answer.radius_lower == pytest.approx(0.01 / 2.6, rel=2e-3)
    assert answer.statistics["work"] < 1000
