import json

import pytest

VERIFY = "verify toy/0.vnnlib --network toy/net.onnx -v scripted.py"


def test_sat_comes_with_its_witness(certbench):
    assert certbench(VERIFY) == ("sat\n((X_0 1.0)\n (Y_0 1.0))\n", "")


def test_a_false_witness_is_not_sat(certbench):
    stdout, stderr = certbench(f"{VERIFY} --set scripted.point=[0.25] --json", status=1)
    result = json.loads(stdout)
    assert (result["result"], result["verdict"], result["claim"]) == ("unknown", "rejected", "sat")
    assert "misses the violation by 0.25" in stderr


def test_a_timeout(workspace, certbench):
    (workspace / "toy/0.vnnlib.stall").touch()
    stdout, _ = certbench(f"{VERIFY} --set scripted.stall_on=0.vnnlib --timeout 0.1")
    assert stdout == "timed-out\n"


@pytest.mark.parametrize("name", ["net.onnx", "0.vnnlib"])
def test_bad_input_is_refused_though_the_verifier_would_answer(workspace, certbench, name):
    path = workspace / "toy" / name
    path.write_bytes(path.read_bytes()[:-9])
    stdout, stderr = certbench(f"{VERIFY} --set scripted.claim=unsat", status=2)
    assert not stdout
    assert name in stderr
