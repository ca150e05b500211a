"""Functions, comparisons and quantisers in whole networks, against onnxruntime."""
# ruff: noqa: E501

import math
from contextlib import suppress

import numpy as np
import pytest
import torch
from onnx import TensorProto

from certbench.sdk import Runtime, UnsupportedError, graph_of, primitives
from certbench_verifiers.auto import Auto
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.crown import Crown
from certbench_verifiers.interval import Interval
from certbench_verifiers.numerics.interval import Interval as Ends
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.lowering import lower
from certbench_verifiers.polyhedra import Polyhedra
from tests.verifiers.models import Model
from tests.verifiers.tasks import answer_of, load_task, write_property

ROOT_2, TANH_FACTOR = math.sqrt(2), math.sqrt(2 / math.pi)


def number(m, truth):
    return m.Cast(truth, to=TensorProto.FLOAT)


def by_tanh(m, inner, x="x"):
    return m.Mul(m.Mul(x, 0.5), m.Add(m.Tanh(inner), 1.0))


def cubic(m, cube, weight=0.044715):
    return m.Mul(m.Add("x", m.Mul(cube, weight)), TANH_FACTOR)


def fake_quantised(m, x, scale, zero, **attributes):
    return m.DequantizeLinear(
        m.QuantizeLinear(x, scale, zero, **attributes), scale, zero, **attributes
    )


def turned(m):
    x = m.Transpose("x")
    return m.Mul(x, m.Sigmoid(x))


# The function that each is bounded as, or None if it is not what it resembles.
SPELLINGS = {
    "torch's gelu": ("gelu", lambda m: m.Mul(m.Mul("x", m.Add(m.Erf(m.Div("x", ROOT_2)), 1.0)), 0.5)),
    "keras's gelu": ("gelu", lambda m: m.Mul(m.Mul("x", 0.5), m.Add(1.0, m.Erf(m.Mul("x", 1 / ROOT_2))))),
    "gelu, gate first": ("gelu", lambda m: m.Mul(m.Add(m.Mul(m.Erf(m.Div("x", 1.41)), 0.5), 0.5), "x")),
    "gelu by power": ("gelu_tanh", lambda m: by_tanh(m, cubic(m, m.Pow("x", 3.0)))),
    "gelu by products": ("gelu_tanh", lambda m: by_tanh(m, cubic(m, m.Mul("x", m.Mul("x", "x"))))),
    "fast gelu": ("gelu_tanh", lambda m: by_tanh(m, m.Mul(m.Mul("x", TANH_FACTOR), m.Add(m.Mul(m.Mul("x", 0.044715), "x"), 1.0)))),
    "quick gelu": ("silu", lambda m: m.Mul("x", m.Sigmoid(m.Mul("x", 1.702)))),
    "mirrored silu": ("silu", lambda m: m.Mul(m.Mul("x", 3.0), m.Sigmoid(m.Neg("x")))),
    "transposed silu": ("silu", turned),
    "mish": ("mish", lambda m: m.Mul("x", m.Tanh(m.Softplus("x")))),
    "hard swish": ("hard_swish", lambda m: m.HardSwish("x")),
    "hard swish by clip": ("hard_swish", lambda m: m.Div(m.Mul("x", m.Clip(m.Add("x", 3.0), 0.0, 6.0)), 6.0)),
    "keras's hard sigmoid": ("hard_swish", lambda m: m.Mul("x", m.HardSigmoid("x"))),
    "leaky where": ("rectifier", lambda m: m.Where(m.Greater("x", 0.0), "x", m.Mul("x", 0.1))),
    "where below": ("rectifier", lambda m: m.Where(m.Less("x", 0.25), 0.25, "x")),
    "another cubic": (None, lambda m: by_tanh(m, cubic(m, m.Pow("x", 3.0), 0.04472))),
    "shifted gate": (None, lambda m: m.Mul("x", m.Sigmoid(m.Add("x", 1e-4)))),
    "shifted factor": (None, lambda m: m.Mul(m.Add("x", 1e-4), m.Sigmoid("x"))),
    "gate that never closes": (None, lambda m: m.Mul("x", m.Add(m.Erf("x"), 1.0001))),
    "gate of other values": (None, lambda m: m.Mul("x", m.Sigmoid(m.Transpose("x")))),
    "uneven gate": (None, lambda m: m.Mul("x", m.Sigmoid(m.Mul("x", [1.0, 1.0, 1.0001])))),
}  # fmt: skip
NETWORKS = {name: build for name, (_, build) in SPELLINGS.items()} | {
    "where with a jump": lambda m: m.Where(m.LessOrEqual("x", 0.5), m.Mul("x", -2.0), m.Add("x", 3.0)),
    "greater of two": lambda m: m.Where(m.Greater("x", t := m.Tanh(m.Transpose("x"))), "x", t),
    "elu by where": lambda m: m.Where(m.Greater("x", 0.0), "x", m.Sub(m.Exp("x"), 1.0)),
    "where with a mask": lambda m: m.Tanh(m.Where(m.Less(m.normal(3), "x"), m.Sin("x"), -1e9)),
    "guarded root": lambda m: m.Where(m.Less("x", 0.5), m.Sqrt(m.Sub(0.6, "x")), m.Mul("x", m.Log("x"))),
    "guarded and turned": lambda m: m.Where(m.Greater(t := m.Transpose("x"), 0.1), m.Div(m.Sin(t), t), t),
    "guard of other values": lambda m: m.Where(m.Greater("x", 0.0), m.Sqrt(m.Add(m.Exp("x"), m.Exp(m.Transpose("x")))), 1.0),
    "logic": lambda m: number(m, m.Xor(m.And(m.Greater("x", 0.0), m.Not(m.GreaterOrEqual("x", 1.0))), m.Or(m.Equal(m.Floor("x"), 2.0), m.Less("x", m.Transpose("x"))))),
    "last of the greatest": lambda m: number(m, m.ArgMax(m.Round("x"), axis=1, select_last_index=1)),
    "first of the least": lambda m: number(m, m.ArgMin(m.Ceil("x"), keepdims=0)),
    "shrink": lambda m: m.Mean(m.Shrink("x", lambd=0.7, bias=0.2), m.ThresholdedRelu("x", alpha=-0.3)),
    "remainders": lambda m: m.Mod(m.Mul("x", 2.0), [1.3, -0.7, 2.0], fmod=1),
    "units": lambda m: m.Sum(m.Selu("x"), m.Celu("x", alpha=0.6), m.Elu("x", alpha=-0.4)),
    "powers": lambda m: m.Add(m.Pow(m.Softplus("x"), [0.0, -1.5, 0.3]), m.Pow([2.0, 0.5, 1.0], "x")),
    "norm": lambda m: m.Sqrt(m.ReduceSum(m.Mul("x", "x"), [1])),
    "inverse norm": lambda m: m.Reciprocal(m.Sqrt(m.Add(m.ReduceMean(m.Pow("x", 2.0), [1]), 1e-12))),
    "quantised by axis": lambda m: fake_quantised(m, "x", [0.01, 0.3, 0.05], np.int8([3, -128, 0]), axis=0),
    "quantised in blocks": lambda m: fake_quantised(m, "x", abs(m.normal(3, 2)), np.full((3, 2), 7, np.uint8), block_size=2),
    "quantised again": lambda m: fake_quantised(m, fake_quantised(m, "x", 0.3, np.int8(1)), 0.7, np.int8(1)),
}  # fmt: skip


