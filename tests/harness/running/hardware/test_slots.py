import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certbench.errors import InputError
from certbench.running.hardware.allotment import (
    allotted_cores,
    allotted_memory,
    cgroup_memory_limits,
)
from certbench.running.hardware.slots import at_most, divide, make_slots, physical_cores
from certbench.running.options import Options


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_siblings_stay_together(tmp_path):
    file = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    write(tmp_path, {file.format(n): f"{n % 4},{n % 4 + 4}\n" for n in range(8)})
    physical = physical_cores(range(8), tmp_path)
    assert [slot.cores for slot in divide(physical, 2)] == [(0, 4, 1, 5), (2, 6, 3, 7)]
    assert [slot.cores for slot in divide(physical, 3)] == [(0, 4), (1, 5), (2, 6)]
    assert physical_cores({1, 2, 5}, tmp_path) == [(1, 5), (2,)]


@settings(derandomize=True, max_examples=50)
@given(st.integers(1, 12), st.integers(1, 2), st.data())
def test_slots_are_equal_and_disjoint(count, siblings, data):
    physical = [tuple(range(n, count * siblings, count)) for n in range(count)]
    jobs = data.draw(st.integers(1, count * siblings))
    slots = divide(physical, jobs)
    used = [core for slot in slots for core in slot.cores]
    assert len(slots) == jobs
    assert len(used) == len(set(used)) >= jobs
    assert len({len(slot.cores) for slot in slots}) == 1


@pytest.mark.parametrize("jobs", [0, 100_000])
def test_impossible_numbers_of_jobs(jobs):
    with pytest.raises(InputError, match=f"cannot run {jobs} jobs"):
        make_slots(jobs)


def test_cgroup_limits_include_ancestors(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/old\n3:cpuset:/old\n0::/job/step\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "500\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": "300\n",
    }
    write(tmp_path, files)
    assert list(cgroup_memory_limits(tmp_path)) == [500, 300]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"job/step/cpu.max": "max 100000\n"}, None),
        ({"job/step/cpu.max": "800000 100000\n", "job/cpu.max": "250000 100000\n"}, 2),
        ({"job/cpu.max": "50000 100000\n"}, 1),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "10\n"}, None),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "30\n", "cpu,cpuacct/cpu.cfs_period_us": "10\n"}, 3),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, files, cores):
    write(tmp_path, {"proc/self/cgroup": "3:cpu,cpuacct:/old\n0::/job/step\n"})
    write(tmp_path / "sys/fs/cgroup", files)
    assert allotted_cores({}, tmp_path) == cores


def test_slurms_variables_count_without_cgroups(tmp_path, monkeypatch):
    slurm = {"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "10"}
    assert allotted_cores(slurm, tmp_path) == 4
    assert allotted_memory(slurm, tmp_path) == 40 << 20
    assert allotted_memory({"SLURM_MEM_PER_NODE": "100"}, tmp_path) == 100 << 20
    assert allotted_memory({"SLURM_MEM_PER_NODE": "0"}, tmp_path) == allotted_memory({}, tmp_path)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "100")
    assert len(make_slots(1)[0].cores) == 1
    assert Options().memory_limit() == 80 << 20
    with pytest.raises(InputError, match="more than"):
        Options(memory=101 << 20).slots()


def test_a_quota_is_spent_on_separate_physical_cores_first():
    assert at_most([(1, 5), (0, 4), (2, 6)], 2) == [(1,), (0,)]
    assert at_most([(1, 5), (0, 4), (2, 6)], 4) == [(1, 5), (0,), (2,)]
