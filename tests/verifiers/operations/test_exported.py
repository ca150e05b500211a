"""Classifiers as people export them, through every verifier and kind of question."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

from certbench.formats.onnx_file import read_network
from certbench.problem.transform_notation import parse_transform
from certbench.sdk import Ball, Deadline, Geometric, Radius, Runtime, Sample, Task, replay
from certbench_verifiers.attack import Attack
from certbench_verifiers.auto import Auto
from certbench_verifiers.crown import Crown
from certbench_verifiers.deepg import DeepG
from certbench_verifiers.goals.posing import classifier
from certbench_verifiers.interval import Interval
from certbench_verifiers.lp import LP
from certbench_verifiers.operations.lowering import check_lowering
from certbench_verifiers.polyhedra import Polyhedra
from certbench_verifiers.qprel import QPRel
from certbench_verifiers.sdp import SDP
from tests.verifiers.models import Model
from tests.verifiers.tasks import answer_of

SHAPE = (3, 5, 5)
IMAGE = np.random.default_rng(0).uniform(0.2, 0.8, SHAPE)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.2, 0.3, 0.25]).view(1, 3, 1, 1))
        self.stem = nn.Sequential(
            nn.ZeroPad2d((1, 0, 1, 0)), nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.ReLU6()
        )
        self.block = nn.Sequential(
            nn.BatchNorm2d(3), nn.PReLU(3), nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect")
        )
        self.pool = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))
        self.head = nn.Sequential(
            nn.Linear(3, 6), nn.BatchNorm1d(6), nn.PReLU(), nn.Dropout(), nn.Linear(6, 3)
        )
        nn.init.uniform_(self.block[1].weight, -0.2, 0.5)

    def forward(self, x):
        x = self.stem((x - self.mean) / self.std)
        x = self.pool(x + self.block(x))
        return self.head(x.view(x.size(0), -1)).log_softmax(1)


class Mobile(nn.Module):
    """With the smooth activations and the gate of a network for phones."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Hardswish())
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(4, 4, 1), nn.SiLU(), nn.Hardsigmoid()
        )
        self.head = nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))

    def forward(self, x):
        x = self.stem(x)
        first, second = (x * self.gate(x)).chunk(2, 1)
        return self.head(torch.cat([second.abs(), first**2], 1).amax((2, 3)))


def export(architecture, path, dynamo):
    """Gives the module, whose file has a dynamic batch axis."""
    torch.manual_seed(1)
    module, batch = architecture(), torch.rand(16, *SHAPE)
    for _ in range(30):
        module(batch)  # so that the running statistics are not the initial ones
    # Untrained, it would give every image one class. This puts the boundaries among them.
    last = [layer for layer in module.head if isinstance(layer, nn.Linear)][-1]
    last.weight.data *= 10
    scores = module.eval()(batch).detach()
    last.bias.data -= (scores if architecture is Residual else scores.log()).mean(0)
    axes = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (batch,), path, input_names=["x"], dynamo=dynamo, **axes)
    return module


