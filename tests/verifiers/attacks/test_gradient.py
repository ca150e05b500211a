import numpy as np
import pytest
import torch

from certbench.sdk import Ball, Deadline, Runtime, Sample, Task, replay
from certbench_verifiers.attacks import surrogates
from certbench_verifiers.attacks.gradient import attack, population
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.goals.witnesses import WitnessCheck
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.operations.lowering import lower
from tests.verifiers.models import DEVICES, Model


def attacked(model, centre, norm, epsilon, steps, restart=0, device="cpu"):
    """Whether a witness against class 0 was found, and the work that it took."""
    network, ball = model.network(), Ball(Sample(centre, 0), norm, epsilon, False)
    task = Task({"": network}, ball, device=device)
    effort = Effort(task, Deadline.after(60))
    witness = attack(pose(task)[0], WitnessCheck(task), effort, steps, restart)
    assert witness is None or replay({"": Runtime(network)}, ball, witness).valid
    return witness is not None, effort.spent


def sum_against(limit, size=100):
    """Class 1 wins where the inputs add up to more than the limit."""
    model = Model((1, size))
    model.Gemm("x", np.c_[np.zeros(size), np.ones(size)], np.array([limit, 0.0]))
    return model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("norm", "most"), [("linf", 100), ("l2", 10)])
def test_the_first_attack_is_short_on_a_plain_case(norm, most, device):
    def outcome(limit, steps, restart=0):
        return attacked(sum_against(limit), np.zeros(100), norm, 1.0, steps, restart, device)

    assert outcome(0.9 * most, 10) == (True, 2)
    assert outcome(2 * most, 10) == (False, 2)
    # Longer and later ones take all their steps.
    assert outcome(2 * most, 20) == (False, 21)
    assert outcome(2 * most, 10, restart=1) == (False, 11)


def test_of_too_many_clauses_the_nearest_come_first():
    # Each rival is the sum of 20 inputs with signs of its own. Only the last but one can win.
    model, count = Model((1, 20)), 400
    weight = np.c_[np.zeros(20), np.sign(model.normal(20, count))]
    bias = np.r_[0, np.full(count, -60.0)]
    bias[-2] = -19.9
    model.Gemm("x", weight, bias)
    ball = Ball(Sample(np.zeros(20), 0), "linf", 1.0, False)
    assert population(pose(Task({"": model.network()}, ball))[0]) < count / 2
    assert attacked(model, np.zeros(20), "linf", 1.0, 10) == (True, 2)


def never_zero_sign(model, value):
    return model.Sign(model.Add(model.Sign(value), 0.1))


@pytest.mark.parametrize("device", DEVICES)
def test_the_gradient_of_signs_follows_those_that_can_flip(device):
    # Each input feeds a sign that flips at 0.9, and two of the opposite effect that never flip.
    # A last one makes the layer's typical magnitude large.
    size, model = 30, Model((1, 30))
    weight = np.c_[np.tile(np.eye(size), 3), np.zeros(size)]
    bias = np.r_[np.full(size, -0.9), np.full(2 * size, 20.0), 1e5]
    votes = np.r_[np.ones(size), -np.ones(2 * size), 0]
    signs = never_zero_sign(model, model.Gemm("x", weight, bias))
    model.Gemm(signs, np.c_[0 * votes, votes], np.array([-size - 1.0, 0]))
    assert attacked(model, np.zeros(size), "linf", 1.0, 10, device=device)[0]


@pytest.mark.parametrize("shift", [0.1, -0.1, 1.5])
def test_surrogates_keep_the_values_of_onnxruntime(shift):
    model = Model((1, 2, 4, 4))
    pooled = model.Flatten(model.MaxPool("x", kernel_shape=[2, 2]))
    signs = model.Sign(pooled)
    twice = model.Sign(model.Add(signs, shift))
    model.Concat(twice, signs, model.Relu(pooled), axis=1)
    network = model.network()
    points = torch.tensor(model.random.integers(-4, 2, (8, 32)).astype(float))  # with many zeros
    graph = surrogates.with_fitted_signs(lower(network), points)
    ours = surrogates.leaking(graph, torch.full((8, 1), 0.1))(points.clone().requires_grad_())
    assert ours.tolist() == [Runtime(network)(point).tolist() for point in points.numpy()]
