"""What the harness makes of proofs that onnxruntime breaks, and of witnesses by rounding."""

import numpy as np
import pytest

from certbench.errors import ChangedError
from certbench.judging.referee import Referee
from certbench.judging.verdicts import judge
from certbench.problem.answer import Answer
from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric, Step
from certbench.problem.outcome import Ending, Outcome
from certbench.problem.radius import Radius
from certbench.problem.sample import Sample
from certbench.problem.suite import Instance
from certbench.problem.verdict import Verdict
from tests.harness.toy import identity_network, make_row, threshold_instance
from tests.locations import CASES
from tests.verifiers.models import Model

UNSAT = Answer(Verdict.UNSAT)


def judged(instance, answer=UNSAT):
    outcome = Outcome(answer, Ending.FINISHED, timely_answer=answer)
    return judge(make_row(), instance, outcome, Referee())


def posed(network, question):
    return Instance("toy", 0, "toy", {"": network}, question, 10.0)


def written(folder, network, assertions, inputs=1, outputs=1):
    names = [f"X_{i}" for i in range(inputs)] + [f"Y_{i}" for i in range(outputs)]
    declarations = "".join(f"(declare-const {name} Real)" for name in names)
    (folder / "p.vnnlib").write_text(declarations + "".join(f"(assert {a})" for a in assertions))
    return posed(network, folder / "p.vnnlib")


def float32_case(name):
    return posed(CASES / "float32" / f"{name}.onnx", CASES / "float32" / f"{name}.vnnlib")


@pytest.mark.parametrize("name", ["sigmoid_low", "sigmoid_high", "softmax_tail", "absorbed"])
def test_an_unsat_that_rounding_breaks_is_not_accepted(name):
    row, witness = judged(float32_case(name))
    assert (row.verdict, row.claim, row.wrong) == ("unknown", "unsat", False)
    assert "rounding" in row.reason
    assert (row.replay.valid, row.replay.probed, row.replay.rounding_only) == (True, True, True)
    assert ((witness.inputs >= 0) & (witness.inputs <= 1)).all()


def box(*limits):
    bounds = (f"(>= X_{i} {low}) (<= X_{i} {high})" for i, (low, high) in enumerate(limits))
    return f"(and {' '.join(bounds)})"


@pytest.mark.parametrize(
    ("assertions", "is_hit"),
    [
        ([box((0, 1), (0, 1)), "(>= Y_0 1)", "(<= Y_1 0)"], True),
        ([box((0, 1), (0, 1)), "(>= Y_0 1.001)"], False),
        ([f"(or {' '.join(box((i, i), (0, 1)) for i in range(20))})", "(>= Y_0 19)"], True),
        ([f"(or {box((-2, -1), (0, 0))} {box((1, 2), (0, 0))})", "(<= (* Y_0 Y_0) 0.5)"], False),
        ([box((1, 0), (0, 1)), "(>= Y_0 -5)"], False),
        (["(> X_0 5)", "(< X_0 6)", "(>= Y_0 5.9)"], True),
        ([box((2, 3)), "(<= X_0 X_1)", "(<= X_1 X_0)", "(>= Y_1 2.9)"], True),
    ],
    ids=["corner", "true", "last-box", "gap", "empty", "strict-and-unbounded", "equal-inputs"],
)
def test_a_real_violation_leaves_the_claim_to_be_marked_wrong(tmp_path, assertions, is_hit):
    network = identity_network(tmp_path / "n.onnx", 2)
    row, witness = judged(written(tmp_path, network, assertions, 2, 2))
    assert (row.verdict, row.replays, witness is not None) == ("unsat", is_hit, is_hit)
    assert not is_hit or (row.replay.probed and not row.replay.rounding_only)


@pytest.mark.parametrize(("norm", "exact"), [("linf", 0.25), ("l2", 0.25 * 2**0.5)])
def test_balls_and_radii_are_probed_only_where_they_are_claimed(tmp_path, norm, exact):
    network, sample = identity_network(tmp_path / "n.onnx", 2), Sample(np.array([0.75, 0.25]), 0)
    for share, is_hit in [(0.9999, False), (1.01, True)]:
        ball = Ball(sample, norm, share * exact, clip=False)
        assert judged(posed(network, ball))[0].replays == is_hit
        claim = Answer(Verdict.BOUNDED, radius_lower=share * exact)
        row, _ = judged(posed(network, Radius(sample, norm, clip=False)), claim)
        assert (row.replays, row.radius_lower) == (is_hit, share * exact)
        assert not is_hit or exact <= row.replay.distance < row.radius_lower


