"""Integer inputs, casts and indices. Expected values are onnxruntime's, at every whole point."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

from certbench.errors import InputError
from certbench.sdk import (
    Ball,
    Builder,
    Network,
    NoBoundsError,
    Port,
    Runtime,
    Sample,
    Verdict,
    append_network,
)
from certbench_verifiers.auto import Auto
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.bounds.regions import Box
from certbench_verifiers.crown import Crown
from certbench_verifiers.goals.posing import ball_goal, pose
from certbench_verifiers.interval import Interval as IntervalBounds
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations import translation
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.lookup import Lookup
from tests.verifiers.models import Model
from tests.verifiers.tasks import answer_of, load_task, write_property

FLOAT, INT64, UINT32 = TensorProto.FLOAT, TensorProto.INT64, TensorProto.UINT32


def network_of(build, size, input_type="int64"):
    """`build(model)` adds the nodes. The result is cast to float32."""
    model = Model((size,), opset=18)
    model.Reshape(model.Cast(build(model), to=FLOAT), [-1])
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(input_type))
    ports = [helper.make_tensor_value_info("x", kind, [size])]
    result = helper.make_tensor_value_info(model.nodes[-1].output[0], FLOAT, None)
    graph = helper.make_graph(model.nodes, "test", ports, [result], model.weights)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)

    session = onnxruntime.InferenceSession(proto.SerializeToString())
    (count,) = session.run(None, {"x": np.ones(size, input_type)})[0].shape
    proto.graph.output[0].type.tensor_type.shape.dim.add().dim_value = count
    inputs, outputs = (Port("x", (size,), input_type),), (Port(result.name, (count,), "float32"),)
    return Network(Path("test.onnx"), proto, inputs, outputs)


def task_of(network, lower, upper, violation, folder, **fields):
    onnx.save(network.model, folder / "n.onnx")
    question = write_property(folder / "p.vnnlib", lower, upper, network.output_size, violation)
    return load_task(folder / "n.onnx", question, **fields)


def verdict(verifier, *question, **fields):
    return answer_of(verifier, task_of(*question, **fields)).claim


def item(model, place):
    return model.Gather("x", [place])


def varying(model, *shape):
    """Data that depends on the input."""
    return model.Add(model.normal(*shape), model.Cast(item(model, 0), to=FLOAT))


def column(model):
    return model.Reshape("x", [2, 1])


def blanked(model):
    """As torch exports `mask[i : i + 2, j:] = 0`: shapes follow the input, and may be empty."""
    start, left = item(model, 0), item(model, 1)
    rows = model.Slice(np.arange(3), start, model.Add(start, [2]))
    columns = model.Slice(np.arange(4), left, [4])
    cells = model.Add(model.Mul(model.Reshape(rows, [-1, 1]), [4]), columns)
    places = model.Unsqueeze(cells, [-1])
    mask = model.ScatterND(np.ones(12), places, model.ConstantOfShape(model.Shape(cells)))
    return model.Mul(mask, varying(model, 12))


def scattered(reduction, is_variable):
    def build(model):
        index = model.Reshape("x", [1, 2]) if is_variable else np.array([[1, -2]])
        updates = varying(model, 1, 2)
        return model.ScatterElements(
            model.normal(2, 3), index, updates, axis=1, reduction=reduction
        )

    return build


NETWORKS = {
    "gather": lambda m: m.Gather(m.normal(2, 3, 2), "x", axis=1),
    "gather from a variable": lambda m: m.Gather(varying(m, 2, 3, 2), column(m), axis=-2),
    "gather from a long variable": lambda m: m.Gather(varying(m, 9), "x"),
    "gather elements": lambda m: m.GatherElements(m.normal(3, 3), column(m), axis=1),
    "gather variable elements": lambda m: m.GatherElements(varying(m, 3, 2), column(m)),
    "gather by coordinates": lambda m: m.GatherND(m.normal(3, 4, 2), "x"),
    "gather in batches": lambda m: m.GatherND(varying(m, 2, 3, 2), column(m), batch_dims=1),
    "one hot": lambda m: m.OneHot(m.Mul("x", [2]), np.array(4), np.array([0.5, 2]), axis=0),
    "scatter rows": lambda m: m.ScatterND(varying(m, 3, 2), column(m), m.normal(2, 2)),
    "scatter by coordinates": lambda m: m.ScatterND(m.normal(3, 4), m.Reshape("x", [1, 2]), [7.0]),
    **{
        f"scatter {reduction} {is_variable}": scattered(reduction, is_variable)
        for reduction in ("none", "add", "mul", "max", "min")
        for is_variable in (False, True)
    },
    "crop": lambda m: m.Slice(varying(m, 9, 9), start := m.Add("x", [4]), m.Add(start, [2])),
    "crop that may not fit": lambda m: m.Reshape(m.Slice(m.normal(3), item(m, 0), [3]), [2]),
    "sum of a tail": lambda m: m.ReduceSum(m.Slice(varying(m, 5), item(m, 1), [5])),
    "range": lambda m: m.Range(i := m.Gather("x", 0), m.Add(i, 6), np.array(2)),
    "float range": lambda m: m.Range(m.Cast(m.Gather("x", 0), to=FLOAT), 9.0, 100.0),
    "blanked patch": blanked,
    "division": lambda m: m.Div(m.Mul("x", [3]), [2, -3]),
    "division by a variable": lambda m: m.Div([[6], [-7]], m.Add(m.Mul("x", [2]), [1])),
    "remainder": lambda m: m.Mod(m.Mul("x", [3]), [2, -4]),
    "signed remainder": lambda m: m.Mod(m.Mul("x", [3]), [2, -4], fmod=1),
    "wrapping cast": lambda m: m.Cast(m.Mul("x", [64]), to=TensorProto.INT8),
    "wrapping sum": lambda m: m.Add(m.Cast("x", to=TensorProto.UINT8), np.uint8([254, 3])),
    "truncation": lambda m: m.Cast(m.Mul(m.Cast("x", to=FLOAT), 0.75), to=INT64),
    "unsigned": lambda m: m.Sub(m.Max(m.Cast(m.Abs("x"), to=UINT32), np.uint32(2)), np.uint32(1)),
    "truth": lambda m: m.Cast("x", to=TensorProto.BOOL),
    "truth of floats": lambda m: m.Cast(m.Mul(m.Cast("x", to=FLOAT), 0.1), to=TensorProto.BOOL),
}
POINTS = np.array(list(itertools.product(range(-3, 4), repeat=2)), float)


def run(runtime, point):
    try:
        return runtime(point)
    except InputError:
        return np.full(runtime.network.output_size, np.nan)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_graph_gives_the_runtimes_values_and_fails_where_it_does(name, monkeypatch):
    monkeypatch.setattr("certbench.network.operators.indexing._LARGEST_IDENTITY", 8)
    network = network_of(NETWORKS[name], 2)
    runtime, builder = Runtime(network), translation.Builder(2, POINTS)
    expected = np.array([run(runtime, point) for point in POINTS])
    output = append_network(builder, network, builder.input, order_only=False)
    graph = builder.translated(output)
    with np.errstate(invalid="ignore"):
        for values in (builder.finish(output)(POINTS), graph(torch.tensor(POINTS)).numpy()):
            np.testing.assert_allclose(values, expected, atol=1e-5)

    ends = np.sort(np.random.default_rng(0).integers(-3, 4, (2, 40, 2)), axis=0)
    boxes = Interval(*torch.tensor(ends, dtype=torch.float32))
    bounds = Propagation(graph.to(torch.float32, "cpu"), Box(boxes), Slopes.ADAPTIVE)
    rows = torch.arange(network.output_size).expand(40, -1)
    lowest = bounds.linear_bound(graph.output, rows).minimum.maximum(bounds.intervals[-1].lower)
    for lower, upper, bound in zip(*ends, lowest.numpy(), strict=True):
        inside = expected[((lower <= POINTS) & (upper >= POINTS)).all(1)]
        assert np.all(bound <= np.nan_to_num(inside, nan=-np.inf).min(0) + 1e-6)


def test_a_shape_outside_the_given_region_has_no_value():
    network, builder = network_of(blanked, 2), Builder(2, np.eye(2))
    graph = builder.finish(append_network(builder, network, builder.input, order_only=False))
    with np.errstate(invalid="ignore"):
        is_failed = np.isnan(graph(np.array([[1.0, 1], [2, 1], [0, -1]]))).all(1)
    assert is_failed.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m: m.Slice(m.normal(5), item(m, 0), [5]), "shape of a result depends"),
        (lambda m: m.ReduceMean("x"), "ReduceMean at node"),
        (lambda m: m.Pow("x", [-1]), "Pow at node"),
        (lambda m: m.Cast("x", to=TensorProto.FLOAT16), "converts int64 to float16"),
    ],
)
def test_what_has_no_graph_is_refused(build, message):
    builder = Builder(2, 3 * np.eye(2))
    with pytest.raises(NoBoundsError, match=message):
        append_network(builder, network_of(build, 2), builder.input, order_only=False)


def difference(model):
    return model.MatMul(model.Cast("x", to=FLOAT), np.array([1.0, -1]))


@pytest.mark.parametrize(
    ("input_type", "lower", "upper", "low", "high", "expected"),
    [
        ("int64", [0, 0], [30, 30], 0.25, 0.75, Verdict.UNSAT),
        ("int32", [0, 0], [30, 30], 16.5, 17.5, Verdict.SAT),
        ("int64", [0.5, 0], [3.5, 0], 3.25, 9, Verdict.UNSAT),
        ("int64", [0.25, 0], [0.75, 0], -9, 9, Verdict.UNSAT),  # there is no such integer
        ("uint8", [-9, 0], [999, 0], 255.5, 999, Verdict.UNSAT),
        ("bool", [-1, -1], [2, 2], 1.5, 9, Verdict.UNSAT),
        ("bool", [0, 0], [1, 1], -1.5, -0.5, Verdict.SAT),
    ],
)
def test_integer_inputs_are_whole(input_type, lower, upper, low, high, expected, tmp_path):
    network = network_of(difference, 2, input_type)
    violation = f"(and (>= Y_0 {low}) (<= Y_0 {high}))"
    assert verdict(Auto(), network, lower, upper, violation, tmp_path) == expected


@pytest.mark.parametrize("target", range(-6, 7))
def test_splitting_skips_no_whole_number(target, tmp_path, monkeypatch):
    monkeypatch.setattr("certbench_verifiers.strategies.whole_numbers.search_coordinates", none)
    table = np.eye(13)[target]
    network = network_of(lambda m: m.Gather(table, "x"), 1)
    assert verdict(Auto(), network, [-6], [6], "(>= Y_0 0.5)", tmp_path) == Verdict.SAT


def none(*_):
    return None


def looked_up(model):
    return model.Gather(np.array([9.0, 1, 1, 9]), model.Cast("x", to=INT64))


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (1, 2.999, Verdict.UNSAT),
        (0.999, 2, Verdict.SAT),
        (1, 3, Verdict.SAT),
        (1, 2.99999999, Verdict.SAT),  # which is 3 in float32
    ],
)
@pytest.mark.parametrize("verifier", [Auto(), Crown(), IntervalBounds()], ids=lambda v: v.name)
def test_a_cast_input_takes_the_cells_it_reaches(verifier, lower, upper, expected, tmp_path):
    network = network_of(looked_up, 1, "float32")
    if expected == Verdict.SAT and verifier.name != "auto":
        expected = Verdict.UNKNOWN
    assert verdict(verifier, network, [lower], [upper], "(>= Y_0 2)", tmp_path) == expected


def test_an_input_that_is_also_read_as_it_is_stays_real(tmp_path):
    network = network_of(
        lambda m: m.Sub("x", m.Cast(m.Cast("x", to=INT64), to=FLOAT)), 1, "float32"
    )
    assert verdict(Auto(), network, [0], [3], "(>= Y_0 0.5)", tmp_path) == Verdict.SAT
    assert verdict(Crown(), network, [1], [1.75], "(>= Y_0 0.5)", tmp_path) == Verdict.UNKNOWN


def squashed(model):
    return model.Sigmoid(model.Gather(model.normal(4), "x"))


def overflowing(model):
    return model.Sign(model.Mul(model.Cast("x", to=TensorProto.INT32), np.int32([2**30])))


def divided_unless_zero(model):
    """The runtime computes both branches."""
    byte = model.Cast("x", to=TensorProto.UINT8)
    zero, six = np.uint8([[0], [6]])
    return model.Where(model.Greater(byte, zero), model.Div(six, byte), zero)


def through_float(model):
    return model.Sub("x", model.Cast(model.Cast("x", to=FLOAT), to=INT64))


@pytest.mark.parametrize(
    ("build", "lower", "upper", "violation", "expected"),
    [
        (squashed, 0, 3, "(>= Y_0 2)", Verdict.UNSAT),
        (squashed, 0, 4, "(>= Y_0 2)", Verdict.UNKNOWN),
        (squashed, -5, 3, "(>= Y_0 2)", Verdict.UNKNOWN),
        (squashed, -9, 9, "(>= Y_0 0)", Verdict.SAT),
        (overflowing, 0, 1, "(<= Y_0 -0.5)", Verdict.UNSAT),
        (overflowing, 0, 2, "(<= Y_0 -0.5)", Verdict.SAT),
        (divided_unless_zero, 1, 9, "(>= Y_0 7)", Verdict.UNSAT),
        (divided_unless_zero, 0, 9, "(>= Y_0 7)", Verdict.UNKNOWN),
        (through_float, 0, 2**10, "(>= Y_0 1.5)", Verdict.UNSAT),
        (through_float, 2**26, 2**26 + 2, "(>= Y_0 1.5)", Verdict.SAT),
    ],
)
def test_no_certificate_covers_a_failure(
    build, lower, upper, violation, expected, tmp_path, monkeypatch
):
    # The comparison with onnxruntime might notice first, but it tries only a few points.
    monkeypatch.setattr("certbench.sdk.Probes.check_graph", lambda *_, **__: None)
    question = network_of(build, 1), [lower], [upper], violation, tmp_path
    assert verdict(Auto(), *question) == expected
    if expected != Verdict.UNSAT:
        assert (
            verdict(Crown(), *question) == verdict(IntervalBounds(), *question) == Verdict.UNKNOWN
        )


def test_tokens_are_bounded_one_by_one(tmp_path):
    """Of 3000⁶ sentences. The network is linear, so the greatest score is a sum over the tokens."""
    random = np.random.default_rng(0)
    table, weights = np.float32(random.normal(size=(3000, 8))), np.float32(random.normal(size=48))
    greatest = (table @ weights.reshape(6, 8).T).max(0).sum()
    network = network_of(lambda m: m.MatMul(m.Reshape(m.Gather(table, "x"), [-1]), weights), 6)
    region = network, [0] * 6, [2999] * 6
    assert verdict(Crown(), *region, f"(>= Y_0 {greatest + 0.01})", tmp_path) == Verdict.UNSAT
    assert verdict(Crown(), *region, f"(>= Y_0 {greatest - 0.01})", tmp_path) == Verdict.UNKNOWN
    assert verdict(Auto(), *region, f"(>= Y_0 {greatest - 0.01})", tmp_path) == Verdict.SAT


@pytest.mark.parametrize(("limit", "expected"), [(16.25, Verdict.UNSAT), (15.75, Verdict.SAT)])
def test_a_category_beside_many_real_inputs(limit, expected, tmp_path):
    """Σ |x + shift| − |x| over 16 inputs is at most 16·|shift|, which one category makes 16."""

    def build(model):
        shift = model.Gather(np.array([0.5, -1, 0.25]), model.Cast(item(model, 0), to=INT64))
        reals = model.Slice("x", [1], [17])
        return model.ReduceSum(model.Sub(model.Abs(model.Add(reals, shift)), model.Abs(reals)))

    question = network_of(build, 17, "float32"), [0] + [-0.1] * 16, [2] + [0] * 16
    assert verdict(Auto(), *question, f"(>= Y_0 {limit})", tmp_path) == expected


@pytest.mark.parametrize("margin", [0.01, -0.01])
def test_shapes_that_follow_the_input_are_decided(margin, tmp_path):
    network = network_of(lambda m: m.ReduceSum(m.Relu(blanked(m))), 2)
    least = min(map(Runtime(network), POINTS)).item()
    claim = verdict(Auto(), network, [-3, -3], [3, 3], f"(<= Y_0 {least - margin})", tmp_path)
    assert claim == (Verdict.UNSAT if margin > 0 else Verdict.SAT)


def test_a_class_is_found_equal_to_a_fixed_label(tmp_path):
    def build(model):
        scores = model.Add(model.Slice("x", [0], [3]), np.array([0, 2.0, 0]))
        return model.Equal(model.Cast(model.ArgMax(scores), to=FLOAT), item(model, 3))

    question = network_of(build, 4, "float32"), [0, 0, 0, 1], [1, 1, 1, 1], "(<= Y_0 0.5)"
    assert verdict(Auto(), *question, tmp_path, budget=2000) == Verdict.UNSAT


def test_the_reason_names_a_failure_inside_the_region(tmp_path):
    network = network_of(lambda m: m.Div([6], m.Sub("x", [2])), 1)
    answer = answer_of(Auto(), task_of(network, [0], [4], "(>= Y_0 9)", tmp_path))
    assert answer.claim == Verdict.UNKNOWN
    assert "an integer has no exact value" in answer.reason


@pytest.mark.parametrize("margin", [0.01, -0.01])
def test_enumerating_misses_no_point(margin, tmp_path, monkeypatch):
    """One cell of the table stands out, and no corner of a larger box shows it."""
    monkeypatch.setattr("certbench_verifiers.strategies.whole_numbers._LEAST_SIZE_TO_ENUMERATE", 0)
    table = np.zeros((9, 9))
    table[3, 6] = 1
    question = network_of(lambda m: m.GatherND(table, "x"), 2), [0, 0], [8, 8]
    claim = verdict(Auto(), *question, f"(>= Y_0 {1 + margin})", tmp_path)
    assert claim == (Verdict.UNSAT if margin > 0 else Verdict.SAT)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [0, 0.3, 2, 6, 1e3, 1e30, np.inf])
@pytest.mark.parametrize("centre", [0, 1e6, -3e15])
def test_a_lookup_stays_within_its_bounds(centre, width, dtype, monkeypatch):
    monkeypatch.setattr("certbench_verifiers.operations.lookup._MOST_ENTRIES", 500)
    random = np.random.default_rng(0)
    table = random.normal(size=(7, 3)) * [1e-30, 1, 1e9]
    middle = centre + random.normal(0, 5, (10, 2))
    box = Interval(torch.tensor(middle - width), torch.tensor(middle + width)).to(dtype)
    weights = torch.tensor(random.normal(size=(10, 4, 6))).to(dtype)
    lookup = Lookup(torch.tensor(table))
    relaxation = lookup.relax(box, torch.zeros_like(box.lower), Slopes.ADAPTIVE, 8)
    hull, band, least = lookup.interval(box), relaxation.band(), relaxation.substitute(weights)[1]
    for _ in range(50):
        points = (middle + random.uniform(-1, 1, middle.shape) * min(width, 1e15)).round()
        values = torch.tensor(table[points.astype(int) % 7].reshape(10, 6))
        assert (hull.lower <= values).all()
        assert (values <= hull.upper).all()
        assert (band.low <= values).all()
        assert (values <= band.high).all()
        assert (least <= (weights.double() * values[:, None]).sum(2)).all()


def test_an_overflow_that_the_runtime_survives_is_named(tmp_path):
    with pytest.raises(NoBoundsError, match="an integer is too large"):
        verdict(Crown(), network_of(overflowing, 1), [0], [3], "(>= Y_0 2)", tmp_path)


def is_refuted_in_float64(goal):
    bounds = Propagation(goal.graph(torch.float64), Box(goal.outer_boxes()), Slopes.ADAPTIVE)
    return goal.condition.refuted(bounds.intervals[-1].lower, goal.cases).all()


def fraction(model):
    return model.Sub("x", model.Floor("x"))


def narrowed(model):
    index = model.Cast(model.Cast("x", to=FLOAT), to=INT64)
    return model.Gather(np.array([1.0, 1, 1, 0]), index)


@pytest.mark.parametrize(
    ("build", "input_type", "lower", "upper", "holds"),
    [
        (fraction, "float32", 2.75, 2.99999999, False),
        (fraction, "float32", 2.75, 2.9999, True),
        (narrowed, "float64", 1, 2.99999999, False),
        (narrowed, "float64", 1, 2.9999, True),
        (lambda m: m.Less("x", 0.8), "float32", 0, 0.8, False),
        (lambda m: m.Less("x", 0.8), "float32", 0, 0.7999, True),
        (lambda m: m.Greater("x", 0.7), "float32", 0.7, 1, False),
        (lambda m: m.Not(m.Equal("x", 0.1)), "float32", 0.1, 0.1, False),
        (lambda m: m.Greater("x", 2.0**24), "float32", 2**24 + 1, 2**24 + 1, False),
    ],
)
def test_a_limit_that_float32_carries_over_a_step_is_covered(
    build, input_type, lower, upper, holds, tmp_path
):
    network = network_of(build, 1, input_type)
    assert holds == all(Runtime(network)(np.array([end], float)) > 0.5 for end in (lower, upper))
    question = network, [lower], [upper], "(<= Y_0 0.5)", tmp_path
    assert verdict(Auto(), *question, budget=5000) == (Verdict.UNSAT if holds else Verdict.SAT)
    # Bounds in float32 cover such a limit by chance, and an attack may find it. Neither is needed.
    assert is_refuted_in_float64(*pose(task_of(*question))) == holds


@pytest.mark.parametrize(("radius", "holds"), [(0.3, False), (0.2999, True)])
def test_a_balls_limit_is_carried_over_a_step_too(radius, holds):
    """0.5 + 0.3 is below float32's 0.8, to which it is rounded."""
    model = Model((1, 1))
    model.Concat(model.Cast(model.Less("x", 0.8), to=FLOAT), [[0.5]], axis=1)
    network, ball = model.network(), Ball(Sample(np.full((1, 1, 1), 0.5), 0), "linf", radius, True)
    assert holds == (Runtime(network)(ball.box()[1]).argmax() == 0)
    assert is_refuted_in_float64(ball_goal(ball, network, "cpu")) == holds


