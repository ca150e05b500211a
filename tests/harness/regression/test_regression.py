import random
from dataclasses import replace

import pytest
from scipy.stats import binomtest

from certbench.errors import InputError
from certbench.problem.row import Replay, Setup
from certbench.problem.verdict import Verdict
from certbench.regression import Policy, compare_results
from certbench.regression.gates import sign_test
from certbench.store.reading import Results
from tests.harness.toy import make_row


def compared(old, new, **policy):
    return compare_results(Results(old), Results(new), Policy(**policy))


def outcome(old, new, **policy):
    [finding] = compared([old], [new], **policy).findings
    return f"{finding.status}: {finding.change}"


def radius(lower, upper=None, index=0, **fields):
    bounds = {"radius_norm": "l2", "radius_lower": lower, "radius_upper": upper}
    return make_row(index, verdict="bounded", labelled=True, classified=True, **bounds, **fields)


def inputs(network, letters, **fields):
    """c is certified, u undecided, s falsified, t a timeout and m misclassified."""
    words = {"c": "unsat", "u": "unknown", "s": "sat", "t": "timeout", "m": "misclassified"}
    fields |= {"network_digest": network, "labelled": True}
    return [
        make_row(index, verdict=words[letter], classified=letter != "m", **fields)
        for index, letter in enumerate(letters)
    ]


def gates(comparison):
    return {gate.measure: gate.status for gate in comparison.gates}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("unsat", "unknown", "failed: lost certificate"),
        ("unsat", "timeout", "failed: lost certificate"),
        ("unsat", "misclassified", "failed: lost certificate"),
        ("sat", "unknown", "failed: lost counterexample"),
        ("unsat", "sat", "failed: flipped verdict"),
        ("sat", "unsat", "failed: flipped verdict"),
        ("sat", "rejected", "failed: new error"),
        ("unknown", "error", "failed: new error"),
        ("unknown", "memout", "failed: new error"),
        ("unknown", "unsupported", "failed: new error"),
        ("unsupported", "error", "failed: new error"),
        ("timeout", "memout", "inconclusive: new error"),
        ("error", "unsupported", "passed: no change"),
        ("unknown", "timeout", "passed: no change"),
        ("error", "unknown", "improved: fixed"),
        ("unknown", "unsat", "improved: new certificate"),
        ("timeout", "sat", "improved: new counterexample"),
        *((verdict, verdict, "passed: no change") for verdict in Verdict),
    ],
)
def test_a_change_of_verdict(old, new, expected):
    assert outcome(make_row(verdict=old), make_row(verdict=new)) == expected


def test_gains_do_not_hide_a_loss():
    [failure] = compared(inputs("n", "uuuc"), inputs("n", "cccu")).failures
    assert failure.row.index == 3


def test_a_wrong_answer_fails_even_if_old_and_withdrawing_it_does_not():
    wrong = make_row(contradicted_by="b")
    assert outcome(wrong, wrong) == "failed: wrong answer"
    assert outcome(wrong, make_row(verdict="unknown")) == "improved: fixed"
    assert outcome(wrong, make_row(verdict="sat")) == "improved: fixed"
    assert not compared([make_row(1)], [wrong, make_row(1)]).passed


def test_the_baselines_witness_refutes_another_verifier():
    witnessed = make_row(0, "b", "sat", replay=Replay(True))
    [finding, _] = compared([make_row(verdict="unknown"), witnessed], [make_row()]).findings
    assert finding.change == "wrong answer"


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (0.998, 2.004, "passed: no change"),
        (0.99, 2, "failed: smaller radius"),
        (None, 2, "failed: smaller radius"),
        (0.99, 1.5, "failed: smaller radius"),
        (1, 2.02, "failed: farther witness"),
        (1, None, "failed: lost counterexample"),
        (2.1, None, "failed: flipped verdict"),
        (0.5, 0.9, "failed: flipped verdict"),
        (1.1, 2, "improved: larger radius"),
        (1, 1.9, "improved: nearer witness"),
    ],
)
def test_a_change_of_radius(lower, upper, expected):
    assert outcome(radius(1, 2), radius(lower, upper)) == expected


