import csv
import io
import json

import numpy as np
import pytest

from certbench.problem.row import Witness
from certbench.reporting.export import export_csv, export_jsonl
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
