import subprocess
import sys
from importlib.metadata import version

from certbench.store.writing import open_run
from tests.harness.toy import make_row


def test_version(certbench):
    assert certbench("--version") == (f"{version('certbench')}\n", "")


def test_starting_imports_nothing_heavy():
    script = "import sys, certbench.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "onnx", "onnxruntime", "pydantic", "torch"} & set(loaded)


def test_the_fork_server_can_start_before_anything_heavy_is_imported():
    modules = "certbench.api.verifying, certbench.api.suites"
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "onnx", "onnxruntime"} & set(loaded)


def test_list_shows_settings(certbench):
    assert 'claim = "sat"' in certbench("list scripted.py")[0]


def test_a_closed_pipe_is_silent(workspace, start):
    with open_run(workspace / "out") as writer:
        writer.add(make_row())
    process = start("export out")
    process.stdout.close()
    assert process.stderr.read() == ""
