"""Whatever a verifier does, its job gets the right outcome and nothing of it survives."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from certbench.problem.outcome import Ending
from certbench.problem.verdict import Verdict
from certbench.running.process.executor import Executor
from certbench.running.process.log import KEPT
from tests.harness.running import jobs
from tests.harness.running.jobs import MIB, SLOT, has_started, has_survivors, mock, wait_until

NOBODY = 65534
# No capabilities, yet able to read an interpreter that lies in our home folder.
AS_NOBODY = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]
# The limit belongs to the new user namespace, so the host's is untouched.
FORBID = 'echo 0 > /proc/sys/user/max_pid_namespaces && exec "$@"'
WITHOUT_NAMESPACES = ["unshare", "--map-root-user", "sh", "-c", FORBID, "sh"]
both_modes = pytest.mark.parametrize("namespaces", [True, False], ids=["namespace", "group"])


@pytest.fixture(scope="module", params=["pid-namespace", "process-group"])
def executor(request):
    with Executor([mock("unruly")], namespaces=request.param == "pid-namespace") as executor:
        if request.param == "pid-namespace" and not host_allows_namespaces():
            pytest.skip("this host allows no namespaces")
        assert executor.containment == request.param
        yield executor


def host_allows_namespaces():
    command = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "true"]
    return sys.platform == "linux" and subprocess.run(command).returncode == 0


@pytest.fixture
def run(executor, tmp_path):
    def run(does, **limits):
        outcome = executor.run(jobs.unruly_job(tmp_path, does, **limits), SLOT, tmp_path / "log")
        assert not has_survivors(tmp_path)
        return outcome

    return run


@pytest.mark.parametrize(
    "does", ["spin", "detach_and_spin", "stop", "flood_forever", "report_forever"]
)
def test_a_job_that_ignores_its_limit_is_killed(run, does, tmp_path):
    outcome = run(does, timeout=0.2)
    assert outcome.ending is Ending.TIMEOUT
    assert outcome.seconds >= 0.2
    assert outcome.peak_memory > 10 * MIB
    assert (tmp_path / "log").stat().st_size < 2 * KEPT + 100


def test_the_last_report_outlives_the_kill(run):
    outcome = run("spin", timeout=0.3)
    assert outcome.answer.statistics == {"step": 2}
    assert not outcome.late
    assert outcome.cpu_seconds > 0.01


def test_a_late_answer_is_kept_apart_from_a_timely_one(run):
    outcome = run("late", timeout=0.3)
    assert (outcome.ending, outcome.late) == (Ending.TIMEOUT, True)
    assert outcome.answer.claim is Verdict.UNSAT
    assert outcome.timely_answer.claim is Verdict.UNKNOWN


def test_detached_children_neither_delay_nor_outlive_an_answer(run):
    outcome = run("detach")
    assert (outcome.ending, outcome.answer.claim) == (Ending.FINISHED, Verdict.UNSAT)


def test_cpu_time_includes_killed_children_but_not_earlier_jobs(run):
    assert run("burn_in_child").cpu_seconds >= 0.2
    assert run("sleep", amount=200).cpu_seconds < 0.2


def test_a_flooded_log_keeps_its_head_and_tail(run, tmp_path):
    assert run("flood").answer.claim is Verdict.UNSAT
    log = (tmp_path / "log").read_text()
    assert log.startswith("first words\n")
    assert log.endswith("xlast words\n")
    assert f"[{20 * MIB + 23 - 2 * KEPT} bytes left out]" in log


@pytest.mark.parametrize("does", ["hoard", "hoard_in_children", "spike"])
def test_the_memory_limit_covers_the_tree(run, does):
    outcome = run(does, memory=200 * MIB, amount=240)
    assert outcome.ending is Ending.MEMOUT
    assert outcome.peak_memory > 200 * MIB
    assert outcome.timely_answer is None


def test_shared_pages_count_once(run):
    outcome = run("share_with_children", memory=250 * MIB, amount=100)
    assert outcome.ending is Ending.FINISHED
    assert outcome.peak_memory > 100 * MIB


def test_address_space_is_not_memory(run):
    outcome = run("reserve", memory=200 * MIB)
    assert (outcome.ending, outcome.answer.claim) == (Ending.FINISHED, Verdict.UNSAT)


@pytest.mark.parametrize("does", ["allocate", "fill_device"])
def test_a_failed_allocation_is_a_memout(run, does):
    outcome = run(does)
    assert (outcome.ending, outcome.answer) == (Ending.MEMOUT, None)


def test_a_crash_keeps_what_was_reported_and_shows_where(run, tmp_path):
    outcome = run("segfault")
    assert (outcome.ending, outcome.answer.claim) == (Ending.CRASHED, Verdict.SAT)
    assert "signal 11" in outcome.reason
    assert "in segfault" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("does", ["vanish", "scribble"])
def test_no_readable_answer_is_a_crash(run, does):
    outcome = run(does)
    assert (outcome.ending, outcome.answer) == (Ending.CRASHED, None)
    assert run("sleep").answer.claim is Verdict.UNSAT


def test_a_namespace_shows_a_job_only_itself_and_its_keeper(executor, run):
    alone = run("answer").answer.statistics["processes"] == 2
    assert alone == (executor.containment == "pid-namespace")


def start_harness(folder, namespaces, *behaviours, launcher=()):
    command = [*launcher, sys.executable, jobs.__file__, folder, str(namespaces), *behaviours]
    return subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)


def kill_and_wait_for_descendants(harness):
    descendants = psutil.Process(harness.pid).children(recursive=True)
    assert descendants
    harness.kill()
    wait_until(lambda: not any(map(is_alive, descendants)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@both_modes
def test_killing_the_harness_leaves_nothing(tmp_path, namespaces):
    with start_harness(tmp_path, namespaces, "detach_and_spin:60") as harness:
        wait_until(lambda: has_started(tmp_path))
        kill_and_wait_for_descendants(harness)
    assert not has_survivors(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process on SIGIO")
def test_killing_the_harness_ends_a_server_that_is_stuck_in_an_import(tmp_path):
    stuck, mark = tmp_path / "stuck.py", tmp_path / "mark"
    stuck.write_text(f"import time\nopen({str(mark)!r}, 'w')\ntime.sleep(100)")
    program = f"""
