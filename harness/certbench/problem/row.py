"""The stored result of one verifier on one instance."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from certbench.problem.verdict import Verdict


@dataclass(frozen=True, slots=True)
class Replay:
    """What replaying a witness measured, so that other rules can judge the claim later."""

    valid: bool  # whether it shows a violation, with no tolerance
    reason: str = ""  # why it does not
    # The least tolerance on input constraints that admits it; None if it could not be run.
    input_excess: float | None = None
    # The least tolerance on all constraints that admits it; None if it could not be run.
    excess: float | None = None


@dataclass(frozen=True, slots=True)
class Row:
    """A run holds at most one row for each benchmark, index and verifier."""

    benchmark: str
    index: int
    instance: str
    verifier: str
    verdict: Verdict  # what the harness accepts
    claim: Verdict | None = None  # the verifier's own last word, if it gave one
    reason: str = ""
    ending: str = ""  # why the process ended, apart from its answer; "" if none was started
    seconds: float = 0.0  # wall time of the timed step
    prepare_seconds: float = 0.0
    cpu_seconds: float | None = None
    peak_memory: int | None = None  # bytes
    timeout: float | None = None
    radius_lower: float | None = None
    radius_upper: float | None = None
    replay: Replay | None = None
    statistics: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    labelled: bool = False  # whether the question is about a labelled input
    network_digest: str = ""  # of the networks' contents
    question_digest: str = ""  # of the property's contents, or of the sample and its region
    fingerprint: str = ""  # of everything that must match for a resumed run to reuse this row
    log: str = ""  # the job's log, relative to the run's folder
