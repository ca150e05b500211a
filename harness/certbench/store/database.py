"""The file format of stored results."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from certbench.errors import InputError
from certbench.problem.row import Row

FORMAT = 1
FILE_NAME = "results.sqlite"
LOCK_NAME = "run.lock"
VECTOR_TYPE = "<f8"
_APPLICATION_ID = int.from_bytes(b"CERT")

ROW = TypeAdapter(Row)

SCHEMA = f"""
BEGIN;
CREATE TABLE invocations (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE results (
    benchmark TEXT, position INTEGER, verifier TEXT, record TEXT NOT NULL, witness INTEGER,
    unproved BLOB,
    PRIMARY KEY (benchmark, position, verifier)
);
CREATE TABLE pending (
    benchmark TEXT, position INTEGER, verifier TEXT, fingerprint TEXT NOT NULL,
    PRIMARY KEY (benchmark, position, verifier)
) WITHOUT ROWID;
CREATE TABLE witnesses (
    id INTEGER PRIMARY KEY, network_digest TEXT, question_digest TEXT, verifier TEXT,
    valid INTEGER, inputs BLOB, outputs BLOB, claimed BLOB
);
CREATE INDEX falsifiers ON witnesses (valid, network_digest, question_digest, verifier);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# What `valid` holds for a witness that replays. Any other has 0.
REAL, ROUNDING_ONLY = 1, 2
# Made by the first command that checks the rows against their suite.
OUTDATED = """CREATE TABLE IF NOT EXISTS outdated (
    benchmark TEXT, position INTEGER, verifier TEXT, PRIMARY KEY (benchmark, position, verifier)
) WITHOUT ROWID"""
# Made with a run's first valid witness for a radius.
DISTANCES = "CREATE TABLE IF NOT EXISTS distances (id INTEGER PRIMARY KEY, distance REAL NOT NULL)"
# Made with a run's first witness. A vector that has lost whole numbers would still decode.
CHECKSUMS = "CREATE TABLE IF NOT EXISTS checksums (id INTEGER PRIMARY KEY, crc INTEGER NOT NULL)"


def checksum(vectors: Iterable[bytes | None]) -> int:
    return zlib.crc32(b"|".join(vector or b"" for vector in vectors))


def connect(path: Path, *, create: bool = False) -> sqlite3.Connection:
    """Open the file with SQLite's rollback journal: its write-ahead log is unsafe over NFS."""
    # A reader asks for "rw" too, so that it can roll back what a killed writer left half done.
    # SQLite settles for reading where it may not write.
    mode = "rwc" if create else "rw"
    address = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(address, uri=True, timeout=120, check_same_thread=False)


def has_table(connection: sqlite3.Connection, name: str) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]).fetchall())


def has_schema(connection: sqlite3.Connection, path: Path) -> bool:
    """False for an empty database. Any other that this version cannot read is refused."""
    if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        return False
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise InputError(f"{path}: this database was not written by certbench")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise InputError(
            f"{path}: a newer certbench wrote these results (format {version}, and this one "
            f"reads format {FORMAT}); upgrade certbench to use them"
        )
    return True


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a damaged file, a full disk and the like into a message."""
    try:
        yield
    except (sqlite3.DatabaseError, OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot use it for results: {error}") from error


@contextmanager
def decoding(path: Path, what: str) -> Iterator[None]:
    """SQLite checks its own structure, but not what a field holds."""
    try:
        yield
    except (ValueError, TypeError, LookupError, zlib.error) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
        raise InputError(f"{path}: a stored {what} is damaged: {cause}") from error
