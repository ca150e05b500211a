"""Needs an NVIDIA GPU that nothing else is using: run these alone, without pytest-xdist."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from certbench.errors import InputError
from certbench.problem.suite import VerifierEntry
from certbench.running.hardware.gpus import visible_gpus
from certbench.running.operations import run_suite
from certbench.running.options import Options
from certbench.running.process.executor import Executor
from tests.harness.running.jobs import no_display, request_for
from tests.harness.toy import threshold_instance

GIB = 2**30
MOCK = str(Path(__file__).parents[1] / "mocks" / "on_gpu.py")


def has_gpu():
    try:
        return bool(visible_gpus(os.environ))
    except InputError:
        return False


pytestmark = pytest.mark.skipif(not has_gpu(), reason="there is no NVIDIA GPU")


def run(folder, entries, thresholds=(0.5,), timeout=60.0):
    instances = [
        replace(threshold_instance(folder, threshold, index), timeout=timeout)
        for index, threshold in enumerate(thresholds)
    ]
    request = request_for(instances, entries, Options(device="cuda"), folder / "out")
    with Executor(entries) as executor:
        return run_suite(request, executor, no_display())


def test_a_built_in_verifier_uses_the_device(tmp_path):
    results = run(tmp_path, [VerifierEntry("auto", "auto")], (0.5, 2.0))
    assert [row.verdict for row in results.rows] == ["sat", "unsat"]
    [name] = results.invocations[0]["gpus"]
    assert all(row.peak_device_memory > 0 and row.host.endswith(name) for row in results.rows)


def test_peak_memory_is_the_allocation_and_a_context(tmp_path):
    [row] = run(tmp_path, [VerifierEntry("a", MOCK)]).rows
    assert (row.statistics["devices"], row.statistics["last"]) == (1, 1)
    assert 2 * GIB <= row.peak_device_memory <= 3.5 * GIB


def test_out_of_device_memory_is_memout(tmp_path):
    [row] = run(tmp_path, [VerifierEntry("a", MOCK, {"gibibytes": 4096})]).rows
    assert row.verdict == "memout"


def test_the_job_after_a_kill_finds_the_device_empty(tmp_path):
    hanging = VerifierEntry("b", MOCK, {"hang": True, "gibibytes": 4})
    entries = [VerifierEntry("a", MOCK), hanging, VerifierEntry("c", MOCK)]
    first, killed, last = run(tmp_path, entries, timeout=10.0).rows
    assert [row.verdict for row in (first, killed, last)] == ["unknown", "timeout", "unknown"]
    assert killed.peak_device_memory >= 4 * GIB
    assert last.statistics["free"] == pytest.approx(first.statistics["free"], abs=GIB / 8)
