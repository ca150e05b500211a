"""Small questions for the tests of the convex relaxations."""

import numpy as np

from certbench.sdk import Ball, Deadline, Runtime, Sample, Task
from certbench_verifiers.goals.posing import ball_goal
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.programs.clauses import domain_of
from certbench_verifiers.programs.layers import layers_of


def labelled(model):
    network = model.network()
    values = model.random.uniform(0, 1, network.input_size)
    return network, Sample(values, int(Runtime(network)(values).argmax()))


def ball_domain(model, norm, epsilon, clip=True):
    network, sample = labelled(model)
    ball = Ball(sample, norm, epsilon, clip)
    goal = ball_goal(ball, network, "cpu")
    effort = Effort(Task({"": network}, ball), Deadline.after(120))
    return domain_of(goal, 0, layers_of(goal.precise_graph)), effort, sample


def dense(layers):
    """z and the rows as matrices on (1, inputs, neurons)."""
    return (
        np.c_[layers.bias, layers.weight.toarray()],
        np.c_[layers.row_bias, layers.rows.toarray()],
    )
