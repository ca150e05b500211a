"""Verifiers instance by instance: conflicts, the virtual best, and what only one solves."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from certbench.problem.row import Key, Place, Row
from certbench.problem.verdict import Verdict
from certbench.text import grouped


@dataclass(frozen=True)
class Portfolio:
    instances: int
    solved: Mapping[str, Sequence[Row]]  # by verifier
    alone: Mapping[str, Sequence[Row]]  # those of them that no other verifier solves
    best: Sequence[Row]  # the virtual best verifier: the fastest solution to each instance


def build_portfolio(rows: Sequence[Row], solved_keys: Container[Key]) -> Portfolio:
    solved: dict[str, list[Row]] = {row.verifier: [] for row in rows}
    alone: dict[str, list[Row]] = {name: [] for name in solved}
    best = []
    places = grouped(rows, lambda row: row.place)
    for rivals in places.values():
        solutions = [row for row in rivals if row.key in solved_keys]
        for row in solutions:
            solved[row.verifier].append(row)
        if solutions:
            best.append(min(solutions, key=lambda row: row.seconds))
        if len(solutions) == 1:
            alone[solutions[0].verifier] += solutions
    return Portfolio(len(places), solved, alone, best)


def conflicts(rows: Iterable[Row]) -> dict[Place, list[Row]]:
    """Instances called both `sat` and `unsat` where nothing shows who is wrong."""
    solutions = grouped((row for row in rows if row.solved), lambda row: row.place)
    return {
        place: answers
        for place, answers in solutions.items()
        if any(
            sat.asks_the_same(unsat)
            for sat in answers
            if sat.verdict is Verdict.SAT
            for unsat in answers
            if unsat.verdict is Verdict.UNSAT
        )
    }
