"""The ways in which an instance can come out."""

from enum import StrEnum


class Verdict(StrEnum):
    UNSAT = "unsat"  # no violation exists: the property is certified
    SAT = "sat"  # a violation exists
    BOUNDED = "bounded"  # a radius has a lower bound, a witness or both
    UNKNOWN = "unknown"
    TIMEOUT = "timeout"
    MEMOUT = "memout"
    ERROR = "error"
    UNSUPPORTED = "unsupported"
    MISCLASSIFIED = "misclassified"  # the clean input is already wrong, so nothing was run
    REJECTED = "rejected"  # `sat` was claimed without a witness that replays


DECISIONS = (Verdict.SAT, Verdict.UNSAT)
FAILURES = (Verdict.ERROR, Verdict.MEMOUT, Verdict.UNSUPPORTED, Verdict.REJECTED)
