"""Whatever an external tool does, it gets the right verdict, and nothing of it survives."""

import gzip
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from certbench.adapters.external import bubblewrap
from certbench.adapters.external.scratch import scratch_folder
from certbench.errors import InputError
from certbench.running.process.executor import Executor
from certbench.running.process.foreground import run_in_foreground
from certbench.running.process.log import KEPT
from tests.harness.adapters import tools
from tests.harness.adapters.tools import MOCK_TOOL, judged, needs_sandbox, survivors, tool_job
from tests.harness.running.jobs import MIB, SLOT, wait_until
from tests.harness.running.process.test_containment import AS_NOBODY
from tests.locations import ROOT

pytestmark = needs_sandbox
OWN_NAMESPACE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture
def run(executor, tmp_path):
    return lambda *does, **more: judged(executor, tool_job(tmp_path, *does, **more), tmp_path)


def log(folder):
    return (folder / "log").read_text()


@pytest.mark.parametrize(
    "does", ["ignore_term", "detach_and_hang", "stop", "flood_forever", "late"]
)
def test_a_tool_that_overruns_is_killed(run, does, tmp_path):
    row = run(does, timeout=0.3)
    assert (row.verdict, row.ending) == ("timeout", "timeout")
    assert f"running {does} for 1\n" in log(tmp_path)
    assert (tmp_path / "log").stat().st_size < 2 * KEPT + 100
    if does in ("ignore_term", "detach_and_hang"):
        assert row.cpu_seconds >= 0.03


@pytest.mark.parametrize(
    ("does", "verdict", "reason"),
    [
        ("detach", "unsat", ""),
        ("flood", "unsat", ""),
        ("leave_a_flood", "unsat", ""),
        ("recover", "unsat", ""),
        ("out_of_device_memory", "memout", "an allocation failed"),
        ("crash", "error", "signal 11"),
        ("fail", "error", "status 4"),
        ("nothing", "error", "no answer"),
        ("link", "error", "no answer"),
        ("pipe", "error", "no answer"),
        ("prepare_fails", "error", "preparing the instance exited with status 3: no licence"),
    ],
)
def test_each_way_to_end(run, does, verdict, reason):
    row = run(does)
    assert row.verdict == verdict
    assert reason in row.reason


@pytest.mark.parametrize("does", ["hoard", "hoard_in_files"])
def test_a_tool_that_exhausts_memory(run, does):
    row = run(does, memory=300 * MIB)
    assert row.verdict == "memout"
    assert row.peak_memory > 300 * MIB


@pytest.mark.parametrize(
    ("says", "verdict"),
    [
        (r" UNSAT \r", "unsat"),
        ("holds", "unsat"),
        ("timed-out", "timeout"),
        ("unknown", "unknown"),
        ("error", "error"),
        ("unsatisfactory", "error"),
        (r"\xff\xfe rubbish\nunsat", "error"),
        (r"sat\n((X_0 0.75)\n(Y_0 0.75))", "sat"),
        ("sat ((X_0 0.75) (Y_0 0.75))", "sat"),
        (r"sat\n((X_0 0.25)\n(Y_0 0.75))", "rejected"),
        (r"sat\n((X_0 7)\n(Y_0 7))", "rejected"),
        ("violated", "rejected"),
    ],
)
def test_each_thing_to_say(run, says, verdict):
    assert run("says", SAYS=says).verdict == verdict


def test_a_server_survives_from_the_untimed_step(run):
    row = run("server", timeout=0.45)
    assert row.verdict == "unsat"
    assert row.prepare_seconds >= 0.5


def test_the_untimed_step_has_a_limit(tmp_path):
    with Executor([], prepare_timeout=0.5) as executor:
        row = judged(executor, tool_job(tmp_path, "prepare_hangs"), tmp_path)
    assert (row.verdict, row.seconds) == ("timeout", 0)
    assert row.reason.startswith("while preparing the instance")


VANDAL = """set -e
head -c 9 $property; echo " in $(basename $network)"; echo "work $(dirname $result)"
for file in $network $property ./new ./kill_by_name.sh ~/$MARK /tmp/$MARK; do echo x > $file; done
for file in $TARGETS; do echo x > $file || true; done
"""


@pytest.mark.parametrize("overlays", [True, False])
def test_a_tool_writes_freely_and_changes_nothing(tmp_path, monkeypatch, capfd, overlays):
    if not overlays:
        monkeypatch.setattr(bubblewrap, "_overlay", lambda place: ["--not-in-this-version"])
    folder = shutil.copytree(MOCK_TOOL, tmp_path / "a tool")
    (folder / "venv").mkdir()
    (folder / "venv/pyvenv.cfg").write_text("")
    (tmp_path / "results.db").write_text("rows")
    targets = " ".join(str(tmp_path / name) for name in ("results.db", "net.onnx.gz", "new"))
    script = VANDAL + "test -f venv/pyvenv.cfg"
    job = tool_job(tmp_path, "script", settings={"folder": folder}, SCRIPT=script, TARGETS=targets)
    for file in (job.instance.question, *job.instance.networks.values()):
        Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()

    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = contents()
    assert run_in_foreground(job).claim == "unknown"
    shown = capfd.readouterr().err
    assert "(declare- in net.onnx\n" in shown
    assert f"$ '{folder}/run_instance.sh' v1 script " in shown
    assert contents() == before
    assert not any(Path(place, tools.mark(tmp_path)).exists() for place in ("/tmp", Path.home()))
    assert not Path(shown.split("\nwork ")[1].splitlines()[0]).exists()


