"""Sets glibc's allocator for jobs. Faulting memory in is a quarter of a short job's time."""

import ctypes
import os
import sys
from collections.abc import Mapping

_VARIABLE, _SETTING = "GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_MOST_KEPT_BYTES, _LARGEST_KEPT_BLOCK = 2**29, 2**25  # the second is the most that glibc allows


def keep_freed_memory() -> None:
    """glibc would hand each large array back to the kernel, and fault the next one in anew."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_TRIM_THRESHOLD, _MOST_KEPT_BYTES)
        mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)


def with_huge_pages(environment: Mapping[str, str]) -> dict[str, str]:
    """For the fork server. glibc reads the setting only as a program starts."""
    return {_VARIABLE: _SETTING, **environment}


def spare_other_programs() -> None:
    """External tools run with the allocator that their makers chose."""
    if os.environ.get(_VARIABLE) == _SETTING:
        del os.environ[_VARIABLE]
