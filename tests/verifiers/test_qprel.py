import math
import sys
from dataclasses import replace

import numpy as np
import pytest

from certbench.formats.onnx_file import read_network
from certbench.sdk import Deadline, Radius, Runtime, Sample, Task, UnsupportedError, Verdict, replay
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.programs.quadratic import certification
from certbench_verifiers.qprel import QPRel
from certbench_verifiers.strategies.radius_relaxations import qprel_radius
from tests.locations import REFERENCE_DATA, needs_reference_data
from tests.verifiers.exact import layers_of
from tests.verifiers.exact_radius import exact_radius
from tests.verifiers.models import Model, perceptron

NORMS = ["l2", "linf"]


def task_of(model, values, norm="l2", clip=False, **normalisation):
    network, sample = model.network(), Sample(np.array(values, float), 0, **normalisation)
    label = int(Runtime(network)(sample.network_input(sample.values)).argmax())
    question = Radius(replace(sample, label=label), norm, clip)
    return Task({"": network}, question, prepared={"": QPRel().prepare(network)})


def solve(task, report=lambda _: None, **settings):
    answer = QPRel(**settings).solve(task, Deadline.after(120), report)
    if answer.witness is not None:
        assert replay({"": Runtime(task.networks[""])}, task.question, answer.witness).valid
    return answer


def chain(*layers):
    model, value = Model((1, np.shape(layers[0][0])[1]), dtype=np.float64), "x"
    for number, (weight, bias) in enumerate(layers):
        source = model.Relu(value) if number else value
        value = model.Gemm(source, np.array(weight, float).T, np.array(bias, float))
    return model


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("seed", range(6))
def test_no_bound_exceeds_the_exact_radius(seed, norm):
    model, clip = perceptron([3, 4, 3, 3], seed=seed), seed % 2 == 0
    deviations = [(1.0,), (0.2,), (0.1, 0.5, 0.3)][seed % 3]
    task = task_of(model, model.random.random(3), norm, clip, mean=(0.4,), std=deviations)
    exact = exact_radius(model, task.question.sample, norm, clip)
    plain, bounded = (solve(task, bounds=bounds) for bounds in (False, True))
    assert 0 < plain.radius_lower <= bounded.radius_lower * 1.002
    for answer in (plain, bounded):
        assert answer.radius_lower <= exact * (1 + 1e-6)
        if answer.statistics["exact"]:
            assert answer.radius_lower == pytest.approx(exact, rel=1e-3)


def leaky_pair(seed):
    """leaky(z) = relu(z) − a·relu(−z)."""
    model = perceptron([3, 4, 3], "LeakyRelu", seed)
    (first, bias), (last, last_bias) = layers_of(model)
    doubled = np.r_[first, -first], np.r_[bias, -bias]
    return model, chain(doubled, (np.c_[last, -float(np.float32(0.01)) * last], last_bias))


def residual_pair(seed):
    """A shortcut from a ReLU passes through another one unchanged."""
    model = Model((1, 3), seed)
    hidden = model.Relu(model.dense("x", 3, 2))
    model.dense(model.Add(model.Relu(model.dense(hidden, 2, 2)), hidden), 2, 3)
    first, (weight, bias), (last, last_bias) = layers_of(model)
    middle = np.r_[weight, np.eye(2)], np.r_[bias, 0, 0]
    return model, chain(first, middle, (np.c_[last, last], last_bias))


def convolutional_pair(seed):
    model = Model((1, 1, 1, 3), seed)
    kernels, bias = model.normal(2, 1, 1, 2), model.normal(2)
    last = model.normal(3, 4), model.normal(3) / 4
    model.Gemm(model.Flatten(model.Relu(model.Conv("x", kernels, bias))), last[0].T, last[1])
    rows = [np.roll([*kernel.ravel(), 0], shift) for kernel in kernels for shift in (0, 1)]
    return model, chain((rows, bias.repeat(2)), last)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("pair", [leaky_pair, residual_pair, convolutional_pair])
def test_other_architectures_against_an_equal_perceptron(pair, norm, monkeypatch):
    model, equal = pair(1)
    task = task_of(model, model.random.random(3), norm)
    exact = exact_radius(equal, task.question.sample, norm, clip=False)
    radius = solve(task).radius_lower
    assert exact / 3 < radius <= exact * (1 + 1e-6)
    monkeypatch.setattr(certification, "_MOST_NEURONS_FOR_NEWTON", 0)
    assert solve(task).radius_lower == pytest.approx(radius, rel=0.01)


def test_a_gap_by_hand():
    # The lead is 1 − relu(x), at x = 0. With λ = 4, x² + λ·h·(h − x) is least at h = x = 1 ...
    model = chain(([[1]], [0]), ([[-1], [0]], [1, 0]))
    answer = solve(task_of(model, [0]), bounds=False)
    assert answer.radius_lower == pytest.approx(1, rel=1e-4)
    assert answer.statistics["exact"]
    assert answer.statistics["propagation_gap"] == pytest.approx(0, abs=1e-4)
    # ... but with a second, idle input that drives a steeper neuron, λ = 4/16 and x = λ/2.
    model = chain(([[1, 0], [0, 4]], [0, -9]), ([[-1, 0], [0, 0]], [1, 0]))
    answer = solve(task_of(model, [0, 0]), bounds=False)
    assert answer.radius_lower == pytest.approx(math.sqrt(1 / 64 + 7 / 32), rel=1e-3)
    assert answer.statistics["propagation_gap"] == pytest.approx(7 / 32, rel=1e-3)
    assert answer.statistics["multiplier_gain"] == pytest.approx(0, abs=1e-3)
    assert not answer.statistics["exact"]
    assert answer.witness is None


