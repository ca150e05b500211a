"""Holds a retrained network to its accuracies and mean radius, and any network to its floors."""

from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from statistics import fmean

from scipy.special import bdtr

from certbench.errors import InputError
from certbench.problem.row import Place, Row
from certbench.regression.findings import Gate, Policy, Status
from certbench.regression.load import hoped_certificate, hoped_radius
from certbench.regression.pairing import Pair
from certbench.regression.peers import Peers
from certbench.text import grouped, percent

_ROUNDING = 1e-9  # so that a drop of exactly the tolerance passes


def sign_test(lost: int, gained: int) -> float:
    """The exact two-sided p-value of so uneven a split: McNemar's test, for yes-or-no outcomes."""
    if lost == gained:
        return 1.0
    return min(1.0, 2 * float(bdtr(min(lost, gained), lost + gained, 0.5)))


def drop_gates(pairs: Sequence[Pair], peers: Peers, policy: Policy) -> Iterator[Gate]:
    """Over the inputs that both runs have, so that a changed selection cannot move a figure."""
    retrained = (pair for pair in pairs if pair.retrained)
    for benchmark, shared in grouped(retrained, lambda pair: pair.new.benchmark).items():
        if shared[0].new.labelled:
            inputs = grouped(shared, lambda pair: pair.new.index).values()
            before = [float(any(old.classified for old, _ in each)) for each in inputs]
            after = [float(any(new.classified for _, new in each)) for each in inputs]
            yield _drop(benchmark, "", "clean accuracy", before, after, after, policy)
        value: Callable[[Row], float] = attrgetter("certified")
        hope: Callable[[Pair, Peers], float] = hoped_certificate
        measure = "certified accuracy" if shared[0].new.labelled else "certified share"
        if shared[0].new.radius_norm:
            value, hope, measure = attrgetter("proved_radius"), hoped_radius, "mean radius"
        for verifier, own in grouped(shared, lambda pair: pair.new.verifier).items():
            before, after = [value(old) for old, _ in own], [value(new) for _, new in own]
            hoped = [hope(pair, peers) for pair in own]
            if any(before) or any(after):  # an attack certifies nothing
                yield _drop(benchmark, verifier, measure, before, after, hoped, policy)


def floor_gates(
    rows: Sequence[Row],
    unanswered: Collection[Place],
    pairs: Sequence[Pair],
    peers: Peers,
    policy: Policy,
) -> Iterator[Gate]:
    """A floor is about the network, so any verifier's certificate counts."""
    unlucky = {pair.new.key for pair in pairs if hoped_certificate(pair, peers)}
    if policy.min_certified is not None:
        yield from _floors(
            "certified accuracy",
            policy.min_certified,
            [row for row in rows if not row.radius_norm],
            unanswered,
            lambda row: row.certified,
            lambda row: row.certified or row.key in unlucky,
        )
    if policy.min_accuracy is not None:
        labelled = [row for row in rows if row.labelled]
        correct = attrgetter("classified")
        yield from _floors(
            "clean accuracy", policy.min_accuracy, labelled, unanswered, correct, correct
        )


def _floors(
    measure: str,
    floor: float,
    rows: Sequence[Row],
    unanswered: Collection[Place],
    counts: Callable[[Row], bool],
    might_count: Callable[[Row], bool],
) -> Iterator[Gate]:
    if not rows:
        raise InputError(f"there is a floor on {measure}, which no benchmark of this run has")
    for benchmark, own in grouped(rows, lambda row: row.benchmark).items():
        # Outdated inputs and those to come count too, or a run could pass on the few that it has.
        answered = {row.index for row in own}
        awaited = {index for name, index in unanswered if name == benchmark} - answered
        total = len(answered) + len(awaited)
        count = len({row.index for row in own if counts(row)})
        hoped = len({row.index for row in own if might_count(row)})
        status = _status(count / total, hoped / total, floor / 100)
        detail = f"{_share(count, total)}; the floor is {floor:g}%"
        if awaited:
            detail += f"; {len(awaited):,} unfinished or outdated count against it"
        yield Gate(benchmark, "", f"floor on {measure}", status, detail, None, count / total)


def _drop(
    benchmark: str,
    verifier: str,
    measure: str,
    before: Sequence[float],
    after: Sequence[float],
    hoped: Sequence[float],  # as `after`, had the machine been idle
    policy: Policy,
) -> Gate:
    old, new, total = fmean(before), fmean(after), len(before)
    kept = 1 - policy.radius_tolerance / 100 if measure == "mean radius" else 1
    lost = sum(now < kept * then for then, now in zip(before, after, strict=True))
    gained = sum(then < kept * now for then, now in zip(before, after, strict=True))
    if measure == "mean radius":
        least = old * (1 - policy.tolerance / 100)
        figures = f"{old:.4g} → {new:.4g}" + (f", {new / old - 1:+.1%}" if old else "")
    else:
        least = old - policy.tolerance / 100
        shares = " → ".join(_share(round(sum(values)), total) for values in (before, after))
        figures = f"{shares}, {100 * (new - old):+.1f} points"
    p_value = sign_test(lost, gained)
    detail = f"{figures}; {lost} worse, {gained} better, p = {p_value:.2g}"
    status = _status(new, fmean(hoped), least)
    return Gate(benchmark, verifier, measure, status, detail, old, new, p_value)


def _status(reached: float, hoped: float, least: float) -> Status:
    least -= _ROUNDING * abs(least)
    if reached >= least:
        return Status.PASSED
    return Status.INCONCLUSIVE if hoped >= least else Status.FAILED


def _share(count: int, total: int) -> str:
    return f"{percent(count / total)} ({count}/{total})"
