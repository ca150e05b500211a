import random
from fractions import Fraction

import numpy as np
import onnx
import pytest
import torch

from certbench.sdk import Deadline, functions
from certbench_verifiers.auto import Auto
from certbench_verifiers.goals.bounding import Method, bound_cases
from certbench_verifiers.goals.copies import by_differences
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.elementwise import activation_of
from certbench_verifiers.operations.maximum import Maximum
from certbench_verifiers.operations.paired import Paired
from tests.verifiers.goals.asking import task_of
from tests.verifiers.models import Model, perceptron
from tests.verifiers.tasks import answer_of, load_task

FUNCTIONS = [
    functions.rectifier(),
    functions.rectifier(-1.0),
    functions.clip(-0.1, 0.7),
    functions.SQUARE,
    functions.RECIPROCAL,
    functions.power(0.5),
    *(f.as_run(onnx.TensorProto.FLOAT) for f in (functions.SIGMOID, functions.GELU, functions.EXP)),
    functions.TANH,
    functions.SINE,
]
ORDERED, CLOSE = "(<= {a} {b})", "(<= -0.001 (- {a} {b}) 0.001)"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_sampled_pairs_lie_within_their_lines(function, dtype):
    torch.manual_seed(0)

    def spans(*exponents):
        return 10.0 ** torch.tensor(exponents)[torch.randint(len(exponents), (600, 1))].double()

    # Each region has one pair, and is the hull of its own samples.
    first = torch.randn(600, 1) * spans(-30, -3, 0, 1, 12)
    first = first + spans(-30, -6, -2, 0, 1, 12) * (torch.rand(600, 20).double() - 0.5)
    second = first + spans(-30, -6, -2, 0, 3) * (
        torch.rand(600, 20) - torch.randint(3, (600, 1)) / 2
    )
    points = torch.stack([second, first, second - first], 2)
    source = Interval(points.amin(1), points.amax(1)).to(dtype)
    paired = Paired(activation_of(function))
    lines = paired.relax(source, torch.zeros_like(source.lower), Slopes.ADAPTIVE, 8)
    rows = torch.tensor([[1, -1], [-1, 1], [0.3, -2], [-3, 0.7], [1, 1], [0, -1]], dtype=dtype)
    coefficients, offsets = lines.substitute(rows.expand(600, -1, -1))
    bounds = points @ coefficients.double().mT + offsets[:, None]
    values = paired(points) @ rows.double().T
    # The runtime may err either way at each of the two.
    error = function.runtime_unit and function.runtime_error(paired(points), points[..., :2])
    values -= function.runtime_unit * (error + 0 * points[..., :2]) @ rows.double().abs().T
    values += 1e-15 * paired(points).abs() @ rows.double().abs().T  # this test's own rounding
    assert not (bounds.isfinite() & (bounds > values)).any()
    assert (lines.is_used[:, 0] & bounds[:, :1, 0].isfinite()).sum() > 40


def test_sampled_pairs_of_maxima_lie_within_their_lines():
    torch.manual_seed(0)
    first, apart = (
        10.0 ** torch.randint(-9, 9, (300, 1, 1)) * (torch.rand(300, 20, 6) - torch.rand(300, 1, 6))
        for _ in range(2)
    )
    second = (first + apart).double()
    points = torch.cat([second, first, second - first], 2)
    source = Interval(points.amin(1), points.amax(1)).to(torch.float32)
    paired = Paired(Maximum(torch.arange(12).view(4, 3)))
    lines = paired.relax(source, torch.zeros_like(source.lower), Slopes.ADAPTIVE, 8)
    rows = torch.randn(300, 8, 2)
    rows = torch.cat([rows, -rows * torch.randint(3, rows.shape)], 2)
    coefficients, offsets = lines.substitute(rows)
    bounds = points @ coefficients.double().mT + offsets[:, None]
    assert (bounds <= paired(points) @ rows.double().mT).all()
    assert lines.is_used.sum() > 200


def copies(folder, model, relations, violation, other=None):
    """The inputs lie in [−1, 1]. Those past the relations are equal."""
    shape, lines = list(model.shape), ["(vnnlib-version <2.0>)"]
    for name, own, x, y in ("f", model, "a", "y"), ("g", other or model, "b", "z"):
        onnx.save(own.proto(), folder / f"{name}.onnx")
        ports = f"(declare-input {x} real {shape}) (declare-output {y} real [1,1])"
        lines.append(f"(declare-network {name} {ports})")
    for number, place in enumerate(np.ndindex(*shape)):
        a, b = f"a{list(place)}", f"b{list(place)}"
        relation = relations[number] if number < len(relations) else "(== {a} {b})"
        lines.append(f"(assert (and (<= -1 {a} 1) (<= -1 {b} 1) {relation.format(a=a, b=b)}))")
    lines.append(f"(assert {violation.format(gain='(- y[0,0] z[0,0])')})")
    (folder / "p.vnnlib").write_text("\n".join(lines))
    networks = {name: folder / f"{name}.onnx" for name in "fg"}
    return load_task(networks, folder / "p.vnnlib", budget=1000)


