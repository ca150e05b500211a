"""Has the fork server's allocator ask for huge pages.

A fresh process faults in all the memory that it uses, which is a quarter of a short job's time.
glibc reads the setting only as a program starts.
"""

import os
from collections.abc import Mapping

_VARIABLE, _SETTING = "GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"


def with_huge_pages(environment: Mapping[str, str]) -> dict[str, str]:
    return {_VARIABLE: _SETTING, **environment}


def spare_other_programs() -> None:
    """External tools run with the allocator that their makers chose."""
    if os.environ.get(_VARIABLE) == _SETTING:
        del os.environ[_VARIABLE]
