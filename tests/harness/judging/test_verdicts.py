import numpy as np
import pytest

from certbench.judging.referee import Referee
from certbench.judging.verdicts import judge, screen
from certbench.problem.answer import Answer
from certbench.problem.outcome import Ending, Outcome
from certbench.problem.verdict import Verdict
from tests.harness.toy import ball_instance, make_row, threshold_instance


def sat(*values):
    return Answer(Verdict.SAT, np.array(values))


UNSAT, UNKNOWN, GOOD = Answer(Verdict.UNSAT), Answer(Verdict.UNKNOWN), sat(0.75)


@pytest.mark.parametrize(
    ("timely", "late", "ending", "verdict", "valid"),
    [
        (UNSAT, None, "finished", "unsat", None),
        (UNKNOWN, None, "finished", "unknown", None),
        (GOOD, None, "finished", "sat", True),
        (sat(0.25), None, "finished", "rejected", False),
        (sat(1.0 + 1e-12), None, "finished", "rejected", False),
        (sat(0.75, 0.75), None, "finished", "rejected", False),
        (sat(np.nan), None, "finished", "rejected", False),
        (Answer(Verdict.SAT), None, "finished", "rejected", None),
        (Answer(Verdict.SAT), GOOD, "timeout", "rejected", None),
        (None, UNSAT, "timeout", "timeout", None),
        (UNKNOWN, GOOD, "timeout", "timeout", True),
        (GOOD, sat(0.25), "timeout", "sat", True),
        (GOOD, None, "memout", "memout", True),
        (UNSAT, None, "memout", "memout", None),
        (UNSAT, None, "timeout", "unsat", None),
        (UNKNOWN, None, "memout", "memout", None),
        (None, None, "crashed", "error", None),
    ],
)
def test_what_the_harness_accepts(tmp_path, timely, late, ending, verdict, valid):
    last = late or timely
    outcome = Outcome(last, Ending(ending), timely_answer=timely)
    instance = threshold_instance(tmp_path, 1.5 if last is UNSAT else 0.5)
    row, witness = judge(make_row(), instance, outcome, Referee())
    assert (row.verdict, row.claim, row.ending) == (verdict, last and last.claim, ending)
    assert (row.replay and row.replay.valid) == valid
    if valid:
        assert list(witness.outputs) == [0.75]


def test_statistics_that_json_cannot_hold_become_words(tmp_path):
    answer = Answer(Verdict.UNKNOWN, statistics={"gap": -np.inf, "boxes": 3})
    outcome = Outcome(answer, Ending.FINISHED, timely_answer=answer)
    row, _ = judge(make_row(), threshold_instance(tmp_path), outcome, Referee())
    assert row.statistics == {"gap": "-inf", "boxes": 3}


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([0.75, 0.25], None),
        ([0.25, 0.75], "misclassified"),
        ([0.5, 0.5], "misclassified"),
        ([2.0, 0.5], "error"),
    ],
)
def test_the_clean_input_is_screened(tmp_path, values, verdict):
    settled = screen(ball_instance(tmp_path, values), Referee())
    assert (settled and settled[0]) == verdict
