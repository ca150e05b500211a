"""Follows the jobs of paced.py."""

import shlex
import time
from contextlib import suppress
from pathlib import Path

import psutil

PACED = Path(__file__).with_name("paced.py")
RUN = f"run toy -v {shlex.quote(str(PACED))} --out out"


def starts(workspace, index):
    file = workspace / f"toy/{index}.vnnlib.starts"
    return len(file.read_text()) if file.exists() else 0


def stall(workspace, index):
    (file := workspace / f"toy/{index}.vnnlib.stall").touch()
    return file


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def family(process):
    """A process that the test started and its descendants, the youngest generation first."""
    root = psutil.Process(process.pid)
    return sorted([root, *root.children(recursive=True)], key=lambda one: -len(one.parents()))


def send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
