"""What a job costs in a large run, against a small one. CERTBENCH_SCALE_JOBS sizes the large."""

import os
import subprocess
import sys
import time

import pytest

from certbench.store.reading import read_run
from tests.harness.toy import identity_network, threshold_property
from tests.locations import ROOT

LARGE = int(os.environ.get("CERTBENCH_SCALE_JOBS", "10000"))
SCRIPTED = ROOT / "tests/harness/cli/scripted.py"
NOISE = 1.1


def write_benchmark(folder, jobs):
    folder.mkdir()
    identity_network(folder / "net.onnx")
    for index in range(jobs):
        threshold_property(folder / f"{index}.vnnlib", index / jobs)
    (folder / "instances.csv").write_text("".join(f"net.onnx,{i}.vnnlib,60\n" for i in range(jobs)))
    return folder


def run(folder):
    """The seconds of the whole command: planning, jobs, replays, the store and the leaderboard."""
    command = [sys.executable, "-m", "certbench", "run", folder, "-v", SCRIPTED]
    began = time.perf_counter()
    subprocess.run([*command, "--out", folder / "out"], check=True, capture_output=True)
    return time.perf_counter() - began


@pytest.mark.benchmark(group="scale")
def test_ten_times_the_jobs_cost_no_more_each(benchmark, tmp_path):
    sizes = (1, LARGE // 10, LARGE)
    one, small, large = (write_benchmark(tmp_path / str(jobs), jobs) for jobs in sizes)
    # Without the start-up, which would flatter the large run.
    start_up = run(one)
    small_cost = (run(small) - start_up) / (sizes[1] - 1)
    large_cost = (benchmark.pedantic(run, (large,), rounds=1) - start_up) / (LARGE - 1)
    benchmark.extra_info.update(small_seconds_a_job=small_cost, large_seconds_a_job=large_cost)
    print(f"ms a job: {small_cost * 1e3:.2f} of {sizes[1]}, {large_cost * 1e3:.2f} of {LARGE}")
    assert [row.verdict for row in read_run(large / "out").rows] == ["sat"] * LARGE
    assert large_cost <= small_cost * NOISE
