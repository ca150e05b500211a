import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import certbench
from certbench.api.idle_executor import IdleExecutor
from tests.harness.toy import identity_network, threshold_property


@pytest.fixture
def idle():
    idle = IdleExecutor()
    yield idle
    idle.close()


def borrow(idle):
    with idle.lend() as executor:
        return executor


def test_a_server_is_replaced_when_it_dies_or_its_surroundings_change(idle, monkeypatch, tmp_path):
    executor = borrow(idle)
    for change in (
        lambda: monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7"),
        lambda: monkeypatch.chdir(tmp_path),
        lambda: borrow(idle).close(),
    ):
        assert borrow(idle) is executor
        change()
        old, executor = executor, borrow(idle)
        assert (old.alive, executor.alive) == (False, True)


def test_two_callers_get_a_server_each_and_one_is_kept(idle):
    borrow(idle)
    with idle.lend() as outer, idle.lend() as inner:
        assert outer is not inner
    assert (outer.alive, inner.alive) == (True, False)


def test_an_edited_adapter_is_imported_again(tmp_path):
    adapter = Path(shutil.copy(Path(__file__).parent.parent / "cli/scripted.py", tmp_path))
    files = identity_network(tmp_path / "net.onnx"), threshold_property(tmp_path / "p", 0.5)
    assert certbench.verify(*files, adapter).verdict == "sat"
    adapter.write_text(adapter.read_text().replace('"sat"\n', '"unknown"\n'))
    assert certbench.verify(*files, adapter).verdict == "unknown"


SCRIPT = """
import os, sys, certbench, psutil
def ask(*verifier):
    verdict = certbench.verify("net.onnx", "p", *verifier).verdict
    print(verdict, *(child.pid for child in psutil.Process().children()), flush=True)
ask("interval")
if not os.fork():
    sys.exit()
os.wait()
ask("auto")
"""


def test_calls_share_one_server_that_outlives_a_fork_but_not_the_script(tmp_path):
    identity_network(tmp_path / "net.onnx")
    threshold_property(tmp_path / "p", 2.0)
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, text=True)
    first, second = printed.splitlines()
    verdict, server = first.split()
    assert (verdict, second) == ("unsat", first)
    assert not psutil.pid_exists(int(server))
