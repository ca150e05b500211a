"""Decides, under given rules, which of the answers to one instance are correct."""

from collections.abc import Sequence
from enum import Enum, auto

from certbench.formats.vnncomp.rules import Rules, Tolerance, WitnessRules
from certbench.problem.row import Replay, Row
from certbench.problem.verdict import Verdict

_NEGLIGIBLE_OUTPUT = 1e-6  # below this, the organisers take the relative error to be zero


class Grade(Enum):
    STRICT = auto()  # it earns points, and refutes `unsat`
    TOLERATED = auto()  # it only earns points
    REJECTED = auto()
    UNCHECKABLE = auto()  # it earns nothing and costs nothing


def grade(row: Row, rules: WitnessRules) -> Grade:
    """How good this row's own witness is. An imported one that nobody checked is believed."""
    if row.ruling is not None:
        if row.ruling.rejected:
            return Grade.REJECTED
        strict = rules.strict is None or ruled_strict(row, rules) is not False
    elif row.replay is None:
        return Grade.STRICT if believed(row) else Grade.REJECTED
    elif not row.replay.checked and not rules.penalise_uncheckable:
        return Grade.UNCHECKABLE
    elif not _within(row.replay, rules.check, rules.accepted):
        return Grade.REJECTED
    else:
        strict = rules.strict is None or _within(row.replay, rules.check, rules.strict)
    return Grade.STRICT if strict else Grade.TOLERATED


def believed(row: Row) -> bool:
    return row.imported and row.ruling is None and row.replay is None


def ruled_strict(row: Row, rules: WitnessRules) -> bool | None:
    """None if the organisers' verdicts have no column for these rules."""
    columns = row.ruling.strict if row.ruling else {}
    return columns.get(rules.strict_column, columns.get("strict"))


def _within(replay: Replay, check: str, tolerance: Tolerance) -> bool:
    if check == "replayed":
        excess = replay.excess
        return replay.valid or (excess is not None and excess <= tolerance.constraints > 0)
    if check == "cast":
        return replay.cast_excess is not None and replay.cast_excess <= tolerance.constraints
    error, scale = replay.output_error, replay.output_scale
    if replay.claimed_excess is None or error is None or scale is None:
        return False
    if check == "claimed-relative":
        error = error / scale if scale >= _NEGLIGIBLE_OUTPUT else 0.0
    return error <= tolerance.output_error and replay.claimed_excess <= tolerance.constraints


def settle(
    sats: Sequence[Row], unsats: Sequence[Row], rules: Rules
) -> tuple[list[Row], list[Row], list[Row]]:
    """The correct `sat` rows, the correct `unsat` rows, and the wrong rows. The rest score 0."""
    expected = next((row.expected for row in (*sats, *unsats) if row.expected), None)
    wrong: list[Row] = []
    if expected is Verdict.SAT:
        wrong, unsats = list(unsats), []
    elif expected is Verdict.UNSAT:
        wrong = [row for row in sats if not row.replays]
        sats = [row for row in sats if row.replays]
    if rules.truth == "agreement":
        if expected is Verdict.UNSAT and sats:
            return list(sats), [], [*wrong, *unsats]
        if sats and unsats:
            return _vote(sats, unsats)
        return list(sats), list(unsats), wrong
    grades = [(row, grade(row, rules.witness)) for row in sats]
    strict = [row for row, quality in grades if quality is Grade.STRICT]
    # An exact witness from outside these rows refutes too. One among them is graded by the rules.
    graded = {row.contents for row in sats if row.replays}
    standing: list[Row] = []
    for row in unsats:
        refuted = (row.contradicted_by and row.contents not in graded) or any(
            map(row.asks_the_same, strict)
        )
        (wrong if refuted else standing).append(row)
    if rules.truth == "witnesses-on-conflict" and (strict or not unsats):
        return list(sats), standing, wrong
    wrong += (row for row, quality in grades if quality is Grade.REJECTED)
    accepted = [row for row, quality in grades if quality in (Grade.STRICT, Grade.TOLERATED)]
    return accepted, standing, wrong


def _vote(sats: Sequence[Row], unsats: Sequence[Row]) -> tuple[list[Row], list[Row], list[Row]]:
    """Only a lone dissenter loses."""
    if len(unsats) == 1 < len(sats):
        return list(sats), [], list(unsats)
    if len(sats) == 1 < len(unsats):
        return [], list(unsats), list(sats)
    return [], [], []
