"""Writes a case as a suite of one instance, which `run` and `debug` accept too."""

import json
from pathlib import Path

import numpy as np
import onnx

from certbench.conformance.cases import Case, Query
from certbench.conformance.networks import evaluate, to_onnx
from certbench.problem.kinds import terms_of
from certbench.problem.labelled import Labelled
from certbench.problem.verdict import DECISIONS


def write_case(case: Case, folder: Path, timeout: float) -> Path:
    """Make `folder`, which names the benchmark, and return the suite file in it."""
    folder.mkdir()
    onnx.save(to_onnx(case.layers, case.shape), folder / "network.onnx")
    if case.counterexample is not None:
        np.savetxt(folder / "counterexample.txt", case.counterexample, fmt="%.17g")
    keys = [f'name = "{folder.name}"', f"timeout = {timeout}"]
    if case.truth in DECISIONS:
        (folder / "expected.csv").write_text(f"index,verdict\n0,{case.truth}\n")
        keys.append('expected = "expected.csv"')
    if isinstance(question := case.question, Labelled):
        sample = question.sample
        np.savez(folder / "input.npz", images=sample.values[None], labels=[sample.label])
        keys += [
            'network = "network.onnx"',
            'images = "input.npz"',
            *(f"{key} = {json.dumps(value)}" for key, value in terms_of(question).items()),
            f"normalize = {{ mean = {list(sample.mean)}, std = {list(sample.std)} }}",
        ]
    else:
        outputs = evaluate(case.layers, np.zeros(case.shape)).size
        (folder / "property.vnnlib").write_text(_vnnlib(question, outputs))
        # Not instances.csv, which would make the folder hold two suites.
        (folder / "rows.csv").write_text(f"network.onnx,property.vnnlib,{timeout}\n")
        keys.append('instances = "rows.csv"')
    suite = folder / "suite.toml"
    suite.write_text("\n".join(["[[benchmark]]", *keys, ""]))
    return suite


def _vnnlib(query: Query, outputs: int) -> str:
    """Version 1.0, in the forms that competition files have and so every tool reads."""
    sizes = {"X": query.boxes[0][0].size, "Y": outputs}
    lines = [
        f"(declare-const {kind}_{i} Real)" for kind, size in sizes.items() for i in range(size)
    ]
    boxes = [
        [
            f"({comparison} X_{index} {limit})"
            for index, limits in enumerate(zip(lower.flat, upper.flat, strict=True))
            for comparison, limit in zip((">=", "<="), limits, strict=True)
        ]
        for lower, upper in query.boxes
    ]
    conditions = [[f"({sign} Y_{index} {limit})"] for sign, index, limit in query.conditions]
    for disjuncts in (boxes, conditions):
        if len(disjuncts) == 1:
            lines += [f"(assert {atom})" for atom in disjuncts[0]]
        else:
            lines += ["(assert (or", *(f"    (and {' '.join(d)})" for d in disjuncts), "))"]
    return "\n".join([*lines, ""])
