import io
import json
import random
from dataclasses import replace

import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.vnncomp.rules import read_rules, shipped_rules
from certbench.judging.referee import Referee
from certbench.judging.scoring import score
from certbench.judging.verdicts import judge
from certbench.problem.answer import Answer
from certbench.problem.outcome import Ending, Outcome
from certbench.problem.row import Replay
from certbench.problem.verdict import Verdict
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.reporting.tables.writers import WRITERS
from certbench.store.reading import Results
from tests.harness.toy import make_row, threshold_instance

YEARS = ["2022", "2023", "2024", "2025-small-tol", "2026"]
EXACT = Replay(True, "", 0.0, 0.0, 0.0, 0.0, 1.0, 0.0)


def points(rows, year):
    rules = read_rules(year if year.endswith(".toml") else f"vnncomp{year}")
    totals = score(rows, (), rules).tracks[0].totals
    return {tool: own.points for tool, own in totals.items()}


def witnessed(instance, x, y=None):
    answer = Answer(Verdict.SAT, np.array([x]), outputs=None if y is None else np.array(y))
    outcome = Outcome(answer, Ending.FINISHED, timely_answer=answer)
    return judge(make_row(0, "finder"), instance, outcome, Referee())[0]


WINS, BOTH, LOSES = (True, False), (True, True), (False, True)


# The network is the identity, and a violation is x in [0, 1] with y ≥ 0.5.
@pytest.mark.parametrize(
    ("x", "y", "outcomes"),
    [
        (0.75, None, [WINS] * 5),
        (0.75, [0.7500001], [WINS, WINS, BOTH, WINS, WINS]),
        (0.75, [0.7505], [LOSES, WINS, BOTH, BOTH, WINS]),
        (0.75, [0.9], [LOSES] * 4 + [WINS]),
        (0.75, [0.75, 0.75], [LOSES] * 4 + [WINS]),
        (0.75, [np.nan], [LOSES] * 4 + [WINS]),
        (1.00005, None, [WINS, WINS, BOTH, BOTH, BOTH]),
        (1 + 1e-9, None, [WINS, WINS, BOTH, WINS, WINS]),  # as float32 it is 1
        (0.49995, None, [WINS, WINS, BOTH, BOTH, LOSES]),
        (0.4998, [0.5], [LOSES, WINS, BOTH, BOTH, LOSES]),
        (0.25, None, [LOSES] * 5),
    ],
)
def test_each_year_judges_the_same_witness_by_its_own_rule(tmp_path, x, y, outcomes):
    finder = witnessed(threshold_instance(tmp_path), x, y)
    prover = make_row(0, "prover", contradicted_by="finder" if finder.replays else "")
    for year, outcome in zip(YEARS, outcomes, strict=True):
        earned = points([finder, prover], year)
        assert (earned["finder"] > 0, earned["prover"] > 0) == outcome, year
        assert 0 not in earned.values()


def test_a_strict_inequality_fails_at_its_limit(tmp_path):
    instance = threshold_instance(tmp_path)
    instance.question.write_text(instance.question.read_text().replace(">= Y_0", "> Y_0"))
    rows = [witnessed(instance, 0.5), make_row(0, "prover")]
    assert points(rows, "2024") == {"finder": 10, "prover": 10}
    assert points(rows, "2026") == {"finder": -150, "prover": 10}


def test_a_witness_that_cannot_be_checked_costs_nothing_in_2026(tmp_path):
    instance = threshold_instance(tmp_path)
    instance.networks[""].write_text("no network")
    rows = [witnessed(instance, 0.75)]
    assert (points(rows, "2024"), points(rows, "2026")) == ({"finder": -150}, {"finder": 0})


def test_a_witness_counts_only_for_its_tool():
    rows = [make_row(0, "a", "sat", replay=EXACT), make_row(0, "b", "rejected")]
    assert points(rows, "2026") == {"a": 10, "b": -150}


def test_2022_checks_witnesses_only_on_conflict():
    assert points([make_row(0, "a", "rejected")], "2022") == {"a": 12}


