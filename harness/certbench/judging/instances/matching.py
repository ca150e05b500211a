"""Finds which rows of several lists of one benchmark are about the same instance."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from certbench.errors import InputError
from certbench.judging.instances.naming import Names, base_names, names_of, same_files
from certbench.problem.row import Contents, Row


@dataclass(eq=False)
class Identity:
    """One instance. A list that repeats a row has one for each time."""

    row: Row  # the first that was about it
    source: int  # the list of that row
    names: list[Names] = field(default_factory=list)


Order = dict[int, Identity]  # by a list's own indices, ascending


def match(lists: Sequence[Sequence[Row]]) -> list[Order]:
    """Rows go by their contents, or by their files' names where contents are unknown.

    Each list holds rows of one benchmark, by ascending index. Position only separates rows that
    are otherwise equal. No two rows of a list get the same identity.
    """
    names = [names_of(rows) for rows in lists]
    found: list[Order] = [{} for _ in lists]
    by_contents: defaultdict[Contents, list[Identity]] = defaultdict(list)
    by_name: defaultdict[tuple[str, ...], dict[Identity, None]] = defaultdict(dict)
    # The list that says most comes first, so that vaguer ones are matched against it.
    depths = [max(name.depth for own in listed for name in own) for listed in names]
    turns = sorted(range(len(lists)), key=lambda at: (-depths[at], -len(lists[at])))
    for hashed in (True, False):
        for source in turns:
            groups = defaultdict(list)
            for row, own in zip(lists[source], names[source], strict=True):
                if all(row.contents) == hashed:
                    groups[row.contents if hashed else own].append((row, own))
            taken = set(found[source].values())
            for group in groups.values():
                first, own = group[0]
                known = (
                    by_contents[first.contents]
                    if hashed
                    else [one for one in by_name[base_names(own)] if _goes_by(one, own)]
                )
                rows = [row for row, _ in group]
                paired = _pair(rows, [one for one in known if one not in taken])
                for row, own in group:
                    if (identity := paired.get(row.index)) is None:
                        identity = Identity(row, source)
                        known.append(identity)
                    if own not in identity.names:
                        identity.names.append(own)
                    by_name[base_names(own)][identity] = None
                    found[source][row.index] = identity
                    taken.add(identity)
    return [dict(sorted(order.items())) for order in found]


def _goes_by(identity: Identity, names: Names) -> bool:
    """Its fullest name decides, since a bare one would fit a file in any folder."""
    alike = (own for own in identity.names if base_names(own) == base_names(names))
    return same_files(max(alike, key=lambda own: sum(name.depth for name in own)), names)


def _pair(rows: Sequence[Row], candidates: Sequence[Identity]) -> Order:
    """Equal rows take the instances that fit them in order, or by position if some are missing."""
    if len(candidates) < 2:
        same = [row for row in rows if candidates and row.index == candidates[0].row.index]
        return {row.index: one for row, one in zip(same or rows, candidates, strict=False)}
    indices = [row.index for row in rows]
    positions = {one.row.index: one for one in candidates}
    if rows[0].imported and not all(_repeats(one, candidates[0]) for one in candidates):
        one_list = len({one.source for one in candidates}) == 1
        if not (one_list and positions.keys() >= set(indices)):
            raise InputError(
                f"{rows[0].benchmark}: {rows[0].verifier}'s imported row for {rows[0].instance} "
                f"has only these names, and they fit {len(candidates)} different instances; join "
                "fewer folders, or import it with its full paths or with --suite"
            )
    if len(rows) == len(candidates):
        return dict(zip(indices, sorted(candidates, key=lambda one: one.row.index), strict=True))
    paired = {index: positions[index] for index in indices if index in positions}
    spare = (one for one in candidates if one not in paired.values())
    return paired | dict(zip((i for i in indices if i not in paired), spare, strict=False))


def _repeats(first: Identity, second: Identity) -> bool:
    if all(first.row.contents) and all(second.row.contents):
        return first.row.contents == second.row.contents
    return same_files(first.names[0], second.names[0])
