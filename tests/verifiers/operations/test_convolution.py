import itertools

import numpy as np
import torch

from certbench_verifiers.operations.lowering import lower
from tests.verifiers.models import Model


def test_the_fan_counts_the_most_weights_in_a_row_and_in_a_column():
    for kernel, stride, dilation in itertools.product((1, 2, 3, 4), (1, 2, 3, 4), (1, 2, 3)):
        model = Model((1, 2, 30))
        model.Conv("x", np.ones((3, 2, kernel)), strides=[stride], dilations=[dilation])
        convolution = lower(model.network()).nodes[1].operation
        is_used = convolution.multiply([torch.eye(60).double()]).T != 0
        assert convolution.fan == (is_used.sum(1).max(), is_used.sum(0).max())
