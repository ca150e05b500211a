"""The bundled suites and instances, as users get them."""

import csv
import json
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.locations import ROOT

INSTANCES = ROOT / "instances"
SUITES = sorted(path.stem for path in (ROOT / "benchmarks").glob("*.toml"))
IMAGE_FILES = sorted(INSTANCES.glob("*/held_out.npz"))
IMAGE_NETWORKS = [
    network.relative_to(INSTANCES).as_posix()
    for images in IMAGE_FILES
    for network in sorted(images.parent.glob("*.onnx"))
]


def certbench(*arguments, folder):
    program = Path(sysconfig.get_path("scripts")) / "certbench"
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("suite", SUITES)
def test_every_file_of_a_suite_reads_outside_the_checkout(suite, tmp_path):
    assert certbench("run", suite, "--dry-run", folder=tmp_path)


def test_iris_gets_the_exact_solvers_answers_outside_the_checkout(tmp_path):
    certbench("run", "iris", "-v", "auto", "--timeout", "60", "--out", "run", folder=tmp_path)
    exported = certbench("export", "run", "--format", "jsonl", folder=tmp_path)
    found = {row["index"]: row["verdict"] for row in map(json.loads, exported.splitlines())}
    answers = csv.DictReader((INSTANCES / "iris" / "expected.csv").read_text().splitlines())
    assert found == {int(row["index"]): row["verdict"] for row in answers}
    assert set(found.values()) == {"sat", "unsat"}


@pytest.mark.parametrize("path", IMAGE_FILES, ids=lambda path: path.parent.name)
def test_any_fifty_images_in_a_row_mix_the_classes(path):
    with np.load(path) as data:
        images, labels = data["images"], data["labels"]
    assert (images.dtype, images.shape, labels.shape) == (np.uint8, (200, 1, 28, 28), (200,))
    assert all(len(set(labels[start : start + 50])) >= 8 for start in range(151))


@pytest.mark.parametrize("network", IMAGE_NETWORKS)
def test_accuracy_is_what_the_readme_states(network):
    readme = (INSTANCES / "README.md").read_text(encoding="utf-8")
    (stated,) = re.findall(rf"^\| `{re.escape(network)}` \|.*\| (\d+ of \d+) \|$", readme, re.M)
    session = onnxruntime.InferenceSession(INSTANCES / network)
    with np.load((INSTANCES / network).with_name("held_out.npz")) as data:
        images, labels = (data["images"] / 255).astype(np.float32), data["labels"]
    chosen = [session.run(None, {"input": image[None]})[0].argmax() for image in images]
    assert f"{np.sum(chosen == labels)} of {len(labels)}" == stated


def test_the_instances_stay_under_15_megabytes():
    assert sum(path.stat().st_size for path in INSTANCES.rglob("*") if path.is_file()) < 15e6
