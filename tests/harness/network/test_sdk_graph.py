"""An adapter's author can bound a network with nothing but the sdk."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from certbench.adapters.sources import source_fingerprint
from certbench.network import lowering
from certbench.sdk import (
    Answer,
    Ball,
    Deadline,
    Runtime,
    Sample,
    Task,
    UnsupportedError,
    Verdict,
    Verifier,
    graph_of,
    primitives,
)
from certbench_verifiers.interval import Interval
from tests.verifiers.models import Model, operator_model


def interval(operation, lowers, uppers):
    if isinstance(operation, primitives.Affine):
        radii = [(upper - lower) / 2 for lower, upper in zip(lowers, uppers, strict=True)]
        centre = operation(*(lower + radius for lower, radius in zip(lowers, radii, strict=True)))
        radius = operation.multiply(radii, absolute=True)
        return centre - radius, centre + radius
    is_rising = isinstance(operation, primitives.Maximum) or (
        isinstance(operation, primitives.Activation)
        and operation.function.name in ("clip", "sigmoid", "tanh")
    )
    is_single_product = isinstance(operation, primitives.Product) or (
        isinstance(operation, primitives.MatrixProduct) and operation.left_shape[2] == 1
    )
    if not is_rising and not is_single_product:
        raise UnsupportedError(f"no interval for {operation}")
    corners = [operation(*ends) for ends in itertools.product(*zip(lowers, uppers, strict=True))]
    return np.min(corners, 0), np.max(corners, 0)


def bounds(network, lower, upper):
    boxes = [(lower, upper)]
    for node in graph_of(network).nodes[1:]:
        boxes.append(interval(node.operation, *zip(*(boxes[i] for i in node.sources), strict=True)))
    return boxes[-1]


class Intervals(Verifier):
    name = "intervals"

    def solve(self, task, deadline, report):
        lower, upper = bounds(task.networks[""], *task.question.box())
        label = task.question.sample.label
        leads = lower[label] > np.delete(upper, label).max()
        return Answer(Verdict.UNSAT if leads else Verdict.UNKNOWN)


@pytest.mark.parametrize(("epsilon", "claim"), [(0.24, "unsat"), (0.26, "unknown")])
def test_it_certifies_up_to_the_true_radius(epsilon, claim):
    """The scores are tanh x₀ and tanh(−x₁), which meet at a distance of 0.25."""
    model = Model((1, 2))
    model.Tanh(model.MatMul("x", [[1.0, 0.0], [0.0, -1.0]]))
    ball = Ball(Sample(np.array([0.3, 0.2]), 0), "linf", epsilon, clip=False)
    task = Task({"": model.network()}, ball)
    assert Intervals().solve(task, Deadline.after(60), print).claim == claim


@pytest.mark.parametrize("name", ["conv-groups", "max-pool", "product", "pad"])
def test_its_bounds_hold_what_onnxruntime_computes(name):
    network, random = operator_model(name).network(), np.random.default_rng(0)
    centre, runtime = random.normal(size=network.input_size), Runtime(network)
    lower, upper = bounds(network, centre - 0.1, centre + 0.1)
    outputs = np.array(
        [runtime(centre + random.uniform(-0.1, 0.1, len(centre))) for _ in range(50)]
    )
    assert (lower - 1e-5 <= outputs).all()
    assert (outputs <= upper + 1e-5).all()
    assert (upper - lower).max() < 2


def test_the_sdk_loads_neither_scipy_nor_torch():
    script = "import sys, certbench.sdk; print({'scipy', 'torch'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_change_to_the_lowering_makes_the_built_in_verifiers_new_ones():
    assert lowering.__file__ in source_fingerprint(Interval).stamps
