import csv
import io
import json

import numpy as np
import pytest

from certbench.problem.row import Replay, Witness
from certbench.reporting.exports.reading import read_export
from certbench.reporting.exports.writing import export_csv, export_jsonl
from certbench.store.reading import Results
from tests.harness.toy import make_row


def read_back(rows):
    text = io.StringIO()
    export_csv(rows, text)
    return list(csv.DictReader(io.StringIO(text.getvalue())))


def test_statistics_become_columns_and_cannot_displace_a_field():
    first, second = read_back(
        [make_row(statistics={"verdict": -1.5}), make_row(statistics={"n": 2})]
    )
    assert (first["verdict"], first["statistics.verdict"]) == ("unsat", "-1.5")
    assert (first["statistics.n"], second["statistics.n"]) == ("", "2")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_no_cell_is_a_formula(text):
    [record] = read_back([make_row(0, text, reason=text, statistics={"note": text})])
    assert {record[name][0] for name in ("verifier", "reason", "statistics.note")} <= {"'", "\\"}


def test_jsonl_is_strict_json_with_a_version():
    row, text = make_row(contradicted_by="b"), io.StringIO()
    export_jsonl(Results([row]), text, {row.key: Witness(np.array([0.1, np.nan]), np.empty(0))})
    expected = {"format": 1, "wrong": True, "radius_lower": None, "witness_inputs": [0.1, None]}
    assert expected.items() <= json.loads(text.getvalue()).items()


@pytest.mark.parametrize("networks", [{"": "a.onnx"}, {"": "[(1).onnx"}, {"f": "a", "g": "b, c"}])
def test_the_whole_question_is_exported_and_read_back(tmp_path, networks):
    asked = {"ball_norm": "linf", "epsilon": 2 / 255, "clip": True, "label": 0, "labelled": True}
    row = make_row(**asked, mean=(0.5, 0.25), std=(2.0, 4.0), networks=networks)
    replay = Replay(True, rounding_only=True, probed=True)
    other = make_row(1, property_file="p.vnnlib", rounding_conflict="b", replay=replay)
    with (path := tmp_path / "rows.jsonl").open("w") as file:
        export_jsonl(Results([row, other]), file)
    assert read_export(path).rows == [row, other]
    ball, conflict = read_back([row, other])
    assert (ball["ball_norm"], float(ball["epsilon"])) == ("linf", 2 / 255)
    assert json.loads(ball["mean"]) == [0.5, 0.25]
    assert ball["question"].startswith("linf ball of ε = 2/255 around the input, clipped to [0, 1]")
    assert "outscores every other class" in ball["unsat_means"]
    assert (ball["certified"], conflict["certified"], conflict["wrong"]) == ("true", *["false"] * 2)


def test_outdated_rows_are_listed_and_read_back_as_uncounted(tmp_path):
    with (path := tmp_path / "rows.jsonl").open("w") as file:
        export_jsonl(Results([make_row(0)], outdated=[make_row(1)]), file)
    current, old = map(json.loads, path.read_text().splitlines())
    assert (current.get("outdated"), old["outdated"], old["certified"]) == (None, True, False)
    again = read_export(path)
    assert (again.rows, again.outdated, again.pending) == ([make_row(0)], [make_row(1)], {})
