"""Turns a list of values for a setting into one verifier for each."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from certbench.errors import InputError
from certbench.problem.suite import VerifierEntry
from certbench.running.job import VerifierInfo

MAX_GRID = 1000


def expand_grid(
    entry: VerifierEntry, introduce: Callable[[str], VerifierInfo]
) -> Iterator[VerifierEntry]:
    """Every combination, under a name such as "deepg[samples=100,tolerance=0.1]"."""
    axes = {}
    for key, values in sorted(entry.settings.items()):
        setting = introduce(entry.use).schema.get(key) if isinstance(values, list) else None
        if setting and not setting.takes_list:
            if not values:
                raise InputError(f"verifier {entry.name!r}: the list for {key} is empty")
            axes[key] = {str(v).lower() if isinstance(v, bool) else str(v): v for v in values}
    if not axes:
        yield entry
        return
    if (size := math.prod(map(len, axes.values()))) > MAX_GRID:
        raise InputError(
            f"verifier {entry.name!r}: its grid has {size:,} points, and the limit is {MAX_GRID:,}"
        )
    overrides = {}
    for benchmark, own in entry.overrides.items():
        for key in axes.keys() & own.keys():
            if own[key] != entry.settings[key]:  # the name would state a value that was not used
                raise InputError(
                    f"verifier {entry.name!r}: {key} is a grid, so {benchmark!r} cannot change it"
                )
        overrides[benchmark] = {key: value for key, value in own.items() if key not in axes}
    for labels in itertools.product(*axes.values()):
        point = dict(zip(axes, labels, strict=True))
        yield replace(
            entry,
            name=f"{entry.name}[{','.join(map('='.join, point.items()))}]",
            settings={**entry.settings, **{key: axes[key][point[key]] for key in point}},
            overrides=overrides,
        )
