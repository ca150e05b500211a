"""The bundled suites and instances, as users get them."""

import csv
import json
import re
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from certbench.formats.loading import load_question
from certbench.formats.suites.public import public_names, public_sources
from certbench.formats.suites.reading import read_suite
from certbench.formats.suites.schema import read_suite_file
from certbench.problem.geometric import Geometric
from certbench.problem.sample import Sample
from certbench.problem.suite import Broken
from certbench.problem.transform_notation import parse_transform
from certbench.running.planning.grids import expand_grid
from certbench.running.process.catalogue import Catalogue
from certbench.sdk import Task
from certbench_verifiers.auto import Auto
from certbench_verifiers.crown import Crown
from instances.recipe.architectures import convolutional, dense
from instances.recipe.augmentation import transformed
from instances.recipe.margins import l2_margins, linf_margins
from tests.locations import ROOT
from tests.verifiers.tasks import answer_of

INSTANCES = ROOT / "instances"
SUITES = sorted(path.stem for path in (ROOT / "benchmarks").glob("*.toml"))
IMAGE_FILES = sorted(INSTANCES.glob("*/held_out.npz"))
NETWORKS = sorted(path.relative_to(INSTANCES).as_posix() for path in INSTANCES.glob("*/*.onnx"))


def held_out(folder):
    if (folder / "held_out.csv").exists():
        header, *rows = csv.reader((folder / "held_out.csv").read_text().splitlines())
        assert header[-1] == "label"
        table = np.array(rows, np.float32)
        return table[:, :-1], table[:, -1]
    with np.load(folder / "held_out.npz") as data:
        return (data["images"] / 255).astype(np.float32), data["labels"]


def certbench(*arguments, folder):
    program = Path(sysconfig.get_path("scripts")) / "certbench"
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("name", SUITES)
def test_a_suite_reads_outside_the_checkout_and_fits_its_networks(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    instances = read_suite(name).instances
    assert not [one.question for one in instances if isinstance(one.question, Broken)]
    for instance in {one.benchmark: one for one in instances}.values():
        session, *_ = [onnxruntime.InferenceSession(path) for path in instance.networks.values()]
        if isinstance(instance.question, Path):
            assert instance.question.is_file()
        else:
            assert session.get_inputs()[0].shape == [1, *instance.question.sample.values.shape]


@pytest.mark.parametrize("name", SUITES)
def test_the_verifiers_accept_a_suites_settings(name):
    entries = read_suite(name).verifiers
    catalogue = Catalogue()
    for entry in entries.values():
        for point in expand_grid(entry, lambda use: catalogue.describe(use, None)):
            configured = catalogue.configure(point.use, point.settings)
            assert configured.model_fields_set == set(entry.settings)


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("benchmarks/reference/*.toml")), ids=lambda path: path.stem
)
def test_a_reference_suite_names_public_benchmarks_or_files_that_the_reader_supplies(path):
    for table in read_suite_file(path).benchmark:
        for name in filter(None, (table.instances, table.network, table.images)):
            assert name in public_names(public_sources()) or name.startswith("data/")


@pytest.mark.parametrize(("table", "rows"), [(1, 7), (2, 3), (3, 1), (4, 6)])
def test_each_row_of_a_deepg_table_has_100_images(table, rows):
    instances = read_suite(f"deepg-table{table}").instances
    assert list(Counter(one.benchmark for one in instances).values()) == [100] * rows


def test_iris_gets_the_exact_solvers_answers_outside_the_checkout(tmp_path):
    certbench("run", "iris", "-v", "auto", "--timeout", "60", "--out", "run", folder=tmp_path)
    exported = certbench("export", "run", "--format", "jsonl", folder=tmp_path)
    found = {row["index"]: row["verdict"] for row in map(json.loads, exported.splitlines())}
    answers = csv.DictReader((INSTANCES / "iris" / "expected.csv").read_text().splitlines())
    assert found == {int(row["index"]): row["verdict"] for row in answers}
    assert set(found.values()) == {"sat", "unsat"}


def test_the_pruned_pair_gets_the_exact_solvers_answers_and_needs_branching():
    tasks = [Task(*load_question(instance)) for instance in read_suite("equivalence").instances]
    answers = csv.DictReader((INSTANCES / "iris" / "pairs_expected.csv").read_text().splitlines())
    found = [answer_of(Auto(), task).claim for task in tasks]
    assert found == [row["verdict"] for row in answers] == ["unsat", "sat"]
    assert answer_of(Crown(), tasks[0]).claim == "unknown"


@pytest.mark.parametrize("path", IMAGE_FILES, ids=lambda path: path.parent.name)
def test_any_fifty_images_in_a_row_mix_the_classes(path):
    with np.load(path) as data:
        images, labels = data["images"], data["labels"]
    assert (images.dtype, images.shape, labels.shape) == (np.uint8, (200, 1, 28, 28), (200,))
    assert all(len(set(labels[start : start + 50])) >= 8 for start in range(151))


@pytest.mark.parametrize("network", NETWORKS)
def test_accuracy_is_what_the_readme_states(network):
    readme = (INSTANCES / "README.md").read_text(encoding="utf-8")
    (stated,) = re.findall(rf"^\| `{re.escape(network)}` \|.*\| (\d+ of \d+) \|$", readme, re.M)
    session = onnxruntime.InferenceSession(INSTANCES / network)
    inputs, labels = held_out((INSTANCES / network).parent)
    chosen = [session.run(None, {"input": one[None]})[0].argmax() for one in inputs]
    assert f"{np.sum(chosen == labels)} of {len(labels)}" == stated


def test_the_instances_stay_under_10_megabytes():
    assert sum(path.stat().st_size for path in INSTANCES.rglob("*") if path.is_file()) < 10e6


def test_augmentation_gives_the_images_that_the_harness_renders():
    steps = parse_transform("Sh(30), R(40), T(2,2), Sc(30), B(50,0.2)")
    random = np.random.default_rng(0)
    images = random.random((8, 3, 6, 9))
    questions = [Geometric(Sample(image, 0), steps) for image in images]
    parameters = np.array([random.uniform(*question.box()) for question in questions])
    found = transformed(torch.tensor(images), questions[0], torch.tensor(parameters))
    rendered = [question.render(row) for question, row in zip(questions, parameters, strict=True)]
    np.testing.assert_allclose(found, rendered, atol=1e-9)


@torch.no_grad()
@pytest.mark.parametrize("radius", [0, 0.05, 1])
@pytest.mark.parametrize(
    ("margins", "norm", "architecture", "shape"),
    [
        (linf_margins, torch.inf, lambda: convolutional(2, 2, 5), (1, 28, 28)),
        (linf_margins, torch.inf, lambda: dense(2, 8, 3), (2,)),
        (l2_margins, 2, lambda: dense(2, 8, 8, 8, 3), (2,)),
    ],
)
def test_certified_training_bounds_sampled_margins(margins, norm, architecture, shape, radius):
    torch.manual_seed(0)
    model = architecture()
    inputs, labels = torch.rand(6, *shape), torch.arange(6) % 3
    bounds = margins(model, inputs, labels, radius)
    for centre, label, bound in zip(inputs, labels, bounds, strict=True):
        directions = torch.nn.functional.normalize(torch.randn(100, centre.numel()), p=norm)
        points = centre + radius * directions.view(-1, *shape)
        scores = model(points if norm == 2 else points.clamp(0, 1))
        slack = bound - (scores - scores[:, label, None]).amax(dim=0)
        assert slack.min() > -1e-5
        assert radius or slack.max() < 1e-5
