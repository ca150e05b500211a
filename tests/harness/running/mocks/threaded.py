"""A verifier that counts the threads that really do its arithmetic."""

import os
import random

import numpy as np
import psutil
import torch

from certbench.sdk import Answer, Verdict, Verifier

THREADS_AT_IMPORT = psutil.Process().num_threads()


def busy_threads(work):
    def times():
        return {t.id: t.user_time + t.system_time for t in psutil.Process().threads()}

    before = times()
    spent = [0.0]
    while max(spent) < 0.15:
        work()
        spent = [total - before.get(thread, 0) for thread, total in times().items()]
    return sum(seconds > 0.02 for seconds in spent)


class Threaded(Verifier):
    name = "threaded"

    def solve(self, task, deadline, report):
        draws = f"{random.random()} {np.random.rand()} {torch.rand(1).item()}"
        matrix = torch.ones(600, 600)
        statistics = {
            "cores": str(sorted(os.sched_getaffinity(0))),
            "torch": busy_threads(lambda: matrix @ matrix),
            "numpy": busy_threads(lambda: matrix.numpy() @ matrix.numpy()),
            "threads_at_import": THREADS_AT_IMPORT,
            "draws": draws,
        }
        return Answer(Verdict.UNKNOWN, statistics=statistics)
