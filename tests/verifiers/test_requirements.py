"""With a further requirement listed, a method answers for that one, or refuses."""

from typing import ClassVar

import numpy as np
import pytest
import torch

from certbench.problem.requirement import Requirement
from certbench.sdk import (
    Ball,
    ClassStays,
    Deadline,
    Geometric,
    Radius,
    Sample,
    Step,
    Task,
    UnsupportedError,
    Verdict,
)
from certbench_verifiers import auto
from certbench_verifiers.attack import Attack
from certbench_verifiers.crown import Crown
from certbench_verifiers.goals import posing
from certbench_verifiers.interval import Interval
from certbench_verifiers.qprel import QPRel
from tests.verifiers.models import Model
from tests.verifiers.tasks import answer_of

SAMPLE = Sample(np.full((1, 2, 2), 0.5), 0)


class Leads(Requirement):
    def describe(self):
        return "the label leads by more than 1"

    def margin(self, sample, outputs):
        return sample.margin(outputs) - 1


@pytest.fixture
def network(monkeypatch):
    """The label leads by the sum of the four inputs, which is 2 at the sample."""

    def leads(question, network, device):
        graph, condition = posing.classifier(Radius(question.sample, "l2", True), network, device)
        condition.limits.copy_(torch.ones(1, 1))
        return graph, condition

    monkeypatch.setitem(posing._MARGINS, Leads, leads)
    model = Model((1, 1, 2, 2))
    model.MatMul(model.Relu(model.Flatten("x")), np.c_[np.ones(4), np.zeros(4)])
    return model.network()


def listing(verifier):
    class Listing(verifier):
        requirement_kinds: ClassVar = (ClassStays, Leads)

    return Listing()


def ball(norm, epsilon):
    return Ball(SAMPLE, norm, epsilon, True, requirement=Leads())


@pytest.mark.parametrize(
    ("verifier", "epsilon", "verdict"),
    [
        (Crown, 0.2, Verdict.UNSAT),
        (Crown, 0.3, Verdict.UNKNOWN),
        (auto.Auto, 0.2, Verdict.UNSAT),
        (auto.Auto, 0.3, Verdict.SAT),
    ],
)
def test_methods_on_goals_answer_for_it(verifier, epsilon, verdict, network):
    task = Task({"": network}, ball("linf", epsilon))
    assert answer_of(listing(verifier), task).claim == verdict


def test_auto_passes_over_its_l2_relaxations(network, monkeypatch):
    """The class stays within a distance of 1, but the lead falls to 1 at a distance of 0.5."""
    monkeypatch.setattr(auto, "_SHORT_TRY", 0)
    assert answer_of(listing(auto.Auto), Task({"": network}, ball("l2", 0.7))).claim == Verdict.SAT


RADIUS = Radius(SAMPLE, "l2", True, requirement=Leads())
DIMMED = Geometric(SAMPLE, (Step("brightness", ((0.3, 1), (0, 0))),), requirement=Leads())


@pytest.mark.parametrize(
    ("verifier", "question"),
    [
        (QPRel, ball("l2", 0.7)),
        (QPRel, RADIUS),
        (auto.Auto, RADIUS),
        (Attack, RADIUS),
        (auto.Auto, DIMMED),
        (Interval, DIMMED),
    ],
)
def test_methods_that_need_the_class_to_stay_refuse_it(verifier, question, network):
    with pytest.raises(UnsupportedError, match="cannot check that the label leads by more than 1"):
        listing(verifier).solve(Task({"": network}, question), Deadline.after(60), lambda _: None)
