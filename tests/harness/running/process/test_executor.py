import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx.parser
import psutil
import pytest

from certbench.errors import InputError
from certbench.problem.outcome import Ending
from certbench.problem.suite import VerifierEntry
from certbench.problem.verdict import Verdict
from certbench.running.hardware.slots import Slot
from certbench.running.job import Cancelled, Job, SettingInfo
from certbench.running.process.executor import Executor
from certbench.running.process.foreground import run_in_foreground
from tests.harness.running.jobs import (
    MIB,
    SLOT,
    has_started,
    has_survivors,
    make_instance,
    mock,
    unruly_job,
    wait_until,
)


@pytest.fixture(scope="module")
def executor():
    with Executor([mock("unruly"), mock("preparing")], prepare_timeout=1.5) as executor:
        yield executor


@pytest.fixture
def run(executor, tmp_path):
    return lambda job, slot=SLOT: executor.run(job, slot, tmp_path / "logs" / "job.log")


def test_importing_is_light():
    program = """import sys, certbench.running.process.executor
from certbench.adapters.discovery import registered
assert "interval" in registered()
assert not {"numpy", "onnx", "pydantic", "torch", "certbench_verifiers"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_describe_converts_strings_and_fills_defaults(executor):
    info = executor.describe(mock("unruly", amount="12"))
    assert (info.name, info.version, info.description) == ("unruly", "1.5", "Misbehaves to order.")
    assert info.settings == {"does": "answer", "lock": "", "amount": 12}
    assert info.schema["does"] == SettingInfo("str", "answer", "What it does.")
    assert not info.prepares


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (VerifierEntry("x", "intervall"), "unknown verifier 'intervall': did you mean 'interval'"),
        (mock("unruly", amont=1), "unknown setting 'amont': did you mean 'amount'"),
        (mock("unruly", amount="many"), "setting 'amount' cannot be 'many'"),
        (mock("preparing"), "setting 'tally' is required"),
        (mock("absent"), "absent.py: there is no such verifier file"),
    ],
)
def test_bad_entries(executor, entry, message):
    with pytest.raises(InputError, match=message):
        executor.describe(entry)


def test_an_import_that_ends_the_server_gets_a_message(tmp_path):
    (tmp_path / "fatal.py").write_text("import os\nos._exit(3)")
    entry = VerifierEntry("fatal", str(tmp_path / "fatal.py"))
    with Executor([entry]) as executor, pytest.raises(InputError, match="status 3"):
        executor.describe(entry)


def test_the_task_arrives_and_the_answer_returns(run, tmp_path):
    for _ in range(2):
        outcome = run(unruly_job(tmp_path, "answer"), replace(SLOT, device="cuda:1"))
        answer = outcome.answer
        assert (outcome.ending, outcome.late, answer.claim) == (Ending.FINISHED, False, Verdict.SAT)
        assert (answer.witness.tolist(), answer.reason) == ([0.1, 5e-324], "found ?")
        expected = {"seed": 7, "budget": 11, "device": "cuda:1", "category": "toy"}
        assert answer.statistics.items() >= (expected | {"earlier_jobs": 0, "input": ""}).items()
        assert answer.statistics["memory"] == 4096 * 2**20
        assert 0 < 20 - answer.statistics["remaining"] < outcome.seconds
        assert (tmp_path / "logs/job.log").read_text() == "on stdout\non stderr\n"


@pytest.mark.parametrize(
    ("does", "claim", "reason"),
    [
        ("decline", Verdict.UNSUPPORTED, "not my kind"),
        ("give_up", Verdict.UNSUPPORTED, "Erf at node 3"),
        ("complain", Verdict.ERROR, "weights.bin: truncated"),
        ("fail", Verdict.ERROR, "ZeroDivisionError: no bound"),
        ("exit", Verdict.ERROR, "SystemExit"),
        ("none", Verdict.ERROR, "expected an Answer"),
        ("word", Verdict.ERROR, "expected an Answer"),
        ("claim", Verdict.ERROR, "not a claim"),
        ("harness_claim", Verdict.ERROR, "not a claim"),
        ("witness", Verdict.ERROR, "not an array"),
        ("ragged", Verdict.ERROR, "not an array"),
        ("reason", Verdict.ERROR, "must be a string"),
        ("statistics", Verdict.ERROR, "statistic 'bounds'"),
        ("oversize", Verdict.ERROR, "over the limit of 64 MiB"),
    ],
)
def test_failures_are_never_verdicts(run, tmp_path, does, claim, reason):
    outcome = run(unruly_job(tmp_path, does))
    assert (outcome.ending, outcome.answer.claim) == (Ending.FINISHED, claim)
    assert reason in outcome.answer.reason
    assert outcome.bad_input == (does == "complain")
    has_traceback = "Traceback" in (tmp_path / "logs/job.log").read_text()
    assert has_traceback == (claim is Verdict.ERROR and not outcome.bad_input)


@pytest.mark.parametrize("file", ["net.onnx", "property.vnnlib"])
@pytest.mark.parametrize("verifier", ["unruly", "preparing"])
def test_a_missing_file_is_bad_input(run, tmp_path, file, verifier):
    job = unruly_job(tmp_path, "answer") if verifier == "unruly" else preparing_job(tmp_path)
    (tmp_path / file).unlink()
    outcome = run(job)
    assert (outcome.bad_input, outcome.answer.claim) == (True, Verdict.ERROR)
    assert file in outcome.answer.reason


def test_a_job_sees_only_its_own_device(run, tmp_path):
    for slot, visible in ((SLOT, ""), (replace(SLOT, device="cuda", gpu="GPU-1"), "GPU-1")):
        outcome = run(unruly_job(tmp_path, "answer"), slot)
        assert outcome.answer.statistics["visible_devices"] == visible


def test_a_verifier_is_introduced_without_its_required_settings(executor):
    assert executor.introduce("vnncomp").schema["folder"].default is None


def test_a_path_setting_starts_from_the_entrys_folder(run, tmp_path):
    job = preparing_job(tmp_path)
    run(replace(job, entry=replace(job.entry, settings={"tally": "here"}, folder=str(tmp_path))))
    assert (tmp_path / "here").read_text() == "x"


def test_the_foreground_prepares_and_lets_exceptions_through(tmp_path):
    assert run_in_foreground(preparing_job(tmp_path)).reason.startswith("float32 [[0.0, 3.0]")
    with pytest.raises(ArithmeticError, match="singular"):
        run_in_foreground(preparing_job(tmp_path, fails=True))


def preparing_job(folder, instance=None, **settings):
    entry = mock("preparing", tally=str(folder / "tally"), **settings)
    return Job(instance or make_instance(folder), entry, 4096 * MIB)


def test_prepare_runs_once_for_each_content_and_configuration(executor, run, tmp_path):
    job = preparing_job(tmp_path, make_instance(tmp_path, timeout=0.4), seconds=0.5)
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda n: executor.run(job, SLOT, tmp_path / n), "ab"))
    outcomes.append(run(replace(job, instance=make_instance(tmp_path, file="copy.onnx"))))
    for outcome in outcomes:
        assert outcome.ending is Ending.FINISHED
        assert outcome.answer.reason == "float32 [[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]"
        assert outcome.prepare_seconds >= 0.5
    assert (tmp_path / "tally").read_text() == "x"
    run(preparing_job(tmp_path))
    run(preparing_job(tmp_path, make_instance(tmp_path, operator="Tanh")))
    assert (tmp_path / "tally").read_text() == "xxx"


def test_weights_in_another_file_are_part_of_a_networks_content(run, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 1] x) => (float[1, 1] y) { y = Mul(x, w) }"""
    for weight in (1, 2):
        (folder := tmp_path / str(weight)).mkdir()
        instance = make_instance(folder)
        model = onnx.parser.parse_model(text)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([weight]), "w"))
        external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
        onnx.save(model, folder / "net.onnx", **external)
        assert run(preparing_job(tmp_path, instance)).answer.claim is Verdict.UNKNOWN
    assert (tmp_path / "1/net.onnx").read_bytes() == (tmp_path / "2/net.onnx").read_bytes()
    assert (tmp_path / "tally").read_text() == "xx"


