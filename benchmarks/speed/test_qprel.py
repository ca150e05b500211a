"""QPRel on the paper's networks, in CPU seconds, beside a plain loop of PIQP calls."""

import math
import resource
import time

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from certbench.formats.onnx_file import read_network
from certbench.sdk import Deadline, Radius, Sample, Task
from certbench_verifiers.numerics.effort import Effort
from certbench_verifiers.programs.quadratic.certification import Certification
from certbench_verifiers.programs.quadratic.external import solve_with_piqp
from certbench_verifiers.qprel import QPRel
from tests.locations import REFERENCE_DATA, needs_reference_data

pytestmark = [needs_reference_data, pytest.mark.benchmark(timer=time.process_time)]
FOREVER = Deadline(math.inf)


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
    torch.set_num_threads(threads)


def tasks_of(name, count):
    network = read_network(REFERENCE_DATA / "qprel" / f"{name}.onnx")
    data, prepared = np.load(REFERENCE_DATA / "images" / "mnist_test.npz"), QPRel().prepare(network)
    samples = [Sample(data["images"][i] / 255, int(data["labels"][i])) for i in range(count)]
    return [Task({"": network}, Radius(s, "l2", True), prepared={"": prepared}) for s in samples]


def ours(tasks):
    return [QPRel().solve(task, FOREVER, lambda _: None).radius_lower for task in tasks]


def plain_loop(task):
    """Ten steps of bisection on [0, 1], each with one PIQP call for every rival."""
    search = Certification(task, task.question, Effort(task, FOREVER), bounds=True, solver="piqp")
    low, high, radius = 0.0, 1.0, 0.0
    for _ in range(10):
        reach = (low + high) / 2
        programs = map(search.constraints(reach)[0].program, range(9))
        least = min(program.assess(*solve_with_piqp(program))[0] for program in programs)
        distance = math.sqrt(max(least, 0))
        radius = max(radius, min(distance, reach))
        low, high = (reach, high) if distance > reach else (low, reach)
    return radius


def test_twenty_times_faster_than_a_loop_of_piqp_calls(benchmark):
    tasks = tasks_of("mnist_d2", 2)
    radii = benchmark.pedantic(ours, [tasks], rounds=3)
    start = time.process_time()
    expected = [plain_loop(task) for task in tasks]
    seconds = benchmark.extra_info["plain_loop_seconds"] = time.process_time() - start
    print(f"an image: {benchmark.stats['median'] / 2:.2f} s, plain loop {seconds / 2:.1f} s")
    assert radii == pytest.approx(expected, rel=0.005)
    assert 20 * benchmark.stats["median"] < seconds


def test_convolutional_network_in_a_minute_and_two_gigabytes(benchmark):
    [radius] = benchmark.pedantic(ours, [tasks_of("mnist_c", 1)], rounds=1)
    assert radius > 0.3
    assert benchmark.stats["median"] < 60
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * 10**9 / 1024
