"""A `jsonl` export that is made to be committed: it changes only where the results do."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from pathlib import Path

from certbench.errors import InputError
from certbench.judging.regression.changes import TIMING_NOISE
from certbench.problem.row import Row, Setup
from certbench.reporting.export import record
from certbench.reporting.export_reading import read_export
from certbench.reporting.files import replace_file
from certbench.reporting.text import counted, listed
from certbench.store.reading import Results
from certbench.store.setups import Setups

# In the order in which a reviewer reads a line.
_FIELDS = (
    *("benchmark", "index", "verifier", "verdict", "radius_lower", "radius_upper", "seconds"),
    *("instance", "expected", "contradicted_by", "witness_valid", "ending", "radius_norm"),
    *("labelled", "classified", "imported", "timeout", "seed", "budget", "settings_digest"),
    *("network_digest", "question_digest", "format"),
)
_RADIUS_DIGITS = 5
_TIME_DRIFT = 0.1  # of the stored time


def baseline_lines(results: Results, previous: Sequence[Row] = ()) -> Iterator[str]:
    """Radii are rounded outward, so they stay bounds. A time that has hardly moved stays put."""
    setups, stored = Setups(results), {row.key: row for row in previous}
    for row in results.rows:
        seconds = round(row.seconds, 2)
        old = stored.get(row.key)
        if old and old.verdict is row.verdict and _hardly_moved(old, seconds):
            seconds = old.seconds
        rounded = replace(
            row,
            seconds=seconds,
            radius_lower=_rounded(row.radius_lower, ROUND_FLOOR),
            radius_upper=_rounded(row.radius_upper, ROUND_CEILING),
        )
        values = record(rounded) | asdict(setups.of(row) or Setup())
        yield json.dumps({name: values[name] for name in _FIELDS}) + "\n"


def update_baseline(path: Path, results: Results) -> None:
    """Replaces only a file that is an export, and only with a run that is fit to be a baseline."""
    if results.pending or not results.rows:
        raise InputError("the run is empty or partial; finish it before making it the baseline")
    if wrong := [f"{r.verifier} on {r.benchmark} {r.index}" for r in results.rows if r.wrong]:
        raise InputError(f"the run has {counted(len(wrong), 'wrong answer')}: {listed(wrong)}")
    if path.is_dir() or path.suffix.lower() == ".gz":
        raise InputError(f"{path}: --update writes a plain jsonl file")
    try:
        previous = read_export(path).rows if path.exists() else ()
    except InputError as error:
        raise InputError(f"{error}; to replace the file all the same, delete it") from error
    replace_file(path.resolve(), "".join(baseline_lines(results, previous)))


def _hardly_moved(old: Row, seconds: float) -> bool:
    # Under a short limit, even a fraction of a second decides whether it was only just beaten.
    noise = min(TIMING_NOISE, _TIME_DRIFT * (old.timeout or TIMING_NOISE))
    return abs(seconds - old.seconds) <= max(noise, _TIME_DRIFT * old.seconds)


def _rounded(value: float | None, rounding: str) -> float | None:
    return value and float(Context(_RADIUS_DIGITS, rounding).create_decimal(repr(value)))