from certbench.problem.suite import VerifierEntry
from certbench.running.process.executor import Executor
entry = VerifierEntry("stuck", {str(stuck)!r})
Executor([entry]).describe(entry)"""
    with subprocess.Popen([sys.executable, "-c", program]) as harness:
        wait_until(mark.exists)
        kill_and_wait_for_descendants(harness)


def test_ctrl_c_does_not_reach_a_job(tmp_path):
    with start_harness(tmp_path, True, "sleep:60") as harness:
        wait_until(lambda: has_started(tmp_path))
        os.killpg(harness.pid, signal.SIGINT)
        summary = json.load(harness.stdout)
    assert (summary["ending"], summary["claim"]) == ("finished", "unsat")


@pytest.mark.parametrize(
    ("launcher", "namespaces", "containment"),
    [
        (AS_NOBODY, True, "pid-namespace"),
        (AS_NOBODY, False, "process-group"),
        ([*WITHOUT_NAMESPACES, *AS_NOBODY], True, "process-group"),
    ],
    ids=["namespace", "group", "refused"],
)
def test_without_privileges(tmp_path, launcher, namespaces, containment):
    if not host_allows_namespaces():
        pytest.skip("this host allows no namespaces")
    behaviours = ["answer:20", "detach_and_spin:0.3"]
    with start_harness(tmp_path, namespaces, *behaviours, launcher=launcher) as harness:
        answered, killed = map(json.loads, harness.stdout)
    assert answered["containment"] == containment
    assert (answered["claim"], answered["user"]) == ("sat", NOBODY)
    assert (killed["ending"], killed["survivors"]) == ("timeout", False)
