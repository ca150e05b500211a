import io
import json
from dataclasses import replace

import pytest

from certbench.errors import InputError
from certbench.problem.row import Replay, Setup
from certbench.regression import compare_results
from certbench.reporting.exports.baseline import update_baseline
from certbench.reporting.exports.reading import read_export
from certbench.reporting.exports.writing import export_jsonl
from certbench.store.reading import Results
from tests.harness.toy import make_row

BOUNDS = {"radius_norm": "l2", "radius_lower": 0.1234599, "radius_upper": 0.1234601}
ROWS = [
    make_row(0, seconds=0.25, timeout=60, statistics={"boxes": 3}, setup=Setup(1, 50, "x")),
    make_row(1, verdict="sat", reason="é\u2028", replay=Replay(True, excess=0.0)),
    make_row(2, verdict="bounded", labelled=True, classified=True, **BOUNDS),
]


def exported(results):
    text = io.StringIO()
    export_jsonl(results, text)
    return text.getvalue()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "baseline.jsonl"


def test_an_export_reads_back_however_it_was_saved(path):
    lines = exported(Results(ROWS, {ROWS[0].key: "mark"})).splitlines()
    path.write_bytes("\r\n".join([*lines[::-1], "", lines[0]]).encode("utf-8-sig"))
    assert read_export(path).rows == ROWS
    assert list(read_export(path).pending) == [ROWS[0].key]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"format": 2}, "newer certbench"),
        ({"verdict": "maybe"}, "verdict: "),
        ({"index": None}, "index: "),
        ({"radius_lower": float("nan")}, "radius_lower: it must be finite"),
        ({"verdict": "sat"}, "line 1 has another result"),
        ("<<<<<<< HEAD", "merge conflict"),
        ('{"format": 1, "bench', "not a whole row"),
        ("[1]", "not a whole row"),
    ],
)
def test_a_bad_line_is_named(path, line, message):
    good = exported(Results(ROWS[:1]))
    path.write_text(good + (line if isinstance(line, str) else json.dumps(json.loads(good) | line)))
    with pytest.raises(InputError, match=f"baseline.jsonl, line 2: .*{message}"):
        read_export(path)


def test_a_baseline_passes_its_own_run_and_its_radii_stay_bounds(path):
    update_baseline(path, Results(ROWS))
    stored = read_export(path)
    assert (stored.rows[2].radius_lower, stored.rows[2].radius_upper) == (0.12345, 0.12347)
    assert {one.status for one in compare_results(stored, Results(ROWS)).findings} == {"passed"}


def test_only_a_real_change_alters_the_file(path):
    update_baseline(path, Results(ROWS))
    before = path.read_text()
    noisy = replace(ROWS[0], seconds=0.9, host="other", peak_memory=1, statistics={"boxes": 4})
    update_baseline(path, Results([noisy, *ROWS[1:]]))
    assert path.read_text() == before
    update_baseline(path, Results([replace(noisy, seconds=30)]))
    assert read_export(path).rows[0].seconds == 30


@pytest.mark.parametrize(
    "results",
    [Results(), Results(ROWS, {("toy", 3, "a"): ""}), Results([make_row(contradicted_by="b")])],
)
def test_an_unfit_run_is_no_baseline(path, results):
    with pytest.raises(InputError, match="the run"):
        update_baseline(path, results)
    assert not path.exists()


def test_another_file_is_not_overwritten(path):
    path.write_text("notes")
    with pytest.raises(InputError, match="delete it"):
        update_baseline(path, Results(ROWS))
    assert path.read_text() == "notes"
