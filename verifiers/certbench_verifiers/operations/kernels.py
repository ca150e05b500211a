"""Matrix products, arranged for speed on a CPU."""

import platform

import torch
from torch import Tensor

from certbench_verifiers.environment import ONEDNN_IS_STRICT

_HAS_ONEDNN = (
    ONEDNN_IS_STRICT and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
)
_FEWEST_PRODUCTS_FOR_ONEDNN = 2**23  # fewer do not repay the cost of calling it


def suits_onednn(values: Tensor) -> bool:
    """On x86-64 its float32 kernels are plain sums of products. On Arm they may be Winograd's."""
    return _HAS_ONEDNN and values.is_cpu and values.dtype == torch.float32


def times_transposed(values: Tensor, matrix: Tensor) -> Tensor:
    """values·matrixᵀ. On AMD processors oneDNN is twice as fast as MKL."""
    is_large = values.numel() * len(matrix) > _FEWEST_PRODUCTS_FOR_ONEDNN
    if is_large and suits_onednn(values) and not values.requires_grad:
        return torch.ops.mkldnn._linear_pointwise(values, matrix, None, "none", [], "")
    return values @ matrix.T
