"""Keeps labelled questions with their clean inputs, so that a report needs no other file."""

import json
import sqlite3
import zlib
from dataclasses import replace

from certbench.problem.codec import TYPE, decode, encode
from certbench.problem.kinds import question_records
from certbench.problem.labelled import Labelled
from certbench.store.database import VECTOR_TYPE


def insert_question(database: sqlite3.Connection, digest: str, question: Labelled) -> None:
    """In format 1 the type has a column, and `clean` begins with the sample in VECTOR_TYPE."""
    values = question.sample.values.astype(VECTOR_TYPE)
    record, arrays = encode(replace(question, sample=replace(question.sample, values=values)))
    kind, text = record.pop(TYPE), json.dumps(record | {"shape": values.shape})
    stored = digest, kind, text, zlib.compress(arrays)
    database.execute("INSERT OR IGNORE INTO questions VALUES (?, ?, ?, ?)", stored)


def decode_question(kind: str, text: str, clean: bytes) -> Labelled:
    record = json.loads(text)
    # The first stores named neither the sample's array nor the types of the inner records.
    values = {TYPE: "array", "element": VECTOR_TYPE, "shape": record.pop("shape"), "at": 0}
    record["sample"] |= {TYPE: "Sample", "values": values}
    for step in record.get("steps", ()):
        step.setdefault(TYPE, "Step")
    question: Labelled = decode(record | {TYPE: kind}, zlib.decompress(clean), question_records())
    return question