def keras_style(transposes):
    """As tf2onnx writes a Keras model. Keras on PyTorch `transposes` around each layer."""
    m = Model((1, *SHAPE[1:], SHAPE[0]), opset=15)
    first, last = {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}
    scaled = m.Mul(m.Add(m.Mul("x", 2.0), m.normal(1, 1, 1, 3) / 4), m.normal(1, 1, 1, 3))
    kernel, inner, (gain, bias) = m.normal(3, 3, 3, 3) / 4, m.normal(3, 1, 2, 2), m.normal(2, 3)
    value = m.Conv(m.Transpose(scaled, **first), kernel, strides=[2, 2], pads=[1] * 4)
    if transposes:
        value = m.Relu(m.Add(m.Mul(m.Cast(m.Transpose(value, **last), to=1), gain), bias))
        branch = m.Conv(m.Transpose(value, **first), inner, group=3, pads=[0, 0, 1, 1])
        value = m.Transpose(m.Add(value, m.Transpose(branch, **last)), **first)
    else:
        value = m.Relu(m.Add(m.Mul(value, gain[:, None, None]), bias[:, None, None]))
        value = m.Add(value, m.Conv(value, inner, group=3, pads=[0, 0, 1, 1]))
    pooled = m.MaxPool(value, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_UPPER")
    sizes = m.Cast(m.Gather(m.Shape(pooled), [0, 2, 3, 1]), to=6)
    flat = m.Cast(m.Concat(m.Slice(sizes, [0], [1], [0]), np.int32([12]), axis=0), to=7)
    features = m.Reshape(m.Transpose(pooled, **last), flat)
    m.Identity(m.Softmax(m.Add(m.MatMul(features, m.normal(12, 3) / 4), m.normal(3) / 4)))
    return m.network()


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("exports"), {}
    for architecture in (Residual, Mobile):
        for dynamo in (False, True):
            name = f"{architecture.__name__}-{'dynamo' if dynamo else 'script'}".lower()
            module = export(architecture, folder / f"{name}.onnx", dynamo)
            found[name] = read_network(folder / f"{name}.onnx"), module
    assert (folder / "residual-dynamo.onnx.data").stat().st_size  # its weights are kept apart
    return found | {"keras": (keras_style(transposes=True), None)}


def sample_for(network):
    is_last = network.inputs[0].shape[1:] != SHAPE
    scores = Runtime(network)(Sample(IMAGE, 0, channels_last=is_last).network_input(IMAGE))
    return Sample(IMAGE, int(scores.argmax()), channels_last=is_last)


EXPORTED = ["residual-script", "residual-dynamo", "mobile-script", "mobile-dynamo"]


@pytest.mark.parametrize("name", EXPORTED)
def test_the_graph_has_the_leads_of_the_module_that_was_exported(exports, name):
    network, module = exports[name]
    check_lowering(network)
    images = torch.rand(8, *SHAPE, dtype=torch.float64)
    scores = module.double()(images).detach()
    scores = scores if name.startswith("residual") else scores.log()
    leads = classifier(Ball(Sample(IMAGE, 0), "linf", 0, True), network, "cpu")[0](
        images.flatten(1)
    )
    np.testing.assert_allclose(leads, scores[:, :1] - scores[:, 1:], atol=1e-5)


def test_transposes_around_each_layer_cost_nothing():
    networks = [keras_style(transposes) for transposes in (False, True)]
    graphs = [classifier(Ball(sample_for(n), "linf", 0, True), n, "cpu")[0] for n in networks]
    plain, transposed = ([type(node.operation).__name__ for node in g.nodes] for g in graphs)
    assert plain == transposed
    assert plain[1:4] == ["Scale", "Convolution", "Rectifier"]
    point = torch.tensor(IMAGE.ravel())
    np.testing.assert_allclose(graphs[0](point), graphs[1](point))


def radius_of(verifier, network, question, budget=3):
    task = Task({"": network}, question, budget=budget, prepared={"": verifier.prepare(network)})
    return verifier.solve(task, Deadline.after(120), lambda _: None)


@pytest.mark.parametrize(
    ("name", "norm"),
    [("residual-dynamo", "linf"), ("mobile-script", "l2"), ("keras", "linf"), ("keras", "l2")],
)
def test_balls_and_radii(exports, name, norm):
    network = exports[name][0]
    sample = sample_for(network)
    question = Radius(sample, norm, clip=True)
    witness = radius_of(Attack(), network, question, budget=100).witness
    upper = replay({"": Runtime(network)}, question, witness).distance  # by onnxruntime
    assert upper / 20 < radius_of(Auto(), network, question).radius_lower <= upper
    provers = [Interval(), Polyhedra(), Crown(), Auto()]
    if name != "mobile-script":
        provers += [LP(), SDP(), QPRel()]
        assert 0 < radius_of(QPRel(steps=3), network, question).radius_lower <= upper

    def claim(verifier, epsilon):
        task = Task({"": network}, question.ball(epsilon), budget=20)
        return answer_of(verifier, task).claim

    for verifier in provers:
        assert claim(verifier, upper / 1000) == "unsat", verifier.name
        assert claim(verifier, upper * 1.001) != "unsat", verifier.name
    assert claim(Attack(), upper * 2) == "sat"


@pytest.mark.parametrize("name", ["residual-script", "mobile-dynamo", "keras"])
def test_rotations(exports, name):
    network = exports[name][0]
    sample = sample_for(network)
    question = Geometric(sample, parse_transform("R(0.05)"))
    wrong = Geometric(
        Sample(IMAGE, (sample.label + 1) % 3, channels_last=sample.channels_last), question.steps
    )
    for verifier in (Auto(), Interval(), Polyhedra(), DeepG()):
        assert answer_of(verifier, Task({"": network}, question)).claim == "unsat", verifier.name
        assert answer_of(verifier, Task({"": network}, wrong, budget=2)).claim != "unsat"
