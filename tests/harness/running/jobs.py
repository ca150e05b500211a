"""Jobs for the mock verifiers. As a program, it is a small harness that runs one."""

import fcntl
import json
import signal
import sys
import time
from pathlib import Path

import onnx.parser
from rich.console import Console

from certbench.problem.suite import Instance, Suite, VerifierEntry
from certbench.running.hardware.slots import make_slots
from certbench.running.job import Job
from certbench.running.planning.request import Request
from certbench.running.process.executor import Executor
from certbench.running.progress import Display

MOCKS = Path(__file__).parent / "mocks"
MIB = 1 << 20
SLOT = make_slots(1)[0]
PROPERTY = """(declare-const X_0 Real) (declare-const Y_0 Real)
(assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= Y_0 2))"""


def request_for(instances, *rest):
    return Request(Suite("", tuple(instances), {}), instances, *rest)


def no_display():
    return Display(Console(quiet=True))


def mock(name, **settings):
    return VerifierEntry(name, str(MOCKS / f"{name}.py"), settings)


def make_instance(folder, timeout=20.0, operator="Relu", file="net.onnx"):
    network, question = folder / file, folder / "property.vnnlib"
    text = f"""<ir_version: 8, opset_import: ["" : 13]>
        net (float[1, 1] x) => (float[1, 1] y) {{ y = {operator}(x) }}"""
    onnx.save(onnx.parser.parse_model(text), network)
    question.write_text(PROPERTY)
    return Instance("mocks", 0, "mock", {"": network}, question, timeout, category="toy")


def unruly_job(folder, does, timeout=20.0, memory=4096 * MIB, amount=0):
    entry = mock("unruly", does=does, lock=str(folder / "lock"), amount=amount)
    return Job(make_instance(folder, timeout), entry, memory, seed=7, budget=11)


def has_started(folder):
    return (folder / "lock").exists() and (folder / "lock").read_bytes().startswith(b"held")


def has_survivors(folder):
    assert has_started(folder)
    with (folder / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def wait_until(condition):
    patience = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < patience
        time.sleep(0.01)


def main(folder, namespaces, *behaviours):
    signal.signal(signal.SIGINT, lambda *_: None)  # as a harness that lets its jobs finish
    with Executor([mock("unruly")], namespaces=namespaces == "True") as executor:
        for behaviour in behaviours:
            does, timeout = behaviour.split(":")
            job = unruly_job(Path(folder), does, float(timeout), amount=500)
            outcome = executor.run(job, SLOT, Path(folder) / "log")
            summary = {
                "containment": executor.containment,
                "ending": outcome.ending,
                "claim": outcome.answer.claim,
                "survivors": has_survivors(Path(folder)),
            }
            print(json.dumps(summary | outcome.answer.statistics))


if __name__ == "__main__":
    main(*sys.argv[1:])
