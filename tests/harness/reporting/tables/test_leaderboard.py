import csv
import io
import json

import numpy as np
import pytest

from certbench.judging.conflicts import Nearest
from certbench.problem.row import Replay, Witness
from certbench.problem.verdict import Verdict
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.writers import WRITERS
from certbench.store.merging import read_runs
from certbench.store.reading import Results
from certbench.store.writing import open_run
from tests.harness.toy import make_row


def written(form, rows, **fields):
    text = io.StringIO()
    WRITERS[form](build_leaderboard(Results(rows, **fields)), text)
    return text.getvalue()


def images(*verdicts):
    return [
        make_row(
            index, "a", verdict, "images", labelled=True, classified=verdict != "misclassified"
        )
        for index, verdict in enumerate(verdicts)
    ]


def test_denominators():
    rows = images("unsat", "unsat", "sat", "timeout", "unsupported", "misclassified")
    rows += [make_row(6, "a", "error", "images"), make_row(0), make_row(1, contradicted_by="b")]
    board = build_leaderboard(Results(rows))
    labelled, toy, overall = (one["a"] for one in (*board.benchmarks.values(), board.overall))
    assert (labelled.rates["certification_rate"].share, labelled.errors) == (2 / 6, 2)
    assert labelled.rates["accuracy"].share == 5 / 7
    assert labelled.rates["certified_accuracy"].share == 2 / 7
    assert (toy.certified, toy.wrong, toy.rates["accuracy"].share) == (1, 1, None)
    assert overall.rates["certification_rate"].share == 3 / 8
    assert overall.rates["certified_accuracy"].share == 2 / 7


def test_a_wrong_verifier_ranks_last_and_is_named():
    rows = [make_row(0, contradicted_by="b"), make_row(1), make_row(0, "c", "unknown")]
    board = build_leaderboard(Results(rows))
    assert list(board.overall) == ["c", "a"]
    assert board.notes[0].startswith("WRONG: a certified toy 0")


def test_a_wrong_note_is_short_but_shows_that_the_bound_is_too_large():
    row = make_row(0, "a", "bounded", radius_norm="l2", radius_lower=0.1234567, contradicted_by="b")
    results = Results(
        [row],
        refutations={row.contents: Witness(np.full(784, 1 / 3), np.array([-2 / 3, 1e-9]))},
        nearest={row.contents: Nearest(0.1234512, "b")},
    )
    assert build_leaderboard(results).notes[0] == (
        "WRONG: a certified a radius of 0.12346 on toy 0 (instance 0), but a witness from b "
        "replays at distance 0.12345: inputs [0.333, 0.333, 0.333, 0.333, … (784 in all)] give "
        "outputs [-0.667, 1e-09]."
    )


@pytest.mark.parametrize(
    ("other", "note"),
    [
        (make_row(1, "b"), "different sets of instances"),
        (make_row(0, "b", network_digest="new"), "other versions"),
        (make_row(0, "b", timeout=1.0), "different time limits"),
        (make_row(0, "b", benchmark="other"), "Not every verifier"),
    ],
)
def test_unequal_conditions_are_pointed_out(other, note):
    [only] = build_leaderboard(Results([make_row(), other])).notes
    assert note in only


def test_every_format_says_that_a_run_is_partial():
    pending = {("toy", 1, "a"): ""}
    assert "Partial run: 1 job" in written("table", [make_row()], pending=pending)
    assert "Partial run: 1 job" in written("markdown", [make_row()], pending=pending)
    assert "Partial run: 1 job" in written("latex", [make_row()], pending=pending)
    assert "\n1,true,toy,a," in written("csv", [make_row()], pending=pending)
    assert json.loads(written("json", [make_row()], pending=pending))["partial"]
    assert written("table", []) == "There are no results.\n"


