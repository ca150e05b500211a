"""`lp` and `sdp` as verifiers."""

import csv

import pytest

from certbench.sdk import Ball, Task, UnsupportedError
from certbench_verifiers.crown import Crown
from certbench_verifiers.lp import LP
from certbench_verifiers.sdp import SDP
from tests.locations import CASES
from tests.verifiers.exact_radius import exact_radius
from tests.verifiers.models import Model, perceptron
from tests.verifiers.programs.domains import labelled
from tests.verifiers.tasks import answer_of, load_task, write_property

VERIFIERS = [LP(), LP(solver="gurobi", tighten=True), SDP()]
ROWS = list(csv.DictReader((CASES / "expected.csv").read_text().splitlines()))
each_verifier = pytest.mark.parametrize("verifier", VERIFIERS, ids=["lp", "tight-gurobi", "sdp"])


def claim(verifier, network, *ball, **fields):
    return answer_of(verifier, Task({"": network}, Ball(*ball), **fields)).claim


@each_verifier
def test_no_tricky_case_is_answered_wrongly(verifier):
    claims = []
    for row in (row for row in ROWS if row["expected"] != "error"):
        try:
            claims.append(
                answer_of(verifier, load_task(CASES / row["onnx"], CASES / row["vnnlib"])).claim
            )
        except UnsupportedError as error:
            assert "ReLU" in str(error)  # noqa: PT017
        else:
            assert claims[-1] in (row["expected"], "unknown"), row["why"]
    assert "unsat" in claims


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_no_ball_past_the_exact_radius_is_certified(norm, seed):
    model = perceptron([3, 4, 3, 3], seed=seed)
    network, sample = labelled(model)
    exact = min(exact_radius(model, sample, norm, False), 1e9)
    for verifier in VERIFIERS:
        assert claim(verifier, network, sample, norm, min(exact, 1) / 20, False) == "unsat"
        if exact < 1e9:
            assert claim(verifier, network, sample, norm, exact * 1.0001, False) == "unknown"


@each_verifier
@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu"])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_ball_just_past_crowns_reach_is_certified_unless_the_budget_ends(
    verifier, norm, activation
):
    network, sample = labelled(perceptron([12, 20, 20, 3], activation, seed=1))
    low, high = 0.0, 4.0
    for _ in range(18):
        middle = (low + high) / 2
        is_proved = claim(Crown(slopes="fixed"), network, sample, norm, middle, False) == "unsat"
        low, high = (middle, high) if is_proved else (low, middle)
    assert claim(verifier, network, sample, norm, high, False) == "unsat"
    assert claim(verifier, network, sample, norm, high, False, budget=0) == "unknown"


@each_verifier
def test_a_clauses_rows_are_refuted_jointly(verifier, tmp_path):
    model = Model((1, 1))
    model.Relu(model.MatMul("x", [[1.0, -1.0]]))
    model.save(tmp_path / "halves.onnx")
    # Either of relu(x) and relu(−x) reaches 1, but the lesser of them is 0.
    for limit, expected in [(0.6, "unsat"), (0.0, "unknown")]:
        both = f"(and (>= Y_0 {limit}) (>= Y_1 {limit}))"
        question = write_property(tmp_path / "both.vnnlib", [-1], [1], 2, both)
        assert answer_of(verifier, load_task(tmp_path / "halves.onnx", question)).claim == expected


@each_verifier
@pytest.mark.parametrize("epsilon", [0.0, 1e-300, 1e12, 1e30, 1e200])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_extreme_balls(verifier, norm, epsilon):
    network, sample = labelled(perceptron([3, 8, 3], seed=2))
    expected = "unsat" if epsilon < 1 else "unknown"
    assert claim(verifier, network, sample, norm, epsilon, False) == expected
    whole = claim(verifier, network, sample, "linf", min(epsilon, 1.0), True)
    assert claim(verifier, network, sample, norm, epsilon, True) == whole


@pytest.mark.parametrize(("verifier", "width"), [(SDP(), 2000), (LP(), 50_001)])
def test_too_large_a_network_is_refused(verifier, width):
    network, sample = labelled(perceptron([2, width, 2]))
    with pytest.raises(UnsupportedError, match=f"{width:,}"):
        claim(verifier, network, sample, "linf", 0.1, True)
