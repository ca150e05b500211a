"""Decides how much of a loss a busy machine can explain.

Load takes processor time from a job that wants it. It does not move a witness, make a job sleep, or
change what a given amount of work proves.
"""

import math

from certbench.problem.row import Row
from certbench.problem.verdict import Verdict
from certbench.regression.pairing import Pair
from certbench.regression.peers import Peers

_CLOSE_TO_LIMIT = 0.5  # a busy machine easily takes twice as long
_AT_LIMIT = 0.9  # some tools stop a little early, and say `unknown`
_LEAST_SHARE = 0.1  # of its time on a processor: a job that had less was waiting, not crowded out
_PROCESSOR_NOISE = 1.25  # shared caches and cores stretch even the processor time of a job


def near_limit(row: Row) -> bool:
    return row.seconds >= _CLOSE_TO_LIMIT * (row.timeout or math.inf)


def blames_load(pair: Pair) -> bool:
    """Whether the clock stopped the new job before it had done the baseline's work."""
    old, new = pair
    if not _ran_out_of_time(pair) or _processor_time(new) < _LEAST_SHARE * new.seconds:
        return False
    before, after = _processor_time(old), _processor_time(new)
    starved = _PROCESSOR_NOISE * after < before
    then, now = work(old), work(new)
    if now is not None and new.setup and now >= (new.setup.budget or math.inf):
        return False
    # Some steps are not counted, so an equal count shows equal work only with the time for it.
    if then is not None and now is not None and (now > then or (now == then and not starved)):
        return False
    if old.verdict is Verdict.BOUNDED and new.verdict is not Verdict.BOUNDED and _stopped(old):
        return starved  # the baseline's search had its first bounds long before its end
    return after <= _PROCESSOR_NOISE * before


def hoped_certificate(pair: Pair, peers: Peers) -> bool:
    """Whether an idle machine might have certified it, which any peer's witness rules out."""
    old, new = pair
    return new.certified or (old.certified and peers.nearest(new) == math.inf and blames_load(pair))


def hoped_radius(pair: Pair, peers: Peers) -> float:
    """The most that an idle machine might have proved, given the nearest witness's distance."""
    old, new = pair
    if not blames_load(pair):
        return new.proved_radius
    hoped = min(old.proved_radius, peers.nearest(new))
    if new.proved_radius and (spent := _processor_time(new)):
        # A search gains ever more slowly, so at best in proportion to its time.
        hoped = min(hoped, new.proved_radius * _PROCESSOR_NOISE * _processor_time(old) / spent)
    return max(hoped, new.proved_radius)


def work(row: Row) -> float | None:
    """What the verifier says that it spent, in the units of a budget."""
    spent = row.statistics.get("work")
    return None if isinstance(spent, str | bool) else spent


def _ran_out_of_time(pair: Pair) -> bool:
    """Out of a time that the baseline's job only just fitted into."""
    old, new = pair
    if not (limit := new.timeout or old.timeout):
        return False
    # With no budget, a search on ε shares out the time left, so the clock binds it much earlier.
    shares_time = new.radius_norm and not (new.setup and new.setup.budget)
    stopped = _stopped(new) or (shares_time and near_limit(new))
    ruled_out = limit < min(old.seconds, old.timeout or math.inf)  # by cutting the limit
    return bool(stopped) and old.seconds >= _CLOSE_TO_LIMIT * limit and not ruled_out


def _stopped(row: Row) -> bool:
    limit = row.timeout or math.inf
    return Verdict.TIMEOUT in (row.verdict, row.ending) or row.seconds >= _AT_LIMIT * limit


def _processor_time(row: Row) -> float:
    """A job that has no record of it is taken to have had one core to itself."""
    return row.seconds if row.cpu_seconds is None else row.cpu_seconds
