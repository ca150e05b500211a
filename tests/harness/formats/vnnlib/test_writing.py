import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest

from certbench.formats.vnnlib import read_property
from certbench.formats.vnnlib.writing import box_point, upgrade, write_box
from certbench.problem.ball import Ball
from certbench.problem.network import Network, Port
from certbench.problem.sample import Sample


def network(shape, classes):
    ports = (Port("in:0", shape, "float32"),), (Port("out:0", (1, classes), "float32"),)
    return Network(Path("net.onnx"), onnx.ModelProto(), *ports)


def random_ball(seed):
    random = np.random.default_rng(seed)
    values = random.choice([0, 1, *random.random(6)], (3, 2, 2))
    mean, std = (tuple(random.uniform(0.1, 0.9, 3)) for _ in range(2))
    return Ball(Sample(values, 1, mean, std, True), "linf", random.random() / 4, seed % 2 == 0)


def read(text, folder, exact=False):
    (folder / "p.vnnlib").write_text(text)
    return read_property(folder / "p.vnnlib", exact=exact)


@pytest.mark.parametrize("seed", range(20))
def test_the_written_box_covers_the_ball_tightly(seed):
    ball = random_ball(seed)
    text = write_box(ball, network((1, 2, 2, 3), 3), "1.0")
    limits = re.findall(r"\(([<>])= X_(\d+) (-?\d+\.\d+)\)", text)
    assert len(limits) == 24
    for side, index, written in limits:
        row, column, channel = np.unravel_index(int(index), (2, 2, 3))
        sign = 1 if side == "<" else -1
        edge = Fraction(ball.sample.values[channel, row, column]) + sign * Fraction(ball.epsilon)
        edge = min(max(edge, 0), 1) if ball.clip else edge
        exact = (edge - Fraction(ball.sample.mean[channel])) / Fraction(ball.sample.std[channel])
        assert 0 <= sign * (Fraction(written) - exact) < 1e-14


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_tie_with_any_rival_is_a_violation(tmp_path, version, classes):
    ball = random_ball(0)
    question = read(write_box(ball, network((1, 2, 2, 3), classes), version), tmp_path)
    assert question.version == version
    for corner in ball.box():
        inputs = ball.sample.network_input(corner)
        for scores, violated in (([0, 1, 0], False), ([1, 1, 0], True), ([0, 1, 2], classes == 3)):
            assert question.formula.holds(np.append(inputs, scores[:classes])) == violated


def test_a_witness_returns_to_the_ball_only_from_rounding():
    ball = random_ball(1)
    for corner in ball.box():
        inputs = ball.sample.network_input(corner)
        point = box_point(ball, inputs.astype(np.float32).astype(float))
        assert ball.contains(point)
        assert np.allclose(point, corner, atol=1e-6)
    assert not ball.contains(box_point(ball, inputs + 1e-3))


def test_an_upgrade_keeps_every_number(tmp_path):
    text = """; (assert X_0)
        (declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)
        (assert (<= X_1 2.50000000000000000000000000000001e-1)) (assert (= X_0 -3))
        (assert (>= (- Y_0 .5) +1E2)) (assert (< (/ X_0 3) (/ 1 28)))"""
    question = read(text, tmp_path, exact=True)
    assert " ".join(upgrade(question, network((2, 1), 1)).split()) == (
        "(vnnlib-version <2.0>) (declare-network N (declare-input X float32 [2,1])"
        " (declare-output Y float32 [1,1]) )"
        " (assert (<= X[1,0] 0.250000000000000000000000000000001)) (assert (<= X[0,0] -3.0))"
        " (assert (>= X[0,0] -3.0)) (assert (>= Y[0,0] 100.5))"
        " (assert (< (* 7.0 X[0,0]) 0.75))"
    )
