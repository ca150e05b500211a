"""Matrix products and memory, arranged for speed on a CPU."""

import ctypes
import platform
import sys
from functools import cache

import torch
from torch import Tensor

from certbench_verifiers.environment import ONEDNN_IS_STRICT

_HAS_ONEDNN = (
    ONEDNN_IS_STRICT and platform.machine() == "x86_64" and torch.backends.mkldnn.is_available()
)


def suits_onednn(values: Tensor) -> bool:
    """On x86-64 its float32 kernels are plain sums of products. On Arm they may be Winograd's."""
    return _HAS_ONEDNN and values.is_cpu and values.dtype == torch.float32


def times_transposed(values: Tensor, matrix: Tensor) -> Tensor:
    """values·matrixᵀ. On AMD processors oneDNN is twice as fast as MKL, once the size repays it."""
    if values.numel() * len(matrix) > 2**23 and suits_onednn(values) and not values.requires_grad:
        return torch.ops.mkldnn._linear_pointwise(values, matrix, None, "none", [], "")
    return values @ matrix.T


@cache
def keep_freed_memory() -> None:
    """glibc would hand each large tensor back to the kernel, and fault the next one in anew."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 2**29)
        mallopt(mmap_threshold, 2**25)
