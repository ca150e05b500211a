"""An ordinary CNN with each kind of pooling, in each order of channels."""

import numpy as np
import pytest

from certbench.sdk import Ball, Deadline, Runtime, Sample, Task
from certbench_verifiers.polyhedra import Polyhedra
from tests.verifiers.models import Model


def cnn(pooling, channels_last):
    """If `channels_last`, it transposes around each layer, as Keras on PyTorch does."""
    m, value = Model((1, 32, 32, 3) if channels_last else (1, 3, 32, 32)), "x"

    def layer(operator, source, *weights, **attributes):
        source = m.Transpose(source, perm=[0, 3, 1, 2]) if channels_last else source
        result = getattr(m, operator)(source, *weights, **attributes)
        return m.Transpose(result, perm=[0, 2, 3, 1]) if channels_last else result

    for inputs, outputs in ((3, 16), (16, 32)):
        kernel = m.normal(outputs, inputs, 3, 3) / np.sqrt(9 * inputs)
        value = m.Relu(layer("Conv", value, kernel, pads=[1] * 4))
        value = layer(pooling, value, kernel_shape=[2, 2], strides=[2, 2])
    m.dense(m.Relu(m.dense(m.Flatten(value), 32 * 8 * 8, 64)), 64, 10)
    return m.network()


@pytest.mark.parametrize("channels_last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("pooling", ["AveragePool", "MaxPool"])
def test_deeppoly_on_a_ball(benchmark, pooling, channels_last):
    network, image = cnn(pooling, channels_last), np.random.default_rng(0).random((3, 32, 32))
    scores = Runtime(network)(Sample(image, 0, channels_last=channels_last).network_input(image))
    sample = Sample(image, int(scores.argmax()), channels_last=channels_last)
    task = Task({"": network}, Ball(sample, "linf", 0.01, clip=True))
    answer = benchmark.pedantic(Polyhedra().solve, (task, Deadline.after(600), print), rounds=2)
    assert answer.claim in ("unsat", "unknown")
