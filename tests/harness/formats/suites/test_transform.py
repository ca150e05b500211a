import re

import numpy as np
import pytest

from certbench.errors import InputError
from certbench.formats.digests import Digests
from certbench.formats.suites.reading import read_suite
from certbench.problem.geometric import Step
from certbench.problem.transform_notation import format_transform, parameter_names, parse_transform
from certbench.problem.transformations import TRANSFORMATIONS, Parameter, Transformation
from tests.harness.images import write_pixel_suite


@pytest.mark.parametrize(
    ("spellings", "ranges"),
    [
        (
            ["R(30)", " r ( ±30° ) ", "R(+-30)", "R(+/- 3e1 deg),", "R(\u221230°..+30°)"],
            [(-30, 30)],
        ),
        (["R(-10..30)", "R(-10 .. 30°)"], [(-10, 30)]),
        (["Sc(7)", "SC(±7 %)", "Sc(0.93..1.07)", "Sc(-7..7%)"], [(0.93, 1.07)]),
        (["Sc(0.9..1.2)", "Sc(.9..1.2)", "Sc(-10%..+20%)"], [(0.9, 1.2)]),
        (["Sh(+0%..+5%)", "Sh(0..5%)", "Sh(0%..5%)"], [(0, 0.05)]),
        (["T(0.25,0.25)", "T(0.25)", "T(.25, .25)"], [(-0.25, 0.25)] * 2),
        (["T(0..2,1)"], [(0, 2), (-1, 1)]),
        (
            ["Sc(5), R(5), B(5,0.01)", "sc(5%)r(5) + b(5%, ±0.01)", "Sc(5);\nR(5) B(5,1e-2)"],
            [(0.95, 1.05), (-5, 5), (0.95, 1.05), (-0.01, 0.01)],
        ),
    ],
)
def test_spellings(spellings, ranges):
    for text in spellings:
        steps = parse_transform(text)
        assert [limits for step in steps for limits in step.ranges] == ranges
        assert format_transform(steps) == spellings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a step"),
        ("R(30", "expected a step"),
        ("R(30) x", "not 'x'"),
        ("Q(3)", "unknown transformation 'Q'; choose from R (rotation)"),
        ("R(-10,30)", "LOW..HIGH"),
        ("B(5)", "B takes (contrast, brightness)"),
        ("R(-30)", "must be a size"),
        ("R(nan)", "must be a size"),
        ("R(0...5)", "must be a size"),
        ("R(30..10)", "lower end first"),
        ("R(1e7)", "past the limit"),
        ("R(1e999)", "past the limit"),
        ("T(5%)", "right is not measured in %"),
        ("Sh(5°)", "shear is not measured in °"),
        ("Sc(100)", "cannot be inverted"),
        ("Sc(-1..1)", "cannot be inverted"),
        ("Sc(0.0001..1)", "at least 0.001"),
        ("Sc(90%..120%)", "ambiguous"),
        ("Sc(0.9..20%)", "ambiguous"),
        ("Sh(-2..2)", "ambiguous"),
        ("B(-5..5,0)", "ambiguous"),
        ("B(1,0), B(1,0)", "only one step"),
        ("T(1)" * 6 + "R(1)", "13 parameters"),
    ],
)
def test_messages(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_transform(text)


def test_written_ranges_are_read_back_exactly():
    random = np.random.default_rng(0)
    for _ in range(100):
        for name, kind in TRANSFORMATIONS.items():
            ends = [
                sorted(random.uniform(max(p.least, -3), 3, 2).tolist()) for p in kind.parameters
            ]
            steps = (Step(name, tuple(map(tuple, ends))),)
            assert parse_transform(format_transform(steps)) == steps


def test_a_new_transformation_needs_only_its_definition(monkeypatch):
    squeeze = Transformation("Sx", (Parameter("width", 1, 0.01),), lambda _, x, y, w: (x * w, y))
    monkeypatch.setitem(TRANSFORMATIONS, "squeeze", squeeze)
    steps = parse_transform("sx(10), Sx(1)")
    assert steps[0] == Step("squeeze", ((0.9, 1.1),))
    assert parameter_names(steps) == ("squeeze.width", "squeeze2.width")


def test_every_key_reaches_the_question_and_its_digest(tmp_path):
    keys = ["", "fill = 1", "noise = 0.1", 'interpolation = "Nearest"', "normalize = {mean = 0.5}"]
    texts = [f'transform = "R(5)"\n{key}' for key in keys] + ['transform = "R(6)"']
    firsts = [read_suite(write_pixel_suite(tmp_path, text)).instances[0] for text in texts]
    assert len({Digests().of(instance)[1] for instance in firsts}) == len(texts)
    assert firsts[2].question.box()[1].tolist() == [5, 0.1, 0.1, 0.1, 0.1]
    assert firsts[3].question.interpolation == "nearest"


@pytest.mark.parametrize(
    ("keys", "images", "message"),
    [
        ("fill = 255", None, "fill: Input should be less than or equal to 1"),
        ('interpolation = "bicubic"', None, "choose from bilinear, nearest"),
        ("clip = false", None, "transform cannot be combined with clip"),
        ('ball = {norm = "l2", epsilon = 1}', None, "ball cannot be combined with transform"),
        ("", np.zeros((2, 4)), "holds feature vectors"),
        ("", np.zeros((2, 3, 3)), "has shape [1, 3, 3]"),
        ("", np.full((2, 2, 2), 255.0), "needs pixels in [0, 1]"),
        ("", np.full((2, 2, 2), np.nan), "needs pixels in [0, 1]"),
    ],
)
def test_suite_messages(tmp_path, keys, images, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_suite(write_pixel_suite(tmp_path, f'transform = "R(5)"\n{keys}', images=images))
