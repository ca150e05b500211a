"""A perturbation and a requirement from outside the source go through the whole harness."""

import base64
import csv
import gzip
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from certbench.sdk import Ball, Geometric, Radius, Sample
from tests.harness.adapters.tools import MOCK_TOOL
from tests.harness.images import SUITE, write_pixel_suite
from tests.locations import ROOT

ABOVE = "require = { above = 0.6 }"
# Output 0 is the lit pixel, so it falls from 1 to the least factor, or by ε.
BENCHMARKS = {
    "deep": f"dim = 0.5\n{ABOVE}",
    "slight": f"dim = 0.75\n{ABOVE}",
    "class": "dim = 0.5",
    "ball": f'ball = {{ norm = "linf", epsilon = 0.45 }}\n{ABOVE}',
    "radius": f'radius = "linf"\n{ABOVE}',
}
VERIFIERS = f"""
[verifier.lowest]
use = '{Path(__file__).with_name("toy_verifiers.py")}'
[verifier.liar]
use = '{Path(__file__).with_name("toy_verifiers.py")}'
lies = true
[verifier.older]
use = "older.py"
"""
OLDER = """from certbench.sdk import Answer, Verdict, Verifier
class Older(Verifier):
    name = "older"
    def solve(self, task, deadline, report):
        return Answer(Verdict.UNSAT)
"""


def python(folder, program, *arguments):
    """In a process of its own, since a suite's keys are settled when certbench is imported."""
    command = [sys.executable, "-c", f"import tests.harness.problem.toy_kinds\n{program}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [*command, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def certbench(folder, arguments):
    return python(folder, "import certbench.__main__", *arguments.split())


def write_suite(folder, benchmarks):
    suite = write_pixel_suite(folder, labels=[0])
    tables = (f"{SUITE.replace('shift', name)}{keys}\n" for name, keys in benchmarks.items())
    suite.write_text("".join(tables) + VERIFIERS)
    (folder / "older.py").write_text(OLDER)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_suite(folder := tmp_path_factory.mktemp("kinds"), BENCHMARKS)
    certbench(folder, "run suite.toml --out out")
    return folder


@pytest.fixture(scope="module")
def rows(folder):
    exported = map(json.loads, certbench(folder, "export out --witnesses").splitlines())
    return {(row["benchmark"], row["verifier"]): row for row in exported}


def test_jobs_get_them_and_witnesses_are_replayed(rows):
    verdicts = [rows[name, "lowest"]["verdict"] for name in BENCHMARKS]
    assert verdicts == ["sat", "unsat", "unsat", "sat", "bounded"]
    assert rows["deep", "lowest"]["witness_parameters"] == {"factor": 0.5}
    assert rows["deep", "lowest"]["witness_outputs"] == [0.5, 0, 0, 0]
    bracket = [rows["radius", "lowest"][end] for end in ("radius_lower", "radius_upper")]
    assert bracket == pytest.approx([0.4, 0.4], rel=2e-3)


def test_a_false_proof_is_caught_by_the_probe(rows):
    assert rows["deep", "liar"]["wrong"]
    assert rows["deep", "liar"]["witness_probed"]
    assert rows["slight", "liar"]["certified"]


def test_a_verifier_that_lists_neither_is_not_asked(rows):
    assert {rows[name, "older"]["verdict"] for name in BENCHMARKS} == {"unsupported"}
    assert rows["class", "older"]["reason"].startswith("older answers only VNN-LIB or ball")
    assert rows["ball", "older"]["reason"] == "older cannot check that output 0 stays above 0.6"


def test_rows_state_them(folder, rows):
    row = rows["deep", "lowest"]
    assert (row["terms.dim"], row["terms.require.above"]) == (0.5, 0.6)
    assert row["question"] == (
        "dimming by a factor from 0.5 to 1; it requires that output 0 stays above 0.6"
    )
    assert row["unsat_means"] == "output 0 stays above 0.6 at every factor, in real arithmetic"
    assert row["question_digest"] != rows["class", "lowest"]["question_digest"]
    table = csv.DictReader(certbench(folder, "export out --format csv").splitlines())
    assert {line["terms.dim"] for line in table} == {"0.5", "0.75", ""}


def test_the_report_draws_them_from_the_store(folder):
    certbench(folder, "report out --out report.html")
    page = (folder / "report.html").read_text()
    assert "dimming by a factor from 0.75 to 1" in page
    [chunk] = re.findall(r"H4sI[\w+/=]+", page[page.index("<body") :].partition("<script>")[0])
    jobs = json.loads(gzip.decompress(base64.b64decode(chunk)))
    drawn = [job for job in jobs if job.get("witness", {}).get("factor") == "0.5"]
    assert drawn
    assert all(job["pictures"][2][0] == "difference\nup to ±0.5" for job in drawn)


def test_a_comparison_names_the_key_that_changed(tmp_path):
    write_suite(tmp_path, {"same": "dim = 0.5", "one": BENCHMARKS["slight"]})
    certbench(tmp_path, "run suite.toml -v lowest --out old")
    certbench(tmp_path, "compare baseline.jsonl old --update")
    write_suite(tmp_path, {"same": "dim = 0.5", "one": BENCHMARKS["slight"].replace("0.6", "0.5")})
    certbench(tmp_path, "run suite.toml -v lowest --out new")
    assert "require.above 0.6 → 0.5" in certbench(tmp_path, "compare baseline.jsonl new")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("dim = 2", "dim: Input should be less than or equal to 1"),
        ("dim = 0.5\nclip = true", "dim cannot be combined with clip"),
        ("dim = 0.5\nrequire = { above = 1, ouput = 1 }", "did you mean 'output'"),
        ("dim = 0.5\nrequire = { below = 1 }", "require: give a table with one of above"),
    ],
)
def test_their_keys_are_checked(tmp_path, keys, message):
    write_suite(tmp_path, {"one": keys})
    assert message in certbench(tmp_path, "run suite.toml --out out")


def test_a_tool_gets_the_requirement_in_vnnlib_and_refuses_what_is_no_box(folder):
    program = f"""
from pathlib import Path
from certbench.adapters.discovery import load_verifier
from certbench.adapters.external.exchange import write_files
from certbench.formats.loading import load_question
from certbench.formats.suites.reading import read_suite
from certbench.sdk import Task
tasks = dict((i.benchmark, Task(*load_question(i))) for i in read_suite("suite.toml").instances)
print(write_files(tasks["ball"], Path("tool"), "1.0").property.read_text())
print(load_verifier("vnncomp")(folder={str(MOCK_TOOL)!r}).supports(tasks["deep"]))
"""
    written = python(folder, program)
    assert "(assert (<= Y_0 0.6))" in written
    assert "an external tool takes only" in written


def test_adapters_still_match_and_replace_questions():
    sample = Sample(np.zeros((1, 2, 2)), 0)
    match replace(Ball(sample, "l2", 0.1, True), epsilon=0.2):
        case Radius() | Geometric():
            found = None
        case Ball(given, norm, epsilon, clip):
            found = given, norm, epsilon, clip
    assert found == (sample, "l2", 0.2, True)