def test_a_radius_that_rounding_breaks_is_dropped(tmp_path):
    model = Model((1, 1))
    model.Sigmoid(model.Gemm("x", np.array([[1.0, 1.0]]), np.array([2.0, 0.0])))
    question = Radius(Sample(np.zeros(1), 0), "linf", clip=False)
    claim = Answer(Verdict.BOUNDED, radius_lower=100.0)
    row, _ = judged(posed(model.save(tmp_path / "n.onnx").path, question), claim)
    assert (row.verdict, row.radius_lower, row.replay.rounding_only) == ("bounded", None, True)
    assert "rounding" in row.reason


@pytest.mark.parametrize(("most", "is_hit"), [(60.0, False), (180.0, True)])
def test_a_range_of_transformations_is_probed(tmp_path, most, is_hit):
    model = Model((1, 1, 1, 2))
    model.Flatten("x")
    question = Geometric(Sample(np.array([[[1.0, 0.0]]]), 0), (Step("rotation", ((0.0, most),)),))
    assert judged(posed(model.save(tmp_path / "n.onnx").path, question))[0].replays == is_hit


def test_a_network_that_onnxruntime_refuses_is_not_probed(tmp_path):
    instance = threshold_instance(tmp_path)
    instance.networks[""].write_bytes(b"not a network")
    row, witness = judged(instance)
    assert (row.verdict, witness) == ("unsat", None)


def test_a_file_that_has_changed_is_not_passed_over(tmp_path):
    def changed(_):
        raise ChangedError("it has changed")

    referee, outcome = Referee(), Outcome(UNSAT, Ending.FINISHED, timely_answer=UNSAT)
    referee.load = changed
    with pytest.raises(ChangedError):
        judge(make_row(), threshold_instance(tmp_path), outcome, referee)


def absorbing(m, source):
    return m.Sub(m.Add(source, 1e9), 1e9)


def pooled(m):
    image = m.Conv(m.Reshape("x", [1, 1, 1, 2]), np.ones((1, 1, 1, 1)))
    image = m.BatchNormalization(image, [1.0], [0.0], [0.0], [1.0], momentum=0.5)
    return m.Flatten(m.AveragePool(image, kernel_shape=[1, 1]))


def constant(m, number):
    return m.Constant(value_float=number)


@pytest.mark.parametrize(
    ("build", "violation", "expected"),
    [
        (lambda m: m.Identity("x"), "(>= Y_1 Y_0)", False),
        # The input's cast. Only where the region holds the cast point is that a real violation.
        (lambda m: m.Identity("x"), "(and (<= X_0 0.3) (>= Y_0 0.300000001))", True),
        (lambda m: m.Identity("x"), "(>= Y_0 0.300000001)", False),
        (lambda m: m.Identity("x"), "(>= Y_0 0.3)", False),  # 0.3 is just above its float64
        (lambda m: absorbing(m, "x"), "(<= Y_0 0.1)", True),
        (lambda m: absorbing(m, "x"), "(<= Y_0 0.5)", False),
        (lambda m: absorbing(m, pooled(m)), "(<= Y_0 0.1)", True),
        (lambda m: absorbing(m, pooled(m)), "(<= Y_0 0.5)", False),
        (lambda m: absorbing(m, m.Cast(m.Mul("x", constant(m, 2.0)), to=1)), "(<= Y_0 0.5)", True),
        (lambda m: m.Sigmoid(m.Add("x", [60.0, 50.0])), "(>= Y_1 Y_0)", True),
        (lambda m: m.Sigmoid(m.Add("x", [50.0, 60.0])), "(>= Y_1 Y_0)", False),
        (lambda m: m.Sigmoid(m.Add("x", [50.0, 50.0])), "(>= Y_1 Y_0)", False),
        (lambda m: m.Flatten(m.Tanh(m.Add("x", 50.0))), "(>= Y_0 1)", True),
        (lambda m: m.Softmax(m.Add("x", [900.0, 0.0])), "(<= Y_1 0)", True),
        (lambda m: m.Softmax(m.Add("x", [900.0, 0.0]), axis=0), "(>= Y_1 Y_0)", False),
    ],
)
def test_whether_a_witness_works_only_through_rounding(tmp_path, build, violation, expected):
    model = Model((1, 2), opset=13)
    build(model)
    assertions = [box((0, 1), (0, 1)), violation]
    instance = written(tmp_path, model.save(tmp_path / "n.onnx").path, assertions, 2, 2)
    measured, _ = Referee().check(instance, np.array([0.3, 0.3]))
    assert (measured.valid, measured.rounding_only) == (True, expected)
