"""What must not get a build past the gate."""

import io
from dataclasses import replace

import pytest

from certbench.errors import InputError
from certbench.problem.row import Replay, Setup
from certbench.problem.verdict import Verdict
from certbench.regression import Policy, compare_results
from certbench.reporting.exports.baseline import update_baseline
from certbench.reporting.exports.reading import read_export
from certbench.reporting.tables.comparison import WRITERS, summary
from certbench.store.reading import Results
from tests.harness.regression.test_regression import compared, gates, inputs, outcome, radius
from tests.harness.toy import make_row

HELD = [make_row(index) for index in range(1, 50)]


def headline(old, new, **policy):
    return summary(compared(old, new, **policy)).partition(".")[0]


def retrained(rows):
    return [replace(row, network_digest="retrained") for row in rows]


def committed(rows, folder):
    update_baseline(folder / "baseline.jsonl", Results(rows))
    return read_export(folder / "baseline.jsonl").rows


@pytest.mark.parametrize("verdict", ["error", "unsupported", "timeout", "unknown", "misclassified"])
@pytest.mark.parametrize("others", [[], [make_row(benchmark="sound")]])
def test_a_benchmark_with_nothing_to_lose_is_no_baseline(tmp_path, verdict, others):
    rows = [make_row(verdict=verdict, reason="no Gelu"), *others]
    with pytest.raises(InputError, match=f"toy has no certificate .*1 {verdict}: no Gelu"):
        committed(rows, tmp_path)
    assert not list(tmp_path.iterdir())
    assert headline(rows, rows) == "Failed"
    assert headline(rows, [make_row(), *others]) == "Inconclusive"


def test_a_verifier_may_decline_a_benchmark_but_must_work_somewhere(tmp_path):
    rows = [make_row(), make_row(benchmark="other"), make_row(0, "b", "unknown", "other")]
    declined, broken = (make_row(0, "b", verdict) for verdict in ("unsupported", "error"))
    assert headline(committed([*rows, declined], tmp_path), [*rows, declined]) == "Passed"
    for unfit in ([*rows, broken], [rows[0], declined]):
        with pytest.raises(InputError, match="every job of b on toy failed"):
            committed(unfit, tmp_path)
        assert headline(unfit, unfit, strict=True) == "Failed"


@pytest.mark.parametrize(
    ("old", "new", "failures"),
    [
        ("unsat", "sat", ["violated property"]),
        ("unknown", "sat", ["violated property"]),
        ("unsat", "unknown", ["lost certificate"]),
        ("unsat", "timeout", ["lost certificate"]),
        ("sat", "sat", []),
        ("sat", "unknown", []),
        ("sat", "unsat", []),
    ],
)
def test_each_stated_property_must_survive_retraining(old, new, failures):
    found = compared([make_row(verdict=old), *HELD], retrained([make_row(verdict=new), *HELD]))
    assert [failure.change for failure in found.failures] == failures


def test_properties_may_be_pooled():
    old, new = [make_row(), *HELD], retrained([make_row(verdict="sat"), *HELD])
    assert compared(old, new, pool_properties=True).passed
    assert not compared(old, new, pool_properties=True, tolerance=1).passed


def test_a_property_is_judged_by_all_verifiers_together():
    old = [make_row(), make_row(0, "b"), *HELD]
    assert compared(old, retrained([make_row(verdict="unknown"), *old[1:]])).passed
    old = [make_row(verdict="unknown"), make_row(0, "b", "sat"), *HELD]
    assert compared(old, retrained([make_row(verdict="sat"), *old[1:]])).passed


def test_a_new_property_that_is_violated_is_named():
    assert "instance 0" in compared(HELD, [make_row(verdict="sat"), *HELD]).notes[0]


def effort(cpu, work=None, seconds=2.0):
    statistics = {} if work is None else {"work": work}
    return {"seconds": seconds, "timeout": 2, "cpu_seconds": cpu, "statistics": statistics}


@pytest.mark.parametrize("digest", ["toy", "retrained"])
@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (radius(1.5, 3, **effort(0.7, 300)), "Inconclusive"),  # crowded out
        (radius(2.1, 3, **effort(1.9, 900)), "Inconclusive"),  # a slower processor
        (replace(radius(None, **effort(0.4)), verdict=Verdict.TIMEOUT), "Inconclusive"),
        (radius(1.5, 1.6, **effort(0.7, 300)), "Failed"),  # a witness inside the old radius
        (radius(0.29, 3, **effort(1.9)), "Failed"),
        (radius(2.1, 3, **effort(1.9, 1000)), "Failed"),
        (radius(1.5, 3, **effort(0.7, 1500)), "Failed"),
        (radius(1.5, 3, **effort(0.7, 300), setup=Setup(0, 300, "x")), "Failed"),
        (radius(1.5, 3, **effort(0.02)), "Failed"),  # it slept after its first bound
        (replace(radius(None, **effort(0.02)), verdict=Verdict.TIMEOUT), "Failed"),
        (replace(radius(None, **effort(1.9)), verdict=Verdict.TIMEOUT), "Failed"),  # it spun
    ],
)
def test_only_load_excuses_a_smaller_radius(tmp_path, digest, new, expected):
    old = committed([radius(2.2, 3, **effort(1.9, 1000))], tmp_path)
    assert headline(old, [replace(new, network_digest=digest)]) == expected


