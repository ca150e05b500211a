"""What every format of a leaderboard says beside its figures."""

import csv
import io
import json
from dataclasses import replace

import pytest

from certbench.api import results as api
from certbench.formats.vnncomp.rules import read_rules
from certbench.judging.conflicts import Nearest
from certbench.problem.row import Replay, Ruling
from certbench.problem.verdict import Verdict
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.reporting.tables.writers import WRITERS
from certbench.store.reading import Results
from tests.harness.toy import make_row

every_format = pytest.mark.parametrize("form", WRITERS)
with_and_without_rules = pytest.mark.parametrize("rules", [None, "vnncomp2026"])


def written(form, results, rules=None):
    board = build_scoreboard(results, read_rules(rules)) if rules else build_leaderboard(results)
    WRITERS[form](board, text := io.StringIO())
    return text.getvalue()


def words(*arguments):
    return " ".join(written(*arguments).split())


def first_record(form, *arguments):
    text = written(form, *arguments)
    return (
        json.loads(text)["standings"][0]
        if form == "json"
        else next(csv.DictReader(io.StringIO(text)))
    )


@every_format
@with_and_without_rules
def test_the_question_the_network_and_the_meaning_of_unsat(form, rules):
    ball = {"labelled": True, "ball_norm": "l2", "epsilon": 0.123456789, "clip": False}
    rows = [
        make_row(**ball, mean=(0.1307,), std=(0.3081,), networks={"": "digits.onnx"}),
        make_row(benchmark="files", networks={"": "plane.onnx"}, property_file="turn.vnnlib"),
    ]
    text = words(form, Results(rows), rules)
    for part in (
        *("digits.onnx", "l2 ball", "0.123456789", "not clipped", "0.1307", "0.3081"),
        *("outscores every other class", "plane.onnx", "turn.vnnlib", "no input gives"),
    ):
        assert part in text


def test_a_benchmark_with_two_radii_of_ball_states_both():
    rows = [make_row(at, labelled=True, ball_norm="linf", epsilon=at / 255) for at in (1, 2)]
    record = first_record("json", Results(rows))
    assert (record["ball_norm"], record["epsilon"]) == ("linf", None)
    assert "1/255" in record["question"]
    assert "2/255" in record["question"]


def test_a_sliver_of_a_range_is_not_a_tenth_of_a_percent():
    row = make_row(verdict="timeout", statistics={"proved_share": 1e-16})
    assert "<0.1%" in written("table", Results([row])).split()


@every_format
@with_and_without_rules
def test_outdated_rows_are_mentioned_and_not_counted(form, rules):
    results = Results([make_row(0)], outdated=[make_row(1), make_row(2)])
    if form in ("csv", "json"):
        record = first_record(form, results, rules)
        assert (int(record["outdated"]), int(record["instances"])) == (2, 1)
    else:
        assert "not counted: 2 outdated rows" in words(form, results, rules)


def test_load_leaves_outdated_rows_out_and_says_so(monkeypatch):
    monkeypatch.setattr(api, "read_runs", lambda _: Results([make_row(0)], outdated=[make_row(1)]))
    with pytest.warns(UserWarning, match="1 outdated row"):
        assert [row["index"] for row in api.load("run")] == [0]


def test_a_rounding_conflict_is_neither_certified_nor_wrong():
    probe = Replay(True, rounding_only=True, probed=True)
    rows = [
        make_row(0),
        make_row(1, rounding_conflict="b"),
        make_row(2, "a", "unknown", claim=Verdict.UNSAT, replay=probe),
    ]
    rows[2] = replace(rows[2], rounding_conflict="onnxruntime")
    results = Results([replace(row, labelled=True, classified=True) for row in rows])
    record = first_record("json", results)
    counts = ("instances", "certified", "unknown", "wrong", "rounding_conflicts")
    assert [record[name] for name in counts] == [3, 1, 2, 0, 2]
    assert record["certified_accuracy"] == 1 / 3
    for form in ("table", "markdown", "latex"):
        text = words(form, results)
        assert "2 (2 rounding)" in text
        assert "toy 1 (instance 1) is not certified, and a is not at fault" in text
        assert "WRONG" not in text


def test_a_radius_that_rounding_breaks_is_unknown():
    row = make_row(0, "a", "bounded", radius_norm="l2", radius_lower=2.0, rounding_conflict="b")
    record = first_record("json", Results([row], nearest={row.contents: Nearest(1, "b")}))
    counts = ("bounded", "unknown", "wrong", "errors", "mean_lower")
    assert [record[name] for name in counts] == [0, 1, 0, 0, 0]


@every_format
def test_scores_from_unchecked_witnesses_carry_a_warning(form):
    row = make_row(0, "a", "sat", imported=True)
    assert "WARNING: these scores" in words(form, Results([row]), "vnncomp2026")
    ruled = replace(row, ruling=Ruling(False, {"strict": True}))
    assert "WARNING" not in words(form, Results([ruled]), "vnncomp2026")


def test_under_rules_only_a_penalised_answer_is_called_wrong():
    rows = [make_row(0, name, contradicted_by="gone") for name in ("a", "rover")]
    text = words("table", Results(rows), "vnncomp2025-zero-tol")
    assert "WRONG: a certified" in text
    assert "WRONG: rover" not in text
    assert "WRONG" not in words("table", Results(rows), "vnncomp2021")  # it goes by agreement
