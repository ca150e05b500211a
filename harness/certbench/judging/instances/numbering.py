"""Gives each instance one index, where lists of a benchmark have them in different orders."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from certbench.judging.instances.matching import Identity, Order, match
from certbench.problem.row import Row


@dataclass(frozen=True)
class Number:
    index: int
    rivals: frozenset[int] = frozenset()  # the other indices that have a fair claim

    def given_to(self, row: Row) -> Row:
        if not self.rivals:
            return row if row.index == self.index else replace(row, index=self.index)
        return replace(row, index=self.index, disputed_indices=self.rivals | {self.index})


def renumber(lists: Sequence[Sequence[Row]]) -> list[dict[int, Number]]:
    """For each of one benchmark's lists, what becomes of those of its indices that change."""
    if in_step(lists):
        return [{} for _ in lists]
    orders = match(lists)
    run_here = [at for at, rows in enumerate(lists) if not rows[0].imported]
    numbers = number(orders, run_here)
    return [
        {index: new for index, one in order.items() if (new := numbers[one]) != Number(index)}
        for order in orders
    ]


def number(orders: Sequence[Order], certain: Collection[int] = ()) -> Mapping[Identity, Number]:
    """The commonest order prevails. An instance whose index is taken goes after all the others."""
    ranked = credible_first(orders, certain)
    indices: dict[Identity, int] = {}
    claims = defaultdict(set)
    taken: set[int] = set()
    spare = count(max(max(order, default=0) for order in orders) + 1)
    for order, credible in ranked:
        for index, identity in order.items():
            if identity not in indices:
                indices[identity] = next(spare) if index in taken else index
                taken.add(index)
            if credible:
                claims[identity].add(index)
    return {one: Number(index, frozenset(claims[one] - {index})) for one, index in indices.items()}


def credible_first(
    orders: Sequence[Order], certain: Collection[int] = ()
) -> list[tuple[Order, bool]]:
    """The orders, commonest first, each with whether it may be the benchmark's own.

    A tool's file may have been sorted or cut, so its order is not credible if twice as many lists
    have another, or if it is the commonest with rows left out. `certain` lists come from a suite.
    """
    votes = [sum(other.items() <= order.items() for other in orders) for order in orders]
    turns = sorted(range(len(orders)), key=lambda at: (-votes[at], -len(orders[at])))
    leader = orders[turns[0]]

    def credible(at: int) -> bool:
        if at in certain or orders[at] is leader or _is_cut(leader, orders[at]):
            return True
        return 2 * votes[at] > votes[turns[0]] and not _is_cut(orders[at], leader)

    return [(orders[at], credible(at)) for at in turns]


def _is_cut(part: Order, whole: Order) -> bool:
    remaining = iter(whole.values())
    return len(part) < len(whole) and all(identity in remaining for identity in part.values())


def in_step(lists: Sequence[Sequence[Row]]) -> bool:
    """The usual case, which is quick to see: each list is a part of the longest, in its places."""
    first, *rest = sorted(lists, key=len, reverse=True)
    longest = set(map(_stated, first))
    return all(longest.issuperset(map(_stated, rows)) for rows in rest)


def _stated(row: Row) -> tuple[object, ...]:
    if row.network_digest and row.question_digest:
        return row.index, row.network_digest, row.question_digest
    return row.index, row.instance, row.property_file, *row.networks.items()
