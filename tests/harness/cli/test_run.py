import json
import signal
import time

import numpy as np
import pytest

from certbench.store.reading import is_run, read_run
from tests.harness.toy import identity_network

RUN = "run toy -v scripted.py --out out"


def verdicts(folder):
    return [(row.verdict, row.invocation) for row in read_run(folder).rows]


def test_a_run_is_judged_ranked_exported_and_resumed(workspace, certbench):
    (workspace / "suite.toml").write_text(
        '[[benchmark]]\nname = "toy"\ninstances = "toy/instances.csv"\n'
        '[verifier.finder]\nuse = "scripted.py"\n'
        '[verifier.liar]\nuse = "scripted.py"\nclaim = "unsat"\n'
    )
    (workspace / "toy/2.vnnlib").rename(workspace / "away")
    stdout, stderr = certbench("run suite.toml --seed 7")
    assert stderr == "6 jobs to run.\nResults are in results/runs/suite\n\n"
    heading, _, title, *rows = [line.split() for line in stdout.splitlines()[1:6]]
    assert heading == [
        "verifier",
        "certified",
        "rate",
        "CI",
        "falsified",
        "errors",
        "wrong",
        "time",
    ]
    assert title == ["toy:", "3", "instances"]
    assert rows[0][:7] == ["finder", "0/3", "0.0%", "0-57", "1", "2", "0"]
    assert rows[1][:7] == ["liar", "1/3", "33.3%", "6-80", "0", "1", "1"]
    assert "WRONG: liar certified toy 0" in stdout
    assert "2 error rows" in stdout
    assert certbench("leaderboard results/runs/suite")[0] == stdout

    exported = certbench("export results/runs/suite --witnesses")[0]
    first = json.loads(exported.splitlines()[0])
    assert (first["witness_outputs"], first["statistics.seed"]) == ([1.0], 7)
    folder = workspace / "results/runs/suite"
    assert (folder / first["log"]).is_file()
    [invocation] = read_run(folder).invocations
    assert invocation["command"][1:] == ["run", "suite.toml", "--seed", "7"]
    assert invocation["verifiers"]["liar"]["settings"]["claim"] == "unsat"

    (workspace / "away").rename(workspace / "toy/2.vnnlib")
    certbench("run suite.toml --seed 7 -v finder --rerun rejected")
    assert verdicts(folder) == [
        *(("sat", 1), ("unsat", 1)),
        *(("rejected", 2), ("unsat", 1)),
        ("sat", 2),
    ]
    assert [(row.key, row.verdict) for row in read_run(folder).outdated] == [
        (("toy", 2, "liar"), "error")
    ]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_keeps_its_rows(workspace, start, certbench, sent, status):
    out, stall = workspace / "out", workspace / "toy/1.vnnlib.stall"
    stall.touch()
    command = f"{RUN} --set scripted.stall_on=1.vnnlib"
    process = start(command)
    while not (is_run(out) and read_run(out).rows):
        assert process.poll() is None
        time.sleep(0.05)
    if sent == signal.SIGINT:
        assert "another run" in certbench(RUN, status=2)[1]
    process.send_signal(sent)
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == status
    assert len(read_run(out).pending) == 2
    stall.unlink()
    assert "Partial" not in certbench(command)[0]
    assert verdicts(out) == [("sat", 1), ("rejected", 2), ("sat", 2)]


def test_misclassified_inputs_are_not_run(workspace, certbench):
    identity_network(workspace / "net.onnx", size=2)
    points = [[1, 0], [1, 0], [0, 1], [0.5, 0.5]]
    np.savez(workspace / "points.npz", images=points, labels=[0, 1, 1, 0])
    (workspace / "suite.toml").write_text(
        '[[benchmark]]\nname = "points"\nnetwork = "net.onnx"\nimages = "points.npz"\n'
        'ball = { norm = "linf", epsilon = 0.1 }\n'
    )
    stdout, _ = certbench("run suite.toml -v scripted.py --set scripted.claim=unsat --out out")
    assert "points: 4 instances, accuracy 50.0% (2/4)" in stdout
    _, certified, *_, attacked, certified_accuracy = stdout.splitlines()[-1].split()
    assert (certified, attacked, certified_accuracy) == ("2/2", "0.0%", "50.0%")
    assert {log.name for log in workspace.glob("out/logs/*/*/*")} == {"0.log", "2.log"}


def test_a_dry_run_checks_files_and_writes_nothing(workspace, certbench):
    (workspace / "toy/1.vnnlib").write_text("(assert")
    stdout, stderr = certbench(f"{RUN} --dry-run --timeout 20", status=2)
    assert "Worst case: 40.0 s" in stdout
    assert "1.vnnlib" in stderr
    assert not (workspace / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-v crwn", "did you mean 'crown'"),
        ("--set scripted.clam=1", "clam"),
        ("--rerun eror", "did you mean 'error'"),
        ("--timeout nan", "timeout"),
        ("--memory 4096", "unit"),
        ("--device gpu", "cuda"),
    ],
)
def test_bad_usage_writes_nothing(workspace, certbench, arguments, message):
    stdout, stderr = certbench(f"{RUN} {arguments}", status=2)
    assert message in stderr
    assert not stdout
    assert not (workspace / "out").exists()