def test_a_crash_after_a_bound_is_a_new_error():
    assert outcome(radius(1), radius(1, ending="crashed")) == "failed: new error"


@pytest.mark.parametrize(
    ("took", "old_limit", "new_limit", "status"),
    [
        (9, 10, 10, "inconclusive"),
        (2, 10, 10, "failed"),
        (9, 10, 60, "failed"),
        (4, 60, 5, "inconclusive"),
        (9, 10, 1, "failed"),
    ],
)
def test_only_a_timeout_that_was_just_beaten_is_inconclusive(took, old_limit, new_limit, status):
    old = make_row(seconds=took, timeout=old_limit)
    new = make_row(verdict="timeout", seconds=new_limit, timeout=new_limit)
    assert outcome(old, new) == f"{status}: lost certificate"
    assert compared([old], [new]).passed is (status == "inconclusive")
    assert not compared([old], [new], strict=True).passed


def test_giving_up_early_is_not_blamed_on_the_clock():
    old, new = make_row(seconds=9, timeout=10), make_row(verdict="unknown", seconds=1, timeout=10)
    assert outcome(old, new) == "failed: lost certificate"


def test_a_radius_that_the_clock_cut_short_is_inconclusive():
    limited = {"seconds": 10, "timeout": 10, "ending": "timeout"}
    assert outcome(radius(1, **limited), radius(0.9, **limited)) == "inconclusive: smaller radius"
    assert outcome(radius(1, seconds=1), radius(0.9, **limited)) == "failed: smaller radius"


def test_a_slowdown_fails_only_when_asked_and_beyond_noise():
    old, new = make_row(seconds=2), make_row(seconds=7)
    assert compared([old], [new]).passed
    assert "twice as long" in compared([old], [new]).notes[0]
    assert outcome(old, new, slowdown=3) == "failed: slower"
    assert compared([old], [new], slowdown=4).passed
    assert compared([make_row(seconds=0.01)], [make_row(seconds=0.5)], slowdown=2).passed


def test_a_missing_or_outdated_row_fails():
    rows = inputs("n", "cu")
    assert [one.change for one in compared(rows, rows[:1]).failures] == ["missing"]
    partial = compare_results(Results(rows), Results(rows, {rows[0].key: "mark"}))
    assert [one.detail for one in partial.failures] == ["it has not finished"]
    assert compared(rows[:1], rows).passed


def test_an_easier_question_does_not_stand_in_for_the_baselines():
    old = inputs("n", "cc")
    [failure] = compared(old, [old[0], replace(old[1], question_digest="easier")]).failures
    assert failure.change == "changed question"


@pytest.mark.parametrize(
    "new", [[], [make_row(1)], [make_row(verifier="b")], [make_row(question_digest="other")]]
)
def test_nothing_shared_is_an_error(new):
    with pytest.raises(InputError, match="share no instance"):
        compared([make_row()], new)


@pytest.mark.parametrize("seed", range(20))
def test_order_and_names_do_not_matter_and_each_duplicate_counts(seed):
    chance = random.Random(seed)
    asked = [(chance.choice("mn"), chance.choice("pqr")) for _ in range(12)]

    def listing(benchmark):
        chance.shuffle(asked)
        return [
            make_row(i, "a", "unsat" if (n, q) < ("n", "q") else "sat", benchmark, **digests)
            for i, (n, q) in enumerate(asked)
            for digests in [{"network_digest": n, "question_digest": q}]
        ]

    old, new = listing("toy"), listing(chance.choice(["toy", "renamed"]))
    assert {one.status for one in compared(old, new).findings} == {"passed"}
    assert [one.change for one in compared(old, new[1:]).failures] == ["missing"]


def test_rows_without_digests_are_matched_by_name():
    old = [make_row(index, network_digest="", question_digest="") for index in range(2)]
    [failure] = compared(old, [make_row(1)]).failures
    assert (failure.row.index, failure.change) == (0, "missing")


