import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from certbench.errors import InputError
from certbench.running.slots import cgroup_memory_limits, divide, make_slots, physical_cores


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
