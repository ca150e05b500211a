"""Finds out what a verifier supports by asking it easy questions, as a run would.

Asking `supports` alone would miss the refusals that come from `prepare` and `solve`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from certbench.formats.layout import image_shape
from certbench.network.runtime import Runtime
from certbench.problem.ball import Ball
from certbench.problem.formula import Declaration
from certbench.problem.geometric import Geometric
from certbench.problem.labelled import Labelled
from certbench.problem.network import Network, Port
from certbench.problem.outcome import Ending, Outcome
from certbench.problem.radius import Radius
from certbench.problem.sample import Sample
from certbench.problem.suite import Instance, VerifierEntry
from certbench.problem.transform_notation import parse_transform
from certbench.problem.verdict import Verdict
from certbench.running.job import Job
from certbench.running.options import Options
from certbench.running.process.executor import Executor

Questions = Mapping[str, Path | Labelled]  # by the name of their kind

_EPSILON = 1e-6


class Support(StrEnum):
    YES = "yes"
    NO_PROOF = "yes, but no proof in this trial"
    NOT_KNOWN = "not known"
    NO = "no"


@dataclass(frozen=True)
class Finding:
    kind: str
    support: Support
    remark: str = ""


def vnnlib_question(network: Network, folder: Path) -> Path:
    """In a tiny box, can the least output reach the greatest, or a lone one rise far?"""
    point = np.concatenate([np.full(p.size, 0 if p.is_whole else 0.5) for p in network.inputs])
    outputs = np.nan_to_num(Runtime(network)(point))
    # A label beside the scores is passed over.
    is_label = np.concatenate([np.full(port.size, port.is_whole) for port in network.outputs])
    scores = np.ma.masked_array(outputs, is_label & ~is_label.all())
    least, greatest = scores.argmin(), scores.argmax()
    limit = f"Y_{greatest}" if least != greatest else f"{2 * abs(outputs[least]) + 1:f}"
    lines = [f"(declare-const X_{i} Real)" for i in range(network.input_size)]
    lines += [f"(declare-const Y_{i} Real)" for i in range(network.output_size)]
    for i, value in enumerate(point):
        lines += [f"(assert (>= X_{i} {value}))", f"(assert (<= X_{i} {value + _EPSILON:f}))"]
    path = folder / "trial.vnnlib"
    path.write_text("\n".join([*lines, f"(assert (>= Y_{least} {limit}))", ""]))
    return path


def labelled_questions(network: Network) -> Questions:
    """About a random input, with the label that the classifier gives it."""
    shape = image_shape(network) or (1, 1, network.input_size)
    is_last = shape[0] > 1 and network.inputs[0].shape[-1] == shape[0]
    values = np.random.default_rng(0).random(shape)
    if shape[1] == 1:
        values = values.ravel()
    sample = Sample(values, 0, channels_last=is_last)
    sample = replace(sample, label=int(Runtime(network)(sample.network_input(values)).argmax()))
    questions: dict[str, Labelled] = {
        "linf ball": Ball(sample, "linf", _EPSILON, clip=True),
        "l2 ball": Ball(sample, "l2", _EPSILON, clip=True),
        "linf radius": Radius(sample, "linf", clip=True),
        "l2 radius": Radius(sample, "l2", clip=True),
    }
    # A flat network may well take images. Any shape of the right size shows the same refusals.
    image = replace(sample, values=values.reshape(shape))
    return questions | {"geometric": Geometric(image, parse_transform("R(0.0001)"))}


def stand_in(declaration: Declaration, path: Path) -> Path:
    """Write a linear network with the declared tensors. Each output is the first input's sum."""
    inputs = [_tensor(f"x{number}", port) for number, port in enumerate(declaration.inputs)]
    outputs = [_tensor(f"y{number}", port) for number, port in enumerate(declaration.outputs)]
    for output, name in zip(outputs, declaration.hidden, strict=False):
        output.name = name
    nodes = [
        helper.make_node("Cast", ["x0"], ["real x0"], to=onnx.TensorProto.FLOAT),
        helper.make_node("ReduceSum", ["real x0"], ["sum of x0"], keepdims=0),
    ]
    ones = []
    for output, port in zip(outputs, declaration.outputs, strict=True):
        name, kind = output.name, output.type.tensor_type.elem_type
        ones.append(onnx.numpy_helper.from_array(np.ones(port.shape, "f4"), f"{name} ones"))
        nodes.append(helper.make_node("Mul", ["sum of x0", ones[-1].name], [f"real {name}"]))
        nodes.append(helper.make_node("Cast", [f"real {name}"], [name], to=kind))
    del outputs[: len(declaration.hidden)]
    graph = helper.make_graph(nodes, "stand-in", inputs, outputs, ones)
    opsets = [helper.make_opsetid("", 13)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def _tensor(name: str, port: Port) -> onnx.ValueInfoProto:
    kind = np.dtype(port.element_type if port.is_whole else "float32")
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), port.shape)


@dataclass(frozen=True)
class Trials:
    networks: Mapping[str, Path]
    questions: Questions
    timeout: float
    log: Path
    on_stand_in: bool  # if so, it says nothing that a proof is missing
    budget: int = 1

    def of(self, entry: VerifierEntry, executor: Executor) -> Iterator[Finding]:
        options, found = Options(), dict[str, Finding]()
        answers_radii = executor.describe(entry).answers_radii
        for kind, question in self.questions.items():
            if isinstance(question, Radius) and not answers_radii:  # it is asked about balls
                yield replace(found[f"{question.norm} ball"], kind=kind)
                continue
            instance = Instance("inspect", 0, kind, self.networks, question, self.timeout)
            job = Job(instance, entry, options.memory_limit(), budget=self.budget)
            found[kind] = _finding(kind, executor.run(job, options.slots()[0], self.log))
            if self.on_stand_in and found[kind].support is Support.NO_PROOF:
                found[kind] = Finding(kind, Support.YES)
            yield found[kind]


def _finding(kind: str, outcome: Outcome) -> Finding:
    answer = outcome.answer
    if answer and answer.claim in (Verdict.UNSUPPORTED, Verdict.ERROR):
        failed = "it failed: " if answer.claim is Verdict.ERROR else ""
        return Finding(kind, Support.NO, failed + answer.reason)
    if outcome.ending is Ending.CRASHED:
        return Finding(kind, Support.NO, f"it failed: {outcome.reason}")
    if answer is None:
        return Finding(kind, Support.NOT_KNOWN, outcome.reason)
    if answer.claim in (Verdict.SAT, Verdict.UNSAT) or answer.radius_lower:
        return Finding(kind, Support.YES)
    return Finding(kind, Support.NO_PROOF, answer.reason)
