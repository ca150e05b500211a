"""How the store behaves at 100,000 rows."""

import itertools
import sqlite3
from contextlib import closing

import pytest

from certbench.problem.row import Row
from certbench.problem.verdict import Verdict
from certbench.reporting.tables.leaderboard import build_leaderboard
from certbench.store.database import FILE_NAME, ROW
from certbench.store.reading import read_run
from certbench.store.writing import open_run


def typical_row(index):
    digest = f"{index:064x}"
    return Row(
        *("benchmark", index, "network.onnx property.vnnlib", "auto", Verdict.UNSAT, Verdict.UNSAT),
        ending="finished",
        seconds=1.25,
        cpu_seconds=1.2,
        peak_memory=10**8,
        timeout=60.0,
        memory_limit=10**10,
        statistics={"boxes": index, "margin": 0.5},
        network_digest=digest,
        question_digest=digest,
        fingerprint=digest,
        log=f"logs/benchmark/auto/{index}.log",
    )


def fill(folder, count):
    """In one transaction, since a hundred thousand of them would take minutes."""
    with open_run(folder), closing(sqlite3.connect(folder / FILE_NAME)) as database, database:
        database.executemany(
            "INSERT INTO results (benchmark, position, verifier, record) VALUES (?, ?, ?, ?)",
            (
                (*row.key, ROW.dump_json(row, exclude_defaults=True).decode())
                for row in map(typical_row, range(count))
            ),
        )


@pytest.mark.parametrize("stored", [0, 100_000])
def test_adding_a_row(benchmark, tmp_path, stored):
    fill(tmp_path, stored)
    indices = itertools.count(stored)
    with open_run(tmp_path) as writer:
        benchmark.pedantic(lambda: writer.add(typical_row(next(indices))), rounds=200)
    assert len(read_run(tmp_path).rows) == stored + 200


def test_reading_100000_rows_takes_under_a_second(benchmark, tmp_path):
    fill(tmp_path, 100_000)
    assert len(benchmark.pedantic(read_run, [tmp_path], rounds=3).rows) == 100_000
    assert benchmark.stats["min"] < 1


def test_ranking_100000_rows(benchmark, tmp_path):
    fill(tmp_path, 100_000)
    board = benchmark.pedantic(build_leaderboard, [read_run(tmp_path)], rounds=3)
    assert board.overall["auto"].certified == 100_000
