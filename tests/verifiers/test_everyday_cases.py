"""One small instance for each kind of network and property that people write."""

import csv
from contextlib import suppress

import numpy as np
import pytest

from certbench.formats.onnx_file import read_network
from certbench.sdk import Ball, Runtime, Sample, Task, UnsupportedError
from certbench_verifiers.auto import Auto
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.lp import LP
from certbench_verifiers.sdp import SDP
from tests.locations import CASES
from tests.verifiers.models import DEVICES, Model
from tests.verifiers.tasks import answer_of, load_task, write_property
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


@pytest.mark.parametrize("name", ["mobile", "vit"])
def test_an_exported_classifier_is_certified_until_a_witness_is_near(name):
    network = read_network(CASES / "models" / f"{name}.onnx")
    image = np.zeros((1, 28, 28))
    image[0, 5:23, 13:16] = 1  # a stroke
    sample = Sample(image, int(Runtime(network)(image.ravel()).argmax()))
    for epsilon, claim in (1 / 1000, "unsat"), (0.5, "sat"):
        task = Task({"": network}, Ball(sample, "linf", epsilon, clip=True), budget=2000)
        assert answer_of(Auto(), task).claim == claim


def test_a_fixed_input_is_cast_only_where_a_step_reads_it_directly(tmp_path):
    model = Model((1, 2))
    direct, mixed = model.Gather("x", [0], axis=1), model.Gather("x", [1], axis=1)
    both = model.Concat(direct, model.MatMul(mixed, [[0.5]]), axis=1)
    model.Cast(model.Less(both, 0.8), to=1)
    model.save(tmp_path / "n.onnx")
    spec = write_property(tmp_path / "p.vnnlib", [0.8, 0.8], [0.8, 0.8], 2, "(<= Y_0 0.5)")
    (goal,) = pose(load_task(tmp_path / "n.onnx", spec))
    assert (goal.outer_boxes().upper[0] >= float(np.float32(0.8))).tolist() == [True, False]
