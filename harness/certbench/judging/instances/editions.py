"""Refuses imported results that a witness shows to be about other files of the same names.

Benchmarks keep their files' names from year to year, and change their contents. One tool that
disagrees with a witness is taken to be wrong. Several that agree with each other, unopposed, are
far more likely to have been asked something else.
"""

from collections.abc import Iterable, Mapping, Sequence

from certbench.errors import InputError
from certbench.formats.vnncomp.rules import Tolerance, WitnessRules
from certbench.judging.grading import Grade, grade
from certbench.problem.row import Contents, Row
from certbench.problem.verdict import Verdict
from certbench.text import grouped

_FEWEST_TOOLS = 2
# Between them, these accept every witness that some year's organisers would have.
_LENIENT = (
    WitnessRules(check="claimed-relative", accepted=Tolerance(output_error=1e-3, constraints=1e-4)),
    WitnessRules(check="replayed", accepted=Tolerance(constraints=1e-3)),
)


def check_certificates(rows: Sequence[Row], falsifiers: Mapping[Contents, str]) -> None:
    """Compare imported certificates with replayed witnesses. Equal places are equal instances."""
    finders = {row.place: falsifiers[row.contents] for row in rows if row.contents in falsifiers}
    disputed = (row for row in rows if row.imported and row.place in finders)
    for place, own in grouped(disputed, lambda row: row.place).items():
        # An expected verdict came with `import --suite`: the user's word on these very rows.
        if any(_shows_violation(row) or row.expected is Verdict.SAT for row in own):
            continue
        tools = [row.verifier for row in own if row.answer is Verdict.UNSAT]
        if len(tools) >= _FEWEST_TOOLS:
            raise InputError(
                f"{place[0]}: the imported results seem to be about files with the same names and "
                f"different contents, such as another year's. A witness from {finders[place]} "
                f"replays on {own[0].instance}, where {', '.join(tools)} answered unsat and no "
                "imported tool found a violation. Run on the files that they had, or give your "
                "benchmark another name. If they did have these files, import them with a --suite "
                "whose expected verdict there is sat"
            )


def check_witnesses(rows: Iterable[Row]) -> None:
    """Compare archived witnesses with a suite's files. Rows have their replays and rulings."""
    for place, own in grouped((row for row in rows if row.replay), lambda row: row.place).items():
        failed = [row for row in own if _fails_plainly(row)]
        accepted = [row for row in failed if row.ruling and row.replay and row.replay.excess]
        unopposed = len(failed) >= _FEWEST_TOOLS and not any(row.replays for row in own)
        if accepted or unopposed:
            tools = ", ".join(row.verifier for row in accepted or failed)
            raise InputError(
                f"{place[0]}: the suite's files seem to have the same names as those that the "
                f"tools had, and different contents, such as another year's. On {own[0].instance}, "
                f"no witness of {tools} comes close to replaying"
                f"{', though the organisers accepted it' if accepted else ''}. Give the files that "
                "they had. If these are the files, list those tools in --witness-verdicts as "
                "rejected"
            )


def _shows_violation(row: Row) -> bool:
    """In time or not, and by any year's standard."""
    return row.answer is Verdict.SAT and any(
        grade(row, rules) is not Grade.REJECTED for rules in _LENIENT
    )


def _fails_plainly(row: Row) -> bool:
    if not row.replay or not row.replay.checked or (row.ruling and row.ruling.rejected):
        return False
    unruled = Row(*row.place, row.instance, row.verifier, row.verdict, replay=row.replay)
    return all(grade(unruled, rules) is Grade.REJECTED for rules in _LENIENT)
