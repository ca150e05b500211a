"""A verifier's digest changes with every file that it reads, and with nothing else."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from certbench.adapters.external.scratch import remove
from certbench.running.process.executor import Executor
from tests.harness.adapters.layouts import (
    SITE,
    certbench,
    describe,
    entry_of,
    make_environment,
    make_suite,
    run,
    write,
)
from tests.harness.adapters.tools import needs_sandbox

UNRELATED = {
    "results/runs/suite/results.sqlite": "rows",
    "results/runs/suite/logs/0.txt": "said",
    "out/results.sqlite": "rows",
    "out/logs/0.txt": "said",
    "report.html": "page",
    "baseline.jsonl": "rows",
    "run.log": "said",
    "run.txt": "said",
    "board.json": '{\n  "format": 1,\n  "partial": false}',
    ".env": "TOKEN=fake",
    "net.onnx": "retrained",
    "property.vnnlib": "tightened",
    "instances.csv": "net.onnx,property.vnnlib,60\n",
    "truth.tsv": "corrected",
    "__pycache__/helper.pyc": "compiled",
}
ADAPTER = """import sys
from pathlib import Path
from certbench.sdk import Answer, Verdict, Verifier
sys.path.insert(0, str(Path(__file__).parent))
import eager

class Mine(Verifier):
    name = "mine"
    one: Path | None = None
    many: list[Path] = []

    def solve(self, task, deadline, report):
        from lazy.part import WORD
        import installed
        texts = [path.read_text() for path in self.many if path.is_file()]
        return Answer(Verdict.UNKNOWN, reason=" ".join([eager.WORD, WORD, *texts]))
"""
ADAPTER_FILES = {
    "mine.py": ADAPTER,
    "eager.py": "import indirect\nWORD = 'a'",
    "indirect.py": "",
    "lazy/__init__.py": "",
    "lazy/part.py": "WORD = 'b'",
    "sources/installed/__init__.py": "",
    "one.bin": "",
    "listed.txt": "c",
    "weights/deep/layer.bin": "",
}
ADAPTER_TABLE = (
    "[verifier.mine]\nuse = 'mine.py'\none = 'one.bin'\nmany = ['listed.txt', 'weights']"
)


def check_digest(root, parts, describe):
    """Returns what is known of the verifier before any edit."""
    first = describe(root)
    write(root, UNRELATED)
    with (root / "suite.toml").open("a") as suite:
        suite.write("\n[verifier.auto]\n")
    digests = [describe(root).source_digest]
    assert digests == [first.source_digest]
    assert (
        describe(shutil.copytree(root, root.parent / "moved", symlinks=True)).source_digest
        in digests
    )
    for part in parts:
        with (root / part).open("a") as file:
            file.write("\n# edited")
        digests.append(describe(root).source_digest)
        assert digests[-1] not in digests[:-1], part
    return first


@pytest.fixture
def root(tmp_path):
    return tmp_path / "project"


@pytest.fixture
def adapter(root, monkeypatch):
    write(root, ADAPTER_FILES)
    make_suite(root, ADAPTER_TABLE)
    monkeypatch.setenv("PYTHONPATH", str(root / "sources"))
    return root


def test_an_adapter_is_its_helpers_and_the_files_of_its_settings(adapter):
    parts = [name for name in ADAPTER_FILES if name != "lazy/__init__.py"]
    stamps = check_digest(adapter, parts, describe).stamps
    imported = {"mine.py", "eager.py", "indirect.py"}
    assert stamps.keys() == {str(adapter / name) for name in ADAPTER_FILES.keys() - imported}


def record(code, place):
    """As pip writes it."""
    own = ["installed-1.0.dist-info/direct_url.json", "../../../bin/installed", "installed.pth"]
    lines = [f"{name},sha256={place},1" for name in own] + [f"__pycache__/installed.{place}.pyc,,"]
    return "\n".join([f"installed.py,sha256={code},1", *lines])


@pytest.mark.parametrize("kind", ["adapter", pytest.param("tool", marks=needs_sandbox)])
def test_a_library_counts_by_its_version_and_code_but_not_its_place(root, monkeypatch, kind):
    site = root / "env" / SITE
    write(root, ADAPTER_FILES)
    make_environment(root / "env", {"installed.py": ""})
    tool = "[verifier.mine]\nuse = 'command'\ncommand = ['env/bin/python']"
    make_suite(root, ADAPTER_TABLE if kind == "adapter" else tool)
    monkeypatch.setenv("PYTHONPATH", str(site))
    digests = []
    for code, place in ("ax", "ay", "by"):
        write(site, {"installed-1.0.dist-info/RECORD": record(code, place)})
        digests.append(describe(root).source_digest)
    (site / "installed-1.0.dist-info").rename(site / "installed-1.1.dist-info")
    assert digests[0] == digests[1] != digests[2] != describe(root).source_digest


READER = """
HERE = Path(__file__).parent
def read(name):
    return [HERE / "config.json", HERE / "notes" / "a.txt", HERE / f"sets/{name}.json", "t.csv"]
