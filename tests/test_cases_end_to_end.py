"""The trap cases through the command line, with every built-in verifier."""

import csv
import json
import subprocess
import sys

import pytest

from tests.locations import CASES

VERIFIERS = ["interval", "polyhedra", "crown", "attack", "auto"]


def certbench(*arguments):
    command = [sys.executable, "-m", "certbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("folder", [CASES, CASES / "float32"], ids=["real", "float32"])
def test_auto_answers_every_case_and_no_verifier_is_wrong(tmp_path, folder):
    cases = list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))
    with (tmp_path / "instances.csv").open("w", newline="") as file:
        csv.writer(file).writerows([folder / c["onnx"], folder / c["vnnlib"], 60] for c in cases)
    chosen = [f"--verifier={name}" for name in VERIFIERS]
    certbench("run", tmp_path, *chosen, "--set=attack.restarts=1", "--out", tmp_path / "run")
    rows = [json.loads(line) for line in certbench("export", tmp_path / "run").splitlines()]
    assert len(rows) == len(cases) * len(VERIFIERS)
    for row in rows:
        expected = cases[row["index"]]["expected"]
        may_abstain = row["verifier"] != "auto" and expected != "error"
        assert row["verdict"] == expected or (may_abstain and row["verdict"] == "unknown"), row