def built(build, shape=(3, 3)):
    model = Model(shape, opset=21)
    build(model)
    return model


def nonlinear(network):
    operations = [node.operation for node in graph_of(network).nodes[1:]]
    kept = [operation for operation in operations if not isinstance(operation, primitives.Affine)]
    return [o.function.name if isinstance(o, primitives.Activation) else "product" for o in kept]


@pytest.mark.parametrize("name", SPELLINGS)
def test_only_a_true_spelling_is_bounded_as_one_function(name):
    function, build = SPELLINGS[name]
    found = nonlinear(built(build).network())
    assert found == [function] if function else "product" in found


@pytest.mark.parametrize("name", NETWORKS)
def test_bounds_hold_what_onnxruntime_computes(name):
    network, random = built(NETWORKS[name]).network(), np.random.default_rng(0)
    runtime, graph = Runtime(network), lower(network)
    centres, radii = random.normal(0, 2, (12, 9)), np.repeat([0, 1e-3, 0.3, 4], 3)[:, None]
    ends = torch.tensor(np.array([centres - radii, centres + radii])).float().double()
    bounds = Propagation(graph, Box(Ends(*ends)), Slopes.ADAPTIVE)
    rows = torch.arange(network.output_size).expand(12, -1)
    low, high = bounds.linear_bound(graph.output, rows, both_signs=True).minimum.chunk(2, 1)
    assert low.isfinite().all()
    assert high.isfinite().all()
    assert (low + high)[:3].abs().median() < 1e-3  # a point on a riser has two levels
    for shares in torch.tensor(random.uniform(-0.3, 1.3, (20, 12, 9)).clip(0, 1)):
        points = ends[0].lerp(ends[1], shares).float().double().numpy()
        values = torch.tensor(np.array([runtime(point) for point in points]))
        room = 1e-6 * (1 + values.abs())  # for the runtime's sums
        assert ((low <= values + room) & (values - room <= -high)).all()


