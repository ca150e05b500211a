import random
import signal
import time
from dataclasses import replace

import pytest

from certbench.formats.suites.reading import read_suite
from certbench.problem.suite import VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.operations import run_suite
from certbench.running.options import Options
from certbench.running.process.executor import Executor
from certbench.store.merging import read_runs
from certbench.store.reading import is_run, read_run, read_witnesses
from tests.harness.cli.pacing import PACED, RUN, family, send, stall, starts, wait_for
from tests.harness.running.jobs import no_display, request_for

VERDICTS = ["sat", "rejected", "sat"]
MEASURED = dict.fromkeys(("seconds", "cpu_seconds", "peak_memory", "invocation"), 0)


def verdicts(folder):
    return [row.verdict for row in read_run(folder).rows]


def contents(folder):
    results = read_run(folder)
    witnesses = {key: one.inputs.tolist() for key, one in read_witnesses(folder).items()}
    logs = [(folder / row.log).read_text() for row in results.rows]
    return [replace(row, **MEASURED) for row in results.rows], results.pending, witnesses, logs


def test_twenty_kills_change_no_row(workspace, start, certbench):
    table, out = workspace / "toy/instances.csv", workspace / "out"
    table.write_text(table.read_text() * 40)
    command = f"{RUN} --set paced.seconds=0.005"
    began = time.monotonic()
    calm = start(f"{command} --out calm")
    calm.stderr.readline()
    starting = time.monotonic() - began
    calm.communicate()
    job = (time.monotonic() - began - starting) / 120
    chance = random.Random(0)
    stored = []
    for kill in range(20):
        process = start(command)
        if kill % 4:  # the rest fall while it starts, plans and opens the store
            assert "to run" in process.stderr.readline()
        time.sleep(chance.uniform(0, 5 * job) if kill % 4 else chance.uniform(0.5, 1) * starting)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        rows = read_run(out).rows if is_run(out) else []
        assert rows[: len(stored)] == stored
        stored = rows
    assert 0 < len(stored) < 120
    certbench(command)
    assert verdicts(out) == VERDICTS * 40
    assert contents(out) == contents(workspace / "calm")


def test_a_busy_folder_is_refused_and_its_run_goes_on(workspace, start, certbench):
    held = stall(workspace, 1)
    first = start(RUN)
    wait_for(lambda: starts(workspace, 1))
    assert "out: another run is writing to it" in certbench(RUN, status=2)[1]
    held.unlink()
    assert first.wait(60) == 0
    assert verdicts(workspace / "out") == VERDICTS
    assert len(read_run(workspace / "out").invocations) == 1


@pytest.mark.parametrize("everything", [False, True])
def test_a_terminated_job_is_left_for_the_next_run(workspace, start, certbench, everything):
    held = stall(workspace, 1)
    process = start(RUN)
    wait_for(lambda: starts(workspace, 1))
    if everything:
        job, *others = family(process)[:-1]
        for some in ([job], others):
            send(some, signal.SIGTERM)
            time.sleep(0.1)  # time enough to store the job's death
    process.terminate()
    assert "the same command resumes" in process.communicate(timeout=60)[1]
    assert process.returncode == 143
    assert verdicts(workspace / "out") == ["sat"]
    held.unlink()
    certbench(RUN)
    assert verdicts(workspace / "out") == VERDICTS


def test_a_job_that_terminates_itself_is_an_error(workspace, certbench):
    certbench(f"{RUN} --select 0 --set paced.terminate=true")
    assert (verdicts(workspace / "out"), starts(workspace, 0)) == (["error"], 2)


def test_a_job_suspended_past_its_limit_runs_again(workspace, start):
    held = stall(workspace, 1)
    process = start(f"{RUN} --timeout 1.5")
    wait_for(lambda: starts(workspace, 1))
    everything = family(process)
    try:
        send(everything, signal.SIGSTOP)
        time.sleep(2)
        held.unlink()
    finally:
        send(everything, signal.SIGCONT)
    assert process.wait(60) == 0
    assert (verdicts(workspace / "out"), starts(workspace, 1)) == (VERDICTS, 2)


def test_shards_add_up_to_the_suite(workspace, certbench):
    for shard in ("1/2", "2/2", "4/4"):
        certbench(f"run toy -v scripted.py --shard {shard}")
    folders = sorted(workspace.glob("results/runs/*"))
    assert [folder.name for folder in folders] == ["toy-1-of-2", "toy-2-of-2", "toy-4-of-4"]
    assert [row.verdict for row in read_runs(folders).rows] == VERDICTS


def test_changed_expectations_take_effect_without_a_rerun(workspace):
    instance, entry = (
        read_suite(str(workspace / "toy")).instances[0],
        VerifierEntry("a", str(PACED)),
    )
    with Executor([entry]) as executor:
        for expected in (None, Verdict.SAT, Verdict.UNSAT, None):
            instances = [replace(instance, expected=expected)]
            request = request_for(instances, [entry], Options(), workspace / "out")
            [row] = run_suite(request, executor, no_display()).rows
            assert (row.expected, row.invocation) == (expected, 1)
    assert list(read_witnesses(workspace / "out")) == [row.key]
