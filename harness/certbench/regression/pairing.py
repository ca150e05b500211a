"""Matches a baseline's rows with a run's, one to one, by what they ask."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from certbench.problem.row import Row


class Pair(NamedTuple):
    old: Row
    new: Row

    @property
    def same_question(self) -> bool:
        return not _differ(self.old.question_digest, self.new.question_digest)

    @property
    def retrained(self) -> bool:
        return self.same_question and _differ(self.old.network_digest, self.new.network_digest)


class Pairing(NamedTuple):
    pairs: list[Pair]
    missing: list[Row]
    added: list[Row]


# From the surest likeness to the weakest. Among rows that are alike, the order decides.
_LIKENESSES: Sequence[Callable[[Row], Hashable]] = (
    lambda row: all(row.contents) and (row.key, row.contents),
    lambda row: all(row.contents) and (row.benchmark, row.verifier, row.contents),  # renumbered
    # A changed network. Many networks may share a property, so the files' names come first.
    lambda row: all(row.contents) and (*_asked(row), row.instance),
    lambda row: all(row.contents) and (*_asked(row), row.index),
    lambda row: all(row.contents) and row.labelled and _asked(row),
    lambda row: all(row.contents) and (row.verifier, row.contents),  # a renamed benchmark
    # A changed question, or a row without digests: an imported one, or one of an unreadable file.
    lambda row: (row.benchmark, row.verifier, *_files(row)),
    lambda row: (row.benchmark, row.verifier, *(parts[-1:] for parts in _files(row))),
)


def pair_rows(baseline: Sequence[Row], current: Sequence[Row]) -> Pairing:
    pairs, missing, added = [], list(baseline), list(current)
    for likeness in _LIKENESSES:
        waiting: dict[Hashable, list[Row]] = defaultdict(list)
        for row in sorted(added, key=lambda row: row.key):
            waiting[likeness(row)].append(row)
        unmatched = []
        for row in missing:
            alike = waiting[mark] if (mark := likeness(row)) else []
            at = next((at for at, other in enumerate(alike) if not _other_files(row, other)), None)
            if at is None:
                unmatched.append(row)
            else:
                pairs.append(Pair(row, alike.pop(at)))
        missing, added = unmatched, [row for rows in waiting.values() for row in rows]
    return Pairing(sorted(pairs, key=lambda pair: pair.new.key), missing, added)


def _asked(row: Row) -> tuple[str, str, str]:
    return row.benchmark, row.verifier, row.question_digest


def _files(row: Row) -> list[tuple[str, ...]]:
    """The parts of each path. An instance's name lists its files, in rows with no other record."""
    listed = [*row.networks.values(), row.property_file]
    paths = listed if row.property_file else row.instance.split(", ")
    return [PurePosixPath(path.replace("\\", "/").removesuffix(".gz")).parts for path in paths]


def _other_files(old: Row, new: Row) -> bool:
    """Whether folders tell equal names apart. One list may start its paths higher up."""
    if all((*old.contents, *new.contents)) and old.question_digest == new.question_digest:
        return False
    return any(
        one[-len(other) :] != other[-len(one) :]
        for one, other in zip(_files(old), _files(new), strict=False)
    )


def _differ(old: str, new: str) -> bool:
    """Imported rows and unreadable files have no digest."""
    return bool(old and new and old != new)
