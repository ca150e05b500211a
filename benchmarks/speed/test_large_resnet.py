"""One image under R(2) on a generated ResNet with as many neurons as the DeepG paper's largest."""

import json
import subprocess
import sys

import numpy as np
import pytest

from certbench.sdk import Runtime
from tests.locations import ROOT
from tests.verifiers.models import Model


def resnet():
    """311,296 ReLUs. The weights are random and sparse, about twelve to a filter."""
    model = Model((1, 3, 32, 32))

    def convolution(source, inputs, outputs, size, stride=1, gain=1.0):
        weight = gain * model.normal(outputs, inputs, size, size) / np.sqrt(12)
        weight *= model.random.random(weight.shape) < 12 / weight[0].size
        pads, strides = [size // 2] * 4, [stride] * 2
        return model.Conv(source, weight, model.normal(outputs) / 4, pads=pads, strides=strides)

    value, inputs = model.Relu(convolution("x", 3, 32, 3)), 32
    for outputs in (32, 32, 32, 64, 64, 128):
        stride = outputs // inputs
        hidden = model.Relu(convolution(value, inputs, outputs, 3, stride, 0.3))
        shortcut = value if stride == 1 else convolution(value, inputs, outputs, 1, stride)
        value = model.Relu(model.Add(convolution(hidden, outputs, outputs, 3, gain=0.3), shortcut))
        inputs = outputs
    model.dense(model.Flatten(value), 128 * 8 * 8, 10)
    return model


@pytest.mark.parametrize("verifier", ["deepg", "auto"])
def test_it_is_decided_within_8_gigabytes(verifier, tmp_path):
    network = resnet().save(tmp_path / "resnet.onnx")
    garment = np.load(ROOT / "instances" / "fashion" / "held_out.npz")["images"][:1]
    images = np.pad(garment, [(0, 0), (0, 0), (2, 2), (2, 2)]).repeat(3, axis=1)
    np.savez(
        tmp_path / "image.npz",
        images=images,
        labels=[Runtime(network)(images.ravel() / 255).argmax()],
    )
    (tmp_path / "suite.toml").write_text(
        '[[benchmark]]\nname = "resnet"\nnetwork = "resnet.onnx"\nimages = "image.npz"\n'
        'transform = "R(2)"\ntimeout = 900\n'
    )
    certbench, out = [sys.executable, "-m", "certbench"], tmp_path / "run"
    options = ["-v", verifier, "--memory", "8GB", "--out", out]
    subprocess.run(
        [*certbench, "run", tmp_path / "suite.toml", *options], check=True, capture_output=True
    )
    row = json.loads(subprocess.check_output([*certbench, "export", out]))
    print(f"\n{verifier}: {row}")
    assert row["verdict"] in ("sat", "unsat")
