"""Keeps torch to plain sums of products in the type asked for, which is what `gamma` bounds."""

import torch

from certbench.sdk import UnsupportedError
from certbench_verifiers.environment import CUBLAS_IS_STRICT, ONEDNN_IS_STRICT


def use_ieee_arithmetic(device: torch.device) -> None:
    """Turn off TF32, bfloat16 and Winograd. Other code in the process may turn them on any time."""
    if device.type == "cuda" and not CUBLAS_IS_STRICT:
        raise UnsupportedError(
            "CUDA was started with NVIDIA_TF32_OVERRIDE or CUBLAS_EMULATE_* set, which proofs"
            " cannot allow for; unset it, or import certbench_verifiers first"
        )
    torch.set_float32_matmul_precision("highest")
    torch.backends.mkldnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]
    torch.backends.nnpack.set_flags(False)
    torch.set_autocast_enabled(device.type, False)
    if not ONEDNN_IS_STRICT:
        torch.backends.mkldnn.set_flags(False, _fp32_precision=None)
