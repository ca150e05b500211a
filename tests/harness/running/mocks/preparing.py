"""A verifier that counts how often it prepares."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from certbench.sdk import Answer, Verdict, Verifier


class Preparing(Verifier):
    name = "preparing"

    tally: Path
    seconds: float = 0.0
    fails: bool = False
    dies_once: bool = False

    def prepare(self, network):
        with self.tally.open("a") as tally:
            tally.write("x")
        time.sleep(self.seconds)
        if self.dies_once and self.tally.read_text() == "x":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fails:
            raise ArithmeticError("singular")
        return {"scales": np.arange(6, dtype=np.float32).reshape(2, 3).T}

    def solve(self, task, deadline, report):
        (name,) = task.networks
        scales = task.prepared[name]["scales"]
        return Answer(Verdict.UNKNOWN, reason=f"{scales.dtype} {scales.tolist()}")
