"""The cases' answers, as onnxruntime sees the files that verifiers get."""

import numpy as np
import pytest

from certbench.conformance.cases import generate
from certbench.conformance.files import write_case
from certbench.formats.loading import load_question
from certbench.formats.suites.reading import read_suite
from certbench.judging.referee import Referee
from certbench.judging.replay import replay
from certbench.network.runtime import Runtime
from certbench.problem.labelled import Labelled
from certbench.problem.radius import Radius

HIDDEN = ("hidden", "spike", "corner", "second")


def samples(question, random, count):
    boxes = [question.box()] if isinstance(question, Labelled) else question.boxes
    for lower, upper in boxes:
        lower, upper = lower.ravel(), upper.ravel()
        yield from (lower, upper, (lower + upper) / 2)
        yield from random.uniform(lower, upper, (count, lower.size))


@pytest.mark.parametrize("seed", range(4))
def test_answers_hold_in_onnxruntime(tmp_path, seed):
    random, referee = np.random.default_rng(seed), Referee()
    for name, case in generate(seed).items():
        [instance] = read_suite(write_case(case, tmp_path / name, 1.0)).instances
        assert instance.expected is (None if isinstance(case.question, Radius) else case.truth)
        networks, question = load_question(instance)
        runtimes = {key: Runtime(network) for key, network in networks.items()}
        if isinstance(question, Labelled):
            assert not referee.misclassifies(instance), name
        if case.counterexample is not None:
            known = np.loadtxt(tmp_path / name / "counterexample.txt")
            assert replay(runtimes, question, known).valid, name
        if case.counterexample is None or any(word in name for word in HIDDEN):
            points = samples(case.question, random, 100)
            assert not any(replay(runtimes, question, point).valid for point in points), name


@pytest.mark.parametrize(("name", "distance"), [("radius-linf", 1 / 8), ("radius-l2", 5 / 32)])
def test_the_flat_boundaries_lie_at_the_calculated_distance(tmp_path, name, distance):
    [case] = generate(0, [name]).values()
    [instance] = read_suite(write_case(case, tmp_path / name, 1.0)).instances
    referee, centre = Referee(), case.question.sample.values
    assert referee.check(instance, case.counterexample)[0].distance == distance
    for angle in np.linspace(0, 2 * np.pi, 360):
        offset = np.array([np.cos(angle), np.sin(angle)])
        offset *= 0.999 * distance / case.question.distance(centre + offset)
        assert not referee.check(instance, centre + offset)[0].valid


def test_a_case_depends_only_on_its_name_and_the_seed():
    whole, alone, other = generate(1), generate(1, ["corner"]), generate(2, ["corner"])
    assert list(alone) == ["corner"]
    assert np.array_equal(whole["corner"].counterexample, alone["corner"].counterexample)
    assert not np.array_equal(other["corner"].counterexample, alone["corner"].counterexample)