"""
NAMED = dict.fromkeys(["config.json", "notes/a.txt", "sets/b.json", "t.csv"], "")


def test_an_adapter_is_the_files_that_its_text_names(adapter):
    write(adapter, {**NAMED, "mine.py": ADAPTER + READER})
    stamps = check_digest(adapter, NAMED, describe).stamps
    assert {str(adapter / name) for name in NAMED} <= stamps.keys()


def test_an_adapter_may_write_the_files_that_its_text_names(adapter):
    writer = "def note():\n    open(HERE / 'calls.txt', 'a').write('')"
    write(adapter, {**NAMED, "calls.txt": "", "mine.py": ADAPTER + READER + writer})
    before = describe(adapter)
    write(adapter, {"calls.txt": "one"})
    assert describe(adapter).source_digest == before.source_digest
    assert str(adapter / "config.json") not in before.stamps  # it may be a cache


@needs_sandbox
@pytest.mark.parametrize("folder", ["", "folder = '.'"])
def test_a_script_reads_and_replaces_the_files_that_it_names(root, executor, quickly, folder):
    script = "set -e; read word < config.json; mv config.json old; cat .hint >&2; echo $word"
    write(root, {"run.sh": script, "config.json": "unsat\n", ".hint": "helpful"})
    make_suite(root, f"[verifier.mine]\nuse = 'command'\ncommand = ['sh', 'run.sh']\n{folder}")
    answer, log = run(executor, root, root.parent / "log")
    assert (answer.claim, "helpful" in log) == ("unsat", True)
    assert (root / "config.json").read_text() == "unsat\n"
    check_digest(root, ["config.json"], quickly)


@needs_sandbox
@pytest.mark.parametrize(("folder", "output"), [(".", "run.txt"), ("tool", "tool/run.txt")])
def test_what_a_run_prints_is_no_part_of_the_tool(root, folder, output):
    write(root / folder, {"run.sh": "grep . run.txt && exit 3; echo unsat"})
    table = f"[verifier.mine]\nuse = 'command'\ncommand = ['sh', 'run.sh']\nfolder = '{folder}'"
    make_suite(root, table)
    command = [sys.executable, "-u", "-m", "certbench", "run", "suite.toml", "--out", "out"]
    with (root / output).open("w") as printed:
        subprocess.run(command, cwd=root, stdout=printed, check=True)
    assert json.loads(certbench(root, "export", "out"))["verdict"] == "unsat"


def test_a_job_runs_the_edited_helper_and_not_its_old_bytecode(adapter, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for word in "bx":
        for name in ("eager.py", "lazy/part.py"):
            write(adapter, {name: f"WORD = '{word}'"})
            os.utime(adapter / name, (1e9, 1e9))
        with Executor([]) as executor:
            answer, _ = run(executor, adapter, adapter.parent / "log")
            assert answer.reason == f"{word} {word} c"
            assert executor.alive
            write(adapter, {"lazy/part.py": ""})
            assert not executor.alive  # so that nobody keeps it for later


@pytest.fixture
def quickly(executor):
    def describe(root):
        executor.expect([])
        return executor.describe(entry_of(root))

    return describe


@needs_sandbox
@pytest.mark.parametrize(
    ("table", "parts"),
    [
        ("command = ['sh', 'run.sh']\nfolder = 'tool'", "tool/run.sh tool/settings.toml tool/a/w"),
        ("command = ['sh', 'run.sh']\nfolder = '.'", "run.sh settings.toml data/w own.onnx"),
        ("command = ['sh', 'run.sh']\nfolder = '.'", "run.sh any.py a.yaml src/b.py src/w"),
        ("command = ['python3', 'tool/main.py']", "tool/main.py tool/helper.py tool/a/w"),
        ("command = ['python3', 'main.py']", "main.py helper.py package/__init__.py package/w"),
        ("command = ['python3', '-m', 'package']", "package/__init__.py package/w helper.py"),
        ("command = ['sh', '-c', 'sh run.sh {property}']", "run.sh settings.toml"),
        ("command = ['cat', '--config={suite}/a.txt']\nreadable = ['b']", "a.txt b/licence"),
    ],
)
def test_a_tool_is_all_that_it_can_see(root, quickly, table, parts):
    texts = {
        "main.py": "def main():\n    import os, helper as h",
        "helper.py": "from package import name",
        "package/__init__.py": "import helper",
        "run.sh": 'cat "$(dirname "$0")/settings.toml" "data/$1" own.onnx',
    }
    write(root, {part: texts.get(part, "") for part in parts.split()})
    make_suite(root, f"[verifier.mine]\nuse = 'command'\n{table}")
    stamps = check_digest(root, parts.split(), quickly).stamps
    assert {str(root / part) for part in parts.split()} <= stamps.keys()


@needs_sandbox
def test_a_tool_is_its_packages_editable_installs_and_variables(root, quickly):
    write(root, {"sources/library/__init__.py": "", "single.py": ""})
    finder = f"MAPPING = {{'single': '{root}/single'}}"
    make_environment(root / "env", {"a.pth": f"{root}/sources", "__editable___a_finder.py": finder})
    table = "[verifier.mine]\nuse = 'command'\ncommand = ['env/bin/python']\nenvironment.MODE = "
    make_suite(root, table + "'fast'")
    digests = {quickly(root).source_digest}
    for edit in ("sources/library/__init__.py", "single.py", f"env/{SITE}/a-1.dist-info/RECORD"):
        write(root, {edit: "# edited"})
        digests.add(quickly(root).source_digest)
    make_suite(root, table + "'exact'")
    assert quickly(root).settings["environment"] == {"MODE": "[hidden]"}
    assert len(digests | {quickly(root).source_digest}) == 5


@needs_sandbox
def test_a_deep_folder_can_be_identified_and_run(root, executor):
    write(root, {"tool/run.sh": "#!/bin/sh\necho unsat"})
    make_suite(root, "[verifier.mine]\nuse = 'command'\ncommand = ['./run.sh']\nfolder = 'tool'")
    subprocess.run(["mkdir", "-p", "d/" * 1100], cwd=root / "tool", check=True)
    try:
        assert run(executor, root, root / "run.log")[0].claim == "unsat"
    finally:
        remove(root / "tool")


@needs_sandbox
def test_a_run_in_the_tools_folder_is_reused_until_the_tool_is_edited(root):
    script = "import os, sys; print(os.urandom(8).hex(), file=sys.stderr); sys.exit(3)"
    write(root, {"main.py": script, "settings.toml": ""})
    make_suite(
        root, "[verifier.mine]\nuse = 'command'\ncommand = ['python3', 'main.py']\nfolder = '.'"
    )

    def reason():
        certbench(root, "run", "suite.toml", "--out", "out")
        certbench(root, "report", "out")
        return json.loads(certbench(root, "export", "out").splitlines()[-1])["reason"]

    first = reason()
    assert "status 3" in first
    assert reason() == first
    write(root, {"settings.toml": "depth = 2"})
    assert reason() != first


PROVER = """from pathlib import Path
from certbench.sdk import Answer, Verdict, Verifier

