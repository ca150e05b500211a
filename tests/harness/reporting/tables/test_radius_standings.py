import io

import pytest

from certbench.formats.vnncomp.rules import read_rules
from certbench.judging.conflicts import Nearest, mark_wrong
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.reporting.tables.writers import WRITERS
from certbench.store.reading import Results
from tests.harness.toy import make_row


def radius_rows(verifier, answers):
    for index, answer in enumerate(answers):
        verdict, lower = (answer, None) if isinstance(answer, str) else ("bounded", answer)
        yield make_row(index, verifier, verdict, "r", radius_norm="l2", radius_lower=lower)


@pytest.fixture
def results():
    rows = [
        *radius_rows("a", [1.0, 2.0, 3.0, 4.0, "misclassified"]),
        *radius_rows("b", [1.5, 5.0, "rejected", 6.0, "misclassified"]),
        make_row(verifier="a"),
    ]
    nearest = {("r", "0"): Nearest(2.0, "a"), ("r", "1"): Nearest(4.0, "a")}
    return Results(mark_wrong(rows, {}, nearest), nearest=nearest)


def test_the_figures_match_a_hand_calculation(results):
    a, b = build_leaderboard(results, "a").radii["r"].values()
    assert (a.mean_lower, a.half_certified_epsilon, a.lower_over_best_upper) == (2.5, 3, 0.5)
    # With its wrong and rejected rows at 0, b has 1.5, 0, 0 and 6: +50%, −100%, −100% and +50%.
    assert (b.mean_lower, b.half_certified_epsilon, b.lower_over_best_upper) == (1.875, 1.5, 0.25)
    assert (b.median_relative_difference, b.wrong, b.errors, b.bounded) == (-0.25, 1, 1, 2)


@pytest.mark.parametrize("form", WRITERS)
def test_every_format_has_them(results, form):
    WRITERS[form](build_leaderboard(results, "a"), text := io.StringIO())
    assert "1.875" in text.getvalue()
    expected = {"csv": "-0.25", "json": "-0.25", "latex": r"-25.0\%"}.get(form, "-25.0%")
    assert expected in text.getvalue()


def test_radii_stay_out_of_rates_and_scores(results):
    overall = build_leaderboard(results).overall
    assert {name: own.rates["certification_rate"].share for name, own in overall.items()} == {
        "a": 1
    }
    board = build_scoreboard(results, read_rules("vnncomp2025-zero-tol"))
    assert [name for track in board.tracks for name in track.benchmarks] == ["toy"]
    assert not board.scoring.penalised
