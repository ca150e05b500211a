"""oneDNN logs the mode of each kernel, also on a processor that would not act on it."""

import os
import platform
import subprocess
import sys

import pytest
import torch

from certbench.sdk import Ball, Sample, Task
from certbench_verifiers.crown import Crown
from tests.locations import CASES
from tests.verifiers.models import Model
from tests.verifiers.tasks import answer_of, write_property

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is not used")

PROOF = """
from pathlib import Path
from certbench_verifiers.interval import Interval
from tests.verifiers.tasks import answer_of, load_task
print(answer_of(Interval(), load_task(Path("n.onnx"), Path("p.vnnlib"))).claim)
"""


def convolutional():
    model = Model((1, 8, 6, 6))
    model.dense(model.Flatten(model.Relu(model.Conv("x", model.normal(8, 8, 3, 3)))), 128, 2)
    return model


def log_of(folder, arguments, **variables):
    convolutional().save(folder / "n.onnx")
    write_property(folder / "p.vnnlib", [0] * 288, [0.1] * 288, 2, "(>= Y_0 1000)")
    (folder / "instances.csv").write_text("n.onnx,p.vnnlib,60\n")
    variables |= {"ONEDNN_VERBOSE": "1", "PYTHONPATH": str(CASES.parents[1])}
    inherited = {name: value for name, value in os.environ.items() if "FPMATH" not in name}
    command = [sys.executable, *arguments]
    done = subprocess.run(
        command, cwd=folder, env=inherited | variables, capture_output=True, text=True, check=True
    )
    log = done.stdout + "".join(path.read_text() for path in folder.rglob("*.log"))
    assert "unsat" in log or "certified" in log.lower()
    return log


@pytest.mark.parametrize(
    ("arguments", "prefix"),
    [
        (["-m", "certbench", "run", ".", "--verifier=interval", "--out=run"], "ONEDNN"),
        (["-m", "certbench", "debug", ".", "--verifier=interval"], "DNNL"),
    ],
    ids=["run", "debug"],
)
def test_an_inherited_mode_is_overridden(tmp_path, arguments, prefix):
    log = log_of(tmp_path, arguments, **{f"{prefix}_DEFAULT_FPMATH_MODE": "BF16"})
    assert ",convolution," in log
    assert "bf16," not in log


def test_onednn_is_avoided_if_torch_has_read_the_mode_already(tmp_path):
    log = log_of(tmp_path, ["-c", f"import torch\n{PROOF}"], ONEDNN_DEFAULT_FPMATH_MODE="BF16")
    assert "attr-fpmath" not in log


def test_switches_that_a_caller_sets_between_proofs_are_reset():
    model = convolutional()
    ball = Ball(Sample(model.random.random((8, 6, 6)), 0), "linf", 0.01, True)
    task = Task({"": model.network()}, ball)
    before = answer_of(Crown(slopes="fixed"), task).statistics
    torch.backends.mkldnn.conv.fp32_precision = "bf16"
    torch.set_float32_matmul_precision("medium")
    with torch.autocast("cpu"):
        assert answer_of(Crown(slopes="fixed"), task).statistics == before
    assert torch.backends.mkldnn.conv.fp32_precision == "ieee"
    assert torch.backends.mkldnn.matmul.fp32_precision == "ieee"
