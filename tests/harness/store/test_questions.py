from dataclasses import replace

import numpy as np
import pytest

from certbench.formats.digests import Digests
from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric, Step
from certbench.problem.radius import Radius
from certbench.problem.row import Replay, Witness
from certbench.problem.sample import Sample
from certbench.store.reading import read_questions
from certbench.store.writing import open_run
from tests.harness.toy import ball_instance, make_row

SAMPLE = Sample(np.random.default_rng(0).random((3, 2, 4)), 2, (0.1, 0.2, 0.3), (0.5,), True)
QUESTIONS = [
    Ball(SAMPLE, "l2", 0.1, False),
    Radius(SAMPLE, "linf", True),
    Geometric(SAMPLE, (Step("rotation", ((-3.0, 5.0),)),), "nearest", 0.5, 0.01),
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_question_with_a_valid_witness_comes_back_the_same(tmp_path, question):
    witness = Witness(np.zeros(1), np.zeros(1))
    with open_run(tmp_path / "run") as writer:
        writer.add(make_row(0), question=question)
        assert read_questions(tmp_path / "run") == {}
        for verifier in "ab":
            writer.add(make_row(1, verifier, "sat", replay=Replay(True)), witness, None, question)
    [stored] = read_questions(tmp_path / "run").values()
    instance = ball_instance(tmp_path, [0.0, 1.0])
    before, after = (Digests().of(replace(instance, question=q)) for q in (question, stored))
    assert before == after