def test_changed_conditions_are_named_and_excuse_nothing():
    old = make_row(setup=Setup(0, 100, "x"), timeout=60)
    found = compared([old], [make_row(verdict="unknown", setup=Setup(0, 5, "y"), timeout=30)])
    assert not found.passed
    assert found.notes == [
        "The time limit in seconds has changed: 60 → 30.",
        "The budget has changed: 100 → 5.",
        "Settings have changed: a.",
    ]


@pytest.mark.parametrize(("lost", "passed"), [(3, True), (4, False)])
def test_retraining_may_cost_two_points(lost, passed):
    old, new = "c" * 70 + "s" * 30, "s" * lost + "c" * (71 - lost) + "u" * 29
    found = compared(inputs("old", old), inputs("new", new))
    assert found.passed is passed
    assert "network has changed" in found.notes[0]
    assert [one.row.index for one in found.findings if one.status == "listed"] == [*range(lost)]
    assert found.gates[1].p_value == pytest.approx({3: 10 / 16, 4: 12 / 32}[lost])


def test_misclassifying_hard_inputs_fails_though_the_rate_rises():
    found = compared(inputs("old", "ccuu"), inputs("new", "ccmm"))
    assert gates(found) == {"clean accuracy": "failed", "certified accuracy": "passed"}


def test_retraining_excuses_no_error_and_no_other_network():
    old, new = inputs("old", "cu"), inputs("new", "cu")
    assert not compared(old, [new[0], replace(new[1], verdict=Verdict.ERROR)]).passed
    lost = replace(old[0], verdict=Verdict.UNKNOWN)
    assert not compared(old, [lost, new[1]], tolerance=100).passed


def test_close_timeouts_make_a_gate_inconclusive():
    old, new = inputs("old", "cc", seconds=9, timeout=10), inputs("new", "ct", timeout=10)
    found = gates(compared(old, new, min_certified=90))
    assert found["certified accuracy"] == found["floor on certified accuracy"] == "inconclusive"


def test_floors_count_every_input_and_any_verifier():
    rows = inputs("n", "ccum") + inputs("n", "uuum", verifier="attack")
    assert compared(rows, rows, min_certified=50, min_accuracy=75).passed
    assert not compared(rows, rows, min_certified=51).passed
    assert not compared(rows, rows, min_accuracy=76).passed
    with pytest.raises(InputError, match="no benchmark"):
        compared([radius(1)], [radius(1)], min_certified=50)


def test_a_run_cut_short_does_not_pass_a_floor_on_its_first_inputs():
    rows = inputs("n", "cc")
    partial = Results(rows, {("toy", index, "a"): "" for index in (2, 3, 4)})
    comparison = compare_results(Results(rows), partial, Policy(min_certified=50))
    assert [(gate.after, gate.status) for gate in comparison.gates] == [(2 / 5, "failed")]


@pytest.mark.parametrize(("second", "status"), [(1.47, "passed"), (1.45, "failed")])
def test_a_retrained_network_is_held_to_its_mean_radius(second, status):
    new = [radius(bound, 9, i, network_digest="new") for i, bound in enumerate([0.5, second])]
    assert gates(compared([radius(1, 2, 0), radius(1, 2, 1)], new))["mean radius"] == status


@pytest.mark.parametrize(("lost", "gained"), [(1, 0), (0, 9), (12, 5), (4, 4), (5100, 4900)])
def test_the_paired_test_is_scipys(lost, gained):
    assert sign_test(lost, gained) == pytest.approx(binomtest(lost, lost + gained).pvalue)


@pytest.mark.parametrize(
    "policy",
    [{"tolerance": float("nan")}, {"tolerance": -1}, {"min_certified": 0.8}, {"slowdown": 1}],
)
def test_a_policy_that_gates_nothing_is_refused(policy):
    with pytest.raises(InputError):
        Policy(**policy)
