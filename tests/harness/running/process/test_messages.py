import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certbench.problem.answer import Answer
from certbench.problem.ball import Ball
from certbench.problem.outcome import Ending
from certbench.problem.sample import Sample
from certbench.problem.suite import Instance, VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.job import Job
from certbench.running.process import messages
from certbench.running.process.frames import Frame, FrameError, Kind, Result, Usage, take_frame


def read(body):
    return messages.read_result(Result(Usage("finished", "", 1.0), Frame(Kind.FINAL, body)))[0]


def test_a_ball_survives_the_journey():
    values = np.random.default_rng(0).random((3, 2, 2))
    ball = Ball(Sample(values, np.int64(4), (0.5, 0.4, 0.3), (0.2,), True), "l2", 0.1, False)
    instance = Instance("b", 3, "n", {"": Path("é.onnx")}, ball, 5.0)
    entry = VerifierEntry("v", "v", {"path": {"array": [1, "2"]}})
    prepared = {"": {"none": np.zeros((0, 2)), "flag": np.array(True)}}
    sent = messages.Solve(Job(instance, entry, 9), "cpu", prepared)
    got = messages.unpack_request(messages.pack(sent))
    question = got.job.instance.question
    assert (got.job.entry, got.job.instance.networks) == (entry, instance.networks)
    assert (question.norm, question.epsilon, question.clip) == ("l2", 0.1, False)
    assert (question.sample.label, question.sample.mean) == (4, (0.5, 0.4, 0.3))
    assert np.array_equal(question.sample.values, values)
    assert got.prepared[""]["none"].shape == (0, 2)
    assert got.prepared[""]["flag"].item() is True


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.floats()))
def test_witnesses_keep_every_bit(numbers):
    witness = np.array(numbers, np.float64)
    got = read(messages.pack_answer(Answer(Verdict.SAT, witness))).answer.witness
    assert got.tobytes() == witness.tobytes()


def test_a_truncated_answer_is_a_crash():
    body = messages.pack_answer(Answer(Verdict.SAT, np.ones(3), "why", {"steps": 2}))
    for size in range(len(body)):
        outcome = read(body[:size])
        assert (outcome.ending, outcome.answer) == (Ending.CRASHED, None)


def test_an_oversized_frame_is_refused_from_its_header():
    with pytest.raises(FrameError, match="over the limit"):
        take_frame(bytearray(struct.pack("<BQ", Kind.FINAL, 1 << 40)))
