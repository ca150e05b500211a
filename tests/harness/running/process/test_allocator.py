"""A job's process keeps the memory that it frees. A program that calls a verifier is left alone."""

import ctypes
import json
import subprocess
import sys

import pytest

from tests.locations import ROOT

pytestmark = pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc")

IRIS = ROOT / "instances" / "iris"
# By default glibc keeps at most 64 MB at the top of its heap.
PROBE = """
import ctypes
from certbench.sdk import Answer, Verdict, Verifier

class Usage(ctypes.Structure):
    _fields_ = [("others", ctypes.c_size_t * 8), ("free", ctypes.c_size_t * 2)]

def keeps_freed_memory():
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.mallinfo2.restype = ctypes.c_void_p, Usage
    for block in [libc.malloc(30 * 2**20) for _ in range(10)]:
        libc.free(ctypes.c_void_p(block))
    return libc.mallinfo2().free[0] >= 300 * 2**20

class Probe(Verifier):
    name = "probe"

    def solve(self, task, deadline, report):
        return Answer(Verdict.UNKNOWN, statistics={"keeps": int(keeps_freed_memory())})
"""


def python(*arguments, cwd):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout


def test_a_job_keeps_freed_memory(tmp_path):
    (tmp_path / "probe.py").write_text(PROBE)
    (tmp_path / "suite.toml").write_text(
        f"[[benchmark]]\nname = 'iris'\ninstances = '{IRIS}/instances.csv'\nselect = '0:1'\n"
        "[verifier.probe]\nuse = 'probe.py'\n"
    )
    python("-m", "certbench", "run", "suite.toml", "--out", "run", cwd=tmp_path)
    row = json.loads(python("-m", "certbench", "export", "run", cwd=tmp_path))
    assert row["statistics.keeps"] == 1


def test_bounds_and_attacks_leave_their_callers_allocator_alone():
    program = """
import numpy as np
from certbench.sdk import Ball, Deadline, Sample, Task
from certbench_verifiers.attack import Attack
from certbench_verifiers.crown import Crown
from tests.verifiers.models import perceptron

task = Task({"": perceptron([2, 4, 2]).network()}, Ball(Sample(np.zeros(2), 0), "linf", 0.1, False))
for verifier in (Attack(), Crown()):
    verifier.solve(task, Deadline.after(60), print)
print(keeps_freed_memory())
"""
    assert python("-c", PROBE + program, cwd=ROOT) == "False\n"