def test_a_limit_that_only_float64_tells_from_a_step_is_decided(tmp_path):
    model = Model((1,), dtype=np.float64)
    fraction(model)
    question = model.network(), [2.75], [2.9999999999], "(<= Y_0 0.5)", tmp_path
    assert verdict(Auto(), *question, budget=30000) == Verdict.UNSAT


def test_a_folded_constant_is_not_truncated_while_rounding_could_change_it():
    """The runtime rounds after each product, and so reaches another whole number for some i."""

    def build(model):
        numbers = model.Range(0.0, model.Cast(model.Gather("x", 0), to=FLOAT), 1.0)
        wholes = model.Cast(model.Mul(model.Div(numbers, 41.0), 41.0), to=INT64)
        return model.ReduceSum(wholes)

    network, points = network_of(build, 1), np.array([[3.0], [4]])
    builder = translation.Builder(1, points)
    graph = builder.translated(append_network(builder, network, builder.input, order_only=False))
    box = Interval(torch.tensor(points), torch.tensor(points))
    bounds = Propagation(graph, Box(box), None).intervals[-1]
    expected = np.array(list(map(Runtime(network), points)))
    assert (expected != [[3], [6]]).all()
    assert ((bounds.lower.numpy() <= expected) & (expected <= bounds.upper.numpy())).all()


def test_a_position_is_in_range_also_at_a_tie(tmp_path):
    network = network_of(lambda m: m.Gather(np.array([1.0, 2, 3]), m.ArgMax("x")), 3, "float32")
    question = network, [0] * 3, [1] * 3, "(>= Y_0 4)", tmp_path
    assert verdict(Auto(), *question, budget=2000) == Verdict.UNSAT


@pytest.mark.parametrize(("named", "expected"), [(0, Verdict.UNSAT), (1, Verdict.UNKNOWN)])
def test_a_failure_counts_only_for_the_outputs_that_need_it(named, expected, tmp_path):
    network = network_of(squashed, 1)
    graph = network.model.graph
    graph.node.append(helper.make_node("Cast", ["x"], ["plain"], to=FLOAT))
    graph.output.insert(0, helper.make_tensor_value_info("plain", FLOAT, [1]))
    network = replace(network, outputs=(Port("plain", (1,), "float32"), *network.outputs))
    assert verdict(Auto(), network, [0], [6], f"(>= Y_{named} 7)", tmp_path) == expected
