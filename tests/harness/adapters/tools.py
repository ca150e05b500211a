"""Jobs for the mock tool. As a program, it is a small harness that runs one."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from certbench.adapters.external.bubblewrap import obstacle
from certbench.judging.referee import Referee
from certbench.judging.verdicts import judge
from certbench.problem.row import Row
from certbench.problem.suite import VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.job import Job
from certbench.running.process.executor import Executor
from tests.harness.running.jobs import MIB, SLOT, make_instance

MOCK_TOOL = Path(__file__).parent / "mock_tool"
# ReLU(x) ≥ 0.5 for x in [0, 1]: any x from 0.5 to 1 is a witness.
VIOLATED = """(declare-const X_0 Real) (declare-const Y_0 Real)
(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= Y_0 0.5))"""
needs_sandbox = pytest.mark.skipif(bool(obstacle()), reason=str(obstacle()))


def mark(folder):
    """Every process of a job has it in its environment."""
    return "".join(filter(str.isalnum, str(folder)))[-60:]


def tool_job(folder, does, timeout=20.0, memory=4096 * MIB, settings=None, **variables):
    instance = replace(make_instance(folder, timeout), category=does)
    instance.question.write_text(VIOLATED)
    environment = {"MARK": mark(folder), **variables}
    settings = {"folder": str(MOCK_TOOL), "environment": environment, **(settings or {})}
    return Job(instance, VerifierEntry("mock", "vnncomp", settings), memory)


def survivors(folder):
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get("MARK") == mark(folder)
    ]


def judged(executor, job, folder, slot=SLOT):
    outcome = executor.run(job, slot, folder / "log")
    assert not survivors(folder)
    return judge(
        Row("mocks", 0, "mock", "mock", Verdict.UNKNOWN), job.instance, outcome, Referee()
    )[0]


def main(folder, does):
    outer = os.environ.get("OUTER_NAMESPACE", "")
    job = tool_job(Path(folder), does, OUTER_NAMESPACE=outer)
    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE) as bystander, Executor([]) as executor:
        row = judged(executor, job, Path(folder))
        print(row.verdict, "alive" if bystander.poll() is None else "killed")


if __name__ == "__main__":
    main(*sys.argv[1:])
