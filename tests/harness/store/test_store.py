import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.vnncomp.rules import read_rules
from certbench.judging.scoring import score
from certbench.problem.row import Replay, Witness
from certbench.problem.verdict import Verdict
from certbench.store.merging import read_runs
from certbench.store.reading import read_run, read_witnesses
from certbench.store.writing import log_name, open_run
from tests.harness.toy import make_row

WITNESS = Witness(np.array([0.1, 1e-300]), np.array([2.0]))


def store(folder, *rows):
    with open_run(folder) as writer:
        writer.begin({}, {}, [])
        for row in rows:
            writer.add(row, WITNESS if row.replay else None)
    return folder


def test_rows_and_witnesses_come_back_sorted_and_unchanged(tmp_path):
    statistics = {"flag": True, "count": 2**70, "gap": 1.0, "word": "3"}
    full = make_row(10, "é'; --", "sat", claim=Verdict.SAT, statistics=statistics, seconds=0.1)
    full = replace(full, replay=Replay(True, "", 0.0, 0.0))
    folder = store(tmp_path / "a ?#% b", full, make_row(9))
    rows = read_run(folder).rows
    assert rows == [make_row(9, invocation=1), replace(full, invocation=1)]
    assert list(map(type, rows[1].statistics.values())) == [bool, int, float, str]
    [(key, witness)] = read_witnesses(folder).items()
    assert (key, list(witness.inputs), list(witness.outputs)) == (full.key, [0.1, 1e-300], [2.0])


def test_a_reason_need_not_be_utf8(tmp_path):
    assert read_run(store(tmp_path, make_row(reason="\udcff"))).rows[0].reason == "\\udcff"


def test_only_a_valid_witness_for_the_same_contents_makes_unsat_wrong(tmp_path):
    store(
        tmp_path,
        *(make_row(index) for index in range(4)),
        make_row(0, "b", "sat", replay=Replay(True)),
        make_row(1, "b", "timeout", replay=Replay(True)),
        make_row(2, "b", "rejected", replay=Replay(False)),
        make_row(3, "b", "sat", replay=Replay(True), network_digest="retrained"),
    )
    wrong = [(*row.key, row.contradicted_by) for row in read_run(tmp_path).rows if row.wrong]
    assert wrong == [("toy", 0, "a", "b"), ("toy", 1, "a", "b")]


def test_a_rerun_that_loses_the_witness_does_not_clear_a_wrong_answer(tmp_path):
    store(tmp_path, make_row(), make_row(0, "b", "sat", replay=Replay(True)))
    store(tmp_path, make_row(0, "b", "unknown"))
    first, second = read_run(tmp_path).rows
    assert first.wrong
    assert (second.verdict, second.invocation) == ("unknown", 2)
    assert read_witnesses(tmp_path) == {}


def test_several_runs_add_up_and_refute_one_another(tmp_path):
    old = store(tmp_path / "old", make_row(0), make_row(0, "b", "unknown"))
    new = store(tmp_path / "new", make_row(0, "b", "sat", replay=Replay(True)), make_row(1))
    rows = read_runs([old, new, new / ".." / "new"]).rows
    assert [(row.index, row.verifier, row.contradicted_by) for row in rows] == [
        (0, "a", "b (new)"),
        (0, "b (new)", ""),
        (0, "b (old)", ""),
        (1, "a", ""),
    ]


def test_jobs_are_pending_until_stored_or_reused(tmp_path):
    keys = [make_row(index).key for index in range(3)]
    with open_run(tmp_path) as writer:
        writer.begin({"command": ["one"]}, dict.fromkeys(keys, "mark"), [])
        writer.add(make_row(0))
        assert read_run(tmp_path).pending == dict.fromkeys(keys[1:], "mark")
        writer.begin({"command": ["two"]}, {}, keys[1:2])
    results = read_run(tmp_path)
    assert list(results.pending) == keys[2:]
    assert results.invocations == [{"command": ["one"]}, {"command": ["two"]}]


