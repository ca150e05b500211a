"""Tells whether two rows name the same files, whatever folder each tool kept its copy in."""

import posixpath
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from certbench.problem.row import Row

Steps = tuple[str, ...]  # the folders of a path, and then its file

# From 2026 a benchmark has a folder for each version of VNN-LIB, with the same instances in both.
_VERSIONS = ("1.0", "2.0")


class Name(NamedTuple):
    steps: Steps
    depth: int  # how many of the last steps are known to lie inside the benchmark's folder


Names = tuple[Name, ...]  # of the networks, and then of the property


def names_of(rows: Sequence[Row]) -> list[Names]:
    """`rows` are one tool's on one benchmark.

    The benchmark's folder is the one with its name, or else the one that all these files share.
    """
    files = [files_of(row) for row in rows]
    shared = len(posixpath.commonprefix([steps[:-1] for own in files for steps in own]))
    return [tuple(_name(steps, rows[0].benchmark, shared) for steps in own) for own in files]


def files_of(row: Row) -> tuple[Steps, ...]:
    networks = (file for _, file in sorted(row.networks.items()))
    return tuple(map(split_path, (*networks, row.property_file or row.instance)))


@lru_cache(maxsize=4096)
def split_path(path: str) -> Steps:
    plain = posixpath.normpath(path.replace("\\", "/")).removesuffix(".gz")
    return tuple(step for step in plain.split("/") if step not in ("", "..")) or ("",)


def lists_files(text: str, row: Row) -> bool:
    """Whether text such as "onnx/n.onnx, p.vnnlib" gives the ends of the paths of a row's files."""
    given = [split_path(file.strip()) for file in text.split(",")]
    files = [*map(split_path, (*row.networks.values(), row.property_file))]
    return text == row.instance or (
        len(given) == len(files)
        and all(file[-len(end) :] == end for end, file in zip(given, files, strict=True))
    )


def base_names(names: Names) -> Steps:
    return tuple(name.steps[-1] for name in names)


def same_files(first: Names, second: Names) -> bool:
    """Folders inside the benchmark's must agree, as far as both sides give them."""
    return len(first) == len(second) and all(map(_same_file, first, second))


def _same_file(first: Name, second: Name) -> bool:
    depth = min(max(first.depth, second.depth), len(first.steps), len(second.steps))
    return first.steps[-depth:] == second.steps[-depth:]


def _name(steps: Steps, benchmark: str, shared: int) -> Name:
    if benchmark not in steps[:-1]:
        return Name(steps, len(steps) - shared)
    start = len(steps) - 1 - steps[-2::-1].index(benchmark)
    inside = steps[start + (steps[start] in _VERSIONS and start < len(steps) - 1) :]
    return Name(steps[:start] + inside, len(inside))
