"""Follows the manual's page, word for word."""

import json
import re
import subprocess
import sys

import numpy as np
import onnxruntime
from PIL import Image
from scipy import ndimage

from tests.locations import ROOT


def test_three_commands_give_a_rotation_rate_and_a_report(certbench, workspace):
    page = (ROOT / "docs/certify-your-model.md").read_text()
    [script], [commands] = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.S) for kind in ("python", "sh")
    )
    subprocess.run([sys.executable, "-c", script], cwd=workspace, check=True, capture_output=True)
    started, ran, _ = (
        certbench(line.removeprefix("certbench "))[0] for line in commands.splitlines()
    )
    assert "Clean accuracy: 100.0%, 15 of 15" in started

    rows = [
        json.loads(line) for line in certbench("export certified --format jsonl")[0].splitlines()
    ]
    rows = [row for row in rows if "verdict" in row]
    assert len(rows) == 15
    assert {row["verdict"] for row in rows} <= {"sat", "unsat"}
    certified = [row["instance"] for row in rows if row["verdict"] == "unsat"]
    assert len(certified) >= 10
    rate = f"{len(certified) / 15:.1%}"
    assert rate in ran
    assert rate in (workspace / "report.html").read_text()

    # With SciPy's rotation, and nothing of certbench's.
    session = onnxruntime.InferenceSession(workspace / "model.onnx")
    for name in certified:
        image = np.asarray(Image.open(workspace / "images" / name), np.float32) / 255
        for angle in range(-10, 11):
            turned = ndimage.rotate(image, angle, reshape=False, order=1, mode="grid-constant")
            [scores] = session.run(None, {session.get_inputs()[0].name: 2 * turned[None, None] - 1})
            assert ["box", "cross", "disc"][scores.argmax()] == name.split("/")[0]