@pytest.mark.parametrize(("norm", "exact"), [("l2", 1 / 5), ("linf", 1 / 7)])
def test_a_network_without_neurons(norm, exact):
    answer = solve(task_of(chain(([[3, 4], [0, 0]], [1, 0])), [0, 0], norm))
    assert exact * 0.998 < answer.radius_lower <= exact


@pytest.mark.parametrize("bounds", [False, True])
@pytest.mark.parametrize("clip", [False, True])
def test_a_constant_network_has_a_large_finite_radius(clip, bounds):
    model = chain(([[0, 0]], [1]), ([[0], [0]], [1, 0]))
    assert 1.4 < solve(task_of(model, [0.5, 0.5], clip=clip), bounds=bounds).radius_lower < math.inf


@pytest.fixture
def task():
    return task_of(perceptron([4, 8, 8, 3], seed=2), [0.2, 0.9, 0.5, 0.1])


@pytest.mark.parametrize("solver", ["piqp", "gurobi"])
def test_solvers_agree(task, solver):
    expected = solve(task).radius_lower
    assert solve(task, solver=solver).radius_lower == pytest.approx(expected, rel=2e-3)


def test_gurobi_missing_or_limited(task, monkeypatch):
    large = task_of(perceptron([300, 8, 3]), np.zeros(300))
    with pytest.raises(UnsupportedError, match="licence"):
        solve(large, solver="gurobi", bounds=False)
    monkeypatch.setitem(sys.modules, "gurobipy", None)
    with pytest.raises(UnsupportedError, match="gurobi extra"):
        solve(task, solver="gurobi")


def test_bounds_stream_upwards_and_a_budget_stops_them(task):
    reports = []
    radius = solve(task, reports.append).radius_lower
    radii = [report.radius_lower for report in reports]
    assert len(radii) > 1
    assert radii == sorted(set(radii))
    assert radii[-1] == radius
    assert 0 < solve(replace(task, budget=1)).radius_lower < radius


def test_prepared_multipliers_are_scaled_and_never_trusted(task):
    sample = replace(task.question.sample, values=task.question.sample.values / 4, std=(0.25,))
    scaled = replace(task, question=replace(task.question, sample=sample))
    radius = solve(task, bounds=False).radius_lower
    assert solve(scaled, bounds=False).radius_lower == pytest.approx(radius / 4, rel=1e-4)
    wrong = {name: 50 * values for name, values in task.prepared[""].items()}
    answer = solve(replace(task, prepared={"": wrong}), bounds=False)
    assert answer.radius_lower == pytest.approx(radius, rel=1e-4)


def test_certified_radius_from_a_known_one(task):
    radius, bare = solve(task).radius_lower, replace(task, prepared={})
    for known in (0.0, radius / 3):
        found = qprel_radius(bare, Effort(bare, Deadline.after(60)), known)
        assert found == pytest.approx(radius, rel=2e-3)
    effort = Effort(bare, Deadline.after(60))
    assert qprel_radius(bare, effort, radius * 1.01) == radius * 1.01
    assert effort.spent == 1


@pytest.mark.parametrize("norm", NORMS)
def test_balls_agree_with_the_radius(task, norm):
    question = replace(task.question, norm=norm)
    radius = solve(replace(task, question=question)).radius_lower
    for share in (0, 0.99, 1.01, 1e40):
        claim = solve(replace(task, question=question.ball(share * radius))).claim
        assert (claim == Verdict.UNSAT) == (share < 1)


def test_a_tie_on_the_boundary_is_not_certified():
    task = task_of(chain(([[1]], [0]), ([[-1], [0]], [1, 0])), [0])
    claims = [
        solve(replace(task, question=task.question.ball(epsilon))).claim
        for epsilon in (0.999, 1.0, 1.1)
    ]
    assert claims[0] == Verdict.UNSAT != claims[1]
    assert claims[2] == Verdict.SAT


def test_a_misclassified_sample_is_its_own_witness(task):
    sample = replace(task.question.sample, label=(task.question.sample.label + 1) % 3)
    answer = solve(replace(task, question=replace(task.question, sample=sample)))
    assert answer.radius_lower == 0
    assert np.array_equal(answer.witness, sample.values)


def test_other_activations_are_unsupported():
    with pytest.raises(UnsupportedError, match="ReLU"):
        QPRel().prepare(perceptron([2, 3, 2], "Tanh").network())


@needs_reference_data
@pytest.mark.parametrize(
    ("clip", "bounds", "expected"),
    [
        (False, False, [0.318, 0.410, 0.169, 0.445, 0.178, 0.233]),
        (True, False, [0.352, 0.448, 0.204, 0.491, 0.191, 0.273]),
        (True, True, [0.353, 0.475, 0.204, 0.498, 0.199, 0.276]),
    ],
)
def test_reference_values(clip, bounds, expected):
    network = read_network(REFERENCE_DATA / "qprel" / "mnist_d2.onnx")
    data, prepared = np.load(REFERENCE_DATA / "images" / "mnist_test.npz"), QPRel().prepare(network)
    attacks = np.loadtxt(REFERENCE_DATA / "qprel" / "attack_l2.csv", str, delimiter=",")
    distances = attacks[attacks[:, 0] == "mnist_d2", 2].astype(float)
    for index, value in enumerate(expected):
        sample = Sample(data["images"][index] / 255, int(data["labels"][index]))
        task = Task({"": network}, Radius(sample, "l2", clip), prepared={"": prepared})
        radius = solve(task, bounds=bounds).radius_lower
        assert 0.98 * value <= radius <= (distances[index] if bounds else 1.02 * value)
