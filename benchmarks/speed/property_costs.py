"""What a property costs at each stage. It runs in a fresh process, so that the peak is its own."""

import re
import time
from pathlib import Path

import numpy as np

from certbench.formats.vnnlib import read_property
from certbench.sdk import replay
from certbench_verifiers.goals.normal_form import cases_of


class Constant:
    """Stands in for a network, whose cost is not the formula's."""

    def __init__(self, question):
        self.network = question

    def __call__(self, _inputs):
        return np.eye(1, self.network.output_size)[0]


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def _peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def costs(path):
    """CPU seconds, and the growth of peak memory."""
    before = _peak_megabytes()
    reading, question = timed(read_property, path)
    normalising, cases = timed(cases_of, question)
    # A witness that fails is the dearest: every disjunct is tried, and its distance measured.
    replaying, verdict = timed(replay, {"": Constant(question)}, question, cases[0].upper + 2)
    assert not verdict.valid
    memory = _peak_megabytes() - before
    return {"read": reading, "normal form": normalising, "replay": replaying, "MB": memory}
