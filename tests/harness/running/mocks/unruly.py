"""A verifier that misbehaves in the way that its settings name."""

import ctypes
import fcntl
import mmap
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np

from certbench.sdk import Answer, InputError, UnsupportedError, Verdict, Verifier

MIB = 1 << 20
UNSAT = Answer(Verdict.UNSAT)
NONSENSE = {
    "none": None,
    "word": "unsat",
    "claim": Answer("proved"),
    "harness_claim": Answer(Verdict.MISCLASSIFIED),
    "witness": Answer(Verdict.SAT, witness=[object()]),
    "ragged": Answer(Verdict.SAT, witness=[[1.0], [1.0, 2.0]]),
    "reason": Answer(Verdict.UNSAT, reason=3),
    "statistics": Answer(Verdict.UNSAT, statistics={"bounds": [1, 2]}),
}


class Unruly(Verifier):
    """Misbehaves to order.

    This line is no part of the description.
    """

    name = "unruly"
    version = "1.5"

    does: str = "answer"
    """What it does."""
    lock: str = ""
    """A file that stays locked for as long as any of its processes lives."""
    amount: int = 0

    def supports(self, task):
        return "not my kind" if self.does == "decline" else None

    def solve(self, task, deadline, report):
        if self.lock:
            held = os.open(self.lock, os.O_WRONLY | os.O_CREAT)
            fcntl.flock(held, fcntl.LOCK_SH)
            os.write(held, b"held")
        if self.does in NONSENSE:
            return NONSENSE[self.does]
        return getattr(self, self.does)(task, deadline, report)

    def answer(self, task, deadline, report):
        print("on stdout")
        print("on stderr", file=sys.stderr)
        statistics = {
            "seed": np.int64(task.seed),
            "budget": task.budget or 0,
            "device": task.device,
            "memory": task.memory,
            "visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES", "all"),
            "category": task.category,
            "remaining": deadline.remaining,
            "earlier_jobs": len(NONSENSE.setdefault("jobs", [])),
            "input": sys.stdin.read(),
            "user": os.getuid(),
            "pid": os.getpid(),
            "processes": sum(name.isdigit() for name in os.listdir("/proc")),  # noqa: PTH208
        }
        NONSENSE["jobs"].append(task)
        return Answer(Verdict.SAT, np.array([0.1, 5e-324]), "found \udc80", statistics)

    def sleep(self, *_):
        time.sleep(self.amount / 1000)
        return UNSAT

    def spin(self, task, deadline, report):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        report(Answer(Verdict.UNKNOWN, statistics={"step": 1}))
        report(Answer(Verdict.UNKNOWN, statistics={"step": 2}))
        while True:
            pass

    def detach(self, *_):
        if os.fork() == 0:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            if os.fork() == 0:
                time.sleep(60)
            os._exit(0)
        os.wait()
        return UNSAT

    def detach_and_spin(self, *arguments):
        self.detach()
        self.spin(*arguments)

    def burn_in_child(self, *_):
        done, tell = os.pipe()
        if os.fork() == 0:
            os.setsid()
            while time.process_time() < 0.2:
                pass
            os.write(tell, b"done")
            time.sleep(60)
            os._exit(0)
        os.read(done, 4)
        return UNSAT

    def stop(self, *_):
        os.kill(os.getpid(), signal.SIGSTOP)

    def flood(self, *_):
        print("first words")
        for _ in range(20):
            os.write(1, b"x" * MIB)
        print("last words")
        return UNSAT

    def flood_forever(self, *_):
        while True:
            os.write(2, b"x" * MIB)

    def report_forever(self, task, deadline, report):
        while True:
            report(Answer(Verdict.UNKNOWN))

    def hoard(self, *_):
        self.hold(np.ones(self.amount * MIB, np.uint8), 60)

    def hoard_in_children(self, *_):
        for _ in range(4):
            if os.fork() == 0:
                self.hold(np.ones(self.amount * MIB // 4, np.uint8), 60)
                os._exit(0)
        time.sleep(60)

    def share_with_children(self, *_):
        shared = np.ones(self.amount * MIB, np.uint8)
        for _ in range(4):
            if os.fork() == 0:
                self.hold(shared, 60)
                os._exit(0)
        subprocess.run(["sleep", "0.3"], check=True)
        return UNSAT

    def spike(self, *_):
        np.ones(self.amount * MIB, np.uint8)
        return UNSAT

    def reserve(self, *_):
        """As CUDA does, take a great deal of address space and touch none of it."""
        self.hold(mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, prot=0), 0.1)
        return UNSAT

    def hold(self, memory, seconds):
        time.sleep(seconds)

    def allocate(self, *_):
        np.empty(1 << 60, np.uint8)

    def fill_device(self, *_):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

    def segfault(self, task, deadline, report):
        report(Answer(Verdict.SAT, np.zeros(1)))
        ctypes.string_at(0)

    def vanish(self, *_):
        os._exit(0)

    def exit(self, *_):
        sys.exit(0)

    def fail(self, task, deadline, report):
        report(UNSAT)
        raise ZeroDivisionError("no bound")

    def complain(self, *_):
        raise InputError("weights.bin: truncated")

    def give_up(self, *_):
        raise UnsupportedError("Erf at node 3")

    def oversize(self, *_):
        return Answer(Verdict.SAT, np.zeros(9 * MIB))

    def scribble(self, *_):
        """Write to every descriptor, as a library with a stale one might."""
        for descriptor in range(3, 30):
            with suppress(OSError):
                os.write(descriptor, b"\xff" * 20)
        return UNSAT

    def late(self, task, deadline, report):
        report(Answer(Verdict.UNKNOWN))
        time.sleep(deadline.remaining + 0.002)
        return UNSAT
