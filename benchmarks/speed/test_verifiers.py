"""Each verifier on each kind of question, in CPU seconds, on a small and a larger network."""

import math
import time
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from certbench.problem.transform_notation import parse_transform
from certbench.sdk import (
    Deadline,
    Geometric,
    Radius,
    Runtime,
    Sample,
    Task,
    UnsupportedError,
    Verdict,
    ball_decider,
    search_radius,
)
from certbench_verifiers.attack import Attack
from certbench_verifiers.auto import Auto
from certbench_verifiers.crown import Crown
from certbench_verifiers.deepg import DeepG
from certbench_verifiers.interval import Interval
from certbench_verifiers.lp import LP
from certbench_verifiers.numerics.interval import Interval as Limits
from certbench_verifiers.operations.condensing import condensed
from certbench_verifiers.operations.lowering import lower
from certbench_verifiers.polyhedra import Polyhedra
from certbench_verifiers.programs.threads import one_thread
from certbench_verifiers.qprel import QPRel
from certbench_verifiers.sdp import SDP
from tests.locations import ROOT
from tests.verifiers.models import Model, perceptron
from tests.verifiers.tasks import load_task, write_property

VERIFIERS = [Interval, Polyhedra, DeepG, Crown, LP, QPRel, SDP, Attack, Auto]
KINDS = ["property", "linf", "l2", "geometric", "radius"]
SECONDS = 1.5  # after which a verifier is asked to stop


class CpuDeadline(Deadline):
    @property
    def remaining(self):
        return self.moment - time.process_time()


def convolutional():
    """3,236 ReLUs, on 28 × 28 pixels."""
    model = Model((1, 1, 28, 28))
    value = "x"
    for inputs, outputs in [(1, 8), (8, 32)]:
        weight = model.normal(outputs, inputs, 4, 4) / np.sqrt(8 * inputs)
        value = model.Conv(value, weight, model.normal(outputs) / 4, strides=[2, 2], pads=[1] * 4)
        value = model.Relu(value)
    model.dense(model.Relu(model.dense(model.Flatten(value), 32 * 7 * 7, 100)), 100, 10)
    return model


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """The balls are a tenth wider than CROWN can certify, so that no method gets off lightly."""
    folder = tmp_path_factory.mktemp("matrix")
    image = np.load(ROOT / "instances" / "fashion" / "held_out.npz")["images"][7] / 255
    inputs = {
        "small": (perceptron([49, 24, 24, 10]), image[:, ::4, ::4]),
        "large": (convolutional(), image),
    }

    @cache
    def of_size(size):
        model, values = inputs[size]
        network = model.save(path := folder / f"{size}.onnx")
        label = int(Runtime(network)(values.ravel()).argmax())
        radii = {norm: Radius(Sample(values, label), norm, True) for norm in ("linf", "l2")}
        task = Task({"": network}, radii["linf"])
        questions = {"radius": radii["linf"]}
        for norm, radius in radii.items():
            found = answer_of(Crown(slopes="fixed"), replace(task, question=radius), math.inf)
            questions[norm] = radius.ball(1.1 * found.radius_lower)
        questions["geometric"] = Geometric(radii["l2"].sample, parse_transform("R(2)"))
        rivals = " ".join(f"(and (>= Y_{i} Y_{label}))" for i in range(10) if i != label)
        box = questions["linf"].box()
        written = write_property(folder / f"{size}.vnnlib", *box, 10, f"(or {rivals})")
        tasks = {kind: replace(task, question=question) for kind, question in questions.items()}
        return tasks | {"property": load_task(path, written)}

    return of_size


@one_thread()
def answer_of(verifier, task, seconds):
    """As a job gets it."""
    deadline = CpuDeadline(time.process_time() + seconds)

    def solve(task, *_):
        return verifier.solve(task, deadline, lambda _: None)

    if verifier.answers_radii or not isinstance(task.question, Radius):
        return solve(task)
    decide = ball_decider(solve, task, deadline, lambda _: None)
    return search_radius(decide, task.question, lambda _: None, deadline)


@pytest.mark.benchmark(timer=time.process_time, group="verifiers")
@pytest.mark.parametrize("method", VERIFIERS, ids=lambda method: method.name)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", ["small", "large"])
def test_a_question(benchmark, tasks, size, kind, method):
    verifier, task = method(), tasks(size)[kind]
    by_balls = kind == "radius" and not verifier.answers_radii
    asked = task.question.ball(1.0) if by_balls else task.question
    if reason := verifier.unlisted(asked) or verifier.supports(task):
        pytest.skip(reason)
    if (size, method) == ("large", QPRel):
        pytest.skip("its preparation takes too long, and test_qprel.py times such a network")
    task = replace(task, prepared={name: verifier.prepare(n) for name, n in task.networks.items()})
    try:
        answer = benchmark.pedantic(answer_of, [verifier, task, SECONDS], rounds=1)
    except UnsupportedError as error:
        pytest.skip(str(error))
    if answer.claim == Verdict.UNSUPPORTED:
        pytest.skip(answer.reason)
    benchmark.extra_info.update(verdict=answer.claim.value, radius=answer.radius_lower)
    assert answer.claim != Verdict.ERROR
    assert benchmark.stats["max"] < 3 * SECONDS  # it heeds its deadline


@pytest.mark.benchmark(timer=time.process_time)
def test_condensing_forty_layers_of_products(benchmark):
    model, value = Model((1, 6)), "x"
    for _ in range(40):
        value = model.Tanh(model.Mul(model.dense(value, 6, 6), model.dense(value, 6, 6)))
    graph, box = lower(model.network()), Limits(torch.zeros(6).double(), torch.ones(6).double())
    rewritten = benchmark.pedantic(one_thread()(condensed), [graph, box], rounds=3)
    assert len(rewritten.nodes) < len(graph.nodes) / 2
