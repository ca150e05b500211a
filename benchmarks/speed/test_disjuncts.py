"""Properties of thousands of disjuncts, read and decided by `auto`, in CPU seconds."""

import itertools
import resource
import time

import numpy as np
import pytest
import torch

from certbench.sdk import Runtime
from certbench_verifiers.auto import Auto
from tests.verifiers.exact import least_greatest
from tests.verifiers.models import perceptron
from tests.verifiers.tasks import answer_of, load_task, write_property

pytestmark = pytest.mark.benchmark(timer=time.process_time)
CUBE = [-1.0] * 3, [1.0] * 3
MANY = 5000


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def output_disjuncts(model, count):
    """Half-planes all round the outputs, each a little beyond them, so that it takes splitting."""
    steps = np.linspace(0, 2 * np.pi, 9)
    corners = np.c_[np.cos(steps), np.sin(steps)]
    least = [least_greatest(model, *CUBE, corner[None]) for corner in corners]
    # A minimum is concave in the direction, so interpolating between exact ones stays below it.
    places = np.linspace(0, 8, count, endpoint=False)
    rows = np.array([np.interp(places, range(9), part) for part in (*corners.T, least)]).T
    return [f"(<= (+ (* {a:.9f} Y_0) (* {b:.9f} Y_1)) {c - 0.002:.9f})" for a, b, c in rows]


def input_boxes(model, count):
    """Boxes in the cube, each with a limit of its own below the least output on the whole cube."""
    least, random = least_greatest(model, *CUBE, np.eye(2)[:1]), np.random.default_rng(0)
    return [
        "(and "
        + " ".join(f"(>= X_{i} {x:.6f}) (<= X_{i} {x + 1:.6f})" for i, x in enumerate(corner))
        + f" (<= Y_0 {least - random.uniform(0.002, 0.004):.9f}))"
        for corner in random.uniform(-1, 0, (count, 3))
    ]


def scattered_disjuncts(model, count):
    """Half-planes near and far from a grid's outputs, so that boxes differ in which are open."""
    run, random = Runtime(model.network()), np.random.default_rng(0)
    outputs = np.array(
        [run(np.array(x)) for x in itertools.product(np.linspace(-1, 1, 21), repeat=3)]
    )
    disjuncts = []
    for a, b in random.normal(size=(count, 2)):
        values = outputs @ [a, b]
        limit = values.min() - values.std() * random.uniform(0.2, 3)
        disjuncts.append(f"(<= (+ (* {a:.9f} Y_0) (* {b:.9f} Y_1)) {limit:.9f})")
    return disjuncts


@pytest.mark.parametrize(
    ("disjuncts", "hidden"),
    [(output_disjuncts, [12, 12]), (input_boxes, [12, 12]), (scattered_disjuncts, [40] * 4)],
    ids=["outputs", "inputs", "scattered"],
)
def test_time_and_memory_grow_no_faster_than_the_disjuncts(benchmark, disjuncts, hidden, tmp_path):
    model = perceptron([3, *hidden, 2])
    model.save(tmp_path / "n.onnx")
    few, many = (
        write_property(tmp_path / f"{n}.vnnlib", *CUBE, 2, f"(or {' '.join(disjuncts(model, n))})")
        for n in (MANY // 5, MANY)
    )

    def decide(spec):
        answer = answer_of(Auto(), load_task(tmp_path / "n.onnx", spec))
        assert answer.claim == "unsat"
        benchmark.extra_info["work"] = answer.statistics["work"]

    decide(few)
    start = time.process_time()
    decide(few)
    fifth = benchmark.extra_info["seconds_for_a_fifth"] = time.process_time() - start
    benchmark.pedantic(decide, [many], rounds=3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(benchmark.extra_info, f"peak {peak / 1e9:.2f} GB")
    assert benchmark.stats["median"] < min(8 * fifth, 5)
    assert peak < 2e9
