"""Tiny instances on which a careless verifier gives the wrong answer."""

import csv

import pytest

from certbench.sdk import InputError
from certbench_verifiers.attack import Attack
from certbench_verifiers.auto import Auto
from certbench_verifiers.crown import Crown
from certbench_verifiers.interval import Interval
from certbench_verifiers.polyhedra import Polyhedra
from tests.locations import CASES
from tests.verifiers.models import DEVICES
from tests.verifiers.tasks import answer_of, load_task

ROWS = list(csv.DictReader((CASES / "expected.csv").read_text().splitlines()))
INCOMPLETE = [
    Interval(),
    Polyhedra(),
    Crown(),
    Crown(slopes="fixed"),
    Crown(slopes="parallel"),
    Attack(steps=10, restarts=1),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["onnx"].removesuffix(".onnx"))
def test_case(row, device):
    files = CASES / row["onnx"], CASES / row["vnnlib"]
    if row["expected"] == "error":
        with pytest.raises(InputError):
            load_task(*files)
        return
    task = load_task(*files, device=device)
    assert answer_of(Auto(), task).claim == row["expected"], row["why"]
    for verifier in INCOMPLETE:
        assert answer_of(verifier, task).claim in (row["expected"], "unknown"), row["why"]
