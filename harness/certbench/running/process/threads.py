"""Keeps numerical libraries from starting threads before a fork, and sizes their pools after."""

import os
import sys

from threadpoolctl import ThreadpoolController

_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def import_without_threads() -> None:
    """Call before any numerical library is imported."""
    os.environ.update(dict.fromkeys(_VARIABLES, "1"))
    # Log2 of the cycles that an idle BLAS thread spins: by default, enough to slow torch down.
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "20"
    # OpenMP's threads spin for milliseconds at each barrier by default. If another process has one
    # of the cores, every small operation then takes that long.
    os.environ["GOMP_SPINCOUNT"] = "2000"
    for binding in ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"):
        os.environ.pop(binding, None)  # or OpenMP moves every job's threads to the same cores


def use_threads(count: int, pools: ThreadpoolController) -> None:
    """Resize the pools of loaded libraries. The environment reaches those that load later."""
    if count == 1:
        return
    os.environ.update(dict.fromkeys(_VARIABLES, str(count)))
    pools.limit(limits=count)
    if torch := sys.modules.get("torch"):  # its copy of MKL is linked in, so `pools` misses it
        torch.set_num_threads(count)