def claims(folder, model, low, high, violation, verifiers=None, budget=1500):
    network = model.save(folder / "n.onnx")
    size = network.input_size
    spec = write_property(
        folder / "p.vnnlib", [low] * size, [high] * size, network.output_size, violation
    )
    task, found = load_task(network.path, spec, budget=budget), set()
    for verifier in verifiers or [Auto(), Interval(), Polyhedra(), Crown()]:
        with suppress(UnsupportedError):
            found.add(answer_of(verifier, task).claim)
    return found


@pytest.mark.parametrize("function", ["Log", "Sqrt", "Asin", "Acosh"])
def test_a_nan_that_a_comparison_hides_is_not_certified(function, tmp_path):
    """Only a sliver of the region leaves the domain, and there the comparison is false."""
    model, start = Model((1,)), {"Asin": -1.0, "Acosh": 1.0}.get(function, 0.0)
    inner = model.Add(model.Abs(model.Sub("x", 0.3)), start - 2e-7)
    number(model, model.Greater(model.Sigmoid(getattr(model, function)(inner)), -1.0))
    assert Runtime(model.network())(np.array([0.3])) == 0
    assert claims(tmp_path, model, 0, 1, "(<= Y_0 0.5)") - {"sat"} == {"unknown"}


def test_an_overflow_that_comes_back_as_a_number_is_not_certified(tmp_path):
    """In real numbers the logarithm is at most 89."""
    model = Model((1,))
    peak = model.Sub(89.0, model.Mul(model.Abs(model.Sub("x", 0.3)), 20.0))
    model.Clip(model.Log(model.Exp(peak)), 0.0, 1000.0)
    assert Runtime(model.network())(np.array([0.3])) == 1000
    assert claims(tmp_path, model, 0, 1, "(>= Y_0 500)") - {"sat"} == {"unknown"}


def test_the_root_of_squares_that_may_all_be_zero_has_bounds(tmp_path):
    assert claims(tmp_path, built(NETWORKS["norm"]), -1, 1, "(>= Y_0 1.75)") == {"unsat"}


def test_a_difference_of_squares_is_not_taken_for_a_sum(tmp_path):
    model = Model((1, 2))
    root = model.Sqrt(model.MatMul(model.Mul("x", "x"), np.array([[1.0], [-1e-9]])))
    number(model, model.Greater(root, -1.0))
    assert claims(tmp_path, model, 0, 1, "(<= Y_0 0.5)") - {"sat"} == {"unknown"}


@pytest.mark.parametrize(
    ("build", "low", "high", "most"),
    [
        (lambda m: m.Where(m.Greater("x", 0.0), m.Sqrt("x"), 0.0), -1, 0.25, 0.5),
        (lambda m: m.Where(m.Greater("x", 0.0), m.Log("x"), 0.0), -2, -1, 0),
        (lambda m: m.Where(m.GreaterOrEqual("x", 0.0), 0.0, m.Div(-1.0, "x")), 0, 2, 0),
        (lambda m: m.Where(m.Less("x", 1e-3), 0.0, m.Neg(m.Log("x"))), -1, 1, math.log(1e3)),
        (lambda m: m.Where(m.Greater("x", 0.125), m.Div(1.0, "x"), "x"), -1, 1, 8),
        (lambda m: m.Where(m.Greater("x", 20.0), "x", m.Log(m.Add(m.Exp("x"), 1.0))), 0, 200, 200),
    ],
)
def test_a_function_that_a_where_guards_is_decided(build, low, high, most, tmp_path):
    model = built(build, (1,))
    assert claims(tmp_path, model, low, high, f"(>= Y_0 {most + 0.1})", [Auto()], 20_000) == {
        "unsat"
    }
    assert "unsat" not in claims(tmp_path, model, low, high, f"(>= Y_0 {most - 0.1})")


@pytest.mark.parametrize("threshold", [-1e-7, 0.0])
def test_a_guard_that_lets_a_logarithm_fall_without_end_is_not_certified(threshold, tmp_path):
    model = built(lambda m: m.Where(m.Greater("x", threshold), m.Log("x"), 0.0), (1,))
    assert "unsat" not in claims(tmp_path, model, -1, 2, "(<= Y_0 -200)")


