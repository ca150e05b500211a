"""certbench, run through its VNN-COMP scripts and its VNN-LIB command line as anyone's tool is."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from certbench.adapters.external.bubblewrap import obstacle
from tests.harness.toy import identity_network, threshold_instance
from tests.locations import ROOT

SCRIPTS = ROOT / "vnncomp"
PROGRAMS = Path(sys.executable).parent
PAIR = """(vnnlib-version <2.0>)
(declare-network f (declare-input X float32 [1,1]) (declare-output Y float32 [1,1]))
(declare-network g (declare-input U float32 [1,1]) (declare-output V float32 [1,1]))
(assert (and (>= X[0,0] 0.0) (<= X[0,0] 1.0) (>= U[0,0] 0.5) (<= U[0,0] 2.0)))
(assert (> Y[0,0] V[0,0]))
"""
ROWS = """net.onnx,0.vnnlib,100
net.onnx,1.vnnlib,100
"[('f', 'net.onnx'), ('g', 'other.onnx')]",pair.vnnlib,100
"""
TABLES = {
    "vnncomp": f"folder = '{SCRIPTS}'",
    "vnnlib": "command = ['certbench']",
}


@pytest.fixture(autouse=True)
def _certbench_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)


@pytest.mark.parametrize("protocol", TABLES)
def test_right_answers_with_witnesses_that_replay(tmp_path, protocol):
    threshold_instance(tmp_path, 0.5, 0)
    threshold_instance(tmp_path, 2.0, 1)
    identity_network(tmp_path / "other.onnx")
    (tmp_path / "pair.vnnlib").write_text(PAIR)
    (tmp_path / "rows.csv").write_text(ROWS)
    (tmp_path / "s.toml").write_text(
        "[[benchmark]]\nname = 'b'\ninstances = 'rows.csv'\n"
        f"[verifier.{protocol}]\nenvironment.PATH = '{PROGRAMS}:$PATH'\n{TABLES[protocol]}\n"
        f"allow_unconfined = {str(bool(obstacle())).lower()}"  # these scripts kill nothing
    )
    subprocess.run(["certbench", "run", "s.toml", "--out", "out"], cwd=tmp_path, check=True)
    exported = subprocess.check_output(["certbench", "export", tmp_path / "out"])
    rows = [json.loads(line) for line in exported.splitlines()]
    assert [row["verdict"] for row in rows] == ["sat", "unsat", "sat"], rows


def test_the_words_for_no_answer(tmp_path, monkeypatch):
    instance, result = threshold_instance(tmp_path), tmp_path / "the result.txt"
    shutil.copy(ROOT / "tests/harness/cli/scripted.py", tmp_path)
    (tmp_path / "0.vnnlib.stall").touch()
    monkeypatch.setenv("CERTBENCH_OPTIONS", "-v scripted.py --set scripted.stall_on=0.vnnlib")
    for network, status, word in (("net.onnx", 0, "timeout\n"), ("missing.onnx", 1, "error\n")):
        arguments = ["v1", "b", network, instance.question, result, "0.1"]
        done = subprocess.run([SCRIPTS / "run_instance.sh", *arguments], cwd=tmp_path)
        assert (done.returncode, result.read_text()) == (status, word)


@pytest.mark.parametrize("script", ["install_tool", "prepare_instance", "run_instance"])
def test_another_protocol_version_is_refused(script):
    count = {"install_tool": 0, "prepare_instance": 3, "run_instance": 5}[script]
    done = subprocess.run([SCRIPTS / f"{script}.sh", "v2", *"x" * count], capture_output=True)
    assert (done.returncode, done.stderr[:6]) == (2, b"usage:")
