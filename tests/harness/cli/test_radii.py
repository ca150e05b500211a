import csv
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.harness.toy import identity_network

SUITE = """[[benchmark]]
name = "pair"
network = "net.onnx"
table = "pair.csv"
radius = "linf"
[verifier.mock]
use = "bracketing.py"
"""
# Exact on the identity network, but it hangs on balls of about 0.15.
TOOL = """import re, sys, time
text = open(sys.argv[1]).read()
low = float(re.search(r">= X_0 ([-0-9.]+)", text)[1])
high = float(re.search(r"<= X_1 ([-0-9.]+)", text)[1])
if 0.39 < high < 0.41:
    time.sleep(60)
print("unsat" if high < low else f"sat ((X_0 {low}) (X_1 {high}) (Y_0 {low}) (Y_1 {high}))")
"""


@pytest.fixture(autouse=True)
def suite(workspace):
    shutil.copy(Path(__file__).with_name("bracketing.py"), workspace)
    identity_network(workspace / "net.onnx", 2)
    (workspace / "pair.csv").write_text("a,b,label\n0.75,0.25,0\n0.75,0.25,1\n")
    (workspace / "suite.toml").write_text(SUITE)


def exported(certbench, folder="out"):
    rows = map(json.loads, certbench(f"export {folder} --witnesses")[0].splitlines())
    return {row["verifier"]: row for row in rows if row["index"] == 0}


def test_the_best_bounds_outlive_every_ending(certbench, workspace):
    kept, bad = ["finish", "hang", "crash", "raise", "swell"], ["negative", "nan", "text"]
    (workspace / "suite.toml").write_text(f"{SUITE}does = {kept + bad}")
    table, _ = certbench("run suite.toml --out out --timeout 2 --memory 300MiB")
    rows = exported(certbench)
    for does in kept:
        row = rows[f"mock[does={does}]"]
        assert (row["verdict"], row["radius_lower"], row["radius_upper"]) == (
            "bounded",
            0.125,
            0.375,
        )
    endings = [rows[f"mock[does={does}]"]["ending"] for does in kept]
    assert endings == ["finished", "timeout", "crashed", "finished", "memout"]
    for does in bad:
        row = rows[f"mock[does={does}]"]
        assert (row["verdict"], row["radius_lower"]) == ("error", None)
    assert "3 jobs failed after reporting bounds" in " ".join(table.split())
    text, _ = certbench("leaderboard out --format csv --relative-to mock[does=hang]")
    standings = {one["verifier"]: one for one in csv.DictReader(text.splitlines())}
    assert float(standings["mock[does=nan]"]["median_relative_difference"]) == -1
    assert "no results on radii" in certbench("leaderboard out --relative-to nobody", 2)[1]


def test_a_bound_above_an_earlier_or_foreign_witness_is_wrong(certbench):
    certbench("run suite.toml --out out --set mock.shift=0.25 --set mock.lower=0.25")
    assert not exported(certbench)["mock"]["wrong"]
    for folder in ("other", "out"):  # by too little for the harness's own points to show it
        certbench(f"run suite.toml --out {folder} --set mock.lower=0.2501")
    assert exported(certbench)["mock"]["contradiction"]["witness_inputs"] == [0.5, 0.5]
    for folders, count in [("other", 0), ("out other", 2)]:
        wrong = json.loads(certbench(f"leaderboard {folders} --format json")[0])["wrong"]
        assert [row["contradiction"]["witness_inputs"] for row in wrong] == [[0.5, 0.5]] * count


def test_a_bound_that_the_harness_can_break_is_wrong_without_another_witness(certbench):
    certbench("run suite.toml --out out --set mock.lower=0.3")
    row = exported(certbench)["mock"]
    assert row["wrong"]
    assert row["contradiction"]["witness_inputs"] == pytest.approx([0.45, 0.55], abs=1e-3)


def test_debug_shows_the_bracket_and_its_own_contradiction(certbench):
    said, _ = certbench("debug suite.toml --index 0 --set mock.lower=0.5", 1)
    assert "radius_upper = 0.375" in said
    assert "Wrong" in said


def test_a_tool_is_searched_though_it_hangs_on_one_ball(certbench, workspace):
    (workspace / "tool.py").write_text(TOOL)
    command = json.dumps([sys.executable, "-S", "{suite}/tool.py", "{property}"])
    (workspace / "suite.toml").write_text(
        f'{SUITE}[verifier.tool]\nuse = "command"\ncommand = {command}\n'
    )
    certbench("run suite.toml -v tool --out out --timeout 12")
    row = exported(certbench)["tool"]
    assert 0.2 < row["radius_lower"] < 0.25 <= row["radius_upper"] < 0.3
