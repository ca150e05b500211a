"""Poses a task as goals: the task is `unsat` exactly if every goal is refuted."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import torch

from certbench.sdk import (
    Ball,
    ClassStays,
    Constant,
    Floats,
    Indices,
    Inequality,
    Labelled,
    Network,
    Property,
    Task,
    UnsupportedError,
    Variable,
)
from certbench_verifiers.goals.goal import Condition, Goal, Sphere
from certbench_verifiers.goals.normal_form import Case, Clause, cases_of, check_table, rounded_up
from certbench_verifiers.goals.softmax import softmax_of
from certbench_verifiers.numerics.interval import Interval
from certbench_verifiers.operations.graph import Graph
from certbench_verifiers.operations.lowering import append_network
from certbench_verifiers.operations.translation import Builder

_Margins = Callable[[Labelled, Network, str], tuple[Graph, Condition]]
_ALWAYS = Inequality((), Fraction(0))


def pose(task: Task) -> list[Goal]:
    if (poser := POSERS.get(type(task.question))) is None:
        raise UnsupportedError("this verifier does not answer this kind of question")
    goals = poser(task.question, list(task.networks.values()), task.device)
    return [goal.within(task.memory) for goal in goals]


def margins_of(question: Labelled, network: Network, device: str) -> tuple[Graph, Condition]:
    """From a perturbed sample to rows, and the condition on them that is the requirement."""
    return _MARGINS.get(type(question.requirement), classifier)(question, network, device)


def classifier(
    question: Labelled, network: Network, device: str, *, for_proofs: bool = True
) -> tuple[Graph, Condition]:
    """From a perturbed sample to its label's lead over each rival, which must stay positive.

    Methods that count on this form start here, and so refuse any other requirement.
    A proof also pays for a final softmax's rounding. An attack that did would stop short.
    """
    if type(question.requirement) is not ClassStays:
        raise UnsupportedError(f"this method cannot check that {question.requirement.describe()}")
    sample = question.sample
    builder = Builder(sample.values.size)
    mean, std = (Constant(sample.spread(numbers)) for numbers in (sample.mean, sample.std))
    inputs = builder.scale(builder.input, bias=Constant(-mean.array))
    if np.any(std.array != 1):
        inputs = builder.scale(inputs, std.inverted())
    inputs = builder.take(inputs, sample.network_order())
    scores = append_network(builder, network, inputs, order_only=True)
    identity = np.eye(scores.size)
    leads = identity[sample.label] - np.delete(identity, sample.label, 0)
    count = len(leads)
    clauses = np.arange(count)[:, None]
    condition = _condition(leads, np.zeros((1, count)), [False] * count, clauses, device)
    softmax = softmax_of(network) if for_proofs else None
    return _measuring(builder, scores, Constant(leads), softmax.lead if softmax else 0.0), condition


def ball_goal(ball: Ball, network: Network, device: str, margins: _Margins = classifier) -> Goal:
    graph, condition = margins(ball, network, device)
    lower, upper = (torch.tensor(end[None], device=device) for end in ball.box())
    centre = torch.tensor(ball.sample.values.ravel(), device=device)
    sphere = Sphere(centre, ball.epsilon) if ball.norm == "l2" else None
    order = torch.arange(len(centre), device=device)
    return Goal(graph, Interval(lower, upper), condition, order, sphere)


def _property_goals(question: Property, networks: Sequence[Network], device: str) -> Iterator[Goal]:
    alike: dict[tuple[object, bool], list[tuple[Case, list[Inequality]]]] = {}
    softmax = softmax_of(networks[0]) if len(networks) == 1 else None
    for case in cases_of(question):
        on_logits = softmax.on_logits(case.clauses, question.input_size) if softmax else None
        posed = case if on_logits is None else replace(case, clauses=on_logits)
        rows, clauses = _numbered(posed.clauses)
        shape = tuple((row.terms, row.strict) for row in rows), clauses, case.merged.tobytes()
        alike.setdefault((shape, on_logits is not None), []).append((posed, rows))
    for (_, order_only), members in alike.items():
        case, rows = members[0]
        builder = Builder(len(case.lower))
        values = _variables(builder, networks, case.merged, order_only)
        # Inputs come first. Leave them out if no row needs them, which is usual.
        skipped = question.input_size
        if any(monomial[0] < skipped for row in rows for monomial, _ in row.terms):
            skipped = 0
        check_table(len(rows), question.input_size + question.output_size - skipped)
        matrix = np.zeros((len(rows), question.input_size + question.output_size - skipped))
        for number, row in enumerate(rows):
            for (variable,), coefficient in row.terms:
                matrix[number, variable - skipped] = float(coefficient)
        measured = builder.flat(values[1:] if skipped else values)
        graph = _measuring(builder, measured, Constant(matrix, roundings=1))

        limits = np.array([[rounded_up(row.limit) for row in own] for _, own in members])
        clauses = _numbered(case.clauses)[1]
        longest = max(map(len, clauses))
        check_table(len(clauses), longest)
        padded = np.array([clause + clause[:1] * (longest - len(clause)) for clause in clauses])
        sole = [len(row.terms) == 1 for row in rows]
        strict = [row.strict for row in rows]
        condition = _condition(matrix * np.c_[sole], limits, strict, padded, device)
        lower = torch.tensor(np.array([member.lower for member, _ in members]), device=device)
        upper = torch.tensor(np.array([member.upper for member, _ in members]), device=device)
        order = torch.tensor(case.merged, device=device)
        yield Goal(graph, Interval(lower, upper), condition, order)


def _measuring(builder: Builder, values: Variable, rows: Constant, less: float = 0.0) -> Graph:
    """`Condition.sole_value` finds a value in the node before the rows by its column."""
    measured = builder.dense(values, rows, in_order=True)
    return builder.translated(builder.scale(measured, bias=Constant(np.array(-less))))


def _numbered(clauses: Sequence[Clause]) -> tuple[list[Inequality], tuple[tuple[int, ...], ...]]:
    """The distinct inequalities, and the clauses as positions among them."""
    rows: dict[Inequality, int] = {}
    numbered = [
        tuple(rows.setdefault(row, len(rows)) for row in clause or [_ALWAYS]) for clause in clauses
    ]
    return list(rows), tuple(dict.fromkeys(numbered))


def _variables(
    builder: Builder, networks: Sequence[Network], merged: Indices, order_only: bool
) -> list[Variable]:
    """The property's variables in order: all inputs, then each network's outputs."""
    values = [builder.take(builder.input, merged)]
    start = 0
    for network in networks:
        own = merged[start : start + network.input_size]
        inputs = builder.take(builder.input, own)
        values.append(append_network(builder, network, inputs, order_only=order_only))
        start += network.input_size
    return values


def _condition(
    matrix: Floats, limits: Floats, strict: list[bool], clauses: Indices, device: str
) -> Condition:
    is_sole = (matrix != 0).sum(1) == 1
    parts = limits, strict, clauses, np.abs(matrix).argmax(1), matrix.sum(1) * is_sole
    return Condition(*(torch.tensor(part, device=device) for part in parts))


# The questions that are boxes of inputs, which every verifier that works on goals then takes.
POSERS: Mapping[type, Callable[..., Iterable[Goal]]] = {
    Property: _property_goals,
    Ball: lambda ball, networks, device: [ball_goal(ball, networks[0], device, margins_of)],
}
_MARGINS: Mapping[type, _Margins] = {ClassStays: classifier}
