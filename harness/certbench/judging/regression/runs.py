"""Compares a run with a baseline, instance by instance, so that gains cannot hide losses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from certbench.errors import InputError
from certbench.judging.conflicts import Nearest, mark_wrong, nearest_of
from certbench.judging.regression.changes import is_slower, judge_added, judge_pair
from certbench.judging.regression.findings import Change, Comparison, Finding, Gate, Policy, Status
from certbench.judging.regression.gates import drop_gates, floor_gates
from certbench.judging.regression.pairing import Pair, pair_rows
from certbench.problem.row import Contents, Row
from certbench.reporting.text import counted, listed
from certbench.store.reading import Results
from certbench.store.setups import Setups

_Check = TypeVar("_Check", Finding, Gate)
_NOTABLE_SLOWDOWN = 2.0


def compare_results(
    baseline: Results, current: Results, policy: Policy | None = None
) -> Comparison:
    """Raises InputError if the two share no instance, since then nothing could fail."""
    policy = policy or Policy()
    # A row that is due to be redone is left from before the change that is being judged.
    rows = _refuted([row for row in current.rows if row.key not in current.pending], baseline.rows)
    pairs, missing, added = pair_rows(baseline.rows, rows)
    if not any(pair.same_question for pair in pairs):
        raise InputError(f"the runs share no instance: {_why_apart(baseline.rows, rows, pairs)}")
    findings = [*(judge_pair(pair, policy) for pair in pairs), *map(judge_added, added)]
    for row in missing:
        fate = "has not finished" if row.key in current.pending else "is not in the new run"
        findings.append(Finding(row, Status.FAILED, Change.MISSING, f"it {fate}"))
    findings.sort(key=lambda finding: finding.row.key)
    gates = [*drop_gates(pairs, policy), *floor_gates(rows, current.pending, pairs, policy)]
    if policy.strict:
        findings, gates = list(map(_strictly, findings)), list(map(_strictly, gates))
    return Comparison(findings, gates, list(_notes(baseline, current, pairs, policy)))


def _refuted(rows: Sequence[Row], baseline: Sequence[Row]) -> list[Row]:
    """The baseline's witnesses still refute, even if no verifier finds them any more."""
    falsifiers: dict[Contents, str] = {}
    distances = []
    for row in baseline:
        if row.replays and all(row.contents):
            name = f"the baseline's {row.verifier}"
            if row.radius_upper is not None:
                distances.append((row.contents, Nearest(row.radius_upper, name)))
            falsifiers.setdefault(row.contents, name)
    return mark_wrong(rows, falsifiers, nearest_of(distances))


def _strictly(check: _Check) -> _Check:
    return replace(check, status=Status.FAILED) if check.status is Status.INCONCLUSIVE else check


def _why_apart(baseline: Sequence[Row], current: Sequence[Row], pairs: Sequence[Pair]) -> str:
    if pairs:
        return "every property, input or region differs from the baseline's"

    def contents(rows: Sequence[Row]) -> str:
        verifiers = listed(sorted({row.verifier for row in rows}))
        benchmarks = listed(sorted({row.benchmark for row in rows}))
        return f"{counted(len(rows), 'result')} of {verifiers} on {benchmarks}" if rows else "none"

    return f"the baseline has {contents(baseline)}, and the new run has {contents(current)}"


def _notes(
    baseline: Results, current: Results, pairs: Sequence[Pair], policy: Policy
) -> Iterator[str]:
    if changed := sorted({pair.new.benchmark for pair in pairs if pair.retrained}):
        yield (
            f"The network has changed in {listed(changed)}. Losses there are listed, and the gates "
            f"decide: an accuracy may drop by {policy.tolerance:g} points, and a mean radius by "
            f"{policy.tolerance:g}%."
        )
    for name, results in (("baseline", baseline), ("new run", current)):
        if results.pending:
            yield f"The {name} is partial: {counted(len(results.pending), 'job')} still to finish."
    yield from _changed_conditions(Setups(baseline), Setups(current), pairs)
    slower = sum(is_slower(pair, _NOTABLE_SLOWDOWN) for pair in pairs)
    if slower and policy.slowdown is None:
        yield f"{counted(slower, 'job')} took over twice as long, which fails only with --slowdown."


def _changed_conditions(before: Setups, after: Setups, pairs: Sequence[Pair]) -> Iterator[str]:
    """These may explain a loss. They do not excuse it: certification has still got worse."""
    changes: dict[str, dict[str, None]] = {}

    def note(what: str, old: float | None, new: float | None) -> None:
        if old != new:
            values = ("none" if value is None else f"{value:.10g}" for value in (old, new))
            changes.setdefault(f"The {what} has changed", {})[" → ".join(values)] = None

    for old, new in pairs:
        if old.timeout and new.timeout:
            note("time limit in seconds", old.timeout, new.timeout)
        if (then := before.of(old)) and (now := after.of(new)):
            note("seed", then.seed, now.seed)
            note("budget", then.budget, now.budget)
            if then.settings_digest != now.settings_digest:
                changes.setdefault("Settings have changed", {})[new.verifier] = None
    for heading, details in changes.items():
        yield f"{heading}: {listed(list(details))}."