def test_late_answers_count_until_2026_and_memouts_never():
    late = make_row(0, "a", "timeout", claim=Verdict.UNSAT)
    rows = [late, replace(late, verifier="b", verdict=Verdict.MEMOUT)]
    assert (points(rows, "2024"), points(rows, "2026")) == ({"a": 10, "b": 0}, {"a": 0, "b": 0})


def test_a_witness_from_a_replaced_row_still_penalises():
    assert points([make_row(contradicted_by="gone")], "2024") == {"a": -150}


def test_a_witness_for_other_files_does_not():
    rows = [make_row(), make_row(0, "b", "sat", replay=EXACT, network_digest="retrained")]
    assert points(rows, "2026") == {"a": 10, "b": 10}


@pytest.mark.parametrize("year", ["2021", "2022", "2026"])
@pytest.mark.parametrize(
    ("expected", "evidence", "winner"),
    [("sat", {}, "finder"), ("unsat", {}, "prover"), ("unsat", {"replay": EXACT}, "finder")],
)
def test_expected_verdicts_yield_only_to_an_exact_witness(year, expected, evidence, winner):
    common = {"expected": Verdict(expected), "imported": True}
    rows = [make_row(0, "finder", "sat", **common, **evidence), make_row(0, "prover", **common)]
    earned = points(rows, year)
    assert earned.pop(winner) > 0 > earned.popitem()[1]


def test_an_organisers_own_rules(tmp_path):
    path = tmp_path / "cup.toml"
    path.write_text(
        'extends = "vnncomp2025-zero-tol"\npoints.correct = 3\ntracks.main = ["toy", "absent"]\n'
        'exclude.instances.toy = [1]\nexclude.benchmarks = ["broken"]\n'
    )
    rows = [make_row(0), make_row(1), make_row(2, "a", "rejected"), make_row(0, "rover")]
    rows += [make_row(benchmark="broken"), make_row(benchmark="mine")]
    board = build_scoreboard(Results(rows), read_rules(str(path)))
    totals = {track.name: {n: s.points for n, s in track.totals.items()} for track in board.tracks}
    assert totals == {"main": {"a": 3 - 150}, "other": {"a": 3}}
    for words in ("names mine", "no results for absent", "2 rows of a, 1 row of rover", "toy 2"):
        assert words in " ".join(board.notes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[points]\ncorect = 1", "points: unknown key 'corect'"),
        ("points.wrong = 150", "points, wrong"),
        ("points.correct = nan", "points, correct"),
        ('extends = "vnncomp2025"', "vnncomp2025-zero-tol"),
        ('tracks.a = ["x", "x"]', "twice"),
        ("points = [", "malformed TOML"),
        ("", "no rules"),
    ],
)
def test_bad_rules_are_explained(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_rules(str(tmp_path / "r.toml"))


@pytest.mark.parametrize("name", shipped_rules())
def test_order_does_not_matter_and_the_best_tool_gets_100(name):
    chance = random.Random(name)
    rows = [
        make_row(index, tool, word, replay=EXACT, seconds=chance.uniform(0, 4))
        for index, truth in enumerate(chance.choices(["sat", "unsat"], k=30))
        for tool, word in zip("abcd", chance.choices([truth, "unknown"], k=4), strict=True)
    ]
    [track] = score(rows, (), read_rules(name)).tracks
    assert max(own.percent for own in track.totals.values()) == 100
    chance.shuffle(rows)
    assert score(rows, (), read_rules(name)).tracks == [track]


def test_every_format_shows_scores_and_keeps_names_as_text():
    rows = [make_row(0, "=a|\x1b"), make_row(1, "=a|\x1b"), make_row(0, "b")]
    board = build_scoreboard(Results(rows), read_rules("vnncomp2026"))
    texts = {}
    for form, write in WRITERS.items():
        write(board, text := io.StringIO())
        texts[form] = text.getvalue()
        assert "50.0" in texts[form]
        assert "\x1b" not in texts[form]
    assert ",'=a" in texts["csv"]
    assert json.loads(texts["json"])["standings"][-1]["rank"] == 2
