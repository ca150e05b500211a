"""A verifier that does as its settings say, without looking at the network."""

import time
from pathlib import Path

import numpy as np

from certbench.sdk import Answer, Verdict, Verifier


class Scripted(Verifier):
    """Answers from a script."""

    name = "scripted"
    claim: str = "sat"
    """What to answer."""
    point: tuple[float, ...] = (1.0,)
    stall_on: str = ""
    """A property on which it waits for as long as PROPERTY.stall exists."""

    def solve(self, task, deadline, report):
        while self.stall_on and task.question.path.name == self.stall_on:
            if not Path(f"{task.question.path}.stall").exists():
                break
            time.sleep(0.01)
        witness = np.array(self.point) if self.claim == "sat" else None
        return Answer(Verdict(self.claim), witness, statistics={"seed": task.seed})
