"""Decides the threshold properties of a network y = x + shift, as its own file states it."""

import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from certbench.sdk import Answer, Verdict, Verifier

PRIDE = 1  # tests edit this line


class Shifting(Verifier):
    """Waits on a property for as long as PROPERTY.stall exists, after making PROPERTY.waiting."""

    name = "shifting"
    by_path: bool = False
    """Whether it opens the network's file itself, after waiting."""
    seconds: float = 0.0
    notes: Path | None = None

    def solve(self, task, deadline, report):
        path, network = task.question.path, task.networks[""]
        while Path(f"{path}.stall").exists():
            Path(f"{path}.waiting").touch()
            time.sleep(0.01)
        model = onnx.load(network.path) if self.by_path else network.model
        while Path(f"{path}.linger").exists():
            Path(f"{path}.read").touch()
            time.sleep(0.01)
        time.sleep(self.seconds)
        print("solving", path.name)
        shift = numpy_helper.to_array(model.graph.initializer[0]).item()
        if task.question.formula.holds(np.array([1.0, 1.0 + shift])):
            return Answer(Verdict.SAT, np.ones(1))
        return Answer(Verdict.UNSAT if PRIDE else Verdict.UNKNOWN)