def rising(inputs, activation):
    """Every path from its first input has positive weights."""
    model, value = Model((1, inputs), opset=20), "x"
    first = model.normal(inputs, 16) / 2
    first[0] = abs(first[0])
    for weight in first, abs(model.normal(16, 16)) / 8, abs(model.normal(16, 16)) / 8:
        value = getattr(model, activation)(model.Gemm(value, weight, model.normal(16) / 2 - 0.5))
    model.MatMul(value, abs(model.normal(16, 1)) / 4)
    return model


def convolutional(has_pool=False):
    model = Model((1, 1, 6, 6))
    value = model.Relu(model.Conv("x", model.normal(3, 1, 3, 3) / 3, model.normal(3), pads=[1] * 4))
    value = model.Tanh(model.Conv(value, model.normal(2, 3, 3, 3) / 5))
    if has_pool:
        value = model.MaxPool(value, kernel_shape=[2, 2], strides=[2, 2])
    model.dense(model.Flatten(value), 8 if has_pool else 32, 1)
    return model


@pytest.mark.parametrize("inputs", [4, 30])
@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Tanh", "Sigmoid"])
def test_a_deep_network_is_proved_monotone(tmp_path, inputs, activation):
    model = rising(inputs, activation)
    assert (
        answer_of(Auto(), copies(tmp_path, model, [ORDERED], "(>= {gain} 0.0001)")).claim == "unsat"
    )
    assert answer_of(Auto(), copies(tmp_path, model, [ORDERED], "(<= {gain} -0.01)")).claim == "sat"


@pytest.mark.parametrize("has_pool", [False, True])
@pytest.mark.parametrize(("limit", "expected"), [(0.2, "unsat"), (0.002, "sat")])
def test_global_robustness_of_a_convolutional_network(tmp_path, has_pool, limit, expected):
    task = copies(tmp_path, convolutional(has_pool), [CLOSE] * 36, f"(>= {{gain}} {limit})")
    assert answer_of(Auto(), task).claim == expected


def test_copies_may_have_weights_that_differ_a_little(tmp_path):
    model, rounded = perceptron([20, 30, 30, 1]), perceptron([20, 30, 30, 1])
    for weight in rounded.weights:
        array = onnx.numpy_helper.to_array(weight).astype(np.float16).astype(np.float32)
        weight.CopyFrom(onnx.numpy_helper.from_array(array, weight.name))
    task = copies(tmp_path, model, [], "(>= {gain} 0.05)", rounded)
    assert answer_of(Auto(), task).claim == "unsat"


@pytest.mark.parametrize("model", [perceptron([3, 9, 9, 1]), convolutional(True)])
def test_pairing_keeps_the_function_and_bounds_it_no_worse(tmp_path, model):
    violation = "(or (>= {gain} 9) (>= y[0,0] 9) (<= {gain} -9))"
    (goal,) = pose(copies(tmp_path, model, [CLOSE, ORDERED, "(<= 0 0)"], violation))
    paired = by_differences(goal)
    torch.manual_seed(0)
    points = goal.boxes.lower.lerp(
        goal.boxes.upper, torch.rand(500, goal.boxes.lower.shape[1]).double()
    )
    values = goal.precise_graph(points)
    assert torch.allclose(paired.precise_graph(points), values, rtol=0, atol=1e-12)
    plain, tight = (
        bound_cases(g, Method(Slopes.ADAPTIVE), Deadline.after(60)) for g in (goal, paired)
    )
    assert (tight <= values).all()
    assert (tight >= plain - 1e-4).all()


def test_related_inputs_of_a_single_network_stay_as_they_are(tmp_path):
    formula = "(<= 0 X_0 X_1 1) (>= Y_0 9)"
    (goal,) = pose(task_of(tmp_path, perceptron([2, 20, 20, 1]), formula))
    assert (goal.offsets, by_differences(goal)) == (None, None)


@pytest.mark.parametrize(
    "relation",
    [
        ORDERED,
        "(< {a} {b})",
        "(< 0.1 (- {a} {b}) 0.3)",
        "(and (<= -0.3 (- {a} {b}) 0.1) (<= 0.2 {b} 0.5))",
        "(and (== (- {a} {b}) 0.25) (<= -0.9 {a} 0.9))",
    ],
)
def test_offsets_cover_the_region_and_no_more(tmp_path, relation):
    task = copies(tmp_path, perceptron([2, 9, 1]), [relation], "(>= {gain} -99)")
    (goal,) = pose(task)
    (link,), formula, outputs = goal.offsets.links, task.question.formula, np.zeros(2)
    lower, upper, chance = goal.boxes.lower[0], goal.boxes.upper[0], random.Random(0)
    reached = 0
    for _ in range(200):
        # Any point of the box is a witness, and any witness is a point of the box.
        shares = torch.tensor([chance.choice([0, 1, chance.randrange(64) / 64]) for _ in lower])
        point = lower.lerp(upper, shares.double())
        if "==" in relation:  # exactly that far apart are only numbers with few digits
            point = (point * 64).round() / 64
        assert formula.holds(np.r_[goal.witness(point, 0), outputs]) or "==" in relation
        a, b = (chance.randrange(-8, 9) / 8 for _ in range(2))
        if formula.holds(np.r_[a, 0, b, 0, outputs]):
            point = torch.tensor([a, 0, b], dtype=torch.float64)
            point[link.follower] -= point[link.base]
            assert torch.equal(point.clamp(lower, upper), point)
            assert list(map(Fraction, goal.witness(point, 0))) == [a, 0, b, 0]
            reached += 1
    assert reached > 3
