"""A controller with its plant, whose graph is made of many tiny nodes."""

import numpy as np

from tests.verifiers.models import Model


def closed_loop(seed):
    """From three states to the fall of a quadratic function over one step, and the next state."""
    m = Model((1, 3), seed)
    control = m.Clip(m.dense(m.LeakyRelu(m.dense("x", 3, 4), alpha=0.1), 4, 1), -0.5, 0.5)
    angle = m.Gather("x", [0], axis=1)
    push = m.Div(m.Mul(m.Sin(angle), control), m.Add(m.Cos(angle), 2.0))
    after = m.Add("x", m.Mul(m.Concat(push, control, m.Mul(angle, angle), axis=1), 0.1))
    root = m.normal(3, 3)
    energy = root @ root.T + np.eye(3)
    fall = m.ReduceSum(m.Mul(m.Add("x", after), m.MatMul(m.Sub("x", after), energy)), [1])
    m.Concat(fall, after, axis=1)
    return m
