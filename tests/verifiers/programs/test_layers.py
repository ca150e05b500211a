import numpy as np
import pytest
import torch

from certbench.sdk import Runtime, UnsupportedError
from certbench_verifiers.network.lowering import lower
from certbench_verifiers.programs.definite import is_semidefinite
from certbench_verifiers.programs.layers import layers_of
from tests.verifiers.models import OPERATORS, operator_model


@pytest.mark.parametrize(
    "name",
    ["residual", "leaky-relu", "leaky-relu-steep", "concat", "average-pool"]
    + [name for name in OPERATORS if name.startswith("conv")],
)
def test_the_matrices_compute_what_onnxruntime_does(name):
    network = operator_model(name).network()
    layers, point = (
        layers_of(lower(network)),
        np.random.default_rng(0).normal(size=network.input_size),
    )
    values = np.r_[point, np.zeros(layers.neurons)]
    for layer in layers.layers:
        values[layers.inputs :][layer] = (layers.weight[layer] @ values + layers.bias[layer]).clip(
            0
        )
    np.testing.assert_allclose(
        layers.rows @ values + layers.row_bias, Runtime(network)(point), atol=1e-4
    )
    assert 0 < layers.drift(np.abs(point))[1].max() < 1e-9


def test_other_activations_are_refused():
    with pytest.raises(UnsupportedError, match="Tanh"):
        layers_of(lower(operator_model("tanh").network()))


def test_only_matrices_with_room_to_spare_are_proved_semidefinite():
    def proved(corner, error=0.0):
        matrix = torch.tensor([[1e20, corner], [corner, 1e-20]], dtype=torch.float64)
        return bool(is_semidefinite(matrix, error * matrix.diagonal()))

    assert proved(1 - 1e-9)
    assert not any([proved(1.0), proved(1 + 1e-15), proved(1 - 1e-9, 1e-6), proved(np.nan)])
