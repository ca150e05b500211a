import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.toy import threshold_instance


@pytest.fixture
def workspace(tmp_path):
    """Holds scripted.py and the benchmark toy/, whose instances are sat, unsat and sat."""
    shutil.copy(Path(__file__).with_name("scripted.py"), tmp_path)
    toy = tmp_path / "toy"
    toy.mkdir()
    for index, threshold in enumerate([0.5, 2.0, 0.75]):
        threshold_instance(toy, threshold, index)
    (toy / "instances.csv").write_text("".join(f"net.onnx,{i}.vnnlib,60\n" for i in range(3)))
    return tmp_path


@pytest.fixture
def start(workspace):
    processes = []

    def start(arguments):
        command = [sys.executable, "-m", "certbench", *shlex.split(arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command, cwd=workspace, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def certbench(start):
    def certbench(arguments, status=0):
        process = start(arguments)
        stdout, stderr = process.communicate(timeout=120)
        assert "Traceback" not in stderr
        assert process.returncode == status, stderr
        return stdout, stderr

    return certbench
