"""certbench as its own user: the built-in verifiers against results/baseline.jsonl."""

import json
import subprocess
import sys
from importlib.metadata import entry_points

import onnx
import pytest
from onnx import numpy_helper

from certbench.reporting.exports.reading import read_export
from tests.locations import ROOT

BASELINE = ROOT / "results" / "baseline.jsonl"
IRIS = ROOT / "instances" / "iris"


@pytest.fixture
def certbench(tmp_path):
    def certbench(*arguments, status=0):
        command = [sys.executable, "-m", "certbench", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return certbench


def run_as_the_baseline_was(certbench, *arguments):
    [(budget, seed)] = {(row.setup.budget, row.setup.seed) for row in read_export(BASELINE).rows}
    certbench("run", "regression", "--budget", budget, "--seed", seed, "--out", "run", *arguments)


def test_no_verifier_has_got_worse(certbench):
    """If a loss is meant, `make baseline` accepts it."""
    run_as_the_baseline_was(certbench)
    assert "not in the baseline" not in certbench("compare", BASELINE, "run", "--strict")


def test_the_baseline_can_catch_every_verifier_and_kind_of_question():
    rows = read_export(BASELINE).rows
    answered = [row for row in rows if row.verdict in ("sat", "unsat", "bounded")]
    installed = entry_points(group="certbench.verifiers")
    built_in = {one.name for one in installed if one.module.startswith("certbench_verifiers.")}
    assert {row.verifier for row in answered} == built_in
    assert {(row.benchmark, row.verdict) for row in answered} >= {
        *((name, verdict) for name in ("iris", "mnist-rotation") for verdict in ("sat", "unsat")),
        *((name, "bounded") for name in ("wine-l2", "wine-linf")),
    }
    assert {row.ending for row in rows} == {"finished"}
    assert all(row.seconds < row.timeout / 10 for row in rows)


def test_a_weakened_verifier_fails_and_the_instance_is_named(certbench, tmp_path):
    own = [
        line
        for line in BASELINE.read_text().splitlines()
        if json.loads(line).items() >= {"benchmark": "iris", "verifier": "crown"}.items()
    ]
    (tmp_path / "crown.jsonl").write_text("\n".join(own))
    weakened = ("-v", "crown", "--set", "crown.slopes=parallel")
    run_as_the_baseline_was(certbench, "--benchmark", "iris", *weakened)
    said = certbench("compare", "crown.jsonl", "run", status=1)
    assert "short_petals_never_virginica.vnnlib), crown: lost certificate: unsat → unknown" in said
    assert "Settings have changed: crown." in said
    assert "missing" not in said


def test_a_worse_network_fails_and_the_instances_are_named(certbench, tmp_path):
    (tmp_path / "suite.toml").write_text(
        f"[[benchmark]]\nname = 'flowers'\nnetwork = 'net.onnx'\ntable = '{IRIS}/held_out.csv'\n"
        "select = '0:2'\nball = { norm = 'linf', epsilon = 0.01 }\n[verifier.polyhedra]\n"
    )
    model = onnx.load(IRIS / "dense.onnx")
    onnx.save(model, tmp_path / "net.onnx")
    certbench("run", "suite.toml", "--out", "old")
    # It now calls everything versicolor, which the first flower is and the second is not.
    [bias] = (one for one in model.graph.initializer if one.dims == [3])
    shifted = numpy_helper.to_array(bias).copy()
    shifted[1] += 100
    bias.CopyFrom(numpy_helper.from_array(shifted, bias.name))
    onnx.save(model, tmp_path / "net.onnx")
    certbench("run", "suite.toml", "--out", "new")
    said = certbench("compare", "old", "new", status=1)
    assert "The network has changed in flowers" in said
    assert "flowers 1 (held_out.csv[1]), polyhedra: lost certificate: unsat → misclassified" in said
    assert "certified accuracy: 100.0% (2/2) → 50.0% (1/2), -50.0 points" in said
    certbench("compare", "old", "new", "--tolerance", "50")


def test_a_verifier_that_starts_to_hang_fails(certbench, tmp_path):
    (tmp_path / "suite.toml").write_text(
        f"[[benchmark]]\nname = 'iris'\ninstances = '{IRIS}/instances.csv'\nselect = '0:1'\n"
        "timeout = 3\n[verifier.sleepy]\nuse = 'sleepy.py'\n"
    )
    for folder, seconds in (("old", 1.6), ("new", 60)):
        (tmp_path / "sleepy.py").write_text(
            "import time\nfrom certbench.sdk import Answer, Verdict, Verifier\n"
            "class Sleepy(Verifier):\n    name = 'sleepy'\n"
            "    def solve(self, task, deadline, report):\n"
            f"        time.sleep({seconds})\n        return Answer(Verdict.UNSAT)\n"
        )
        certbench("run", "suite.toml", "--out", folder)
    certbench("compare", "baseline.jsonl", "old", "--update")
    said = certbench("compare", "baseline.jsonl", "new", status=1)
    assert "lost certificate: unsat → timeout" in said
    certbench("compare", "baseline.jsonl", "new", "--update", status=2)