def test_a_tool_has_no_privileges_devices_or_sight_of_other_jobs(run, tmp_path):
    script = """grep -E 'CapEff|NoNewPrivs' /proc/self/status
    echo "gpus [$(ls /dev | grep nvidia)]"
    echo "jobs $(ls $(dirname $result)/../../.. | wc -l)" """
    with scratch_folder():
        run("script", SCRIPT=script)
    assert "CapEff:\t0000000000000000\nNoNewPrivs:\t1\ngpus []\njobs 1\n" in log(tmp_path)


@pytest.mark.parametrize("granted", [False, True])
def test_the_network_is_there_only_if_granted(run, tmp_path, granted):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"(: > /dev/tcp/127.0.0.1/{server.getsockname()[1]}) && echo reached"
        run("script", settings={"network": granted}, SCRIPT=script)
    assert ("\nreached\n" in log(tmp_path)) == granted


def test_a_tool_has_its_own_environment(tmp_path, monkeypatch):
    ours = str(Path(sys.prefix, "bin"))
    monkeypatch.setenv("PATH", f"{ours}:/usr/bin:/bin")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("LICENCE", "kept")
    monkeypatch.setenv("UNASKED", "dropped")
    job = tool_job(
        tmp_path,
        "script",
        SCRIPT="env",
        PATH="own/bin:$PATH",
        HERE="{folder}",
        N=3,
        LICENCE="$LICENCE",
    )
    job = replace(job, entry=replace(job.entry, folder=str(tmp_path)))
    with Executor([job.entry]) as executor:
        assert executor.containment.endswith(", tools: bubblewrap")
        for slot, visible in ((SLOT, ""), (replace(SLOT, device="cuda", gpu="GPU-1"), "GPU-1")):
            judged(executor, job, tmp_path, slot)
            seen = dict(line.partition("=")[::2] for line in log(tmp_path).splitlines())
            assert seen["CUDA_VISIBLE_DEVICES"] == visible
    ours = {"UNASKED", "PYTHONPATH", "OMP_NUM_THREADS", "OPENBLAS_THREAD_TIMEOUT", "GOMP_SPINCOUNT"}
    assert not ours & seen.keys()
    assert (seen["LICENCE"], seen["HERE"], seen["N"]) == ("kept", str(MOCK_TOOL), "3")
    if sys.prefix != sys.base_prefix:
        assert seen["PATH"] == f"{tmp_path}/own/bin:/usr/bin:/bin"


def test_without_bubblewrap_scripts_need_an_opt_in(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for program in ("bash", "sleep", "setsid"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    job = tool_job(tmp_path, "detach", settings={"allow_unconfined": True})
    with Executor([job.entry], namespaces=False) as executor:
        with pytest.raises(InputError, match=r"not installed.*allow_unconfined = true"):
            executor.describe(tool_job(tmp_path, "detach").entry)
        assert judged(executor, job, tmp_path).verdict == "unsat"
        assert executor.containment == "process-group, tools: unconfined"


def test_bubblewrap_works_where_only_it_may_make_namespaces(tmp_path):
    with Executor([], namespaces=False) as executor:
        row = judged(executor, tool_job(tmp_path, "detach_and_hang", timeout=0.3), tmp_path)
    assert row.verdict == "timeout"
    assert row.cpu_seconds >= 0.03


def start_harness(folder, does, launcher=(), **variables):
    command = [*launcher, sys.executable, "-m", tools.__name__, folder, does]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, stdout=subprocess.PIPE)


@pytest.mark.parametrize("user", [[], AS_NOBODY], ids=["root", "unprivileged"])
def test_killing_by_name_reaches_nothing_outside(tmp_path, user):
    if subprocess.run([*OWN_NAMESPACE, "true"]).returncode:
        pytest.skip("this host lets only bubblewrap make namespaces")
    variables = {"OUTER_NAMESPACE": str(Path("/proc/self/ns/pid").readlink()), "TMPDIR": tmp_path}
    with start_harness(tmp_path, "kill_by_name", [*OWN_NAMESPACE, *user], **variables) as harness:
        assert harness.stdout.read() == b"unsat alive\n"
    assert log(tmp_path).count("killed by name") == 2


def test_killing_the_harness_leaves_no_tool_and_no_file(tmp_path):
    with start_harness(tmp_path, "detach_and_hang", TMPDIR=tmp_path) as harness:
        wait_until(lambda: len(survivors(tmp_path)) >= 3)
        assert list(tmp_path.glob("certbench-jobs-*/*"))
        harness.kill()
    wait_until(lambda: not survivors(tmp_path) and not list(tmp_path.glob("certbench-jobs-*/*")))
