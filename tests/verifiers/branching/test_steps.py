"""A step depends on its turn alone, changes nothing, and accounts for every open clause."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from certbench.sdk import Deadline, Geometric, Runtime, Sample, Task
from certbench.sdk import Step as Transformation
from certbench_verifiers.bounds.propagation import Propagation
from certbench_verifiers.branching.box_splitting import Boxes
from certbench_verifiers.branching.input_splitting import InputSplitting
from certbench_verifiers.branching.neuron_splitting import NeuronSplitting, Root
from certbench_verifiers.branching.parameter_splitting import ParameterSplitting
from certbench_verifiers.branching.step import Reason
from certbench_verifiers.geometry.problem import Problem
from certbench_verifiers.goals.posing import pose
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.operations.base import Slopes
from tests.verifiers.exact import least_greatest
from tests.verifiers.models import Model, perceptron
from tests.verifiers.tasks import load_task, write_property

NO_WITNESS = SimpleNamespace(
    dtype=torch.float32, among=lambda goal, points, cases: (None, points[:, 0])
)


def goal_and_effort(folder, model, inputs, limits):
    model.save(folder / "n.onnx")
    violation = " ".join(f"(<= Y_{row} {limit})" for row, limit in enumerate(limits))
    spec = write_property(folder / "p.vnnlib", [-1] * inputs, [1] * inputs, 2, f"(or {violation})")
    task = load_task(folder / "n.onnx", spec)
    return pose(task)[0], Effort(task, Deadline.after(120))


def just_violated(folder, sizes):
    model, box = perceptron(sizes), ([-1] * sizes[0], [1] * sizes[0])
    limits = [least_greatest(model, *box, row[None]) + 0.01 for row in np.eye(2)]
    return goal_and_effort(folder, model, sizes[0], limits)


def on_neurons(goal, effort):
    graph, region = goal.precise_graph, goal.region(goal.outer_boxes())
    root = Root(0, Propagation(graph, region, Slopes.ADAPTIVE).reusable(), torch.arange(2))
    return NeuronSplitting(goal, root, NO_WITNESS, effort, attack=lambda *_: None)


def inputs(folder):
    goal, effort = just_violated(folder, [3, 8, 8, 2])
    return InputSplitting(goal, NO_WITNESS, effort)


def rectifiers(folder):
    return on_neurons(*just_violated(folder, [14, 4, 3, 2]))


def curves(folder):
    model = perceptron([14, 3, 2], "Tanh")
    limits = Runtime(model.network())(np.ones(14))
    return on_neurons(*goal_and_effort(folder, model, 14, limits))


def parameters(folder):
    model = Model((1, 1, 5, 5))
    model.dense(model.Relu(model.dense(model.Flatten("x"), 25, 8)), 8, 3)
    image = np.random.default_rng(0).random((1, 5, 5))
    sample = Sample(image, int(Runtime(model.network())(image).argmax()))
    question = Geometric(sample, (Transformation("rotation", ((-180, 180),)),))
    task = Task({"": model.network()}, question)
    return ParameterSplitting(Problem(task), NO_WITNESS, Effort(task, Deadline.after(120)))


SEARCHES = [inputs, rectifiers, curves, parameters]


def contents(thing):
    """All that can be reached from it, but for caches, in a form that `==` compares."""
    if isinstance(thing, torch.Generator):
        thing = thing.get_state()
    if isinstance(thing, torch.Tensor):
        thing = thing.to_dense().numpy()
    if isinstance(thing, np.ndarray):
        return thing.shape, thing.tobytes()
    if isinstance(thing, dict):
        return {key: contents(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [contents(value) for value in thing]
    if isinstance(thing, Reason) or not type(thing).__module__.startswith("certbench_verifiers"):
        return thing
    return {
        name: contents(value)
        for name, value in vars(thing).items()
        if name != "_graphs" and not isinstance(getattr(type(thing), name, None), cached_property)
    }


def turns(search, most=9):
    for _ in range(most):
        if any(search._frontiers.values()):
            yield search.take()


@pytest.mark.parametrize("search_in", SEARCHES)
def test_steps_repeat_in_any_order_and_leave_the_search_untouched(search_in, tmp_path):
    search, compared = search_in(tmp_path), 0
    for turn in turns(search):
        half = len(turn.batch) // 2
        parts = [turn, replace(turn, batch=turn.batch[half:])]
        before = contents([search, parts, torch.default_generator])
        forwards = [search.step(part) for part in parts]
        backwards = [search.step(part) for part in reversed(parts)]
        assert contents(forwards) == contents(backwards[::-1])
        assert contents([search, parts, torch.default_generator]) == before
        search.apply(turn, forwards[0])
        compared += bool(half and forwards[0].children)
    assert compared >= 3


def open_pairs(batch):
    if not isinstance(batch, Boxes):
        return set(zip(batch.numbers.tolist(), batch.clauses.tolist(), strict=True))
    return {(int(batch.numbers[box]), clause) for box, clause in batch.is_open.nonzero().tolist()}


@pytest.mark.parametrize("search_in", SEARCHES)
def test_each_open_clause_is_either_refuted_once_or_handed_on(search_in, tmp_path):
    search, numbers, refutations = search_in(tmp_path), [], 0
    for turn in turns(search):
        step = search.step(turn)
        refuted = Counter(
            pair
            for one in step.refuted
            for pair in zip(one.numbers.tolist(), one.clauses.tolist(), strict=True)
        )
        handed_on = set().union(*map(open_pairs, step.children + step.imprecise + step.abandoned))
        assert refuted + Counter(handed_on) == Counter(open_pairs(turn.batch))
        search.apply(turn, step)
        numbers, refutations = numbers + turn.batch.numbers.tolist(), refutations + len(refuted)
    assert refutations
    assert len(set(numbers)) == len(numbers)


def test_the_loop_pays_for_a_steps_linear_programs_within_the_budget(tmp_path):
    search = rectifiers(tmp_path)
    effort, programs = search._effort, 0
    for turn in turns(search):
        before, step = effort.spent, search.step(turn)
        assert search.step(replace(turn, work=1)).spent == min(step.spent, 1)
        search.apply(turn, step)
        assert effort.spent == before + step.spent
        programs = max(programs, step.spent)
    assert programs > 1


@pytest.mark.parametrize("weight", [-1.0, float("nan")])
def test_a_heuristics_bad_weights_refute_nothing(weight, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "certbench_verifiers.branching.input_splitting.joint_weights",
        lambda linear, boxes, rows, limits: torch.full(rows.shape, weight).to(linear.offset),
    )
    goal, effort = goal_and_effort(tmp_path, perceptron([3, 8, 2]), 3, [1e3, 1e3])  # always met
    search = InputSplitting(goal, NO_WITNESS, effort)
    assert not search.step(search.take()).refuted
