"""Verifiers instance by instance: conflicts, the virtual best, and what only one solves."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from certbench.problem.row import Row
from certbench.problem.verdict import Verdict

Place = tuple[str, int]  # benchmark and index


@dataclass(frozen=True)
class Portfolio:
    instances: int
    solved: Mapping[str, Sequence[Row]]  # by verifier
    alone: Mapping[str, Sequence[Row]]  # those of them that no other verifier solves
    best: Sequence[Row]  # the virtual best verifier: the fastest solution to each instance


def solves(row: Row) -> bool:
    return row.verdict in (Verdict.SAT, Verdict.UNSAT) and not row.wrong


def by_place(rows: Iterable[Row]) -> dict[Place, list[Row]]:
    places = defaultdict(list)
    for row in rows:
        places[row.benchmark, row.index].append(row)
    return places


def build_portfolio(rows: Sequence[Row]) -> Portfolio:
    solved: dict[str, list[Row]] = {row.verifier: [] for row in rows}
    alone: dict[str, list[Row]] = {name: [] for name in solved}
    best = []
    places = by_place(rows)
    for rivals in places.values():
        solutions = list(filter(solves, rivals))
        for row in solutions:
            solved[row.verifier].append(row)
        if solutions:
            best.append(min(solutions, key=lambda row: row.seconds))
        if len(solutions) == 1:
            alone[solutions[0].verifier] += solutions
    return Portfolio(len(places), solved, alone, best)


def conflicts(rows: Iterable[Row]) -> dict[Place, list[Row]]:
    """Instances called both `sat` and `unsat` where nothing shows who is wrong."""
    return {
        place: answers
        for place, answers in by_place(filter(solves, rows)).items()
        if any(
            # An imported row has no digests, so only its position says what it is about.
            sat.imported or unsat.imported or sat.contents == unsat.contents
            for sat in answers
            if sat.verdict is Verdict.SAT
            for unsat in answers
            if unsat.verdict is Verdict.UNSAT
        )
    }
