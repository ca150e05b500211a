"""Decides what became of one answer."""

import math

from certbench.judging.regression.findings import Change, Finding, Policy, Status
from certbench.judging.regression.pairing import Pair
from certbench.problem.row import Row
from certbench.problem.verdict import FAILURES, Verdict

TIMING_NOISE = 1.0  # seconds
_CLOSE_TO_LIMIT = 0.5  # a busy machine easily takes twice as long
_AT_LIMIT = 0.9  # some tools stop a little early, and say `unknown`


def judge_added(row: Row) -> Finding:
    return _fault(None, row) or Finding(row, Status.NEW, Change.ADDED, row.verdict)


def judge_pair(pair: Pair, policy: Policy) -> Finding:
    old, new = pair
    if fault := _fault(old, new):
        return fault
    if not pair.same_question:
        detail = "its property, input or region is not the baseline's"
        return Finding(new, Status.FAILED, Change.CHANGED_QUESTION, detail)
    if not pair.retrained and _contradict(old, new):
        return Finding(new, Status.FAILED, Change.FLIPPED, _transition(old, new))
    if loss := _loss(pair, policy):
        status = Status.INCONCLUSIVE if blames_clock(pair) else Status.FAILED
        return Finding(new, Status.LISTED if pair.retrained else status, loss, _explained(pair))
    if old.verdict is Verdict.TIMEOUT and new.verdict is Verdict.MEMOUT:
        # A faster machine reaches the memory limit before the time limit.
        return Finding(new, Status.INCONCLUSIVE, Change.NEW_ERROR, _transition(old, new))
    gain = _gain(pair, policy)
    if not gain and policy.slowdown and is_slower(pair, policy.slowdown):
        detail = f"{old.seconds:.2f} s → {new.seconds:.2f} s"
        return Finding(new, Status.FAILED, Change.SLOWER, detail)
    if gain:
        return Finding(new, Status.IMPROVED, gain, _transition(old, new))
    return Finding(new, Status.PASSED, Change.NONE)


def blames_clock(pair: Pair) -> bool:
    """Whether the new job ran out of a time that the baseline's only just fitted into."""
    old, new = pair
    if not (limit := new.timeout or old.timeout):
        return False
    # A search on ε shares out the time that is left, so the clock binds it well before the end.
    share = _CLOSE_TO_LIMIT if new.radius_norm else _AT_LIMIT
    stopped = Verdict.TIMEOUT in (new.verdict, new.ending) or new.seconds >= share * limit
    ruled_out = limit < min(old.seconds, old.timeout or math.inf)  # by cutting the limit
    return stopped and old.seconds >= _CLOSE_TO_LIMIT * limit and not ruled_out


def is_slower(pair: Pair, factor: float) -> bool:
    old, new = pair
    was_timed = old.verdict not in (*FAILURES, Verdict.TIMEOUT, Verdict.MISCLASSIFIED)
    return was_timed and new.seconds > max(factor * old.seconds, old.seconds + TIMING_NOISE)


def _fault(old: Row | None, new: Row) -> Finding | None:
    """What fails whatever else has changed."""
    if new.wrong:
        witness = f"a witness from {new.contradicted_by} refutes it"
        cause = witness if new.contradicted_by else f"{new.expected} is expected"
        return Finding(new, Status.FAILED, Change.WRONG, f"{_transition(old, new)}: {cause}")
    if _is_new_error(old, new):
        detail = ": ".join(filter(None, (_transition(old, new), new.reason)))
        return Finding(new, Status.FAILED, Change.NEW_ERROR, detail)
    return None


def _is_new_error(old: Row | None, new: Row) -> bool:
    if not _is_error(new):
        return False
    if old is None or old.verdict is Verdict.MISCLASSIFIED:  # it was never asked before
        return new.verdict is not Verdict.UNSUPPORTED
    if new.verdict is Verdict.MEMOUT and old.verdict is Verdict.TIMEOUT:
        return False
    if new.verdict is Verdict.UNSUPPORTED:
        return not _is_error(old) or old.verdict is Verdict.BOUNDED
    return old.verdict is not new.verdict or not _is_error(old)


def _is_error(row: Row) -> bool:
    """A radius keeps its bounds when its job crashes."""
    return row.verdict in FAILURES or (row.verdict is Verdict.BOUNDED and row.ending == "crashed")


def _contradict(old: Row, new: Row) -> bool:
    if old.wrong:
        return False
    opposite = {old.verdict, new.verdict} == {Verdict.SAT, Verdict.UNSAT}
    return opposite or old.proved_radius > _upper(new) or new.proved_radius > _upper(old)


def _loss(pair: Pair, policy: Policy) -> Change | None:
    old, new = pair
    kept = 1 - policy.radius_tolerance / 100
    if old.certified and not new.certified:
        return Change.LOST_CERTIFICATE
    if new.verdict is Verdict.MISCLASSIFIED and old.verdict is not Verdict.MISCLASSIFIED:
        return Change.LOST_CERTIFICATE
    if new.proved_radius < kept * old.proved_radius:
        return Change.SMALLER_RADIUS
    if pair.retrained:  # the old counterexamples may be gone
        return None
    if _falsified(old) and not _falsified(new):
        return Change.LOST_COUNTEREXAMPLE
    return Change.FARTHER_WITNESS if kept * _upper(new) > _upper(old) else None


def _gain(pair: Pair, policy: Policy) -> Change | None:
    old, new = pair
    kept = 1 - policy.radius_tolerance / 100
    if new.certified and not old.certified:
        return Change.NEW_CERTIFICATE
    if old.wrong or (_is_error(old) and not _is_error(new)):
        return Change.FIXED
    if kept * new.proved_radius > old.proved_radius:
        return Change.LARGER_RADIUS
    if pair.retrained:
        return None
    if _falsified(new) and not _falsified(old):
        return Change.NEW_COUNTEREXAMPLE
    return Change.NEARER_WITNESS if _upper(new) < kept * _upper(old) else None


def _falsified(row: Row) -> bool:
    return (row.verdict is Verdict.SAT and not row.wrong) or row.radius_upper is not None


def _upper(row: Row) -> float:
    return math.inf if row.radius_upper is None else row.radius_upper


def _explained(pair: Pair) -> str:
    old, new = pair
    text = _transition(old, new)
    if Verdict.TIMEOUT in (new.verdict, new.ending) or blames_clock(pair):
        limit = f", and the limit is {new.timeout:g} s" if new.timeout else ""
        return f"{text}: the baseline took {old.seconds:.2f} s{limit}"
    return f"{text}: {new.reason}" if new.reason else text


def _transition(old: Row | None, new: Row) -> str:
    return " → ".join(_answer(row) for row in (old, new) if row)


def _answer(row: Row) -> str:
    if row.verdict is Verdict.BOUNDED:
        return f"[{row.radius_lower or 0:.5g}, {_upper(row):.5g}]"
    return row.verdict.value
