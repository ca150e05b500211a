"""Holds a folder's rows against the suite as it is now, whichever of them a command covers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from certbench.formats.digests import Digests
from certbench.problem.row import Contents, Key, Place, Row
from certbench.problem.suite import Broken, Suite
from certbench.running.planning.statement import stated
from certbench.running.planning.succession import Superseded
from certbench.store.reading import Results
from certbench.text import grouped


@dataclass(frozen=True)
class Review:
    rows: Mapping[Key, Row]  # every stored row as it should now stand, by the key that it has
    outdated: Collection[Key]  # by the key that each is to have
    abandoned: Collection[Key]  # pending jobs whose instances have gone


def review(
    stored: Results, suite: Suite, former: Collection[str], superseded: Superseded, digests: Digests
) -> Review:
    """`former` are the benchmarks that this suite has had before."""
    present = {(one.benchmark, one.index): one for one in suite.instances}
    ours = {benchmark for benchmark, _ in present}.union(former)
    rows = {row.key: row for row in (*stored.rows, *stored.outdated)}
    contents = cache(lambda place: digests.of(present[place]))
    statement = cache(lambda place: stated(present[place]))

    def answers_its_place(row: Row) -> bool:
        if (instance := present.get(row.place)) is None:
            return False
        if row.contents == contents(row.place):
            return True
        # Nothing shows that a file which has gone was different.
        gone = instance.question
        if not isinstance(gone, Broken) or row.labelled or instance.name != row.instance:
            return False
        network, asked = digests.of(replace(instance, question=Path(gone.property_file)))
        return (not instance.networks or row.network_digest == network) and (
            not gone.property_file or row.question_digest == asked
        )

    checked = [key for key, row in rows.items() if row.benchmark in ours and not row.imported]
    strays = [rows[key] for key in checked if not answers_its_place(rows[key])]
    for key, index in _new_places(strays, rows.keys(), present, contents).items():
        rows[key] = replace(rows[key], index=index)

    outdated = {row.key for row in stored.outdated if row.benchmark not in ours}
    earlier = {row.key for row in stored.outdated}
    for key in checked:
        row = rows[key]
        if row.departed == (row.place in present):
            row = rows[key] = replace(row, departed=not row.departed)
        if not answers_its_place(row) or superseded(row.invocation, key[2], key[0]):
            outdated.add(row.key)
        elif row.contents == contents(row.place):
            rows[key] = replace(row, **statement(row.place))
        elif key in earlier:  # a missing file does not bring a row back
            outdated.add(row.key)
    abandoned = [key for key in stored.pending if key[0] in ours and key[:2] not in present]
    return Review(rows, outdated, abandoned)


def _new_places(
    strays: Sequence[Row],
    taken: Collection[Key],
    places: Collection[Place],
    contents: Callable[[Place], Contents],
) -> dict[Key, int]:
    """Rows follow their instances to new indices. One that is in the way takes a vacated index."""
    groups = grouped(strays, lambda row: (row.benchmark, row.verifier))
    moves: dict[Key, int] = {}
    for (benchmark, verifier), rows in groups.items():
        loose = {row.index for row in rows}
        free: defaultdict[Contents, list[int]] = defaultdict(list)
        for name, index in places:
            if name == benchmark and (index in loose or (name, index, verifier) not in taken):
                free[contents((name, index))].append(index)
        own = {row.index: free[row.contents].pop(0) for row in rows if free[row.contents]}
        targets = set(own.values())
        in_the_way, vacated = sorted(targets & loose - own.keys()), sorted(own.keys() - targets)
        own |= zip(in_the_way, vacated, strict=False)
        moves |= {(benchmark, old, verifier): new for old, new in own.items()}
    return moves
