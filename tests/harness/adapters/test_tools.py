"""The three kinds of external tool get the arguments and the files that they expect."""

import ast
import shutil
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest

from certbench.adapters.contract import Deadline
from certbench.adapters.external.bubblewrap import obstacle
from certbench.adapters.external.command import Command
from certbench.errors import InputError
from certbench.formats.loading import load_question
from certbench.problem.ball import Ball
from certbench.problem.sample import Sample
from certbench.problem.suite import VerifierEntry
from certbench.problem.task import Task
from certbench.running.job import Job
from tests.harness.adapters.tools import MOCK_TOOL, judged, needs_sandbox, tool_job
from tests.harness.running.jobs import MIB, SLOT, make_instance

TWINS = """(vnnlib-version <2.0>)
(declare-network f (declare-input a float32 [1,1]) (declare-output b float32 [1,1]))
(declare-network g (equal-to f) (declare-input c float32 [1,1]) (declare-output d float32 [1,1]))
(assert (> b[0,0] d[0,0]))"""
SOLVER = r"""#!/bin/sh
[ "$1" = --version ] && echo 4.2 && exit
printf '<%s>' "$@" >&2; echo >&2; cat "$2" >&2
printf "$SAYS"; exit 10
"""


def job_for(folder, use, instance=None, /, **settings):
    instance = instance or tool_job(folder, "toy").instance
    settings.setdefault("allow_unconfined", bool(obstacle()))
    return Job(instance, VerifierEntry("tool", use, settings, folder=str(folder)), 4096 * MIB)


def solver_job(folder, says, instance=None):
    (folder / "solver").write_text(SOLVER)
    (folder / "solver").chmod(0o755)
    return job_for(folder, "vnnlib", instance, command=["./solver"], environment={"SAYS": says})


def twins(folder):
    instance = make_instance(folder)
    instance.question.write_text(TWINS)
    return replace(instance, networks=dict.fromkeys("fg", folder / "net.onnx"))


def ball_instance(folder, epsilon=0.2):
    """The scores are 2x − 1, so class 1 ties once ε reaches 0.2."""
    instance = make_instance(folder)
    text = """<ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 2] x) => (float[1, 2] y) { y = Identity(x) }"""
    onnx.save(onnx.parser.parse_model(text), folder / "net.onnx")
    sample = Sample(np.array([0.7, 0.3]), 0, (0.5,), (0.5,))
    return replace(instance, question=Ball(sample, "linf", epsilon, True))


def test_a_solver_gets_version_2_and_the_standard_arguments(executor, tmp_path):
    job = solver_job(tmp_path, r"sat\nX float32 [1,1]\n0.75\nY float32 [1,1]\n0.625\n")
    assert executor.describe(job.entry).version == "4.2"
    assert judged(executor, job, tmp_path).verdict == "sat"
    log = (tmp_path / "log").read_text()
    assert "/property.vnnlib><--timeout><20><--network><N=/" in log
    assert "(assert (>= Y[0,0] 0.5))" in log
    assert executor.run(job, SLOT, tmp_path / "log").answer.outputs.tolist() == [0.625]


def test_a_solver_gets_no_model_for_an_equal_network(executor, tmp_path):
    says = r"sat\na real [1,1]\n2\nb real [1,1]\n2\nc real [1,1]\n1\nd real [1,1]\n1"
    assert judged(executor, solver_job(tmp_path, says, twins(tmp_path)), tmp_path).verdict == "sat"
    log = (tmp_path / "log").read_text()
    assert "<--network><f=" in log
    assert "<g=" not in log


@needs_sandbox
def test_scripts_get_several_networks_as_one_literal(executor, tmp_path):
    job = tool_job(tmp_path, "script", SCRIPT='echo "$network"')
    outcome = executor.run(
        replace(job, instance=replace(twins(tmp_path), category="script")), SLOT, tmp_path / "log"
    )
    assert (outcome.answer.claim, outcome.answer.reason) == ("unknown", "")
    pairs = ast.literal_eval((tmp_path / "log").read_text().splitlines()[-1])
    assert [(name, path[-9:]) for name, path in pairs] == [("f", "/net.onnx"), ("g", "/net.onnx")]


def test_a_template_is_filled_per_argument_and_without_a_shell(executor, tmp_path):
    instance = replace(make_instance(tmp_path), category="a b; $(c) {seed}")
    command = ["printf", r"<%s>\n", "{category}", "s={seed}", "{{seed}}", "${seed}", "{}"]
    judged(executor, job_for(tmp_path, "command", instance, command=command), tmp_path)
    shown = "<a b; $(c) {seed}>\n<s=0>\n<{seed}>\n<${seed}>\n<{}>\n"
    assert (tmp_path / "log").read_text().endswith(shown)


