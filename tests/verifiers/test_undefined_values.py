"""A value that is NaN or overflows in onnxruntime, on each route that a proof can take."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from onnx import TensorProto

from certbench.sdk import Runtime, functions
from certbench_verifiers.auto import Auto
from certbench_verifiers.goals.bounding import Method, bound_cases
from certbench_verifiers.goals.copies import by_differences
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.base import Slopes
from certbench_verifiers.operations.elementwise import activation_of
from tests.verifiers.goals.asking import task_of
from tests.verifiers.models import Model
from tests.verifiers.tasks import answer_of, load_task


def is_a_number(model, value):
    """1 wherever the value is a number, and 0 where it is NaN."""
    return model.Cast(model.Greater(model.Softsign(value), -2.0), to=TensorProto.FLOAT)


@pytest.mark.parametrize(
    ("function", "ends"),
    [(functions.LOG, [0, 1]), (functions.power(-2), [-1, 1]), (functions.EXP, [0, 89])],
)
def test_an_infinite_result_leaves_neither_end_known(function, ends):
    source = Interval(*torch.tensor(ends).double().view(2, 1, 1))
    bounds = activation_of(function.as_run(TensorProto.FLOAT)).interval(source)
    assert (bounds.lower.item(), bounds.upper.item()) == (-np.inf, np.inf)


def test_a_domain_holds_where_the_formula_gives_a_number_outside_it():
    source = Interval(torch.tensor([[-1.0]]), torch.tensor([[1.0]]))
    function = replace(functions.power(4), domain=(0, np.inf))
    assert activation_of(function).interval(source).lower == -np.inf


def test_a_nan_is_not_lost_between_two_copies(tmp_path):
    model = Model((1, 2))
    is_a_number(model, model.Log(model.Add("x", 5.0)))
    assert Runtime(model.network())(np.array([-6.0, -6.0])).tolist() == [0, 0]
    formula = "(<= -6 X_0 9) (<= -6 X_1 9) (<= -0.001 (- X_0 X_1) 0.001) (<= (+ Y_0 Y_1) 0.5)"
    (goal,) = pose(task_of(tmp_path, model, formula, outputs=2))
    paired = by_differences(goal)
    lower = bound_cases(paired, Method(Slopes.ADAPTIVE), None)
    assert not paired.condition.refuted(lower, paired.cases).any()


@pytest.mark.parametrize(
    ("function", "is_certified"), [("Exp", False), ("Cosh", False), ("Softplus", True)]
)
def test_an_overflow_far_along_an_unbounded_input_is_not_certified(
    function, is_certified, tmp_path
):
    model = Model((1, 1))
    is_a_number(model, getattr(model, function)(model.Mul("x", 1e-20)))
    assert Runtime(model.network())(np.array([1e30])) == is_certified
    task_of(tmp_path, model, "(>= X_0 0) (<= Y_0 0.5)")
    task = load_task(tmp_path / "n.onnx", tmp_path / "p.vnnlib", budget=500)
    assert (answer_of(Auto(), task).claim == "unsat") == is_certified
