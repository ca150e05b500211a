"""Reads a run, finished or not."""

import fcntl
import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from certbench.errors import InputError
from certbench.garbage_collection import collector_paused
from certbench.judging.conflicts import Nearest, mark_wrong, nearest_of
from certbench.problem.arrays import Floats
from certbench.problem.labelled import Labelled
from certbench.problem.row import Contents, Key, Row, Witness
from certbench.store.database import (
    FILE_NAME,
    LOCK_NAME,
    REAL,
    ROUNDING_ONLY,
    ROW,
    VECTOR_TYPE,
    add_tables,
    checksum,
    connect,
    decoding,
    explained,
    has_table,
)
from certbench.store.questions import decode_question

_WITNESSES = "witnesses LEFT JOIN distances USING (id) LEFT JOIN checksums USING (id)"
_DISTANCE = "coalesce(distance, 0.0)"
_VECTORS = "inputs, outputs, claimed, crc"  # the columns that `_witness` takes


@dataclass(frozen=True)
class Results:
    """What one or more runs hold, with wrong answers marked."""

    rows: Sequence[Row] = ()  # sorted by key
    # The fingerprints of jobs that were planned and have not finished. Some may have an older row.
    pending: Mapping[Key, str] = field(default_factory=dict)
    falsifiers: Mapping[Contents, str] = field(default_factory=dict)  # who gave a valid witness
    invocations: Sequence[Mapping[str, Any]] = ()
    refutations: Mapping[Contents, Witness] = field(default_factory=dict)  # of the wrong rows
    # Imported rows that only measure a tool's start-up. They are stored under negative indices.
    probes: Sequence[Row] = ()
    # The --timeout of each invocation whose rows are here; None where the suite's limits held.
    time_limits: frozenset[float | None] = frozenset()
    nearest: Mapping[Contents, Nearest] = field(default_factory=dict)  # for each radius
    # Rows whose instance or verifier has since changed or gone. They are in no count.
    outdated: Sequence[Row] = ()
    # Witnesses that work only through the runtime's rounding. They are in neither of the above.
    rounding: Mapping[Contents, Nearest] = field(default_factory=dict)

    @cached_property
    def upper_bounds(self) -> Mapping[Contents, Nearest]:
        """For each radius, the nearest witness of either kind."""
        either = (*self.nearest.items(), *self.rounding.items())
        return nearest_of(one for one in either if one[1].distance)

    def refutation(self, row: Row) -> Witness | None:
        """The witness that shows this row to be wrong, or that breaks it through rounding."""
        broken = row.contradicted_by or row.rounding_conflict
        return self.refutations.get(row.contents) if broken else None


