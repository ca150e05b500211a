"""Gives organisers' findings on witnesses to the rows that they are about."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from certbench.errors import InputError
from certbench.formats.vnncomp.witness_verdicts import Finding
from certbench.judging.instances.matching import Identity, Order, match
from certbench.judging.instances.numbering import credible_first, in_step, number
from certbench.problem.row import Key, Row, Ruling
from certbench.problem.verdict import Verdict

Findings = Mapping[int, Finding]  # one benchmark's, by index
Answers = Mapping[Identity, Mapping[str, Row]]  # by tool


def find_rulings(
    lists: Sequence[Sequence[Row]], others: Sequence[Sequence[Row]], findings: Findings, file: Path
) -> dict[Key, Ruling]:
    """The ruling on each `sat` in the tools' `lists` of one benchmark.

    Findings that do not name their files count rows in the organisers' order. Any of `lists` may
    have that order, or one of `others`, and the findings themselves rule some out.
    """
    if not findings or not any(row.answer is Verdict.SAT for rows in lists for row in rows):
        return {}
    benchmark = lists[0][0].benchmark
    named = [
        _as_row(one, benchmark, index, file)
        for index, one in sorted(findings.items())
        if one.networks and one.property_file
    ]
    by_name = len(named) == len(findings)
    orders = match([*lists, *([named] if by_name else others)])
    answers: dict[Identity, dict[str, Row]] = {}
    for rows, order in zip(lists, orders, strict=False):
        for row in rows:
            answers.setdefault(order[row.index], {})[row.verifier] = row
    if by_name:
        rulings = _rulings(orders[-1], answers, findings)
        # A slip in a name would let a rejected witness pass.
        for row in (row for rows in lists for row in rows if row.answer is Verdict.SAT):
            found = findings.get(row.index)
            astray = found and orders[-1][row.index] not in answers and row.key not in rulings
            if found and astray and row.verifier in found.rejected_tools:
                raise InputError(
                    f"{file}, line {found.line}: no result is about {found.property_file} on that "
                    f"network; is it meant to be {row.instance}?"
                )
        return rulings
    fitting = [order for order in orders if _fits(order, answers, findings)]
    remedy = (
        "restore the order of the tools' rows, or add the columns network and property to the "
        "verdicts"
    )
    if not fitting:
        raise InputError(
            f"{file}: its indices for {benchmark} are not those of the rows that claim sat, so the "
            f"results were sorted or cut, or are of another year; {remedy}"
        )
    first, *rest = (
        _rulings(order, answers, findings)
        for order, credible in credible_first(fitting)
        if credible
    )
    if any(other != first for other in rest):
        raise InputError(
            f"{file}: the instances of {benchmark} are listed in different orders, so its indices "
            f"are ambiguous; {remedy}"
        )
    return first


def with_ruling(row: Row, ruling: Ruling | None) -> Row:
    if ruling and ruling.rejected:
        reason = "its witness was ruled invalid"
        return replace(row, ruling=ruling, verdict=Verdict.REJECTED, reason=reason)
    return replace(row, ruling=ruling) if ruling else row


def realigned(lists: Sequence[Sequence[Row]], by_position: Collection[int]) -> Iterator[Row]:
    """The `sat` rows that were ruled on at the wrong position, with the rulings at the right one.

    `by_position` are the invocations that went by position. A finding survives only in the rows
    that got it, so a tool counts as rejected only if its own row at that position says so.
    """
    if in_step(lists):
        return
    orders = match(lists)
    numbers = number(orders)
    early = [row for rows in lists for row in rows if row.invocation in by_position]
    given = {(row.index, row.verifier): row.ruling for row in early if row.ruling}
    found = {index: Ruling(False, ruling.strict) for (index, _), ruling in given.items()}
    listings = Counter(identity for order in orders for identity in order.values())
    for rows, order in zip(lists, orders, strict=True):
        for row in rows:
            right = numbers[order[row.index]]
            if row.index in {right.index, *right.rivals} or listings[order[row.index]] < 2:
                continue
            # With a suite, which gives time limits, rows out of place were refused.
            if row.invocation in by_position and row.claim is Verdict.SAT and not row.timeout:
                ruling = given.get((right.index, row.verifier), found.get(right.index))
                yield with_ruling(replace(row, verdict=Verdict.SAT, reason="", ruling=None), ruling)


def _as_row(finding: Finding, benchmark: str, index: int, file: Path) -> Row:
    row = Row(benchmark, index, finding.property_file, str(file), Verdict.SAT, imported=True)
    return replace(row, networks=finding.networks, property_file=finding.property_file)


def _rulings(order: Order, answers: Answers, findings: Findings) -> dict[Key, Ruling]:
    return {
        row.key: Ruling(tool in found.rejected_tools, found.strict)
        for index, found in findings.items()
        if index in order
        for tool, row in answers.get(order[index], {}).items()
        if row.answer is Verdict.SAT
    }


def _fits(order: Order, answers: Answers, findings: Findings) -> bool:
    """Whether the findings can be counting rows in this order.

    A finding may lack its `sat`, whose tool is absent, or a `sat` its finding. Both at once show
    that the two are out of step.
    """
    claimed = {
        identity
        for identity, own in answers.items()
        if any(row.answer is Verdict.SAT for row in own.values())
    }
    found = {order[index]: one for index, one in findings.items() if index in order}
    accused = (
        row
        for identity, one in found.items()
        for tool, row in answers.get(identity, {}).items()
        if tool in one.rejected_tools
    )
    if any(row.answer is not Verdict.SAT for row in accused):
        return False
    return claimed <= found.keys() or (found.keys() <= claimed and len(found) == len(findings))
