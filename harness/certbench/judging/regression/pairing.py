"""Matches a baseline's rows with a run's, one to one, by what they ask."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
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


# From the surest likeness to the weakest. Each but the last needs digests.
_LIKENESSES: Sequence[Callable[[Row], Hashable]] = (
    lambda row: all(row.contents) and (row.key, row.contents),
    lambda row: all(row.contents) and (row.benchmark, row.verifier, row.contents),  # renumbered
    # A changed network. Many networks may share a property, so the files' names come first.
    lambda row: all(row.contents) and (*_asked(row), row.instance),
    lambda row: all(row.contents) and (*_asked(row), row.index),
    lambda row: all(row.contents) and row.labelled and _asked(row),
    lambda row: all(row.contents) and (row.verifier, row.contents),  # a renamed benchmark
    lambda row: row.key,
)


def pair_rows(baseline: Sequence[Row], current: Sequence[Row]) -> Pairing:
    pairs, missing, added = [], list(baseline), list(current)
    for likeness in _LIKENESSES:
        waiting: dict[Hashable, deque[Row]] = defaultdict(deque)
        for row in added:
            waiting[likeness(row)].append(row)
        unmatched = []
        for row in missing:
            if (mark := likeness(row)) and waiting[mark]:
                pairs.append(Pair(row, waiting[mark].popleft()))
            else:
                unmatched.append(row)
        missing, added = unmatched, [row for rows in waiting.values() for row in rows]
    return Pairing(sorted(pairs, key=lambda pair: pair.new.key), missing, added)


def _asked(row: Row) -> tuple[str, str, str]:
    return row.benchmark, row.verifier, row.question_digest


def _differ(old: str, new: str) -> bool:
    """Imported rows and unreadable files have no digest."""
    return bool(old and new and old != new)