class Mine(Verifier):
    name = "mine"
    weights: Path
    trace: Path

    def solve(self, task, deadline, report):
        self.weights.read_text()
        return Answer(Verdict.UNSAT)
"""
COMMAND = "use = 'command'\ncommand = ['sh', 'run.sh', '--trace', 'unmade.txt']"


@pytest.mark.parametrize(
    ("table", "lost"),
    [
        ("use = 'mine.py'\nweights = 'w.bin'\ntrace = 'unmade.txt'", "w.bin"),
        pytest.param(COMMAND, "run.sh", marks=needs_sandbox),
        pytest.param(COMMAND, "w.bin", marks=needs_sandbox),
    ],
)
def test_a_verifiers_file_that_has_gone_replaces_no_result(root, table, lost):
    write(root, {"mine.py": PROVER, "run.sh": "cat w.bin && echo unsat", "w.bin": ""})
    make_suite(root, f"[verifier.mine]\n{table}")
    command = ("run", "suite.toml", "--out", "out")
    certbench(root, *command)
    (root / lost).unlink()
    with pytest.raises(subprocess.CalledProcessError) as refused:
        certbench(root, *command)
    assert f"{lost}: verifier 'mine' had this file" in " ".join(refused.value.stderr.split())
    row = json.loads(certbench(root, "export", "out"))
    assert (row["verdict"], row.get("outdated", False)) == ("unsat", False)
    certbench(root, *command, "--rerun", "mine")
    assert json.loads(certbench(root, "export", "out"))["verdict"] == "error"
