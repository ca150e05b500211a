"""The trap cases through the command line, with every built-in verifier."""

import csv
import json
import subprocess
import sys

from tests.locations import CASES

VERIFIERS = ["interval", "polyhedra", "crown", "attack", "auto"]


def certbench(*arguments):
    command = [sys.executable, "-m", "certbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_auto_answers_every_case_and_no_verifier_is_wrong(tmp_path):
    cases = list(csv.DictReader((CASES / "expected.csv").read_text().splitlines()))
    with (tmp_path / "instances.csv").open("w", newline="") as file:
        csv.writer(file).writerows([CASES / c["onnx"], CASES / c["vnnlib"], 60] for c in cases)
    chosen = [f"--verifier={name}" for name in VERIFIERS]
    certbench("run", tmp_path, *chosen, "--set=attack.restarts=1", "--out", tmp_path / "run")
    rows = [json.loads(line) for line in certbench("export", tmp_path / "run").splitlines()]
    assert len(rows) == len(cases) * len(VERIFIERS)
    for row in rows:
        expected = cases[row["index"]]["expected"]
        may_abstain = row["verifier"] != "auto" and expected != "error"
        assert row["verdict"] == expected or (may_abstain and row["verdict"] == "unknown"), row