@pytest.mark.parametrize(
    ("script", "settings", "verdict"),
    [
        ("echo loading; echo unsat; echo bye", {}, "unsat"),
        ("echo sat; echo '  x0 = 0.750000'", {}, "sat"),
        ("echo unsat; echo sat", {}, "error"),
        ("echo unsat >&2", {}, "error"),
        ("echo unsat; exit 20", {}, "error"),
        ("echo unsat; exit 20", {"exit_codes": [10, 20]}, "unsat"),
        ("echo sat; echo unsat > {result}", {}, "unsat"),
        ("true", {"prepare_command": ["echo", "unsat"]}, "error"),
        ("echo it is safe", {"answers": {"unsat": "safe"}}, "unsat"),
        ("echo it is unsafe", {"answers": {"unsat": "safe"}}, "error"),
    ],
)
def test_what_a_command_answers(executor, tmp_path, script, settings, verdict):
    job = job_for(tmp_path, "command", command=["sh", "-c", script], **settings)
    assert judged(executor, job, tmp_path).verdict == verdict


def test_a_ball_is_written_out_and_its_witness_mapped_back(executor, tmp_path):
    command = ["printf", r"sat\n((X_0 -0.10000002) (X_1 0.10000002))"]  # a corner, in float32
    job = job_for(tmp_path, "command", ball_instance(tmp_path, 0.25), command=command)
    assert judged(executor, job, tmp_path).verdict == "sat"
    l2 = replace(job.instance, question=replace(job.instance.question, norm="l2"))
    assert judged(executor, replace(job, instance=l2), tmp_path).verdict == "unsupported"


def test_solve_prepares_anew_for_each_task(tmp_path):
    tool = Command(
        allow_unconfined=True,
        prepare_command=["sh", "-c", 'cp "$0" $TMPDIR/seen', "{property}"],
        command=["sh", "-c", "grep -q '<= X_0 1.0)' $TMPDIR/seen && echo unknown || echo unsat"],
    )
    tool.work_in(tmp_path)
    tasks = [Task(*load_question(ball_instance(tmp_path, epsilon))) for epsilon in (0.1, 0.5)]
    assert tool.stage(tasks[0]) is None
    claims = [tool.solve(tasks[n], Deadline.after(20), print).claim for n in (1, 0, 0, 1)]
    tool.close()
    assert claims == ["unknown", "unsat", "unsat", "unknown"]


@pytest.mark.parametrize(
    ("use", "settings", "message"),
    [
        ("command", {"command": ["no-such-solver"]}, "there is no program 'no-such-solver'"),
        ("command", {"command": ["echo", "{netwrk}"]}, "did you mean 'network'"),
        ("command", {"command": ["echo"], "answers": {"sat": "("}}, "bad regular expression"),
        ("command", {"command": ["echo"], "answers": {"unsat": "safe|"}}, "says nothing"),
        ("vnnlib", {"command": "solver --fast"}, "valid list"),
        ("vnncomp", {"folder": "absent"}, "absent: there is no such folder"),
        ("vnncomp", {"folder": ".", "allow_unconfined": True}, "has no prepare_instance.sh"),
    ],
)
def test_a_bad_entry_gets_a_message(executor, tmp_path, use, settings, message):
    with pytest.raises(InputError, match=message):
        executor.describe(job_for(tmp_path, use, **settings).entry)


def test_the_digest_follows_the_code_and_not_the_place(executor, tmp_path):
    def digests(name, change):
        folder = shutil.copytree(MOCK_TOOL, tmp_path / name / "tool")
        with (folder / change).open("a") as file:
            file.write("# more\n")
        jobs = [
            job_for(folder.parent, "vnncomp", folder="tool", allow_unconfined=True),
            job_for(folder.parent, "command", command=["sh", "tool/kill_by_name.sh"]),
        ]
        return [executor.describe(job.entry).source_digest for job in jobs]

    original = digests("a", "output.log")
    assert digests("b", "other.log") == original
    assert not set(digests("c", "kill_by_name.sh")) & set(original)


@pytest.mark.parametrize("status", [0, 3])
def test_a_failure_quotes_the_last_line_of_stderr(executor, tmp_path, status):
    script = f"echo first >&2; echo no licence >&2; sleep 0.1; echo bye; exit {status}"
    row = judged(executor, job_for(tmp_path, "command", command=["sh", "-c", script]), tmp_path)
    assert row.verdict == "error"
    assert row.reason.endswith(": no licence")
    assert row.reason.count("no licence") == 1
