import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.digests import Digests
from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric, Step
from certbench.problem.radius import Radius
from certbench.problem.row import Replay, Witness
from certbench.problem.sample import Sample
from certbench.store.reading import read_questions
from certbench.store.writing import open_run
from tests.harness.toy import ball_instance, make_row

SAMPLE = Sample(np.arange(24).reshape(3, 2, 4) / 32, 2, (0.1, 0.2, 0.3), (0.5,), True)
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


# As the first release computed them. Stored runs and committed baselines are matched by these.
RELEASED = [
    "7f735b88198f3f5ffc2879a68f40ad904b06ccd8b2bf4ce48d5e178cfa116775",
    "248b437977d162a7034d7925b656a8f57dafe81348df560e42273a4e2eaa2265",
    "e27339635375cc787115a2e9382a8cdcf2c0edd7309fe2b9cc7f9d2a773379d3",
]


@pytest.mark.parametrize(("question", "digest"), list(zip(QUESTIONS, RELEASED, strict=True)))
def test_a_question_keeps_its_released_digest(tmp_path, question, digest):
    instance = replace(ball_instance(tmp_path, [0.0, 1.0]), question=question)
    assert Digests().of(instance)[1] == digest


@pytest.mark.parametrize("kind", ["Job", "eval", "os.system"])
def test_a_store_builds_nothing_but_the_parts_of_a_question(tmp_path, kind):
    witness = Witness(np.zeros(1), np.zeros(1))
    with open_run(tmp_path / "run") as writer:
        writer.add(make_row(0, "a", "sat", replay=Replay(True)), witness, None, QUESTIONS[0])
    with closing(sqlite3.connect(tmp_path / "run/results.sqlite")) as database, database:
        database.execute("UPDATE questions SET kind = ?", [kind])
    with pytest.raises(InputError, match="question"):
        read_questions(tmp_path / "run")