def test_the_table_fits_80_columns_and_cuts_nothing(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "a-verifier-with-a-rather-long-name"
    rows = [make_row(index, name, labelled=True, classified=True) for index in range(12345)]
    text = written("table", [*rows, make_row(12345, name, "unknown")])
    assert max(map(len, text.splitlines())) <= 80
    assert {name, "12345/12346", ">99.9%"} <= set(text.split())
    assert "100.0%" not in text


def test_rates_carry_their_counts_and_interval():
    # Newcombe (1998), table II: 81 of 263 gives 0.2553 to 0.3662.
    rows = images(*["unsat"] * 81, *["unknown"] * 182, "misclassified")
    assert r"30.8% (81/263) [25.5, 36.6]" in written("markdown", rows)
    assert r"30.8\% (81/263) [25.5, 36.6]" in written("latex", rows)
    assert "81/263 30.8% 25-37" in " ".join(written("table", rows).split())
    from_csv = next(csv.DictReader(io.StringIO(written("csv", rows))))
    for record in (from_csv, json.loads(written("json", rows))["standings"][0]):
        parts = [
            float(record[f"certification_rate_{p}"]) for p in ("count", "total", "low", "high")
        ]
        assert parts == pytest.approx([81, 263, 0.2553, 0.3662], abs=5e-5)
        assert float(record["certified_accuracy_total"]) == 264


def test_geometric_benchmarks_share_their_headings_in_a_terminal(monkeypatch):
    statistics = {"approximation_error": 0.125, "constraint_seconds": 2.5, "network_seconds": 7.5}
    rows = [
        make_row(
            0, verifier, "unsat", f"b{n}", labelled=True, classified=True, statistics=statistics
        )
        for n in range(7)
        for verifier in ("deepg", "interval")
    ]
    for width, headings in [(80, 2), (100, 1)]:
        monkeypatch.setenv("COLUMNS", str(width))
        words = written("table", rows).split()
        assert words.count("verifier") == headings
        assert [words.count(str(value)) for value in statistics.values()] == [16] * 3


def test_verifiers_with_unequal_accuracies_show_their_own():
    rows = [*images("unsat"), make_row(0, "b", "misclassified", "images", labelled=True)]
    a, b = (line.split() for line in written("table", rows).split("\n\n")[1].splitlines()[4:6])
    assert (a[-1], b[-1]) == ("100.0%", "0.0%")


def test_names_stay_text():
    rows = [make_row(0, "=a|<b>\x1b[2J\n", "error", reason="\x1b]0;title\x07")]
    assert not {"\x1b", "\x07"} & set(written("table", rows))
    assert r"| =a\|\<b\>\\x1b\[2J\\n |" in written("markdown", rows)
    assert ",'=a|<b>" in written("csv", rows)


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        ({"host": "fast"}, "mix hardware: slow (1 row); fast"),
        ({"memory_limit": 2**31}, "2,048 MiB"),
    ],
)
def test_shards_on_unequal_hosts_are_pointed_out(fields, note):
    usual = {"host": "slow", "memory_limit": 2**30}
    assert not build_leaderboard(Results([make_row(0, **usual), make_row(1, **usual)])).notes
    [only] = build_leaderboard(Results([make_row(0, **usual), make_row(1, **usual | fields)])).notes
    assert note in only


def test_shards_with_unequal_time_limits_are_pointed_out(tmp_path):
    for index, limit in enumerate([5, None]):
        with open_run(tmp_path / str(index)) as writer:
            writer.begin({"limits": {"timeout": limit}}, {}, [])
            writer.add(make_row(index))
    board = build_leaderboard(read_runs([tmp_path / "0", tmp_path / "1"]))
    assert board.overall["a"].certified == 2
    assert board.notes == ["The results mix time limits: 5 s, the suite's."]


def test_expected_verdicts():
    rows = [
        make_row(0, expected=Verdict.SAT),
        make_row(1, "a", "sat", expected=Verdict.UNSAT, imported=True),
        make_row(2, "a", "sat", expected=Verdict.UNSAT, replay=Replay(True)),
    ]
    board = build_leaderboard(Results(rows))
    assert (board.overall["a"].wrong, board.overall["a"].falsified) == (2, 1)
    assert "but the expected verdict is sat" in board.notes[0]
    assert "outranks" in board.notes[2]


def test_a_benchmark_called_overall_does_not_caption_the_sum():
    rows = [make_row(0, "a", "unsat", "Overall"), make_row(0, "a", "unsat", "other")]
    text = io.StringIO()
    WRITERS["markdown"](build_leaderboard(Results(rows)), text)
    assert text.getvalue().count("### Overall") == 2
    assert text.getvalue().count("On Overall:") == 1
