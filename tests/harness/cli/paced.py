"""A verifier whose jobs can be seen starting, and held up."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from certbench.sdk import Answer, Verdict, Verifier


class Paced(Verifier):
    """Claims sat. Marks each start in PROPERTY.starts, and waits while PROPERTY.stall exists."""

    name = "paced"
    seconds: float = 0.0
    terminate: bool = False

    def solve(self, task, deadline, report):
        path = task.question.path
        print("working on", path.name)
        with Path(f"{path}.starts").open("a") as starts:
            starts.write("x")
        if self.terminate:
            os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(self.seconds)
        while Path(f"{path}.stall").exists():
            time.sleep(0.01)
        return Answer(Verdict.SAT, np.array([1.0]))
