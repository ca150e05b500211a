"""A run that an earlier certbench stored, against the files that the same version made of it."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from certbench.regression import compare_results
from certbench.reporting.exports.reading import read_export
from certbench.reporting.exports.writing import export_csv, export_jsonl
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.terminal import write_table
from certbench.reporting.tables.writers import write_standings_csv
from certbench.store.reading import read_questions, read_run, read_unproved, read_witnesses
from certbench.store.writing import open_run
from tests.harness.toy import make_row

KEPT = Path(__file__).with_name("format1")


@pytest.fixture
def run(tmp_path):
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database:
        database.executescript((KEPT / "run.sql").read_text(encoding="utf-8"))
    return tmp_path


def test_it_opens_whole(run):
    results = read_run(run)
    assert (len(results.rows), len(results.invocations), len(read_witnesses(run))) == (10, 1, 4)
    wrong = [row for row in results.rows if row.wrong]
    assert [row.place for row in wrong] == [
        ("iris", 5),
        ("iris", 6),
        ("radius", 0),
        ("rotation", 0),
    ]
    assert all(row.verifier == "liar" and results.refutation(row) for row in wrong)
    questions = {type(one).__name__: one for one in read_questions(run).values()}
    assert questions["Geometric"].ranges == [(-90, 90)]
    assert questions["Geometric"].sample.values.shape == (1, 28, 28)
    assert np.array_equal(questions["Radius"].sample.values, [6.1, 2.8, 4.0, 1.3])


@pytest.mark.parametrize("name", ["export.jsonl", "export.csv", "leaderboard.csv"])
def test_it_exports_as_it_did(run, name):
    """Fields may be added, but none may change or go."""
    results, out = read_run(run), io.StringIO()
    if name == "export.jsonl":
        export_jsonl(results, out, read_witnesses(run), read_unproved(run))
    elif name == "export.csv":
        export_csv(results.rows, out)
    else:
        write_standings_csv(build_leaderboard(results), out)
    parse = csv.DictReader if name.endswith(".csv") else lambda lines: map(json.loads, lines)
    texts = (KEPT / name).read_text(encoding="utf-8"), out.getvalue()
    for then, now in zip(*(parse(text.splitlines()) for text in texts), strict=True):
        assert {field: now[field] for field in then} == then


def test_its_export_still_serves_as_a_baseline(run):
    comparison = compare_results(read_export(KEPT / "export.jsonl"), read_run(run))
    changes = [finding.change for finding in comparison.findings]
    assert sorted(changes) == ["no change"] * 6 + ["wrong answer"] * 4


def test_it_takes_new_rows_and_keeps_the_old(run):
    before = read_run(run).rows
    with open_run(run) as writer:
        writer.add(make_row())
    assert read_run(run).rows == [*before, make_row()]


def test_its_columns_keep_their_places(run):
    write_standings_csv(build_leaderboard(read_run(run)), out := io.StringIO())
    assert out.getvalue().startswith((KEPT / "leaderboard.csv").read_text().partition("\n")[0])
    export_csv(read_run(run).rows, out := io.StringIO())
    assert out.getvalue().startswith((KEPT / "export.csv").read_text().partition(",statistics")[0])


def test_it_states_as_much_of_its_questions_as_it_holds(run):
    write_table(build_leaderboard(read_run(run)), out := io.StringIO())
    text = " ".join(out.getvalue().split())
    assert "ball: dense.onnx; a region around the input, whose norm and ε were not recorded" in text
    assert "rotation: dense_plain.onnx; R(90) with bilinear interpolation" in text
