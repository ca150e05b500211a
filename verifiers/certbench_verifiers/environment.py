"""Overrides the inherited variables that would lower the precision of a proof's arithmetic.

Each library reads its variable once: oneDNN as torch is imported, and cuBLAS as CUDA starts. So
this runs first, and notes where it came too late.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

_ONEDNN = {"ONEDNN_DEFAULT_FPMATH_MODE": "STRICT", "DNNL_DEFAULT_FPMATH_MODE": "STRICT"}
_CUBLAS = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "CUBLAS_EMULATE_SINGLE_PRECISION": "0",
    "CUBLAS_EMULATE_DOUBLE_PRECISION": "0",
}


def _were_strict(variables: dict[str, str]) -> bool:
    """Now, and when the process began: a library may have read a value that has since changed."""
    settings = [(name, os.environ.get(name, "")) for name in variables]
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        settings += [entry.partition("=")[::2] for entry in entries]
    return all(v.upper() in ("", variables[name]) for name, v in settings if name in variables)


_torch = sys.modules.get("torch")
ONEDNN_IS_STRICT = _torch is None or _were_strict(_ONEDNN)
CUBLAS_IS_STRICT = _torch is None or not _torch.cuda.is_initialized() or _were_strict(_CUBLAS)
os.environ.update(_ONEDNN | _CUBLAS)
