"""One small instance for each kind of network and property that people write."""

import csv
from contextlib import suppress

import pytest

from certbench.sdk import UnsupportedError
from certbench_verifiers.auto import Auto
from certbench_verifiers.lp import LP
from certbench_verifiers.sdp import SDP
from tests.locations import CASES
from tests.verifiers.models import DEVICES
from tests.verifiers.tasks import answer_of, load_task
from tests.verifiers.test_cases import INCOMPLETE

FOLDER = CASES / "everyday"
ROWS = list(csv.DictReader((FOLDER / "expected.csv").read_text().splitlines()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["onnx"].removesuffix(".onnx"))
def test_auto_decides_it_and_no_verifier_is_wrong(row, device):
    task = load_task(FOLDER / row["onnx"], FOLDER / row["vnnlib"], device=device, budget=20_000)
    assert answer_of(Auto(), task).claim == row["expected"], row["why"]
    for verifier in INCOMPLETE:
        assert answer_of(verifier, task).claim in (row["expected"], "unknown"), verifier.name
    for verifier in (LP(), SDP()):
        with suppress(UnsupportedError):  # they know only ReLUs
            assert answer_of(verifier, task).claim in (row["expected"], "unknown"), verifier.name