def test_a_failed_prepare_is_every_dependent_outcome(run, tmp_path):
    for _ in range(2):
        assert run(preparing_job(tmp_path, fails=True)).answer.reason == "ArithmeticError: singular"
        outcome = run(preparing_job(tmp_path, seconds=60))
        assert outcome.ending is Ending.TIMEOUT
        assert outcome.reason == "while preparing the network: over the time limit of 1.5 s"
    assert (tmp_path / "tally").read_text() == "xx"


def test_closing_cancels_running_jobs(tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    before = set(psutil.Process().children())
    with ThreadPoolExecutor(2) as pool, Executor([mock("unruly")]) as executor:
        running = []
        for folder in folders:
            folder.mkdir()
            job = unruly_job(folder, "detach_and_spin", timeout=60)
            running.append(pool.submit(executor.run, job, SLOT, folder / "log"))
        wait_until(lambda: all(map(has_started, folders)))
        assert all(map(has_survivors, folders))
        executor.close()
        assert not any(map(has_survivors, folders))
        assert all(isinstance(future.exception(), Cancelled) for future in running)
        with pytest.raises(Cancelled):
            executor.run(job, SLOT, tmp_path / "log")
    assert set(psutil.Process().children()) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins processes to cores")
def test_threads_match_the_cores_and_generators_the_seed(tmp_path):
    draws = []
    with Executor([mock("threaded")]) as executor:
        for cores, seed in [(SLOT.cores[:2], 1), (SLOT.cores[-1:], 1), (SLOT.cores[:2], 2)]:
            job = Job(make_instance(tmp_path), mock("threaded"), 4096 * MIB, seed)
            seen = executor.run(job, Slot(cores), tmp_path / "log").answer.statistics
            assert seen["cores"] == str(sorted(cores))
            assert seen["torch"] == seen["numpy"] == len(cores)
            assert seen["threads_at_import"] == 1
            draws.append(seen["draws"].split())
    assert draws[0] == draws[1]
    assert not set(draws[0]) & set(draws[2])


def test_a_killed_preparation_is_tried_again(run, tmp_path):
    job = preparing_job(tmp_path, dies_once=True)
    assert run(job).ending is Ending.CRASHED
    assert run(job).answer.claim is Verdict.UNKNOWN


def test_a_disturbed_preparation_can_be_forgotten(executor, run, tmp_path):
    job = preparing_job(tmp_path, fails=True)
    run(job)
    run(job)
    executor.forget_failed_preparations(job)
    run(job)
    assert (tmp_path / "tally").read_text() == "xx"
