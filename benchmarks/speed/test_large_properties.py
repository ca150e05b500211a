"""Large VNN-LIB files: how their cost grows, and our reader against other tools'.

CERTBENCH_PEER_READERS names a Python file that defines READERS, a dict from a tool's name to a
function of the property's path, its number of inputs and its number of outputs.
"""

import multiprocessing
import os
import runpy
import time

import pytest

from benchmarks.speed import large_properties as shapes
from benchmarks.speed.property_costs import costs, timed
from certbench.formats.vnnlib import read_property
from certbench_verifiers.goals.normal_form import cases_of

PEERS = os.environ.get("CERTBENCH_PEER_READERS")
USUAL = {
    "many_inputs": 90_000,
    "wide_boxes": 1200,
    "narrow_boxes": 20_000,
    "many_outputs": 10_000,
    "long_sum": 20_000,
}
HUNDRED_MEGABYTES = {"many_inputs": 880_000, "wide_boxes": 11_700, "narrow_boxes": 1_120_000}


def write(folder, shape, count):
    inputs, outputs, text = getattr(shapes, shape)(count)
    (path := folder / f"{count}.vnnlib").write_text(text)
    return path, inputs, outputs


def fresh_costs(path):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return {"file MB": path.stat().st_size / 1e6, **pool.apply(costs, [path])}


def record(benchmark, **figures):
    benchmark.extra_info.update(figures)
    for name, values in figures.items():
        shown = ", ".join(f"{key} {value:.3f}" for key, value in values.items())
        print(f"\n{benchmark.name} {name}: {shown}", end="")


@pytest.mark.parametrize("shape", USUAL)
def test_ten_times_the_size_costs_ten_times_as_much(benchmark, shape, tmp_path):
    small, large = (write(tmp_path, shape, USUAL[shape] * times)[0] for times in (1, 10))
    usual, tenfold = fresh_costs(small), benchmark.pedantic(fresh_costs, [large], rounds=1)
    record(benchmark, usual=usual, tenfold=tenfold)
    for stage in ("read", "normal form", "replay"):
        assert tenfold[stage] < 20 * max(usual[stage], 0.02)
    assert tenfold["MB"] < 15 * usual["MB"]


@pytest.mark.skipif(not PEERS, reason="CERTBENCH_PEER_READERS is not set")
@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("shape", HUNDRED_MEGABYTES)
def test_the_reader_is_twice_as_fast_as_the_fastest_peer(benchmark, shape, tmp_path):
    readers = runpy.run_path(PEERS)["READERS"]
    tenth, whole = (write(tmp_path, shape, HUNDRED_MEGABYTES[shape] // part) for part in (10, 1))
    heats = {name: timed(read, *tenth)[0] for name, read in readers.items()}
    fastest = min(heats, key=heats.get)
    final = {fastest: timed(readers[fastest], *whole)[0]}
    question = benchmark.pedantic(read_property, [whole[0]], rounds=1)
    final["certbench"] = benchmark.stats["median"]
    # The peers' readers return boxes, so the normal form belongs in a comparison too.
    final["with the normal form"] = final["certbench"] + timed(cases_of, question)[0]
    record(benchmark, on_10_mb=heats, on_100_mb=final)
    assert whole[0].stat().st_size >= 100e6
    assert 2 * final["certbench"] <= final[fastest]
