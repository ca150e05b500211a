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

_KEY = "benchmark TEXT, position INTEGER, verifier TEXT"
_PRIMARY = "PRIMARY KEY (benchmark, position, verifier)"
_FIRST_TABLES = {
    "invocations": "(id INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    "results": f"({_KEY}, record TEXT NOT NULL, witness INTEGER, unproved BLOB, {_PRIMARY})",
    "pending": f"({_KEY}, fingerprint TEXT NOT NULL, {_PRIMARY}) WITHOUT ROWID",
    "witnesses": """(
        id INTEGER PRIMARY KEY, network_digest TEXT, question_digest TEXT, verifier TEXT,
        valid INTEGER, inputs BLOB, outputs BLOB, claimed BLOB
    )""",
}
# A store of this format may lack any of these.
_LATER_TABLES = {
    # Of the valid witnesses for radii.
    "distances": "(id INTEGER PRIMARY KEY, distance REAL NOT NULL)",
    # Of witnesses. A vector that has lost whole numbers would still decode.
    "checksums": "(id INTEGER PRIMARY KEY, crc INTEGER NOT NULL)",
    # The labelled ones that have a valid witness.
    "questions": """(
        digest TEXT PRIMARY KEY, kind TEXT NOT NULL, record TEXT NOT NULL, clean BLOB NOT NULL
    )""",
}
# Made by the first command that checks the rows against their suite.
OUTDATED = f"CREATE TABLE IF NOT EXISTS outdated ({_KEY}, {_PRIMARY}) WITHOUT ROWID"
# What `valid` holds for a witness that replays. Any other has 0.
REAL, ROUNDING_ONLY = 1, 2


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


def add_tables(connection: sqlite3.Connection, path: Path, *, temporary: bool) -> None:
    """Begin a transaction in which every table exists. A reader adds only temporary ones."""
    connection.execute("BEGIN")
    is_new = not _has_schema(connection, path)
    for name, columns in (_FIRST_TABLES | _LATER_TABLES if is_new else _LATER_TABLES).items():
        if not has_table(connection, name):
            connection.execute(f"CREATE {'TEMP' if temporary else ''} TABLE {name} {columns}")
    if is_new and not temporary:
        searched = "valid, network_digest, question_digest, verifier"
        connection.execute(f"CREATE INDEX falsifiers ON witnesses ({searched})")
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT}")


def _has_schema(connection: sqlite3.Connection, path: Path) -> bool:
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