def is_run(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def is_running(folder: Path) -> bool:
    """Whether a command is writing to the folder now."""
    try:
        with (folder / LOCK_NAME).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@collector_paused()
def read_run(folder: Path) -> Results:
    with _snapshot(folder, "row") as database:
        records = database.execute(
            "SELECT record FROM results ORDER BY benchmark, position, verifier"
        )
        rows = [ROW.validator.validate_json(record) for (record,) in records]
        pending = {(b, i, v): mark for b, i, v, mark in database.execute("SELECT * FROM pending")}
        outdated = _outdated(database, rows, pending)
        real, rounding = (_finders(database, validity) for validity in (REAL, ROUNDING_ONLY))
        falsifiers = {contents: found.verifier for contents, found in real.items()}
        nearest = {contents: found for contents, found in real.items() if found.distance}
        invocations = _invocations(database, folder)
    marked = mark_wrong((row for row in rows if row.index >= 0), falsifiers, nearest, rounding)
    current = [row for row in marked if row.key not in outdated] if outdated else marked
    used = {row.invocation for row in current if not row.imported} & invocations.keys()
    return Results(
        current,
        pending,
        falsifiers,
        list(invocations.values()),
        read_refutations(folder, marked, nearest, rounding),
        [row for row in rows if row.index < 0],
        frozenset(invocations[number].get("limits", {}).get("timeout") for number in used),
        nearest,
        [row for row in marked if row.key in outdated] if outdated else [],
        rounding,
    )


def read_invocations(folder: Path) -> list[Mapping[str, Any]]:
    with _snapshot(folder, "row") as database:
        return list(_invocations(database, folder).values())


def _invocations(database: sqlite3.Connection, folder: Path) -> dict[int, Mapping[str, Any]]:
    with decoding(folder / FILE_NAME, "record of a command"):
        records = database.execute("SELECT * FROM invocations ORDER BY id")
        return {number: {**json.loads(record)} for number, record in records}


def _outdated(
    database: sqlite3.Connection, rows: Sequence[Row], pending: Mapping[Key, str]
) -> set[Key]:
    if has_table(database, "outdated"):
        return set(database.execute("SELECT * FROM outdated"))
    # Nobody has checked these rows against their suite, so any that is due to change is suspect.
    return {row.key for row in rows if pending.get(row.key, row.fingerprint) != row.fingerprint}


def _finders(database: sqlite3.Connection, validity: int) -> dict[Contents, Nearest]:
    """Each instance's nearest witness. The distance is 0 unless it is for a radius."""
    columns = f"network_digest, question_digest, {_DISTANCE}, verifier"
    found = database.execute(f"SELECT {columns} FROM {_WITNESSES} WHERE valid = ?", [validity])
    return nearest_of(((network, question), Nearest(*rest)) for network, question, *rest in found)


def read_witnesses(folder: Path) -> dict[Key, Witness]:
    """The witness of each row that has one, valid or not."""
    _check_lengths(folder)
    with _snapshot(folder, "witness") as database:
        return {
            (benchmark, index, verifier): _witness(*vectors)
            for benchmark, index, verifier, *vectors in database.execute(
                f"SELECT benchmark, position, results.verifier, {_VECTORS} "
                f"FROM {_WITNESSES} JOIN results ON witness = id"
            )
        }


def _check_lengths(folder: Path) -> None:
    """A valid witness that has no checksum must at least fit its question."""
    query = (
        "SELECT question_digest, length(inputs), length(outputs) "
        f"FROM {_WITNESSES} WHERE valid AND crc IS NULL"
    )
    with _snapshot(folder, "witness") as database:
        found = database.execute(query).fetchall()
    questions = read_questions(folder) if found else {}
    with decoding(folder / FILE_NAME, "witness"):
        for digest, inputs, outputs in found:
            fits = digest not in questions or questions[digest].box()[0].nbytes == inputs
            if not (fits and inputs and outputs):
                raise ValueError("it has lost values")


def read_unproved(folder: Path) -> dict[Key, Floats]:
    """For each row that has them, the boxes left unproved: boxes × (lower, upper) × parameters."""
    with _snapshot(folder, "list of unproved boxes") as database:
        query = "SELECT record, unproved FROM results WHERE unproved IS NOT NULL"
        return {
            row.key: np.frombuffer(boxes, VECTOR_TYPE).reshape(-1, 2, len(row.parameters))
            for record, boxes in database.execute(query)
            if (row := ROW.validate_json(record)).parameters
        }


def read_questions(folder: Path) -> dict[str, Labelled]:
    """The labelled questions that have a valid witness, by digest."""
    with _snapshot(folder, "question") as database:
        stored = database.execute("SELECT digest, kind, record, clean FROM questions")
        return {digest: decode_question(*rest) for digest, *rest in stored}


def read_refutations(
    folder: Path,
    rows: Sequence[Row],
    nearest: Mapping[Contents, Nearest],
    rounding: Mapping[Contents, Nearest],
) -> dict[Contents, Witness]:
    """Those of the witnesses against these rows that the folder holds. A real one comes first."""
    wanted = {row.contents: (ROUNDING_ONLY, rounding) for row in rows if row.rounding_conflict}
    wanted |= {row.contents: (REAL, nearest) for row in rows if row.contradicted_by}
    with _snapshot(folder, "witness") as database:
        query = (
            f"SELECT {_VECTORS} FROM {_WITNESSES} WHERE (valid, network_digest, "
            f"question_digest, {_DISTANCE}) = (?, ?, ?, ?) ORDER BY verifier LIMIT 1"
        )
        return {
            at: _witness(*vectors)
            for at, (validity, best) in wanted.items()
            for vectors in database.execute(query, (validity, *at, best.get(at, (0.0,))[0]))
        }


def _witness(inputs: bytes, outputs: bytes, claimed: bytes | None, crc: int | None) -> Witness:
    if crc not in (None, checksum((inputs, outputs, claimed))):
        raise ValueError("it does not match its checksum")
    return Witness(
        np.frombuffer(inputs, VECTOR_TYPE),
        np.frombuffer(outputs, VECTOR_TYPE),
        None if claimed is None else np.frombuffer(claimed, VECTOR_TYPE),
    )


@contextmanager
def _snapshot(folder: Path, what: str) -> Iterator[sqlite3.Connection]:
    """One consistent view of a run that may be going on."""
    path = folder / FILE_NAME
    with explained(path):
        if not is_run(folder):
            cause = f"it has no {FILE_NAME}" if folder.exists() else "it does not exist"
            raise InputError(f"{folder}: not a run's folder: {cause}")
        with closing(connect(path)) as connection, decoding(path, what):
            add_tables(connection, path, temporary=True)
            yield connection
