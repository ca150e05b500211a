"""What one more job costs, and how promptly a job is killed."""

import statistics
import subprocess
import sys
import time

import pytest

from certbench.formats.digests import Digests
from certbench.judging.referee import Referee
from certbench.problem.outcome import Ending
from certbench.problem.suite import VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.hardware.slots import make_slots
from certbench.running.options import Options
from certbench.running.planning.plan import assign
from certbench.running.process.executor import Executor
from certbench.running.slot_runner import SlotRunner
from tests.harness.running.jobs import has_survivors, mock, unruly_job
from tests.harness.toy import threshold_instance

INTERVAL = VerifierEntry("interval", "interval")
SLOT = make_slots(1)[0]


def import_torch():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import torch"], check=True)
    return time.perf_counter() - began


@pytest.mark.benchmark(group="one more job")
def test_starting_python_and_importing_torch(benchmark):
    benchmark.pedantic(import_torch, rounds=3, warmup_rounds=1)


@pytest.mark.benchmark(group="one more job")
def test_a_trivial_job_costs_a_fortieth_of_that(benchmark, tmp_path):
    """With the checks on its files, and with onnxruntime's look at its proof."""
    instance, options = threshold_instance(tmp_path, threshold=2.0), Options()
    with Executor([INTERVAL]) as executor:
        [assignment] = assign([instance], [INTERVAL], options, executor.describe, Digests())
        arguments = assignment, executor, tmp_path
        carry_out = SlotRunner(SLOT, Referee()).carry_out
        done = benchmark.pedantic(carry_out, arguments, rounds=50, warmup_rounds=2)
    assert done.row.verdict is Verdict.UNSAT
    baseline = statistics.median(import_torch() for _ in range(3))
    assert benchmark.stats["median"] <= baseline / 40


@pytest.mark.benchmark(group="a job that ignores a limit of 0.2 s")
@pytest.mark.parametrize("namespaces", [True, False], ids=["namespace", "group"])
@pytest.mark.parametrize("does", ["detach_and_spin", "stop", "flood_forever"])
def test_a_job_is_dead_within_half_a_second_of_its_limit(benchmark, tmp_path, does, namespaces):
    job = unruly_job(tmp_path, does, timeout=0.2)
    with Executor([mock("unruly")], namespaces=namespaces) as executor:
        arguments = (job, SLOT, tmp_path / "log")
        outcome = benchmark.pedantic(executor.run, arguments, rounds=3, warmup_rounds=1)
        assert not has_survivors(tmp_path)
    assert outcome.ending is Ending.TIMEOUT
    assert benchmark.stats["max"] <= 0.2 + 0.5