@pytest.mark.parametrize(
    ("cpu", "expected"), [(0.01, "Failed"), (0.8, "Inconclusive"), (1.95, "Failed")]
)
@pytest.mark.parametrize("recorded", [1.2, None])
def test_only_load_excuses_a_timeout(cpu, expected, recorded):
    old = make_row(**effort(recorded, seconds=1.2))
    assert headline([old], [make_row(verdict="timeout", **effort(cpu))]) == expected


def test_any_verifiers_witness_ends_the_excuse():
    old = inputs("old", "cc", **effort(1.5, seconds=1.5))
    new = inputs("new", "ct", **effort(0.8))
    assert headline(old, new) == "Inconclusive"
    found = gates(compared(old, new + inputs("new", "us", verifier="attack"), min_certified=90))
    assert found["certified accuracy"] == found["floor on certified accuracy"] == "failed"
    assert headline(old, inputs("new", "cs", **effort(0.8))) == "Failed"


@pytest.mark.parametrize("form", ["table", "markdown"])
def test_an_inconclusive_gate_is_not_called_passed(form):
    old, new = inputs("old", "c", **effort(1.5)), inputs("new", "t", **effort(0.8))
    WRITERS[form](compared(old, new), text := io.StringIO())
    assert "Inconclusive. 1 of 2 gates inconclusive." in text.getvalue()
    assert "Passed" not in text.getvalue()


def imported(index, path, verdict="unsat"):
    files = {"networks": {"": "onnx/n.onnx"}, "property_file": path}
    row = make_row(index, "a", verdict, network_digest="", question_digest="", **files)
    return replace(row, instance=f"n.onnx, {path.rpartition('/')[2]}", imported=True)


def test_imported_rows_are_matched_by_their_files():
    old = [imported(0, "a/p.vnnlib"), imported(1, "b/p.vnnlib", "sat")]
    new = [imported(0, "./all/b/p.vnnlib.gz", "sat"), imported(1, "./all/a/p.vnnlib")]
    assert {one.status for one in compared(old, new).findings} == {"passed"}
    for other in ("a/q.vnnlib", "c/p.vnnlib"):
        [failure] = compared(old, [imported(0, other), old[1]]).failures
        assert failure.change == "missing"


def test_order_separates_equal_names():
    old = [imported(0, "p.vnnlib"), imported(1, "p.vnnlib", "timeout")]
    new = [imported(0, "q.vnnlib"), *(replace(row, index=row.index + 1) for row in old)]
    assert compared(old, new).passed


def test_an_outdated_result_is_missing_and_counts_against_a_floor():
    old = inputs("n", "cccc")
    current = Results(retrained(old[:1]), outdated=old[1:])
    found = compare_results(Results(old), current)
    assert [(one.change, "outdated" in one.detail) for one in found.failures] == [
        ("missing", True)
    ] * 3
    [floor] = compare_results(Results(old[:1]), current, Policy(min_certified=50)).failures
    assert floor.after == 1 / 4
    assert len(compare_results(Results(old), Results(outdated=old)).failures) == 4


def test_a_changed_question_is_spelt_out(tmp_path):
    asked = {"ball_norm": "linf", "epsilon": 0.1, "clip": True, "label": 0}
    same, old = inputs("n", "cc", networks={"": "net.onnx"}, **asked)
    new = [same, replace(old, epsilon=0.01, mean=(0.5,), std=(1.0,), question_digest="easier")]
    stored = committed([same, old], tmp_path)
    assert stored[0].networks == {"": "net.onnx"}
    [failure] = compared(stored, new).failures
    assert failure.detail.startswith("ball.epsilon 0.1 → 0.01; normalize.mean none → [0.5]")
    [failure] = compared(inputs("n", "cc"), new).failures
    assert failure.detail == "its input or region is not the baseline's"


def test_a_witness_of_rounding_alone_costs_the_certificate_and_blames_nobody(tmp_path):
    rounded = Replay(True, rounding_only=True)
    witnessed = make_row(verdict="sat", replay=rounded)
    assert outcome(make_row(), witnessed) == "failed: lost certificate"
    assert outcome(radius(1, 2), radius(0.5, 0.9, replay=rounded)) == "failed: smaller radius"
    [finding] = compared(committed([witnessed], tmp_path), [make_row()]).findings
    assert (finding.change, finding.row.certified) == ("lost counterexample", False)
    assert "float32 rounding" in finding.detail
    [finding] = compared([radius(0.5, 0.9, replay=rounded)], [radius(1, 2)]).findings
    assert (finding.row.wrong, finding.row.proved_radius) == (False, 0)
