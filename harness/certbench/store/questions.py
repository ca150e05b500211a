"""Keeps labelled questions with their clean inputs, so that a report needs no other file."""

import json
import sqlite3
import zlib
from dataclasses import asdict

import numpy as np

from certbench.problem.ball import Ball
from certbench.problem.geometric import Geometric, Step
from certbench.problem.radius import Radius
from certbench.problem.sample import Sample
from certbench.problem.task import Labelled
from certbench.store.database import VECTOR_TYPE, has_table

# Made with a run's first valid witness for a labelled input.
_TABLE = """CREATE TABLE IF NOT EXISTS questions (
    digest TEXT PRIMARY KEY, kind TEXT NOT NULL, record TEXT NOT NULL, clean BLOB NOT NULL
)"""
_KINDS: dict[str, type[Labelled]] = {"Ball": Ball, "Geometric": Geometric, "Radius": Radius}


def insert_question(database: sqlite3.Connection, digest: str, question: Labelled) -> None:
    record = asdict(question)
    values = record["sample"].pop("values")
    text = json.dumps(record | {"shape": values.shape}, default=lambda number: number.item())
    database.execute(_TABLE)
    database.execute(
        "INSERT OR IGNORE INTO questions VALUES (?, ?, ?, ?)",
        (
            digest,
            type(question).__name__,
            text,
            zlib.compress(values.astype(VECTOR_TYPE).tobytes()),
        ),
    )


def select_questions(database: sqlite3.Connection) -> dict[str, Labelled]:
    if not has_table(database, "questions"):
        return {}
    stored = database.execute("SELECT digest, kind, record, clean FROM questions")
    return {digest: _question(*rest) for digest, *rest in stored}


def _question(kind: str, text: str, clean: bytes) -> Labelled:
    record = json.loads(text)
    values = np.frombuffer(zlib.decompress(clean), VECTOR_TYPE).reshape(record.pop("shape"))
    sample = record["sample"]
    record["sample"] = Sample(
        values,
        sample["label"],
        tuple(sample["mean"]),
        tuple(sample["std"]),
        sample["channels_last"],
    )
    if "steps" in record:
        record["steps"] = tuple(
            Step(step["name"], tuple(map(tuple, step["ranges"]))) for step in record["steps"]
        )
    return _KINDS[kind](**record)