def test_a_busy_folder_is_refused(tmp_path):
    with open_run(tmp_path), pytest.raises(InputError, match="another run"):
        store(tmp_path)


def test_a_writer_killed_inside_a_transaction_loses_nothing(tmp_path):
    store(tmp_path, *map(make_row, range(3)))
    # A cache of one page forces the unfinished changes into the database file.
    script = (
        "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); "
        "c.execute('PRAGMA cache_size = 1'); "
        "c.execute('UPDATE results SET record = zeroblob(100000)'); os.kill(os.getpid(), 9)"
    )
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "results.sqlite"])
    assert killed.returncode == -signal.SIGKILL
    assert (tmp_path / "results.sqlite-journal").stat().st_size > 0
    assert [row.index for row in read_run(tmp_path).rows] == [0, 1, 2]


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 2", "newer certbench"), ("PRAGMA application_id = 0", "not written")],
)
@pytest.mark.parametrize("use", [read_run, store])
def test_other_formats_are_refused_and_left_alone(tmp_path, statement, message, use):
    path = store(tmp_path, make_row()) / "results.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(statement)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message):
        use(tmp_path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["results.sqlite", "logs"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("my notes " * 50)
    with pytest.raises(InputError, match=name):
        store(tmp_path)
    assert (tmp_path / name).read_text() == "my notes " * 50


def test_reading_a_folder_that_is_no_run_creates_nothing(tmp_path):
    with pytest.raises(InputError, match="not a run's folder"):
        read_run(tmp_path)
    assert not list(tmp_path.iterdir())


def test_logs_stay_in_the_folder_and_apart():
    names = ["..", "../x", "a/b", "a_b", "A_b", "", "x" * 999]
    logs = [log_name((name, 0, name)).lower() for name in names]
    assert len(set(logs)) == len(names)
    assert all(log.count("/") == 3 and "/." not in log and len(log) < 255 for log in logs)


def test_a_witness_through_rounding_takes_the_certificate_and_blames_nobody(tmp_path):
    rounded = Replay(True, rounding_only=True)
    store(
        tmp_path,
        *(make_row(0), make_row(0, "b", "sat", replay=rounded)),
        *(make_row(1), make_row(1, "b", "sat", replay=rounded)),
        make_row(1, "c", "sat", replay=Replay(True)),
        make_row(2, "a", "unknown", claim=Verdict.UNSAT, replay=replace(rounded, probed=True)),
        make_row(3, "a", "bounded", radius_lower=0.5),
        make_row(3, "b", "bounded", replay=replace(rounded, distance=0.4)),
        make_row(4, "a", "bounded", radius_lower=0.5),
        make_row(4, "b", "bounded", replay=replace(rounded, distance=0.3)),
        make_row(4, "c", "bounded", replay=Replay(True, distance=0.4)),
    )
    results = read_run(tmp_path)
    rows = [row for row in results.rows if row.verifier == "a"]
    assert [(row.rounding_conflict, row.contradicted_by, row.wrong) for row in rows] == [
        ("b", "", False),
        ("", "c", True),
        ("onnxruntime", "", False),
        ("b", "", False),
        ("", "c", True),
    ]
    assert not any(row.certified or row.proved_radius for row in rows)
    assert all(map(results.refutation, rows))


def test_a_years_rules_score_a_conflict_through_rounding_their_way(tmp_path):
    measured = {"claimed_excess": 0.0, "output_error": 0.0, "output_scale": 1.0}
    rounded = Replay(True, "", 0.0, 0.0, rounding_only=True, cast_excess=0.0, **measured)
    probed = replace(rounded, probed=True)
    store(
        tmp_path,
        *(make_row(0), make_row(0, "b", "sat", replay=rounded)),
        make_row(1, "a", "unknown", claim=Verdict.UNSAT, replay=probed),
    )
    scoring = score(read_run(tmp_path).rows, [], read_rules("vnncomp2026"))
    assert [row.key for row in scoring.penalised] == [("toy", 0, "a")]
    assert {row.key for row in scoring.correct} == {("toy", 0, "b"), ("toy", 1, "a")}
