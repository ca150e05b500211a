"""Scoring a competition of 100,000 rows: 10 tools on 20 benchmarks of 500 instances."""

import io
import itertools
import random

import pytest

from certbench.formats.vnncomp.rules import read_rules
from certbench.problem.row import Replay, Row
from certbench.problem.verdict import Verdict
from certbench.reporting.tables.scoreboard import build_scoreboard
from certbench.reporting.tables.writers import write_table
from certbench.store.reading import read_run
from certbench.store.writing import open_run


def competition():
    chance = random.Random(0)
    exact = Replay(True, "", 0.0, 0.0, 0.0, 0.0, 1.0, 0.0)
    for benchmark, index, tool in itertools.product(range(20), range(500), range(10)):
        truth, lie = (
            (Verdict.UNSAT, Verdict.REJECTED) if index % 3 else (Verdict.SAT, Verdict.UNSAT)
        )
        [verdict] = chance.choices([truth, Verdict.TIMEOUT, lie], [80, 19.9, 0.1])
        digest = f"{benchmark * 500 + index:064x}"
        yield Row(
            *(f"benchmark{benchmark}", index, f"n.onnx, {index}.vnnlib", f"tool{tool}", verdict),
            seconds=chance.uniform(0, 60),
            timeout=60.0,
            replay=exact if verdict is Verdict.SAT else None,
            network_digest=digest,
            question_digest=digest,
            networks={"": "n.onnx"},
            property_file=f"{index}.vnnlib",
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("competition")
    with open_run(folder) as writer:
        writer.exchange((), ((row, None) for row in competition()))
    return folder


@pytest.mark.parametrize("rules", ["vnncomp2021", "vnncomp2025-small-tol"])
def test_reading_scoring_and_printing_100000_rows_takes_under_two_seconds(benchmark, folder, rules):
    def rank():
        board = build_scoreboard(read_run(folder), read_rules(rules))
        write_table(board, io.StringIO())
        return board

    board = benchmark.pedantic(rank, rounds=3)
    assert len(board.results.rows) == 100_000
    assert sum(own.verified + own.falsified for own in board.tracks[0].totals.values()) > 75_000
    assert benchmark.stats["min"] < 2
