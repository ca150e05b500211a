import json

import numpy as np
import onnx
import pytest

from tests.harness.toy import threshold_property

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


@pytest.mark.parametrize(
    ("declared", "lowest", "value"),
    [
        ("float32", "0.0", np.nextafter(np.float32(0.1), np.float32(0))),  # float32(0.1) > 0.1
        ("float32", "0.1", np.float64(0.1)),
        ("real", "0.0", np.float64(0.1)),
    ],
)
def test_serialised_assignments_stay_in_the_region(workspace, certbench, declared, lowest, value):
    (workspace / "toy/0.vnnlib").write_text(
        f"(vnnlib-version <2.0>) (declare-network f (declare-input A {declared} [1,1])"
        f"(declare-output B {declared} [1,1]))"
        f"(assert (>= A[0,0] {lowest})) (assert (<= A[0,0] 0.1)) (assert (>= B[0,0] 0.05))"
    )
    stdout, stderr = certbench(f"{VERIFY} --set scripted.point=[0.1] --serialise-assignments a/b")
    assert (stdout, "float64" in stderr) == ("sat\n", lowest == "0.1")
    tensors = [onnx.load_tensor(workspace / f"a/b/{name}.pb") for name in "AB"]
    assert [tensor.name for tensor in tensors] == ["A", "B"]
    given, computed = map(onnx.numpy_helper.to_array, tensors)
    assert (given.tolist(), given.dtype) == ([[value]], value.dtype)
    assert (computed.tolist(), computed.dtype) == ([[np.float32(value)]], value.dtype)


def test_unsat_says_what_it_means_and_of_which_files(workspace, certbench):
    threshold_property(workspace / "toy/0.vnnlib", 2)
    stdout, stderr = certbench(f"{VERIFY} --set scripted.claim=unsat")
    assert stdout == "unsat\n"
    assert stderr.startswith("toy/net.onnx with toy/0.vnnlib: unsat means that no input gives")
    result = json.loads(certbench(f"{VERIFY} --set scripted.claim=unsat --json")[0])
    assert (result["networks"], result["property_file"]) == ("net.onnx", "0.vnnlib")
    assert result["unsat_means"] in stderr