@pytest.mark.parametrize(
    "rounded",
    [
        lambda m, total: m.Round(total),
        lambda m, total: m.Round(m.Clip(m.Relu(total), 0.0, 9.0)),
        lambda m, total: m.Round(m.Min(m.ReduceMax(m.Abs(total)), 9.0)),
        lambda m, total: fake_quantised(m, total, 1.0, np.int8(0)),
    ],
)
def test_a_level_that_only_the_runtimes_rounding_reaches_is_allowed_for(rounded):
    """x + 1 stays below 1.5 in real numbers, and in float32 is rounded up to it."""
    model, edge = Model((1,)), 0.5 - 2.0**-25
    rounded(model, model.Add("x", 1.0))
    assert Runtime(model.network())(np.array([edge])) == 2
    ends = torch.tensor([[[0.0]], [[edge]]], dtype=torch.float64)
    bounds = Propagation(lower(model.network()), Box(Ends(*ends)), Slopes.ADAPTIVE)
    assert bounds.intervals[-1].upper >= 2


def test_the_limits_of_a_clip_are_not_taken_for_rounded(tmp_path):
    model = built(lambda m: m.Floor(m.Clip(m.Mul("x", 10.0), 0.0, 9.0)), (1,))
    assert claims(tmp_path, model, -1, 1, "(<= Y_0 -0.5)") == {"unsat"}
    assert claims(tmp_path, model, 1, 2, "(<= Y_0 8.5)") == {"unsat"}


@pytest.mark.parametrize(
    ("build", "point"),
    [
        (lambda m: number(m, m.Greater(m.Sigmoid("x"), 0.0)), [-20, -20]),
        (lambda m: m.Sign(m.Sub(1.0, m.Tanh("x"))), [9, 9]),
        (lambda m: m.Sign(m.Exp("x")), [-120, -120]),
        (lambda m: number(m, m.ArgMax(m.Sigmoid("x"))), [19, 20]),
        (lambda m: number(m, m.ArgMax(m.Softmax("x"))), [0, 2.0**-30]),
        (lambda m: number(m, m.ArgMin(m.Softmax("x"))), [-110, -120, 0]),
        (lambda m: number(m, m.ArgMax(m.LogSoftmax("x"))), [0, 2.0**-30]),
        (lambda m: number(m, m.ArgMin(m.LogSoftmax("x"))), [2.0**-12, 0, 2.0**14]),
    ],
)
def test_a_step_after_a_library_function_allows_for_its_error(build, point):
    """In real numbers each gives 1."""
    network, ends = built(build, (len(point),)).network(), torch.tensor([point]).double()
    assert (value := Runtime(network)(np.array(point, float))[0]) <= 0
    assert (
        Propagation(lower(network), Box(Ends(ends, ends)), Slopes.ADAPTIVE)
        .intervals[-1]
        .lower[0, 0]
        <= value
    )


def test_levels_that_are_only_moved_are_not_rounded_again():
    model, value = Model((1, 1, 4, 4)), "x"
    for step in (model.Relu, lambda x: model.MaxPool(x, kernel_shape=[2, 2]), model.Flatten):
        value = fake_quantised(model, step(value), 0.07, np.int8(-3))
    assert nonlinear(model.network()).count("round") == 1


def test_a_shape_may_be_computed_with_floats():
    model = Model((2, 6))
    halved = model.Floor(model.Div(model.Mul(number(model, model.Shape("x")), [6.0, 1.0]), 3.0))
    shape = model.Cast(model.Add(halved, [-1.0, 2.0]), to=TensorProto.INT64)
    model.Add(model.Reshape("x", shape), np.arange(4.0))
    assert graph_of(model.network())(np.zeros(12)).tolist() == [0, 1, 2, 3] * 3


@pytest.mark.parametrize("step", ["Floor", "Ceil", "Round", "Greater", "LessOrEqual"])
def test_neuron_splitting_shows_that_no_level_lies_between_two(step, tmp_path):
    model = Model((1, 16))  # so many inputs that `auto` splits neurons
    operands = [model.MatMul("x", model.normal(16, 1) / 8), 0.25][
        : 2 if step in ("Greater", "LessOrEqual") else 1
    ]
    model.Abs(model.Sub(number(model, getattr(model, step)(*operands)), 0.5))
    assert claims(tmp_path, model, -1, 1, "(<= Y_0 0.4)", [Crown()]) == {"unknown"}
    assert claims(tmp_path, model, -1, 1, "(<= Y_0 0.4)", [Auto()]) == {"unsat"}
    assert claims(tmp_path, model, -1, 1, "(<= Y_0 0.5)", [Auto()]) == {"sat"}
